"""Error of `streamsel.Classifier` and its peers when labels are a biased or noisy sample.

    python -m benchmarks.label_regimes CORPUS_DIR [--corpora NAME ...] [--seeds N] [--models ...]

Each model learns 2,000 random documents and then a regime's labels. The table has its error on
700 other documents at the end, averaged over the corpora and the seeds.
"""

import argparse
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import (
    VowpalWabbit,
    compute_error,
    create_bayes,
    create_retraining_bayes,
    load_shuffled,
    train_model,
)
from benchmarks.common import print_table
from streamsel import Classifier, MultiLabelClassifier, Selector, Tokenizer

CORPORA = ("sms_spam", "financial_phrasebank", "turkish_movies")
INITIAL_SIZE, TEST_SIZE, BUDGET, RECOVERY_SIZE = 2000, 700, 300, 500
DELAY, POOL_SIZE, POOL_BUDGET = 200, 60, 10

type Pair = tuple[str, Any]
#: Yields the labels to learn. It may call the model, which has learned the earlier ones.
type Regime = Callable[[Any, Sequence[Pair]], Iterator[Pair]]


def iter_random(_: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    return iter(pairs[:BUDGET])


def iter_review_queue(model: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    return itertools.islice(((x, y) for x, y in pairs if model.predict_one(x) != y), BUDGET)


def iter_delayed_queue(model: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Yield the model's errors, each batch after all of its documents were predicted."""
    batches = itertools.batched(pairs, DELAY, strict=False)
    errors = ([(x, y) for x, y in batch if model.predict_one(x) != y] for batch in batches)
    return itertools.islice(itertools.chain.from_iterable(errors), BUDGET)


def iter_uncertain(model: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Yield the least confident documents of each pool."""
    for pool in itertools.batched(
        pairs[: BUDGET * POOL_SIZE // POOL_BUDGET], POOL_SIZE, strict=False
    ):
        confidences = [max(model.predict_proba_one(x).values()) for x, _ in pool]
        yield from (pool[index] for index in np.argsort(confidences)[:POOL_BUDGET])


def iter_backfill(_: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    labels = [y for _, y in pairs]
    rarest = min(sorted(set(labels)), key=labels.count)
    return itertools.islice((pair for pair in pairs if pair[1] == rarest), BUDGET)


def iter_noise_burst(_: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    rng, labels = random.Random(0), sorted({y for _, y in pairs})
    yield from ((x, rng.choice(labels)) for x, _ in pairs[: BUDGET // 2])
    yield from pairs[BUDGET : BUDGET + RECOVERY_SIZE]


def iter_stray_labels(_: Any, pairs: Sequence[Pair]) -> Iterator[Pair]:
    yield from ((x, f"id {index}") for index, (x, _) in enumerate(pairs[:BUDGET]))
    yield from pairs[BUDGET : BUDGET + RECOVERY_SIZE]


class SingleLabelTagger:
    """`MultiLabelClassifier` on one label per document. Predicting none or several is an error."""

    def __init__(self) -> None:
        self.model = MultiLabelClassifier()
        self.learn_one = self.model.learn_one

    def predict_one(self, text: str) -> Any:
        labels = self.model.predict_with_probabilities([text])[0][0]
        return labels[0] if len(labels) == 1 else None

    def predict_proba_one(self, text: str) -> dict[Any, float]:
        return {label: pair[True] for label, pair in self.model.predict_proba_one(text).items()}


REGIMES: dict[str, Regime] = {
    "no more labels": lambda *_: iter(()),
    "random": iter_random,
    "review queue": iter_review_queue,
    "delayed review queue": iter_delayed_queue,
    "uncertainty": iter_uncertain,
    "one-class backfill": iter_backfill,
    "noise burst": iter_noise_burst,
    "stray labels": iter_stray_labels,
}
MODELS: dict[str, Callable[[list[Any]], Any]] = {
    "Classifier()": lambda _: Classifier(),
    "Classifier(Selector())": lambda _: Classifier(Selector()),
    "MultiLabelClassifier()": lambda _: SingleLabelTagger(),
    "MultinomialNB": lambda _: create_bayes(),
    "with DDM": lambda _: create_retraining_bayes(),
    "Vowpal Wabbit": lambda labels: VowpalWabbit(labels, Tokenizer()),
}


def measure_error(name: str, regime: Regime, pairs: Sequence[Pair]) -> float:
    labels = [y for _, y in pairs]
    if regime is iter_stray_labels:
        labels += [f"id {index}" for index in range(BUDGET)]
    model = train_model(MODELS[name](labels), pairs[:INITIAL_SIZE])
    for x, y in regime(model, pairs[INITIAL_SIZE:-TEST_SIZE]):
        model.learn_one(x, y)
    return compute_error(model, pairs[-TEST_SIZE:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    streams = [
        load_shuffled(arguments.corpus_dir, corpus, seed)
        for corpus in arguments.corpora
        for seed in range(arguments.seeds)
    ]

    def format_cell(name: str, regime: Regime) -> str:
        return f"{100 * np.mean([measure_error(name, regime, pairs) for pairs in streams]):.2f}"

    print_table(
        "Error after a label regime, %",
        ["regime", *arguments.models],
        (
            [title, *(format_cell(name, regime) for name in arguments.models)]
            for title, regime in REGIMES.items()
        ),
    )


if __name__ == "__main__":
    main()
