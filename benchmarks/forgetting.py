"""half_life="auto" beside fixed half-lives, on steady streams, changes and episodes.

python -m benchmarks.forgetting CORPUS_DIR [--model counts|classifier]

The default model is naive Bayes on the vocabulary's counts. It cannot adapt by itself, and so shows
what forgetting alone does.
"""

import argparse
import logging
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.changes import (
    ChangeGenerator,
    Stream,
    get_abrupt_shares,
    get_brief_shares,
    get_gradual_shares,
    get_recurring_shares,
    load_tokenized_corpus,
)
from benchmarks.common import load_corpus, print_table
from streamsel import Classifier, Selector

FIXED_HALF_LIVES = (None, 3000, 1000, 300, 100)
SIZE = 7600
EPISODE_CORPORA = ("ag_news", "banking77", "turkish_movies")
EPISODE_START, EPISODE_SIZE, TAIL_SIZE, TEST_SIZE, N_SEEDS = 4000, 300, 500, 1000, 5

type Pairs = list[tuple[Any, Any]]


class CountsModel:
    """Multinomial naive Bayes on the presence counts of the selected terms."""

    def __init__(self, selector: Selector) -> None:
        self._selector, self._vocabulary, self._n_seen = selector, None, 0

    def predict_one(self, terms: Any) -> Any:
        if (vocabulary := self._selector.vocabulary) is None:
            return None
        if vocabulary is not self._vocabulary:
            tables = vocabulary.tables
            counts = np.full((len(vocabulary), len(tables.classes)), 0.1)
            counts[tables.rows, tables.columns] += tables.a
            self._vocabulary, self._odds = vocabulary, np.log(counts / counts.sum(axis=0))
            self._priors = np.log(tables.class_totals + 1e-9)
        rows = [vocabulary.ranks[term] for term in vocabulary.filter(terms)]
        return vocabulary.tables.classes[(self._priors + self._odds[rows].sum(axis=0)).argmax()]

    def learn_one(self, terms: list[Any], label: Any) -> None:
        self._selector.learn_one(terms, label)
        self._n_seen += 1
        if self._n_seen % 50 == 0:  # Often, and at the same positions for every half-life.
            self._selector.rescore()


def iter_streams(directory: Path) -> Iterator[tuple[str, Stream]]:
    def get_path(name: str) -> Path:
        return directory / f"{name}.jsonl.gz"

    for name in ("ag_news", "banking77", "sms_spam", "spamassassin", "reddit_headlines"):
        yield f"{name}, in file order", load_tokenized_corpus(get_path(name))
    documents, labels, _ = load_tokenized_corpus(get_path("ag_news"))
    numbers, order = np.unique(labels, return_inverse=True)[1], np.arange(len(labels))
    yield "ag_news, interest shift", Stream(documents, (numbers == order // 1500 % 4).tolist())
    yield "ag_news, label rotation", Stream(documents, ((numbers + order // 1900) % 4).tolist())
    for name in ("ag_news", "reddit_headlines", "thucnews_titles"):
        changes = ChangeGenerator(get_path(name), SIZE, seed=0)
        yield f"{name}, two labels swapped", changes.swap_labels(get_abrupt_shares)
        yield f"{name}, the same every 950", changes.swap_labels(get_recurring_shares)
        yield f"{name}, the same gradually", changes.swap_labels(get_gradual_shares)
        yield f"{name}, all labels rotated gradually", changes.rotate_labels(get_gradual_shares)
        if name == "ag_news":
            yield f"{name}, 25 wrong labels in a row", changes.rotate_labels(get_brief_shares)
            yield f"{name}, a class's words replaced", changes.replace_words(get_abrupt_shares)
            yield f"{name}, a new class", changes.add_class()


def measure_error(model: Any, stream: Stream) -> float:
    n_errors = 0
    for terms, label in zip(stream.documents, stream.labels, strict=True):
        n_errors += model.predict_one(terms) != label
        model.learn_one(terms, label)
    return 100 * n_errors / len(stream.labels)


def iter_stream_rows(directory: Path, make_model: Any) -> Iterator[list[str]]:
    for name, stream in iter_streams(directory):
        *errors, auto = (
            measure_error(make_model(Selector(half_life=half_life)), stream)
            for half_life in (*FIXED_HALF_LIVES, "auto")
        )
        best = f"{min(errors):.1f} ({FIXED_HALF_LIVES[np.argmin(errors)] or 'none'})"
        yield [name, f"{errors[0]:.1f}", best, f"{auto:.1f}"]


def load_shuffled(directory: Path, name: str, seed: int) -> Pairs:
    corpus = load_corpus(directory / f"{name}.jsonl.gz")
    pairs = list(dict(zip(corpus.texts, corpus.labels, strict=True)).items())
    random.Random(seed).shuffle(pairs)
    return pairs


def fit_selector(pairs: Pairs) -> Selector:
    selector = Selector()
    selector.learn_many(*map(list, zip(*pairs, strict=True)))
    selector.rescore()
    return selector


def generate_episodes(history: Pairs, pool: Pairs, other_source: Pairs) -> dict[str, Pairs]:
    model, classes = CountsModel(fit_selector(history)), sorted({label for _, label in pool})
    rotation = dict(zip(classes, classes[1:] + classes[:1], strict=True))
    return {
        "no episode": [],
        "random labels": [(x, y) for (x, _), (_, y) in zip(pool, pool[::-1], strict=True)],
        "the model's mistakes": [(x, y) for x, y in pool if model.predict_one(x) != y],
        "one class": [(x, y) for x, y in pool if y == classes[0]],
        "another source": other_source,
        "a unique label each": [(x, f"id{index}") for index, (x, _) in enumerate(pool)],
        "all labels rotated": [(x, rotation[y]) for x, y in pool],
    }


def iter_episode_rows(directory: Path) -> Iterator[list[str]]:
    """Yield the mean held-out error after each episode, and the runs that switched horizon."""
    results: dict[str, dict[str, list[tuple[float, bool]]]] = {}
    for name in EPISODE_CORPORA:
        for seed in range(N_SEEDS):
            pairs = load_shuffled(directory, name, seed)
            history, tail = pairs[:EPISODE_START], pairs[EPISODE_START:][:TAIL_SIZE]
            pool, test = pairs[EPISODE_START + TAIL_SIZE : -TEST_SIZE], pairs[-TEST_SIZE:]
            other_source = load_shuffled(directory, "financial_phrasebank", seed)
            for kind, episode in generate_episodes(history, pool, other_source).items():
                selector = fit_selector(history + episode[:EPISODE_SIZE] + tail)
                model = CountsModel(selector)
                error = 100 * np.mean([model.predict_one(x) != y for x, y in test])
                runs = results.setdefault(kind, {}).setdefault(name, [])
                runs.append((error, selector.horizon_change_count > 0))
    for kind, runs_by_corpus in results.items():
        errors, has_switched = np.transpose(list(runs_by_corpus.values()), (2, 0, 1))
        means = [f"{mean:.1f}" for mean in errors.mean(axis=1)]
        yield [kind, *means, f"{has_switched.sum():.0f} of {has_switched.size}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a directory of NAME.jsonl.gz files")
    parser.add_argument("--model", choices=["counts", "classifier"], default="counts")
    options = parser.parse_args()
    logging.getLogger("streamsel").setLevel(logging.ERROR)
    columns = ["episode", *EPISODE_CORPORA, "runs with a switch"]
    print_table("Error after an episode, %", columns, iter_episode_rows(options.corpora))
    make_model = Classifier if options.model == "classifier" else CountsModel
    columns = ["stream", "no decay", "best fixed half-life", '"auto"']
    print_table("Test-then-train error, %", columns, iter_stream_rows(options.corpora, make_model))


if __name__ == "__main__":
    main()
