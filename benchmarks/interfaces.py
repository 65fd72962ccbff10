"""Every public call with default settings, on inputs of many shapes, and how each one scales.

python -m benchmarks.interfaces
"""

import argparse
import csv
import gzip
import json
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import polars as pl

import streamsel
from benchmarks.common import Corpus, generate_corpus, measure_cpu_seconds, print_table
from streamsel.selection.scores import SCORES
from streamsel.settings import AGGREGATES

SAMPLE_SIZE = 3000


def fit_selector(corpus: Corpus, batch: int | None = None, **settings) -> streamsel.Selector:
    selector, batch = streamsel.Selector(**settings), batch or len(corpus.texts)
    for start in range(0, len(corpus.texts), batch):
        selector.learn_many(
            corpus.texts[start : start + batch], corpus.labels[start : start + batch]
        )
    return selector


def create_row_task(call, *columns):
    return lambda: sum(call(*row) is None for row in zip(*columns, strict=True))


def measure_per_document(corpus: Corpus, k: int | None) -> dict[str, float]:
    """Return microseconds per document."""
    sample, selector = corpus.take_first(SAMPLE_SIZE), fit_selector(corpus, k=k)
    dicts, column = streamsel.Tokenizer().transform_many(sample.texts), pd.Series(sample.texts)
    classifier = streamsel.Classifier(streamsel.Selector(k=k))
    classifier.learn_many(corpus.texts, corpus.labels)
    bigrams = streamsel.Tokenizer(ngrams=2)
    corpus_tasks = {
        "`learn_many`, one batch": lambda: fit_selector(corpus, k=k),
        "`learn_many`, batches of 10": lambda: fit_selector(corpus, 10, k=k),
        "`learn_many`, polars": lambda: streamsel.Selector(k).learn_many(
            pl.Series(corpus.texts), pl.Series(corpus.labels)
        ),
        "`learn_many`, bigrams": lambda: fit_selector(corpus, k=k, tokenizer=bigrams),
        "`learn_one`": lambda: create_row_task(streamsel.Selector(k).learn_one, *corpus[1:])(),
        "`DriftMonitor.learn_many`": lambda: streamsel.DriftMonitor(
            streamsel.Selector(k)
        ).learn_many(*corpus[1:]),
    }
    sample_tasks = {
        "`transform_one`": create_row_task(selector.transform_one, sample.texts),
        "`transform_one`, dict": create_row_task(selector.transform_one, dicts),
        "`transform_many`, pandas": lambda: selector.transform_many(column),
        "`learn_one`, dict": create_row_task(selector.learn_one, dicts, sample.labels),
        "`Tokenizer.transform_one`": create_row_task(
            streamsel.Tokenizer().transform_one, sample.texts
        ),
        "`Classifier.predict_one`": create_row_task(classifier.predict_one, sample.texts),
        "`Classifier.predict_many`": lambda: classifier.predict_many(column),
        "`Classifier.learn_one`": create_row_task(
            classifier.learn_one, sample.texts, sample.labels
        ),
    }
    return {
        name: seconds / len(part.texts) * 1e6
        for tasks, part in ((corpus_tasks, corpus), (sample_tasks, sample))
        for name, seconds in zip(
            tasks, measure_cpu_seconds(*tasks.values(), repeats=2), strict=True
        )
    }


def measure_per_call(corpus: Corpus, k: int | None) -> dict[str, float]:
    """Return milliseconds per call."""
    selector, longest = streamsel.Selector(k), 0.0
    for text, label in zip(corpus.texts, corpus.labels, strict=True):
        start = time.thread_time()
        selector.learn_one(text, label)
        longest = max(longest, time.thread_time() - start)
    published, term = selector.vocabulary.to_json(), selector.vocabulary.terms[0]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "selector")
        tasks = {
            **{f"`rank`, {name}": lambda name=name: selector.rank(score=name) for name in SCORES},
            **{
                f"`rank`, {aggregate}": lambda aggregate=aggregate: selector.rank(
                    aggregate=aggregate
                )
                for aggregate in AGGREGATES
            },
            "`rank`, one class": lambda: selector.rank(label=corpus.labels[0]),
            "`table`": lambda: selector.table(term, corpus.labels[0]),
            "`explain`": lambda: selector.explain(term),
            "`save`": lambda: selector.save(path),
            "`load`": lambda: streamsel.Selector.load(path),
            "pickle and unpickle": lambda: pickle.loads(pickle.dumps(selector)),
            "`Vocabulary.to_json`": selector.vocabulary.to_json,
            "`Vocabulary.from_json`": lambda: streamsel.Vocabulary.from_json(published),
        }
        seconds = dict(zip(tasks, measure_cpu_seconds(*tasks.values(), repeats=2), strict=True))
    return {name: s * 1e3 for name, s in {**seconds, "longest `learn_one`": longest}.items()}


def print_shapes_table(title: str, measure) -> None:
    shapes = {
        "tweets": (generate_corpus(100_000, 15, 2), None),
        "long mails": (generate_corpus(10_000, 400, 2), None),
        "Chinese": (generate_corpus(30_000, 20, 10, chinese=True), None),
        "1,000 classes": (generate_corpus(30_000, 15, 1000), None),
        "k = 100": (generate_corpus(100_000, 15, 2), 100),
        "k = 100,000": (generate_corpus(100_000, 100, 2), 100_000),
    }
    results = [measure(*shape) for shape in shapes.values()]
    rows = (
        [name, *(f"{r[name]:,.{1 if r[name] < 100 else 0}f}" for r in results)]
        for name in results[0]
    )
    print_table(title, ["", *shapes], rows)


def measure_scaling():
    def measure_cost(documents=30_000, words=30, classes=20, k=2000):
        corpus = generate_corpus(documents, words, classes)
        [seconds] = measure_cpu_seconds(lambda: fit_selector(corpus, k=k).rank())
        return seconds, len(pickle.dumps(fit_selector(corpus, k=k)))

    baseline = measure_cost()
    for name, size in {"documents": 300_000, "words": 300, "classes": 200, "k": 20_000}.items():
        yield (
            name,
            *(f"{a / b:.1f}×" for a, b in zip(measure_cost(**{name: size}), baseline, strict=True)),
        )


def measure_commands():
    corpus = generate_corpus(500_000, 40)
    rows = list(zip(corpus.texts, corpus.labels, strict=True))
    lines = [json.dumps({"text": text, "label": label}) for text, label in rows]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "a.jsonl").write_text("\n".join(lines))
        (directory / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
        (directory / "a.json").write_text(f"[{','.join(lines)}]")
        (directory / "a.txt").write_text("".join(f"__label__{y[-1]} {x}\n" for x, y in rows))
        for file, delimiter in (("a.csv", ","), ("a.tsv", "\t")):
            with (directory / file).open("w", newline="") as out:
                csv.writer(out, delimiter=delimiter).writerows([("text", "label"), *rows])
        pl.DataFrame({"text": corpus.texts, "label": corpus.labels}).write_parquet(
            directory / "a.parquet"
        )
        calls = [("rank", path.name) for path in sorted(directory.iterdir())]
        for command, file in [*calls, ("drift", "a.jsonl"), ("evaluate", "a.jsonl")]:
            start = time.perf_counter()
            call = [sys.executable, "-m", "streamsel", command, directory / file]
            subprocess.run(call, check=True, capture_output=True)
            seconds = time.perf_counter() - start
            yield f"`{command} {file}`", f"{seconds:.1f} s", f"{len(rows) / seconds:,.0f}"


def main() -> None:
    tables = {
        "Microseconds per document": lambda title: print_shapes_table(title, measure_per_document),
        "Milliseconds per call": lambda title: print_shapes_table(title, measure_per_call),
        "Scaling by a factor of 10": lambda title: print_table(
            title, ["", "time", "state"], measure_scaling()
        ),
        "Commands on 500,000 documents of 40 words": lambda title: print_table(
            title, ["", "wall time", "documents a second"], measure_commands()
        ),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the tables whose title has this word")
    only = parser.parse_args().only
    measure_per_call(generate_corpus(3000, 10), None)  # Compile first.
    for title, table in tables.items():
        if only in title:
            table(title)


if __name__ == "__main__":
    main()
