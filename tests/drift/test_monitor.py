import collections
import itertools
import json
import pickle

import numpy as np
import pytest
from river import naive_bayes

from streamsel import Classifier, DriftMonitor, Selector
from streamsel.documents import Document
from streamsel.drift import history
from streamsel.serialization import archive
from tests.support.topics import generate_steady_stream, generate_texts, swap_labels

TEXTS, LABELS = generate_steady_stream(5000)
START = 2000
CHESS = generate_texts(["chess"] * 5000, seed=7)


def train_monitor(texts, labels=None, times=None, **settings):
    monitor = DriftMonitor(Selector(k=200, **settings))
    monitor.learn_many(texts, labels, t=times)
    return monitor


def plant_topic(predicate):
    return [CHESS[i] if i >= START and predicate(i) else text for i, text in enumerate(TEXTS)]


def get_single_alarm(monitor, max_delay):
    (alarm,) = monitor.alarms
    assert START <= alarm.document < START + max_delay
    return alarm


@pytest.mark.parametrize("half_life", ["auto", None, 300])
def test_label_swap_names_both_classes(half_life):
    labels = swap_labels(LABELS, START)
    alarm = get_single_alarm(
        train_monitor(TEXTS, labels, np.arange(5000) * 60, half_life=half_life), 60
    )
    assert (alarm.kind, set(alarm.classes)) == ("labels", {"sport", "trade"})
    assert alarm.time == alarm.document * 60
    assert abs(alarm.since - START) < 20
    assert alarm.terms
    assert all(term.startswith(("sport", "trade")) for term in alarm.terms[:5])


@pytest.mark.parametrize("labels", [None, LABELS])
def test_new_topic_evidence_counts(labels):
    texts = plant_topic(lambda i: i % 10 == 0)
    alarm = get_single_alarm(train_monitor(texts, labels), 400)
    assert all(term.startswith("chess") for term in alarm.terms[:3])
    first, later = alarm.evidence[0], texts[alarm.since : alarm.document + 1]
    assert first.before == 0
    assert first.documents_before == pytest.approx(
        alarm.since, abs=5
    )  # Near duplicates are skipped.
    assert first.after == sum(first.term in text.split() for text in later)
    assert first.documents_after == pytest.approx(len(later), abs=2)


def test_replaced_terms_name_their_class():
    alarm = get_single_alarm(
        train_monitor(plant_topic(lambda i: LABELS[i] == "sport"), LABELS), 200
    )
    assert alarm.classes == ["sport"]
    assert alarm.terms[0].startswith("chess")


def test_new_class_with_known_terms():
    labels = [7 if i >= START and i % 20 == 0 else label for i, label in enumerate(LABELS)]
    monitor = train_monitor(TEXTS, labels)
    alarm = get_single_alarm(monitor, 500)
    assert (alarm.kind, alarm.classes) == ("class", [7])
    assert [7] in [entry["new_classes"] for entry in monitor.report()["history"]]


def test_gradual_change_single_alarm():
    draws = np.random.default_rng(0).random(5000)
    texts = plant_topic(lambda i: LABELS[i] == "sport" and draws[i] < (i - START) / 2000)
    get_single_alarm(train_monitor(texts, LABELS), 1000)


def test_label_swap_repeated():
    alarms = train_monitor(TEXTS, swap_labels(swap_labels(LABELS, 1500, 2500), 4000)).alarms
    assert [alarm.document // 100 for alarm in alarms] == [15, 25, 40]


def test_get_alarms_after():
    monitor = train_monitor(TEXTS, swap_labels(LABELS, 1500, 2500))
    assert [[a.number for a in monitor.get_alarms_after(n)] for n in range(3)] == [[1, 2], [2], []]


def test_state_keys_of_structs():
    state = train_monitor(TEXTS[:2200], swap_labels(LABELS, START)[:2200]).to_state()
    alarm, entry = state["log"]["alarms"][0], state["history"]["entries"][0]
    assert " ".join(alarm) == (
        "number document time since kind classes evidence since_time share_before share_after"
    )
    assert " ".join(alarm["evidence"][0]) == (
        "term label before documents_before after documents_after"
    )
    assert " ".join(entry) == (
        "version document time size memory coverage class_shares leading overlap "
        "rank_biased_overlap new_classes n_entered n_left entered left rose fell changed_class"
    )


def test_label_swap_sparse_delayed_labels():
    texts, labels = generate_steady_stream(30_000)
    labels, documents = swap_labels(labels, 20_000), []
    for i, text in enumerate(texts):
        documents.append(Document(text))
        if i % 20 == 0 and i:
            documents.append(Document(texts[i - 5], labels[i - 5]))
    monitor = DriftMonitor()
    monitor.learn_documents(documents)
    (alarm,) = monitor.alarms
    assert (alarm.kind, set(alarm.classes)) == ("labels", {"sport", "trade"})
    assert monitor.report()["labelled"] == monitor.selector.documents == 1499


def test_label_swap_two_distinct_texts():
    labels = ["spam", "ham"] * 1000 + ["ham", "spam"] * 200
    get_single_alarm(train_monitor(["the cheap", "the meeting"] * 1200, labels), 20)


def test_false_alarm_rate_upper_bound():
    texts, labels = generate_steady_stream(80_000, seed=4)
    counts = []
    for rate in (1e-6, 3e-4):
        monitor = DriftMonitor(Selector(k=10), rate)
        monitor.learn_many(texts, labels)
        counts.append(monitor.n_alarms)
    assert counts[0] == 0
    assert 0 < counts[1] <= 3e-4 * len(texts)


@pytest.mark.parametrize("share", [0.35, 0.5, 0.55, 0.6])
def test_no_alarm_constant_template_share(share):
    for seed in range(3):
        is_template = np.random.default_rng(seed).random(5000) < share
        texts = np.where(is_template, "your invoice is ready", TEXTS).tolist()
        assert train_monitor(texts, np.where(is_template, "billing", LABELS).tolist()).alarms == []


def test_label_swap_after_baseline_halving():
    order = np.random.default_rng(0).integers(5000, size=171_000).tolist()
    labels = swap_labels([LABELS[i] for i in order], 170_000)
    (alarm,) = train_monitor([TEXTS[i] for i in order], labels).alarms
    assert 170_000 <= alarm.document < 170_100


@pytest.mark.parametrize(
    ("interval", "has_reference"), [(1, False), (1, True), (3, True), (50, False)]
)
def test_no_alarm_duplicate_bursts(interval, has_reference):
    texts = list(TEXTS)
    for burst, start in enumerate((1000, 2500, 4000)):
        for i in range(start, min(start + 300 * interval, 5000), interval):
            texts[i] = CHESS[burst] + f" ref{i}" * has_reference
    assert train_monitor(texts, LABELS).alarms == []


def test_selector_unaffected_by_monitor():
    labels = [label if i % 3 else None for i, label in enumerate(swap_labels(LABELS, START))]
    unmonitored = Selector(k=200, max_terms=2000)
    unmonitored.learn_many(TEXTS, labels)
    selector = train_monitor(TEXTS, labels, max_terms=2000).selector
    assert (selector.rank(), selector.version) == (unmonitored.rank(), unmonitored.version)


@pytest.mark.parametrize("wrap", [Classifier, lambda s: s | naive_bayes.MultinomialNB()])
def test_drift_detected_embedded_selector(wrap):
    selector, received, flagged = Selector(k=200), [], []
    model, monitor = wrap(selector), DriftMonitor(selector, on_alarm=received.append)
    for i, (text, label) in enumerate(zip(TEXTS[:900], swap_labels(LABELS, 700), strict=False)):
        model.learn_one(text, label)
        flagged += [i] * (monitor.drift_detected + monitor.drift_detected)
    (alarm,) = received
    assert alarm == monitor.alarms[0]
    assert flagged[0] == flagged[-1]
    assert len(flagged) == 2
    assert 0 <= flagged[0] - alarm.document < 32


def test_on_alarm_exception_keeps_documents():
    monitor = DriftMonitor()
    monitor.on_alarm = lambda alarm: 1 / 0
    with pytest.raises(ZeroDivisionError):
        monitor.learn_many(TEXTS, swap_labels(LABELS, START))
    assert monitor.selector.documents == 5000


def test_report_independent_of_batching_and_restarts():
    texts = plant_topic(lambda i: i % 10 == 0)[:3000]
    labels = [label if i % 4 else None for i, label in enumerate(swap_labels(LABELS, 1000)[:3000])]
    batched = train_monitor(texts, labels)
    assert batched.n_alarms == 2

    single = DriftMonitor(Selector(k=200))
    for text, label in zip(texts, labels, strict=True):
        single.update(text, label)
    restarted = DriftMonitor(Selector(k=200))
    for start, stop in itertools.pairwise([0, 0, 1, 700, 1005, 1300, 2050, 2999, 3000]):
        restarted.learn_many(texts[start:stop], labels[start:stop])
        state = {"selector": restarted.selector.to_state(), "monitor": restarted.to_state()}
        state = archive.unpack_archive("both", archive.pack_archive("both", state))
        restarted = DriftMonitor.from_state(
            state["monitor"], Selector.from_state(state["selector"])
        )
        restarted = pickle.loads(pickle.dumps(restarted))
    assert single.report() == restarted.report() == batched.report()


def test_history_entry_values():
    monitor = train_monitor(TEXTS[:START], LABELS[:START])
    monitor.record()
    old, texts = monitor.selector.vocabulary, [f"{t} {t[::-1]}" for t in TEXTS[START:2150]]
    monitor.learn_many(texts, LABELS[START:2150])
    monitor.learn_many([f"unknown{i}" for i in range(75)])
    monitor.selector.rescore()
    monitor.record()
    entry, new = monitor.report()["history"][-1], monitor.selector.vocabulary
    assert (entry["document"], entry["version"]) == (2225, new.version)
    assert entry["overlap"] == len(set(old.terms) & set(new.terms)) / 200 < 1
    assert entry["entered"] == [term for term in new.terms if term not in old][:10]
    assert entry["coverage"] == pytest.approx(0.75, abs=0.01)
    shares = {label: n / 300 for label, n in collections.Counter(LABELS[1850:2150]).items()}
    assert dict(entry["class_shares"]) == pytest.approx(shares)


def test_history_max_entries(monkeypatch):
    monkeypatch.setattr(history, "MAX_ENTRIES", 20)
    monitor = DriftMonitor(Selector(k=20))
    for start in range(0, 3000, 50):
        monitor.learn_many(TEXTS[start : start + 50], LABELS[start : start + 50])
        monitor.record()
    documents = [entry["document"] for entry in monitor.report()["history"]]
    assert len(documents) <= 20
    assert [documents[0], *documents[-3:]] == [50, 2900, 2950, 3000]


def test_rising_without_labels():
    rising = train_monitor(plant_topic(lambda i: i % 5 == 0)[:2250]).rising()
    assert (rising[0].term[:5], rising[0].before) == ("chess", 0)
    assert train_monitor(TEXTS).rising() == []


def test_never_keep_applies_retroactively():
    monitor = train_monitor(plant_topic(lambda i: LABELS[i] == "sport")[:2300], LABELS[:2300])
    monitor.selector.rescore(exact=True)
    monitor.record()
    assert all(
        '"chess0"' in json.dumps(monitor.report()[k]) for k in ("alarms", "history", "rising")
    )
    monitor.selector.mutate({"never_keep": ["Chess0"]})
    assert "chess0" not in json.dumps(monitor.report())
    assert "chess0" not in monitor.alarms[0].terms


def test_state_tuple_features_many_classes():
    def build_features(i):
        return {("w", i % 97): 1, ("v", i): 1, ("u", -i): 1, ("new", "pair"): i >= START}

    monitor = train_monitor(
        list(map(build_features, range(2200))), [[i % 300, 300] for i in range(2200)]
    )
    assert monitor.alarms[0].terms[0] == ("new", "pair")
    state = archive.unpack_archive("monitor", archive.pack_archive("monitor", monitor.to_state()))
    assert DriftMonitor.from_state(state, monitor.selector).alarms == monitor.alarms


def test_report_empty_clone():
    report = DriftMonitor(false_alarm_rate=1e-5).clone().report()
    assert (report["documents"], report["false_alarm_rate"]) == (0, 1e-5)
    assert report["alarms"] == report["history"] == report["rising"] == []


@pytest.mark.parametrize(
    "arguments",
    [{"false_alarm_rate": 0}, {"false_alarm_rate": 2}, {"selector": 3}, {"on_alarm": 3}],
)
def test_init_invalid_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        DriftMonitor(**arguments)


def test_from_state_other_selector():
    with pytest.raises(ValueError, match="another selector"):
        DriftMonitor.from_state(train_monitor(TEXTS[:50], LABELS[:50]).to_state(), Selector())


@pytest.mark.parametrize("interval", [3, 10])
def test_new_class_of_duplicates_single_alarm(interval):
    is_campaign = (np.arange(5000) >= START) & (np.arange(5000) % interval == 0)
    texts = np.where(is_campaign, "your parcel is held so pay the customs fee", TEXTS).tolist()
    monitor = train_monitor(texts, np.where(is_campaign, "phish", LABELS).tolist())
    assert get_single_alarm(monitor, 500).classes == ["phish"]
    assert monitor.selector.memory == 5000


def test_recurring_template_single_alarm():
    texts, labels = [], []
    for start in range(0, 5000, 1000):
        letters = [
            f"dear a{start}x{i} b{start}x{i} your weekly statement is now ready to view"
            for i in range(100)
        ]
        texts += TEXTS[start : start + 1000] + letters
        labels += LABELS[start : start + 1000] + ["trade"] * 100
    assert train_monitor(texts, labels).n_alarms == 1


def test_recurring_template_absent_from_other_alarm():
    def fill_template(burst, size):
        form = "your weekly statement is now ready to view"
        return [f"dear a{burst}x{i} b{burst}x{i} {form}" for i in range(size)]

    news = [f"{text} outage" for text in TEXTS[2500:2600]]
    texts = TEXTS[:1000] + fill_template(0, 100) + TEXTS[1000:2500] + news + TEXTS[2600:4500]
    texts += fill_template(1, 10) + TEXTS[4500:4600] + fill_template(2, 100)
    _, last = train_monitor(texts).alarms
    assert last.terms == ["outage"]
