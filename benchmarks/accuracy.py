"""Test-then-train error of `streamsel.Classifier` and its peers, and its memory.

    python -m benchmarks.accuracy CORPUS_DIR [PART ...]

CORPUS_DIR holds NAME.jsonl.gz for the names in `SIZES`, with a ``text`` and a ``label`` in each
line. The parts are batch, long, multi_label, balanced, error, follower and memory; the default is
all of them.
"""

import argparse
import functools
import itertools
import pickle
import random
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from river import drift, feature_extraction, naive_bayes
from sklearn import metrics, multiclass, pipeline, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.common import Corpus, generate_corpus, load_corpus, print_table, read_records
from streamsel import Classifier, Follower, MultiLabelClassifier, Selector, Tokenizer
from streamsel.documents import Document
from streamsel.estimators.evaluation import Trial, run_trials

#: Each corpus's k: about a tenth of its terms, and at least 2,000.
SIZES = {
    "sms_spam": 2000,
    "spamassassin": 7500,
    "ag_news": 2200,
    "reddit_headlines": 2000,
    "banking77": 2000,
    "thucnews_titles": 11_500,
}
#: The model's constants were chosen on the first group.
TUNING_CORPORA = (
    "sms_spam", "ag_news", "banking77", "financial_phrasebank", "turkish_movies", "reuters21578",
)  # fmt: skip
HELD_OUT_CORPORA = ("reddit_headlines", "thucnews_titles", "spamassassin")
CALIBRATION_BINS = 10
type Stream = tuple[Corpus, int]
type Pairs = Sequence[tuple[str, Any]]


def load_single_label(directory: Path, name: str) -> Corpus:
    """Return a corpus, without any documents that have no label or several."""
    records = read_records(directory / f"{name}.jsonl.gz")
    pairs = [(r["text"], r.get("labels", [r.get("label")])) for r in records]
    texts, labels = zip(*((text, y[0]) for text, y in pairs if len(y) == 1), strict=True)
    return Corpus(name, list(texts), list(labels))


def load_shuffled(directory: Path, name: str, seed: int = 0) -> Pairs:
    """Return one document for each distinct text of a corpus, in random order."""
    corpus = load_single_label(directory, name)
    pairs = list(dict(zip(corpus.texts, corpus.labels, strict=True)).items())
    random.Random(seed).shuffle(pairs)
    return pairs


def split_pairs(pairs: Pairs) -> tuple[Pairs, Pairs]:
    return pairs[: len(pairs) * 4 // 5], pairs[len(pairs) * 4 // 5 :]


def train_model(model: Any, pairs: Pairs) -> Any:
    if isinstance(model, Classifier):
        model.learn_many(*zip(*pairs, strict=True))
    else:
        for text, label in pairs:
            model.learn_one(text, label)
    return model


def compute_error(model: Any, pairs: Pairs) -> float:
    return float(np.mean([model.predict_one(text) != label for text, label in pairs]))


def iter_real_streams(directory: Path) -> Iterator[Stream]:
    return ((load_corpus(directory / f"{name}.jsonl.gz"), k) for name, k in SIZES.items())


def iter_drifting_streams(directory: Path) -> Iterator[Stream]:
    """Yield ag_news in file order, with labels that change meaning as the stream goes by."""
    news = load_corpus(directory / "ag_news.jsonl.gz")
    y = np.unique(news.labels, return_inverse=True)[1]
    i = np.arange(len(y))
    moved = np.random.default_rng(0).random(len(y)) < (i - 2500) / 2500
    for name, labels in {
        "interest shift": y == i // 1500 % 4,
        "label rotation": (y + i // 1900) % 4,
        "gradual rotation": (y + moved) % 4,
        "recurring swap": np.where((i // 950 % 2 == 1) & (y < 2), 1 - y, y),
        "new class": np.where((y == 2) & (i < 3800), 0, y),
    }.items():
        yield Corpus(name, news.texts, labels.tolist()), SIZES["ag_news"]


def create_bayes() -> Any:
    return feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()


def create_retraining_bayes() -> Any:
    model = drift.DriftRetrainingClassifier(naive_bayes.MultinomialNB(), drift.binary.DDM())
    return feature_extraction.BagOfWords() | model


def create_batch_svm(estimator: Any, is_chinese: bool = False) -> Any:
    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2))
    sizes = (1, 3) if is_chinese else (2, 5)
    characters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=sizes)
    return pipeline.make_pipeline(pipeline.make_union(words, characters), estimator)


class VowpalWabbit:
    """Vowpal Wabbit's ``--oaa`` on a tokenizer's terms, with the classes known in advance."""

    def __init__(self, labels: list[Any], tokenizer: Any) -> None:
        import vowpalwabbit

        self.labels = sorted(set(labels))
        self.workspace = vowpalwabbit.Workspace(f"--oaa {len(self.labels)} --scores --quiet")
        self.count = functools.lru_cache(1)(tokenizer.transform_one)

    def _format_example(self, text: str) -> str:
        return "| " + " ".join(self.count(text))  # It does better without the counts.

    def predict_proba_one(self, text: str) -> dict[Any, float]:
        """Return a softmax of the scores, which orders documents by confidence."""
        odds = np.exp(self.workspace.predict(self._format_example(text)))
        return dict(zip(self.labels, (odds / odds.sum()).tolist(), strict=True))

    def predict_one(self, text: str) -> Any:
        return self.labels[np.argmax(self.workspace.predict(self._format_example(text)))]

    def learn_one(self, text: str, label: Any) -> None:
        self.workspace.learn(f"{self.labels.index(label) + 1} {self._format_example(text)}")


def compute_calibration_error(confidences: Any, is_correct: Any) -> float:
    bins = np.minimum(confidences * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(abs(np.bincount(bins, confidences - is_correct)).sum() / len(bins))


def report_batch(directory: Path) -> None:
    def measure_row(name: str) -> list[object]:
        train, test = split_pairs(load_shuffled(directory, name))
        texts, labels = zip(*test, strict=True)
        model, peer = Classifier(), create_batch_svm(svm.LinearSVC(C=0.5), "thucnews" in name)
        predicted = train_model(model, train).predict_many(texts)
        peer_predicted = peer.fit(*zip(*train, strict=True)).predict(texts)
        is_correct = np.equal(predicted, labels)
        errors = 100 * (1 - is_correct.mean()), 100 * np.not_equal(peer_predicted, labels).mean()
        rows = model.predict_proba_many(texts)
        pairs = zip(rows, labels, strict=True)  # As in River, an unseen class has no loss.
        loss = -np.log([row.get(label, 1) for row, label in pairs]).mean()
        confidences = np.array([max(row.values()) for row in rows])
        return [
            name + ", held out" * (name in HELD_OUT_CORPORA),
            *(f"{value:.2f}" for value in (*errors, errors[0] / errors[1])),
            f"{100 * compute_error(Classifier.from_bytes(model.export()), test):.2f}",
            f"{loss:.3f}",
            f"{compute_calibration_error(confidences, is_correct):.3f}",
        ]

    columns = ["corpus", "Classifier()", "batch SVM", "ratio", "exported", "log loss"]
    print_table(
        "Error on the last fifth of a shuffled corpus, %",
        [*columns, "calibration error"],
        map(measure_row, TUNING_CORPORA + HELD_OUT_CORPORA),
    )


def report_long(directory: Path) -> None:
    """One split of these corpora has only tens of errors, so this repeats it with other seeds."""

    def measure_errors(name: str, seed: int) -> list[float]:
        train, test = split_pairs(load_shuffled(directory, name, seed))
        texts, labels = zip(*test, strict=True)
        peer = create_batch_svm(svm.LinearSVC(C=0.5)).fit(*zip(*train, strict=True))
        results = train_model(Classifier(), train).predict_many(texts), peer.predict(texts)
        return [100 * np.not_equal(result, labels).mean() for result in results]

    def measure_row(name: str) -> list[object]:
        own, peer = np.mean([measure_errors(name, seed) for seed in range(1, 4)], axis=0)
        return [name, f"{own:.2f}", f"{peer:.2f}", f"{own / peer:.2f}"]

    print_table(
        "Mean error on three other splits, %",
        ["corpus", "Classifier()", "batch SVM", "ratio"],
        map(measure_row, ("reuters21578", "spamassassin")),
    )


def report_multi_label(directory: Path) -> None:
    def measure_row(name: str, is_validation: bool) -> list[object]:
        records = read_records(directory / f"{name}.jsonl.gz")
        random.Random(0).shuffle(records)
        parts = [[r for r in records if r.get("split") == part] for part in ("train", "test")]
        shared = set.intersection(*({y for r in part for y in r["labels"]} for part in parts))
        train, test = (
            [(r["text"], y) for r in part if (y := sorted(shared.intersection(r["labels"])))]
            for part in parts
        )
        if is_validation:
            train, test = split_pairs(train)
        (texts, labels), (test_texts, test_labels) = (zip(*p, strict=True) for p in (train, test))
        encode = preprocessing.MultiLabelBinarizer().fit(labels + test_labels).transform
        model, expected = MultiLabelClassifier(), encode(test_labels)
        model.learn_many(texts, labels)
        results = [encode([filter(row.get, row) for row in model.predict_many(test_texts)])]
        estimator = svm.LinearSVC(C=0.5, class_weight="balanced")
        peer = create_batch_svm(multiclass.OneVsRestClassifier(estimator))
        results.append(peer.fit(texts, encode(labels)).predict(test_texts))
        return [
            name + ", last fifth of the training part" * is_validation,
            *(
                f"{metrics.f1_score(expected, result, average=average, zero_division=0):.3f}"
                for result in results
                for average in ("micro", "macro")
            ),
        ]

    columns = ["corpus", "micro-F1", "macro-F1", "batch SVM's micro-F1", "its macro-F1"]
    splits = itertools.product(("reuters21578", "goemotions"), (False, True))
    print_table("MultiLabelClassifier()", columns, itertools.starmap(measure_row, splits))


def report_balanced(directory: Path) -> None:
    def measure_scores(class_weight: Any, seed: int) -> list[float]:
        pairs, rng = load_shuffled(directory, "turkish_movies", seed), random.Random(seed)
        rare = min(label for _, label in pairs)
        train, test = split_pairs([pair for pair in pairs if pair[1] != rare or rng.random() < 0.1])
        texts, labels = zip(*test, strict=True)
        model = train_model(Classifier(class_weight=class_weight), train)
        peer = create_batch_svm(svm.LinearSVC(C=0.5, class_weight=class_weight))
        results = model.predict_many(texts), peer.fit(*zip(*train, strict=True)).predict(texts)
        return [metrics.f1_score(labels, result, average="macro") for result in results]

    def measure_row(class_weight: Any) -> list[object]:
        scores = np.array([measure_scores(class_weight, seed) for seed in range(8)]).T
        return [class_weight, *(f"{s.mean():.3f} ({s.min():.3f}–{s.max():.3f})" for s in scores)]

    print_table(
        "Macro-F1 on turkish_movies with a tenth of the negatives: mean and range of 8 splits",
        ["class_weight", "Classifier", "batch SVM"],
        map(measure_row, (None, "balanced")),
    )


def evaluate_model(model: Any, corpus: Corpus) -> dict[str, Any]:
    trial = Trial(corpus.name, model)
    run_trials([trial], [list(map(Document, corpus.texts, corpus.labels))])
    return trial.get_metrics()


def format_error(result: dict[str, Any]) -> str:
    return f"{100 * result['error']:.2f}"


def report_error(directory: Path) -> None:
    def measure_row(corpus: Corpus, k: int) -> list[object]:
        tokenizers = feature_extraction.BagOfWords(), Tokenizer()
        models = [
            Classifier(),
            Classifier(Selector(k=k)),
            create_bayes(),
            create_retraining_bayes(),
        ]
        models += [VowpalWabbit(corpus.labels, tokenizer) for tokenizer in tokenizers]
        results = [evaluate_model(model, corpus) for model in models]
        return [corpus.name, f"{k:,}", *map(format_error, results)]

    peers = ["MultinomialNB", "with DDM", "Vowpal Wabbit", "Vowpal Wabbit, our tokens"]
    print_table(
        "Test-then-train error, %",
        ["stream", "k", "Classifier()", "with k words", *peers],
        (
            measure_row(*stream)
            for stream in (*iter_real_streams(directory), *iter_drifting_streams(directory))
        ),
    )


def report_follower(directory: Path) -> None:
    def measure_row(corpus: Corpus, k: int) -> list[object]:
        order = np.random.default_rng(0).permutation(len(corpus.texts))
        pairs = [(corpus.texts[i], corpus.labels[i]) for i in order]
        train, test = pairs[: -len(pairs) // 5], pairs[-len(pairs) // 5 :]
        selector, trained, peer = Selector(k=k), Classifier(Selector(k=k)), create_bayes()
        for model in (selector, trained, peer):
            for text, label in train:
                model.learn_one(text, label)
        with tempfile.TemporaryDirectory() as published:
            path = Path(published, "chi2.json")
            path.write_bytes(selector.rank().to_json())
            with Follower(path=path) as source:
                models = Classifier(source), trained, peer
                errors = [np.mean([m.predict_one(x) != y for x, y in test]) for m in models]
        return [corpus.name, *(f"{100 * share:.2f}" for share in errors)]

    print_table(
        "Error on the last fifth of a shuffled corpus, %",
        ["corpus", "Classifier(Follower), no labels", "Classifier, trained", "MultinomialNB"],
        (measure_row(*stream) for stream in iter_real_streams(directory)),
    )


def predict_and_learn(build: Callable[[], Any], corpus: Corpus) -> None:
    model = build()
    for text, label in zip(corpus.texts, corpus.labels, strict=True):
        model.predict_one(text)
        model.learn_one(text, label)


def report_memory(_: Path) -> None:
    def iter_growth_rows() -> Iterator[list[object]]:
        corpus = generate_corpus(10_000, 10)
        tracemalloc.start()
        model = Classifier()
        for start in range(0, 1_000_000, 10_000):
            numbers = enumerate(corpus.texts, start)
            texts = [f"{text} {n:x}a {n:x}b {n // 2:x}c" for n, text in numbers]
            model.learn_many(texts, corpus.labels)
            if (n_documents := start + len(texts)) % 200_000 == 0:
                megabytes = [f"{size / 1e6:.0f}" for size in tracemalloc.get_traced_memory()]
                yield [f"{n_documents:,}", *megabytes, format_model_size(model)]
                tracemalloc.reset_peak()
        tracemalloc.stop()

    def measure_size(classes: int, k: int) -> list[object]:
        corpus, model = generate_corpus(100_000, 40, classes), Classifier(Selector(k=k))
        start = time.process_time()
        predict_and_learn(lambda: model, corpus)
        micros = f"{10 * (time.process_time() - start):,.0f}"
        return [
            f"{classes:,}",
            f"{len(model.selector.vocabulary):,}",
            micros,
            format_model_size(model),
        ]

    def format_model_size(model: Classifier) -> str:
        return f"{(len(pickle.dumps(model)) - len(pickle.dumps(model.selector))) / 1e6:.1f}"

    columns = ["documents", "MB allocated", "peak MB", "stored model, MB"]
    print_table("Memory on generated documents of ever-new terms", columns, iter_growth_rows())
    print_table(
        "100,000 generated documents of 40 words",
        ["classes", "terms", "microseconds a document", "model MB"],
        (
            measure_size(*size)
            for size in ((10, 1000), (10, 100_000), (1000, 1000), (1000, 100_000))
        ),
    )


PARTS = {
    "batch": report_batch,
    "long": report_long,
    "multi_label": report_multi_label,
    "balanced": report_balanced,
    "error": report_error,
    "follower": report_follower,
    "memory": report_memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    predict_and_learn(Classifier, generate_corpus(2000, 10, chinese=True))  # Loads the kernels.
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.corpus_dir)


if __name__ == "__main__":
    main()
