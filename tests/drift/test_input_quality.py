import base64
import itertools
import json
import pickle
import random
import urllib.parse

import numpy as np
import pytest

from streamsel import Classifier, DriftMonitor, Selector
from tests.support.topics import generate_varied_stream

TEXTS, LABELS = generate_varied_stream(9000)
START = 3000


def train_monitor(texts, labels, times=None):
    monitor = DriftMonitor(Selector(k=50, half_life=None))
    monitor.learn_many(texts, labels, t=times)
    return monitor


def change_texts(change_text, ranges=((START, 5000),), size=5000):
    changed = {i for start, stop in ranges for i in range(start, stop)}
    return [change_text(text) if i in changed else text for i, text in enumerate(TEXTS[:size])]


def get_critical_alarm(monitor):
    (alarm,) = [alarm for alarm in monitor.alarms if alarm.severity == "critical"]
    assert START <= alarm.document < START + 500
    assert alarm == monitor.alarms[-1]
    return alarm


@pytest.mark.parametrize(
    ("kind", "change_text"),
    [
        ("empty_text", lambda text: ""),
        ("empty_text", lambda text: " \n" if len(text) % 3 == 0 else text),
        ("constant_text", lambda text: "[redacted]"),
        ("constant_text", lambda text: "null" if len(text) % 3 == 0 else text),
        ("constant_text", lambda text: "this message was removed by the mail gateway"),
        ("truncated_text", lambda text: text[:20]),
        ("truncated_text", lambda text: text[:80]),
        ("truncated_text", lambda text: " ".join(text.split()[:6])),
        ("encoded_text", lambda text: base64.b64encode(text.encode()).decode()),
        ("encoded_text", lambda text: base64.encodebytes(text.encode()).decode()),
        ("encoded_text", lambda text: text.encode().hex()),
        ("encoded_text", urllib.parse.quote),
        ("encoded_text", lambda text: text.replace("w", "é").encode().decode("cp1252")),
        ("encoded_text", lambda text: json.dumps(text.replace("w", "ж"))),
    ],
)
def test_text_fault_kind(kind, change_text):
    times = 60.0 * np.arange(5000)
    alarm = get_critical_alarm(train_monitor(change_texts(change_text), LABELS[:5000], times))
    assert alarm.kind == kind
    assert abs(alarm.since - START) <= 100
    assert alarm.since_time == pytest.approx(60 * alarm.since, abs=60)
    assert alarm.share_before < 0.2 < alarm.share_after


def test_recovery_from_text_fault_raises_no_alarm():
    texts = change_texts(lambda text: text[:20], [(START, 6000)], 9000)
    assert get_critical_alarm(train_monitor(texts, LABELS)).kind == "truncated_text"


def test_text_fault_repeated_at_irregular_intervals():
    ranges = [(2000, 2500), (3500, 4000), (8000, 8500)]
    alarms = train_monitor(change_texts(lambda text: "", ranges, 9000), LABELS).alarms
    assert [(alarm.kind, alarm.since) for alarm in alarms] == [("empty_text", a) for a, _ in ranges]


def test_text_fault_periodic_is_learned():
    ranges = [(start, start + 400) for start in range(1000, 9000, 1200)]
    assert train_monitor(change_texts(lambda text: "", ranges, 9000), LABELS).n_alarms == 2


def test_unknown_terms_warning():
    rng = random.Random(0)

    def scramble_text(text):
        return " ".join("".join(rng.choices("abcdefghijklm", k=7)) for _ in text.split())

    (alarm,) = train_monitor(change_texts(scramble_text), None).alarms
    assert (alarm.kind, alarm.severity, alarm.since) == ("unknown_terms", "warning", START)


@pytest.mark.parametrize("interval", [1, 10])
def test_missing_labels(interval):
    labels = [y if i < START and i % interval == 0 else None for i, y in enumerate(LABELS)]
    alarm = get_critical_alarm(train_monitor(TEXTS, labels))
    assert alarm.kind == "missing_labels"
    assert alarm.summary == (
        f"Labels stopped: 0% of documents have a label, against {1 / interval:.0%} before"
    )


@pytest.mark.parametrize(("stop", "max_delay"), [(7000, 400), (7500, 800)])
def test_missing_labels_weekly_is_learned(stop, max_delay):
    labels = [None if i % 1600 >= 1200 or i >= stop else y for i, y in enumerate(LABELS)]
    first, second = train_monitor(TEXTS, labels).alarms
    assert (first.since, second.since, second.kind) == (1200, stop, "missing_labels")
    assert second.document < stop + max_delay


@pytest.mark.parametrize("missing", [["sport"], ["sport", "trade"]])
def test_missing_class(missing):
    pairs = enumerate(zip(TEXTS, LABELS, strict=True))
    pairs = [pair for i, pair in pairs if i < START or pair[1] not in missing]
    alarm = get_critical_alarm(train_monitor(*zip(*pairs, strict=True)))
    assert (alarm.kind, sorted(alarm.classes)) == ("missing_class", missing)


def test_no_critical_alarm_file_sorted_by_class():
    labels, texts = zip(*sorted(zip(LABELS, TEXTS, strict=True), key=lambda p: p[0]), strict=True)
    assert {alarm.kind for alarm in train_monitor(texts, labels).alarms} <= {"class", "terms"}


@pytest.mark.parametrize(("n_valid", "n_rejected"), [(0, 20), (80, 20), (900, 100)])
def test_rejected_records(n_valid, n_rejected):
    received = []
    monitor = DriftMonitor(on_alarm=received.append)
    for start in range(0, START, 100):
        monitor.learn_many(TEXTS[start : start + 100], LABELS[start : start + 100])
        monitor.record_rejects(1)
    assert received == []
    for start in START + n_valid * np.arange(6 if n_valid > 100 else 30):
        monitor.learn_many(TEXTS[start : start + n_valid], LABELS[start : start + n_valid])
        monitor.record_rejects(n_rejected)
    (alarm,) = received
    assert (alarm.kind, alarm.since) == ("rejected_records", pytest.approx(START, abs=1))
    assert alarm.share_after == pytest.approx(n_rejected / (n_rejected + n_valid))
    assert monitor.count_alarms()["rejected_records", "critical"] == 1


@pytest.mark.parametrize(("accuracy", "expected"), [(0.9, []), (0.7, ["accuracy"])])
def test_record_predictions(accuracy, expected):
    monitor = DriftMonitor()
    is_correct = np.random.default_rng(0).random(5000) < np.repeat([0.9, accuracy], [START, 2000])
    for rows in itertools.batched(range(5000), 125, strict=True):
        monitor.learn_many([TEXTS[i] for i in rows], [LABELS[i] for i in rows])
        monitor.record_predictions(is_correct[list(rows)])
    assert [alarm.kind for alarm in monitor.alarms] == expected
    assert all(abs(alarm.since - START) <= 150 for alarm in monitor.alarms)


def test_record_predictions_of_one_large_batch():
    monitor = train_monitor(TEXTS[:5000], LABELS[:5000], 60.0 * np.arange(5000))
    monitor.record_predictions([not (START <= i < 4000 and i % 2) for i in range(5000)])
    (alarm,) = monitor.alarms
    assert (alarm.since, alarm.document) == (START, START + 199)
    assert (alarm.since_time, alarm.time) == (60 * START, 60 * alarm.document)


def test_classifier_reports_accuracy():
    labels = LABELS[:START] + [f"new {i * i % 101 % 7}" for i in range(600)]
    classifier = Classifier(Selector(k=200))
    monitor = DriftMonitor(classifier.selector)
    classifier.learn_many(TEXTS[:3600], labels)
    (alarm,) = [alarm for alarm in monitor.alarms if alarm.kind == "accuracy"]
    assert abs(alarm.since - START) <= 100
    assert alarm.share_after < 0.5 < alarm.share_before


def test_quality_alarms_independent_of_batching_and_restarts():
    texts = change_texts(lambda text: text[:20], [(1510, 2100)], 4000)
    labels = LABELS[:3020] + [None] * 980
    expected = train_monitor(texts, labels).report()
    assert [a["kind"] for a in expected["alarms"]][-2:] == ["truncated_text", "missing_labels"]
    monitor = DriftMonitor(Selector(k=50, half_life=None))
    for start, stop in itertools.pairwise([0, 7, 1533, 1534, 1777, 3111, 4000]):
        for text, label in zip(texts[start:stop], labels[start:stop], strict=True):
            monitor.learn_one(text, label)
        monitor = pickle.loads(pickle.dumps(monitor))
    assert monitor.report() == expected
