import itertools
import json

import numpy as np
import pytest

from consumers import drift_alerter
from streamsel import DriftMonitor, Selector, Tokenizer
from streamsel.documents import MAX_CLASSES, Document
from tests.support.topics import generate_steady_stream, generate_texts, swap_labels

TEXTS, LABELS = generate_steady_stream(6000)
START = 2000
OUTAGE = TEXTS[:START] + [f"{text} outage" for text in TEXTS[START:3000]]


def train_monitor(texts, labels=None, times=None, **settings):
    monitor = DriftMonitor(Selector(k=50, half_life=None, **settings))
    monitor.learn_many(texts, labels, t=times)
    return monitor


def test_alarm_unchanged_after_emission():
    emitted = []
    monitor = DriftMonitor(on_alarm=lambda alarm: emitted.append(alarm.to_dict()))
    monitor.learn_many(OUTAGE[:2030] + generate_texts(["chess"] * 1000))
    monitor.alarms[0].evidence.clear()
    monitor.alarms[0].classes.append("sport")
    assert monitor.report()["alarms"] == emitted
    assert [(alarm["terms"], alarm["severity"]) for alarm in emitted] == [(["outage"], "info")]


@pytest.mark.parametrize("step", [60, -60, 2 * 86_400])
@pytest.mark.parametrize("wrong_time", [None, 0.0, 1.7e9])
def test_alarm_times_of_documents(step, wrong_time):
    times = 1e9 + step * np.arange(3000.0)
    given = times.copy()
    if wrong_time is not None:
        given[[100, 1000]] = wrong_time
    monitor = train_monitor(OUTAGE, LABELS[:3000], given)
    (alarm,) = monitor.alarms
    assert (alarm.time, alarm.since_time) == (times[alarm.document], times[START])
    history = monitor.report()["history"]
    assert [entry["time"] for entry in history] == [times[e["document"] - 1] for e in history]


def test_alarm_times_skip_wrong_dates():
    times = 1e8 + 60 * np.arange(3000.0)
    (expected,) = train_monitor(OUTAGE, None, times).alarms
    times[[expected.since, expected.document]] = 0, 1.7e9
    (alarm,) = train_monitor(OUTAGE, None, times).alarms
    assert alarm.time == pytest.approx(expected.time, abs=60)
    assert alarm.since_time == pytest.approx(expected.since_time, abs=60)


@pytest.mark.parametrize("is_labelled", [False, True])
def test_redelivered_message_not_named(is_labelled):
    # In a repetitive stream, copies are tested like any other document.
    texts, labels = ["the cheap", "the meeting"] * 1500, ["spam", "ham"] * 1500
    texts[2500:2700:10], labels[2500:2700:10] = ["janedoe hunter2"] * 20, ["jane"] * 20
    reports = {}
    for min_df in (2, "distinct"):
        monitor = train_monitor(texts[:2700], labels[:2700] if is_labelled else None, min_df=min_df)
        monitor.record()
        reports[min_df] = json.dumps(monitor.report())
    assert "janedoe" in reports[2]
    assert "jane" not in reports["distinct"]


def test_resent_message_counts_once():
    texts, labels = list(TEXTS[:4000]), swap_labels(LABELS, 3900)[:4000]
    for index in (50, 1200, 2400, 3500):
        texts[index] = "janedoe hunter2"
    texts[3900:3905] = [f"{text} janedoe" for text in texts[3900:3903]] + ["janedoe hunter2"] * 2
    monitor = train_monitor(texts, labels, min_df="distinct")
    window = monitor._detector._build_window(is_labelled=False)
    index = window.terms.decode_terms().index("janedoe")
    assert window.presence[:, [index]].sum() >= 5
    assert not monitor._detector.disclosure.flag_allowed(window)[0][index]


def test_unlabelled_terms_named_from_five_distinct_documents():
    assert train_monitor(OUTAGE, min_df="distinct").alarms[0].terms == ["outage"]


def test_history_hides_terms_of_lower_min_df():
    monitor = train_monitor(["janedoe a", "janedoe b", *TEXTS[:6]], ["x", "x", *LABELS[:6]])
    monitor.selector.rescore()
    monitor.record()
    assert "janedoe" in monitor.report()["history"][0]["leading"]
    monitor.selector.mutate({"min_df": "distinct"})
    monitor.learn_many(TEXTS[6:100], LABELS[6:100])
    monitor.record()
    entry = json.dumps(monitor.report()["history"][-1])
    assert "janedoe" not in entry
    assert '"x"' not in entry


def test_alarm_names_no_character_ngram():
    (alarm,) = train_monitor(OUTAGE, tokenizer=Tokenizer(char_ngrams=(3, 4))).alarms
    assert alarm.terms == ["outage"]


@pytest.mark.parametrize("n_stray", [500, MAX_CLASSES + 500])
def test_stray_labels_then_label_swap(n_stray):
    monitor = train_monitor(TEXTS[:3000], LABELS[:3000], min_df="distinct")
    texts = generate_steady_stream(n_stray, seed=1)[0]
    for rows in itertools.batched(range(n_stray), 500, strict=True):
        monitor.learn_many([texts[i] for i in rows], [f"user{i}" for i in rows])
    assert bool(monitor.selector.class_evictions) == (n_stray > MAX_CLASSES)
    monitor = DriftMonitor.from_state(monitor.to_state(), monitor.selector)
    monitor.learn_many(TEXTS[3000:], swap_labels(LABELS, 5000)[3000:])
    first, *others, last = monitor.alarms
    assert (first.kind, set(first.classes), len(others) <= 1) == (
        "missing_class",
        set(LABELS),
        True,
    )
    assert (last.kind, set(last.classes)) == ("labels", {"sport", "trade"})
    assert 5000 <= last.document - n_stray < 5100
    assert "user" not in json.dumps(monitor.report())


@pytest.mark.parametrize("is_replaying", [False, True])
def test_alerter_alertmanager_format(monkeypatch, is_replaying):
    posts = []
    monkeypatch.setattr(drift_alerter, "post_json", lambda *arguments: posts.append(arguments))
    monkeypatch.delenv("ALERT_WEBHOOK", raising=False)
    monkeypatch.setenv("ALERTMANAGER_URL", "http://alerts.invalid/")
    monkeypatch.setenv("DASHBOARD_URL", "http://dashboard.invalid")
    (alarm,) = train_monitor(TEXTS[:START] + [""] * 300).alarms
    event = {"name": "docs", "series": "a1", "replaying": is_replaying, **alarm.to_dict()}
    drift_alerter.deliver_event(event)
    labels = {"alertname": "StreamselDrift", "name": "docs", "alarm": "a1:1"}
    alert = {
        "labels": {**labels, "kind": "empty_text", "severity": "critical"},
        "annotations": {"summary": alarm.summary},
        "generatorURL": "http://dashboard.invalid/#alarm=1",
    }
    assert posts == ([] if is_replaying else [("http://alerts.invalid/api/v2/alerts", [alert])])


def test_label_swap_single_alarm_with_labels_in_bursts():
    texts, labels = generate_steady_stream(9000, seed=2)
    monitor = DriftMonitor(Selector(k=50, half_life=None))
    for burst in itertools.batched(
        zip(texts, swap_labels(labels, 3000), strict=True), 200, strict=True
    ):
        monitor.learn_documents([Document(text) for text, _ in burst])
        monitor.learn_documents([Document(*pair, is_late_label=True) for pair in burst])
    assert [alarm.kind for alarm in monitor.alarms] == ["labels"]
