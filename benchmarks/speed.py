"""Speed and memory against baseline libraries, as ratios of CPU time in one run, on one thread.

    python -m benchmarks.speed [CORPUS...]

Without corpora it runs on generated text. streamsel has its default settings throughout.
"""

import argparse
import gc
import os
import tempfile
import tracemalloc
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = os.environ["STREAMSEL_THREADS"] = "1"

import numpy as np
import polars as pl
import vowpalwabbit
from river import feature_selection, naive_bayes, stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import chi2

import streamsel
from benchmarks.common import (
    Corpus,
    create_bag_of_words,
    generate_corpus,
    is_chinese,
    load_corpus,
    measure_cpu_seconds,
    print_table,
)

SINGLE_DOCUMENT_COUNT = 5000
SELECT_K_BEST_DOCUMENT_COUNT = 600


def fit_and_rank(corpus: Corpus) -> streamsel.Selector:
    selector = streamsel.Selector()
    selector.learn_many(corpus.texts, corpus.labels)
    selector.rank()
    return selector


def create_vectorizer(corpus: Corpus) -> CountVectorizer:
    options = {"analyzer": "char", "ngram_range": (1, 2)} if is_chinese(corpus) else {}
    return CountVectorizer(**options)


def count_with_polars(frame: pl.DataFrame, by_character: bool) -> None:
    """Presence counts only: no scores and no ranking."""
    text = pl.col("text").str.to_lowercase()
    terms = text.str.extract_all(r"\w+")
    if by_character:
        pairs = (each.str.extract_all("..") for each in (text, text.str.slice(1)))
        terms = pl.concat_list(text.str.extract_all("."), *pairs)
    bags = frame.lazy().with_columns(terms.list.unique())
    bags.explode("text").group_by("text", "label").len().collect()


def write_for_vowpal_wabbit(corpus: Corpus, path: Path) -> str:
    classes, numbers = np.unique(corpus.labels, return_inverse=True)
    words = create_vectorizer(corpus).build_analyzer()
    lines = (
        f"{y + 1} | {' '.join(words(x))}\n" for x, y in zip(corpus.texts, numbers, strict=True)
    )
    path.write_text("".join(lines))
    return f"--oaa {len(classes)} --quiet -d {path}"


def measure_batch(corpus: Corpus) -> list[str]:
    frame = pl.DataFrame({"text": corpus.texts, "label": corpus.labels})
    with tempfile.TemporaryDirectory() as directory:
        options = write_for_vowpal_wabbit(corpus, Path(directory, "documents.vw"))
        streamsel_cost, *baseline_costs = measure_cpu_seconds(
            lambda: fit_and_rank(corpus),
            lambda: chi2(create_vectorizer(corpus).fit_transform(corpus.texts), corpus.labels),
            lambda: count_with_polars(frame, is_chinese(corpus)),
            lambda: vowpalwabbit.Workspace(options).finish(),
            repeats=5,
        )
    size = len(corpus.texts)
    return [
        corpus.name,
        f"{size:,}",
        f"{size / streamsel_cost:,.0f}",
        *(f"{t / streamsel_cost:.1f}×" for t in baseline_costs),
    ]


def run_prequential(model, corpus: Corpus, method_name: str) -> None:
    apply = getattr(model, method_name)
    for text, label in zip(corpus.texts, corpus.labels, strict=True):
        apply(text)
        model.learn_one(text, label)


def measure_single(full_corpus: Corpus) -> list[str]:
    corpus, words = full_corpus.take_first(SINGLE_DOCUMENT_COUNT), create_bag_of_words(full_corpus)
    numbered = np.unique(corpus.labels, return_inverse=True)[1].tolist()
    short = Corpus("", corpus.texts, numbered).take_first(SELECT_K_BEST_DOCUMENT_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "chi2.json")
        path.write_bytes(fit_and_rank(full_corpus).vocabulary.to_json())
        follower = streamsel.Follower(path=path)
        selector, follower_cost, bag = measure_cpu_seconds(
            lambda: run_prequential(streamsel.Selector(), corpus, "transform_one"),
            lambda: sum(map(len, map(follower.transform_one, corpus.texts))),
            lambda: sum(map(len, map(words.transform_one, corpus.texts))),
        )
        follower.close()
    river = words | feature_selection.SelectKBest(stats.ChiSquared(), k=2000)
    [k_best] = measure_cpu_seconds(
        lambda: run_prequential(river, short, "transform_one"), repeats=1
    )
    size = len(corpus.texts)
    return [
        corpus.name,
        f"{selector / size * 1e6:.0f} µs",
        f"{k_best / SELECT_K_BEST_DOCUMENT_COUNT / (selector / size):,.0f}×",
        f"{2 * bag / selector:.1f}×",
        f"{bag / follower_cost:.1f}×",
    ]


def measure_retained_bytes(build) -> int:
    gc.collect()
    tracemalloc.start()
    result = build()
    gc.collect()
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del result
    return retained_bytes


def measure_memory(corpus: Corpus) -> list[str]:
    def fit_naive_bayes():
        # streamsel's tokenizer, so that both models store the same terms.
        model = streamsel.Tokenizer() | naive_bayes.MultinomialNB()
        for text, label in zip(corpus.texts, corpus.labels, strict=True):
            model.learn_one(text, label)
        return model

    fit_and_rank(corpus)  # Builds the Unicode tables, which all selectors share.
    streamsel_cost, river_cost = (
        measure_retained_bytes(lambda: fit_and_rank(corpus)),
        measure_retained_bytes(fit_naive_bayes),
    )
    return [
        corpus.name,
        f"{streamsel_cost / 1e6:.1f} MB",
        f"{river_cost / 1e6:.1f} MB",
        f"{streamsel_cost / river_cost:.2f}",
    ]


def compute_dense_scores(a: np.ndarray, sizes: np.ndarray) -> None:
    n, df = sizes.sum(), a.sum(axis=1, keepdims=True)
    b, c = df - a, sizes - a
    d = n - df - c
    with np.errstate(all="ignore"):
        chi_square = (n * (a * d - b * c) ** 2 / (sizes * df * (n - sizes) * (n - df))).mean(axis=1)
        ece = np.where(a > 0, a * np.log2(a * n / (df * sizes)), 0).sum(axis=1) / n
        ig = ece + np.where(c > 0, c * np.log2(c * n / ((n - df) * sizes)), 0).sum(axis=1) / n
    for scores in (chi_square, ece, ig):
        np.argpartition(scores, -2000)


def measure_rescoring(classes: int, terms: int = 1_000_000) -> list[str]:
    """Time a rescoring of ``terms`` eligible terms with Zipf-distributed frequencies."""
    rng = np.random.default_rng(0)
    tokens = rng.permutation(np.arange(terms).repeat(np.minimum(rng.zipf(2.2, terms), 10_000)))
    documents = np.array_split(tokens, 50_000)
    labels = rng.integers(classes, size=len(documents))
    selector = streamsel.Selector(
        score=["chi2", "ece", "ig"], half_life=None, min_df=1, max_terms=2 * terms
    )
    selector.learn_many([" ".join(map("w{:x}".format, d.tolist())) for d in documents], labels)
    [streamsel_cost] = measure_cpu_seconds(selector.rescore)
    cells = selector.copy_counts().n_cells
    row = [
        f"{classes:,}",
        f"{cells:,}",
        f"{streamsel_cost * 1e3:.0f} ms",
        f"{streamsel_cost / cells * 1e9:.0f} ns",
    ]
    if classes > 100:
        return [*row, "needs 8 GB for each array"]
    a = np.zeros((terms, classes))
    np.add.at(a, (tokens, labels.repeat(list(map(len, documents)))), 1)
    streamsel_cost, dense = measure_cpu_seconds(
        selector.rescore, lambda: compute_dense_scores(a, np.bincount(labels) * 1.0)
    )
    return [*row, f"{dense / streamsel_cost:.1f}×"]


def measure_memory_growth(documents: int):
    selector, batch = streamsel.Selector(), 10_000
    for start in range(0, documents, batch):
        texts = [f"topic{i % 2} a{i:x}x b{i:x}x" for i in range(start, start + batch)]
        selector.learn_many([text.translate(_LETTERS) for text in texts], [0, 1] * (batch // 2))
        if (start + batch) % (documents // 5) == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf(
                "SC_PAGESIZE"
            )
            yield f"{start + batch:,}", f"{selector.evictions:,}", f"{resident / 1e6:.0f} MB"


_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # Seven digits would be masked.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--only", help="run the tables whose title has this word")
    arguments = parser.parse_args()
    corpora = [
        *map(load_corpus, arguments.corpora),
        generate_corpus(100_000, 40),
        generate_corpus(15_000, 300),
    ]
    fit_and_rank(corpora[0].take_first(3000))  # Compiling is measured under start-up.
    tables = {
        "Batch: `learn_many` and `rank` on raw text": (
            ["corpus", "documents", "a second", "scikit-learn", "Polars", "Vowpal Wabbit"],
            map(measure_batch, corpora),
        ),
        "One document at a time": (
            [
                "corpus",
                "`transform_one` + `learn_one`",
                "against `BagOfWords \\| SelectKBest`",
                "against `BagOfWords` twice",
                "`Follower` against `BagOfWords`",
            ],
            map(measure_single, corpora),
        ),
        "Memory": (
            ["corpus", "selector", "`MultinomialNB`", "share"],
            map(measure_memory, corpora),
        ),
        "Rescoring chi2, ece and ig over a million terms": (
            ["classes", "non-zero cells", "time", "per cell", "dense NumPy"],
            map(measure_rescoring, (20, 1000)),
        ),
        "Unbounded vocabulary": (
            ["documents", "evicted", "process"],
            measure_memory_growth(10_000_000),
        ),
    }
    for title, (columns, rows) in tables.items():
        if (arguments.only or "") in title:
            print_table(title, columns, rows)


if __name__ == "__main__":
    main()
