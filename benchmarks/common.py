"""Corpora, timing and tables for the benchmarks."""

import gc
import gzip
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from river import feature_extraction


class Corpus(NamedTuple):
    name: str
    texts: list[str]
    labels: list[Any]

    def take_first(self, size: int) -> Corpus:
        return Corpus(self.name, self.texts[:size], self.labels[:size])


def read_records(path: Path) -> list[dict[str, Any]]:
    """Read JSON Lines, plain or gzipped."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return list(map(json.loads, lines))


def load_corpus(path: Path) -> Corpus:
    """Read a corpus. Only the first label is kept: not every baseline supports multi-label."""
    rows = read_records(path)
    labels = [row["label"] if "label" in row else [*row["labels"], ""][0] for row in rows]
    return Corpus(path.name.split(".")[0], [row["text"] for row in rows], labels)


def generate_corpus(
    documents: int, words: int, classes: int = 4, chinese: bool = False, seed: int = 0
) -> Corpus:
    """Generate text with Zipf-distributed words, so that the term count grows without bound.

    A fifth of each document's words are specific to its class.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=documents)
    ranks = (rng.zipf(1.25, (documents, words)) % 3_000_000).astype(np.int64)
    ranks += (rng.random(ranks.shape) < 0.2) * (labels[:, None] + 1) * 50
    distinct, indices = np.unique(ranks, return_inverse=True)
    first_code_point, alphabet_size, separator = (
        (0x4E00, 3000, "") if chinese else (ord("a"), 26, " ")
    )

    def encode_rank(rank: int) -> str:
        word, rank = "", rank if chinese else rank * 7919 + 26
        while rank or not word:
            rank, letter = divmod(rank, alphabet_size)
            word += chr(first_code_point + letter)
        return word

    lexicon = np.array(list(map(encode_rank, distinct.tolist())), object)
    texts = list(map(separator.join, lexicon[indices.reshape(ranks.shape)].tolist()))
    name = f"generated, {words} {'Chinese ' * chinese}words"
    return Corpus(name, texts, [f"class {label}" for label in labels])


def measure_cpu_seconds(*tasks: Callable[[], object], repeats: int = 3) -> list[float]:
    """Run the tasks interleaved, ``repeats`` times, and return the minimum CPU time of each."""
    minimum_seconds = [float("inf")] * len(tasks)
    for _ in range(repeats):
        for index, task in enumerate(tasks):
            gc.collect()
            start = time.process_time()
            task()
            minimum_seconds[index] = min(minimum_seconds[index], time.process_time() - start)
    return minimum_seconds


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row."""
    print(f"\n### {title}\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def is_chinese(corpus: Corpus) -> bool:
    """Chinese has no spaces, so the baselines count character 1-grams and 2-grams too."""
    sample = "".join(corpus.texts[:100])
    return 2 * sum("一" <= character <= "鿿" for character in sample) > len(sample)


def create_bag_of_words(corpus: Corpus) -> feature_extraction.BagOfWords:
    options = {"tokenizer": list, "ngram_range": (1, 2)} if is_chinese(corpus) else {}
    return feature_extraction.BagOfWords(**options)
