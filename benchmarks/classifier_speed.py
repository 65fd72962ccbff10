"""The classifier's speed beside its peers: single documents, batches and `streamsel evaluate`.

    python -m benchmarks.classifier_speed CORPUS_DIR [PART ...] [--corpora NAME ...]

The parts are single, batch and evaluate; the default is all of them. Each time is the minimum of
``--repeats`` interleaved runs.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from river import naive_bayes
from sklearn import svm

from benchmarks.accuracy import (
    HELD_OUT_CORPORA,
    TUNING_CORPORA,
    create_batch_svm,
    load_shuffled,
    load_single_label,
    predict_and_learn,
    split_pairs,
)
from benchmarks.commands import MAX_CLASSES, join_halves, measure_process
from benchmarks.common import create_bag_of_words, generate_corpus, measure_cpu_seconds, print_table
from streamsel import Classifier, Selector

SINGLE_DOCUMENT_COUNT, EVALUATE_DOCUMENT_COUNT = 5000, 1_000_000
EVALUATE_CORPORA = ("reddit_headlines", "ag_news")
VOWPAL_WABBIT_SCRIPT = """
import sys
import vowpalwabbit
options = ["--oaa", sys.argv[2], "-b", "22", "--quiet", "-d", sys.argv[1]]
vowpalwabbit.Workspace(arg_list=options).finish()
"""


def report_single(options: argparse.Namespace) -> None:
    def measure_row(name: str) -> list[object]:
        corpus = load_single_label(options.corpus_dir, name).take_first(SINGLE_DOCUMENT_COUNT)
        factories = (
            lambda: create_bag_of_words(corpus) | naive_bayes.MultinomialNB(),
            lambda: Classifier(Selector()),
            Classifier,
        )
        tasks = (functools.partial(predict_and_learn, factory, corpus) for factory in factories)
        peer, *own = measure_cpu_seconds(*tasks, repeats=options.repeats)
        scale = 1e6 / len(corpus.texts)
        return [name, f"{peer * scale:.0f}", *(f"{t * scale:.0f} ({peer / t:.1f}×)" for t in own)]

    print_table(
        "`predict_one` and `learn_one`: microseconds of CPU time per document",
        ["corpus", "`BagOfWords \\| MultinomialNB`", "`Classifier(Selector())`", "`Classifier()`"],
        map(measure_row, options.corpora or TUNING_CORPORA + HELD_OUT_CORPORA),
    )


def measure_wall_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def report_batch(options: argparse.Namespace) -> None:
    def measure_row(name: str) -> list[object]:
        train, test = split_pairs(load_shuffled(options.corpus_dir, name))
        columns, texts = list(zip(*train, strict=True)), [text for text, _ in test]
        runs = []
        for _ in range(options.repeats):
            model, peer = Classifier(), create_batch_svm(svm.LinearSVC(C=0.5), "thucnews" in name)
            runs.append(
                [
                    measure_wall_seconds(model.learn_many, *columns),
                    measure_wall_seconds(peer.fit, *columns),
                    measure_wall_seconds(model.predict_many, texts),
                    measure_wall_seconds(peer.predict, texts),
                ]
            )
        learn, fit, predict, peer_predict = map(min, zip(*runs, strict=True))
        return [
            name,
            f"{len(train) / learn:,.0f} ({fit / learn:.1f}×)",
            f"{len(test) / predict:,.0f} ({peer_predict / predict:.1f}×)",
        ]

    print_table(
        "`Classifier()`: documents per second of wall time, and the speed-up over the batch SVM",
        ["corpus", "`learn_many`", "`predict_many`"],
        map(measure_row, options.corpora or TUNING_CORPORA + HELD_OUT_CORPORA),
    )


def write_vowpal_wabbit_file(frame: pl.DataFrame, path: Path) -> None:
    """Write lower-case words, so that Vowpal Wabbit has no tokenizing to do."""
    words = pl.col("text").str.to_lowercase().str.extract_all(r"\w+").list.join(" ")
    lines = frame.select(pl.format("{} | {}", pl.col("label").rank("dense"), words))
    lines.write_csv(path, include_header=False, quote_style="never")


def report_evaluate(options: argparse.Namespace) -> None:
    def measure_row(name: str) -> list[object]:
        frame = join_halves(load_single_label(options.corpus_dir, name), EVALUATE_DOCUMENT_COUNT)
        class_count = min(frame["label"].n_unique(), MAX_CLASSES)
        with tempfile.TemporaryDirectory() as directory:
            csv_path, vw_path = Path(directory, "documents.csv"), Path(directory, "documents.vw")
            frame.write_csv(csv_path)
            write_vowpal_wabbit_file(frame, vw_path)
            command = ["-m", "streamsel", "evaluate", csv_path, "--ngrams", 1, "-k", 10_000]
            peer_command = ["-c", VOWPAL_WABBIT_SCRIPT, vw_path, class_count]
            runs = [
                (measure_process(command), measure_process(peer_command))
                for _ in range(options.repeats)
            ]
        own, peer = map(min, zip(*runs, strict=True))
        return [name, class_count, own, peer, f"{peer.wall_seconds / own.wall_seconds:.2f}×"]

    print_table(
        "A million documents, whole processes: seconds of wall time (and of CPU time)",
        ["corpus", "classes", "`evaluate`", "Vowpal Wabbit", "speed-up"],
        map(measure_row, options.corpora or EVALUATE_CORPORA),
    )


PARTS = {"single": report_single, "batch": report_batch, "evaluate": report_evaluate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="part")
    parser.add_argument("--corpora", nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for factory in (Classifier, lambda: Classifier(Selector())):  # Loads the kernels.
        predict_and_learn(factory, generate_corpus(2000, 10, chinese=True))
    for part in options.parts or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
