"""A seeded stream with two planted changes, for the dashboard's tests."""

import streamsel
from tests.support.streams import generate_topical_texts

START_TIME = 1_700_000_000


def train_monitor(monitor, texts, labels, times=None):
    for start in range(0, len(texts), 250):
        batch = slice(start, start + 250)
        monitor.learn_many(texts[batch], labels and labels[batch], t=times and times[batch])
        monitor.selector.rescore()
        monitor.record()
    return monitor


def generate_news(first="quake", second="ballot", label="c0"):
    """From documents 1,500 and 3,500 on, the documents of one class gain a term."""
    texts, labels = generate_topical_texts(5000, vocabulary=300)
    documents = [text.split() for text in texts]
    for number, (words, original_label) in enumerate(zip(documents, labels, strict=True)):
        words += [first] * (original_label == "c0" and number >= 1500)
        words += [second] * (original_label == "c1" and number >= 3500)
    return documents, [label if each == "c0" else each for each in labels]


def create_news_monitor(first="quake", second="ballot", label="c0", labelled=True, times=None):
    documents, labels = generate_news(first, second, label)
    monitor = streamsel.DriftMonitor(streamsel.Selector(k=50, half_life=None))
    times = times or [START_TIME + 60 * number for number in range(5000)]
    return train_monitor(monitor, documents, labels if labelled else None, times)
