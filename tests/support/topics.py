"""Generated documents for the tests of drift: common words, plus the words of a topic."""

import numpy as np

TOPICS = ("sport", "trade", "science", "travel")


def _sample_zipf(rng, n_words, shape):
    weights = 1 / np.arange(2, n_words + 2)
    return rng.choice(n_words, shape, p=weights / weights.sum())


def generate_texts(topics, seed=0):
    """Return one text for each topic name. A topic's words are its name and a number."""
    rng = np.random.default_rng(seed)
    common_ids, topic_ids = (
        _sample_zipf(rng, 3000, (len(topics), 12)),
        _sample_zipf(rng, 200, (len(topics), 4)),
    )
    return [
        " ".join([*(f"w{n}" for n in shared), *(f"{topic}{n}" for n in specific)])
        for topic, shared, specific in zip(
            topics, common_ids.tolist(), topic_ids.tolist(), strict=True
        )
    ]


def generate_steady_stream(size, seed=0):
    """Return texts and labels, with each text labelled by its topic."""
    labels = np.random.default_rng([seed, 1]).choice(TOPICS, size).tolist()
    return generate_texts(labels, seed), labels


def swap_labels(labels, start, stop=None, ramp=1):
    """Swap sport and trade from ``start`` on, in a share that reaches all after ``ramp``."""
    other = {"sport": "trade", "trade": "sport"}
    draws = np.random.default_rng(2).random(len(labels))
    return [
        other.get(label, label) if draw * ramp < i - start + 1 and i < (stop or i + 1) else label
        for i, (label, draw) in enumerate(zip(labels, draws, strict=True))
    ]


def generate_varied_stream(size, seed=0):
    """Like `generate_steady_stream`, with texts of 8 to 32 words in random order."""
    texts, labels = generate_steady_stream(size, seed)
    rng, extras = np.random.default_rng([seed, 2]), generate_texts(labels, seed + 1000)
    words = (f"{text} {extra}".split() for text, extra in zip(texts, extras, strict=True))
    return [" ".join(rng.permutation(each)[: rng.integers(8, 33)]) for each in words], labels
