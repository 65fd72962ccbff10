import pickle

import numpy as np
import pytest

from streamsel import DriftMonitor, Selector
from tests.support.topics import generate_texts, generate_varied_stream, swap_labels

TEXTS, LABELS = generate_varied_stream(13_000)
CHESS = generate_texts(["chess"] * 13_000, seed=7)
DAY = 86_400


def generate_days(period, night, night_share=1.0, size=12_600):
    """Return texts of which, at the end of each period, a share is in another language."""
    is_night = np.arange(size) % period >= period - night
    is_night &= np.random.default_rng(0).random(size) < night_share
    return [
        " ".join(f"x{word}" for word in text.split()) if flag else text
        for text, flag in zip(TEXTS, is_night, strict=False)
    ]


def train_monitor(texts, labels, times=None):
    monitor = DriftMonitor(Selector(k=50, half_life=None))
    monitor.learn_many(texts, labels and labels[: len(texts)], t=times)
    return monitor


@pytest.mark.parametrize("labels", [None, LABELS], ids=["unlabelled", "labelled"])
@pytest.mark.parametrize("pattern", [(900, 300), (400, 100), (4000, 1000), (1500, 700, 0.4)])
def test_daily_mix_single_alarm(pattern, labels):
    (alarm,) = train_monitor(generate_days(*pattern), labels).alarms
    assert pattern[0] - pattern[1] <= alarm.document < pattern[0]
    assert alarm.severity != "critical"


@pytest.mark.parametrize("start", [9100, 9620])
def test_new_topic_inside_daily_mix(start):
    texts = generate_days(900, 300)
    texts[start::10] = CHESS[start : len(texts) : 10]
    _, alarm = train_monitor(texts, LABELS).alarms
    assert start <= alarm.document < start + 500
    assert alarm.terms[0].startswith("chess")


@pytest.mark.parametrize("start", [9010, 9300, 9620])
def test_label_swap_inside_daily_mix(start):
    alarm = train_monitor(generate_days(900, 300), swap_labels(LABELS, start)).alarms[1]
    assert start <= alarm.document < start + 300
    assert set(alarm.classes) <= {"sport", "trade"}


def test_nightly_classes_single_alarm():
    labels = [f"night {y}" if i % 3000 >= 2000 else y for i, y in enumerate(LABELS)]
    assert train_monitor(generate_days(3000, 1000), labels).n_alarms == 1


def test_pattern_kept_after_restart():
    texts = generate_days(900, 300, size=4500)
    monitor = pickle.loads(pickle.dumps(train_monitor(texts[:620], LABELS)))
    monitor.learn_many(texts[620:], LABELS[620:4500])
    assert monitor.report() == train_monitor(texts, LABELS).report()


@pytest.mark.parametrize(("days", "n_alarms"), [(20, 1), (400, 2)])
def test_pattern_expires_without_recurrence(days, n_alarms):
    texts = [TEXTS[i % len(TEXTS)] for i in range(100_000)]
    for start in (2000, 99_000):
        texts[start : start + 100] = [f"{text} outage" for text in texts[start : start + 100]]
    alarms = train_monitor(texts, None, np.linspace(0, days * DAY, len(texts))).alarms
    assert [alarm.terms[0] for alarm in alarms] == ["outage"] * n_alarms
