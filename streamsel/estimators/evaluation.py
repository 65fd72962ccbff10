"""Test-then-train evaluation of several classifiers in one pass over a stream."""

import collections
import itertools
import math
import operator
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from river import base

from streamsel._numba.arrays import Array
from streamsel.counting.classes import LabelColumn, as_labels, as_tuple
from streamsel.counting.document_columns import (
    DocumentColumns,
    compress_column,
    flag_labelled,
    split_documents,
)
from streamsel.documents import Document, Label, Labels, is_same_label
from streamsel.estimators.classifier import as_single_label
from streamsel.estimators.classifier_training import TrainableClassifier
from streamsel.models.outcomes import Outcome, Outcomes

#: A document's index, the document, and whether its label has arrived.
type Event = tuple[int, Document, bool]

_BATCH_SIZE = 4096
# The selector and the model wait for each other at the end of a call.
_BATCHES_PER_CALL = 4
_MAX_WINDOWS = 64
_MIN_PROBABILITY = 1e-15


class Trial:
    """One classifier and its metrics. As in River, an empty prediction is not scored."""

    def __init__(self, name: str, model: Any) -> None:
        self.name, self.model = name, model
        self.is_multi_label = isinstance(model, base.MultiLabelClassifier)
        self.documents = self.scored = self.errors = 0
        #: The CPU time spent in the model.
        self.seconds = 0.0
        self._loss = 0.0
        # By true and predicted labels: the number of documents.
        self._confusion: collections.Counter[tuple[Any, Any]] = collections.Counter()
        self._pending_outcomes: dict[int, Outcome] = {}
        self._window, self._window_errors = 1, np.zeros(_MAX_WINDOWS, np.int64)

    def run_batches(self, batches: Sequence[Sequence[Document]]) -> None:
        """Predict each document and then learn it."""
        if not isinstance(self.model, TrainableClassifier):
            documents = itertools.chain(*batches)
            self.run_events([(0, d, has_label) for d in documents for has_label in (False, True)])
            return
        start = time.process_time()
        outcomes = self.model.evaluate_batches(batches)
        self.seconds += time.process_time() - start
        labels = itertools.chain(*(split_documents(batch)[1] for batch in batches))
        self._score_outcomes(list(labels), outcomes)

    def run_events(self, events: Sequence[Event]) -> None:
        """Predict each document that has no label yet, and learn each whose label has arrived."""
        results, takes_weight_and_time = [], isinstance(self.model, TrainableClassifier)
        start = time.process_time()
        for index, document, has_label in events:
            if not has_label:
                self._pending_outcomes[index] = self._predict_outcome(document)
                continue
            results.append((document.label, *self._pending_outcomes.pop(index)))
            if takes_weight_and_time:
                w, t = document.weight, document.time
                self.model.learn_one(document.content, document.label, w=w, t=t)
            else:
                self.model.learn_one(document.content, document.label)
        self.seconds += time.process_time() - start
        if results:
            labels, predicted, probabilities = map(list, zip(*results, strict=True))
            self._score_outcomes(labels, Outcomes(predicted, np.array(probabilities)))

    def _predict_outcome(self, document: Document) -> Outcome:
        probabilities, y = self.model.predict_proba_one(document.content), document.label
        if not probabilities:
            return Outcome(None, math.nan)
        if not self.is_multi_label or y is None:
            predicted = max(probabilities, key=probabilities.__getitem__)
            return Outcome(predicted, probabilities.get(y, math.nan))
        flags, labels = self.model.predict_one(document.content), set(as_tuple(y))
        joint = math.prod(pair[label in labels] for label, pair in probabilities.items())
        predicted = tuple(filter(flags.get, flags))
        return Outcome(predicted, joint if labels <= flags.keys() else math.nan)

    def _score_outcomes(self, labels: Sequence[Any], outcomes: Outcomes) -> None:
        is_scored = flag_labelled(outcomes.predicted)
        is_same = is_same_label if self.is_multi_label else operator.eq
        is_correct = np.fromiter(map(is_same, labels, outcomes.predicted), bool, len(labels))
        self._add_errors(is_scored & ~is_correct)
        self.scored += int(is_scored.sum())
        columns = (compress_column(column, is_scored) for column in (labels, outcomes.predicted))
        self._confusion.update(zip(*columns, strict=True))
        # River's `CrossEntropy` has no term for a class that the model has not seen.
        self._loss -= float(np.nansum(np.log(np.maximum(outcomes.probabilities, _MIN_PROBABILITY))))

    def _add_errors(self, is_error: Array) -> None:
        indices = self.documents + np.flatnonzero(is_error)
        self.documents, self.errors = self.documents + len(is_error), self.errors + len(indices)
        while self.documents > self._window * _MAX_WINDOWS:
            self._window *= 2
            merged = self._window_errors.reshape(-1, 2).sum(axis=1)
            self._window_errors = np.pad(merged, (0, len(merged)))
        self._window_errors += np.bincount(indices // self._window, minlength=_MAX_WINDOWS)

    def get_class_metrics(self) -> list[dict[str, Any]]:
        """Return each class's document count, precision, recall and F1, largest class first."""
        actual, predicted, correct = (collections.Counter[Label]() for _ in range(3))
        for (labels, predictions), count in self._confusion.items():
            true_set, predicted_set = set(as_tuple(labels)), set(as_tuple(predictions))
            actual.update(dict.fromkeys(true_set, count))
            predicted.update(dict.fromkeys(predicted_set, count))
            correct.update(dict.fromkeys(true_set & predicted_set, count))
        return [
            {
                "label": label,
                "documents": actual[label],
                "predictions": predicted[label],
                "precision": correct[label] / max(predicted[label], 1),
                "recall": correct[label] / max(actual[label], 1),
                "f1": 2 * correct[label] / (actual[label] + predicted[label]),
            }
            for label in sorted(actual | predicted, key=lambda y: (-actual[y], str(y)))
        ]

    def get_metrics(self) -> dict[str, Any]:
        """Return the results so far. At least one prediction must have been scored."""
        classes = self.get_class_metrics()
        sizes = [row["documents"] + row["predictions"] for row in classes]
        f1_values = [row["f1"] for row in classes]
        return {
            "documents": self.documents,
            "scored": self.scored,
            "error": self.errors / self.scored,
            "macro_f1": sum(f1_values) / max(len(classes), 1),
            "micro_f1": math.sumprod(f1_values, sizes) / max(sum(sizes), 1),
            "log_loss": self._loss / self.scored,
            "documents_per_second": self.documents / max(self.seconds, 1e-9),
        }

    def get_error_curve(self) -> list[tuple[int, float]]:
        """Return the error in up to 64 windows of the stream, each with its end index."""
        ends = [*range(self._window, self.documents, self._window), self.documents]
        sizes = [end - start for start, end in itertools.pairwise([0, *ends])]
        return [
            (end, errors / size)
            for end, errors, size in zip(ends, self._window_errors.tolist(), sizes, strict=False)
        ]


def run_trials(
    trials: Sequence[Trial],
    batches: Iterable[Sequence[Document]],
    delay: float | timedelta | None = None,
) -> None:
    """Let each model predict each labelled document, and learn it ``delay`` later.

    ``delay`` is a number of documents, or a duration if the documents have times.
    """
    labelled = _iter_labelled(batches, any(trial.is_multi_label for trial in trials))
    if delay is None:
        for group in itertools.batched(labelled, _BATCHES_PER_CALL, strict=False):
            for trial in trials:
                trial.run_batches(group)
        return
    all_events = _iter_events(itertools.chain.from_iterable(labelled), delay)
    for events in itertools.batched(all_events, _BATCH_SIZE, strict=False):
        for trial in trials:
            trial.run_events(events)


def _iter_events(documents: Iterable[Document], delay: float | timedelta | None) -> Iterator[Event]:
    from river import stream  # It is slow to import.

    moment: Any = None
    river_delay: Any = delay
    if isinstance(delay, timedelta):
        moment, river_delay = (lambda document: document.time), delay.total_seconds()
    samples: Any = ((document, True) for document in documents)
    results: Any = stream.simulate_qa(samples, moment, river_delay, copy=False)
    return ((number, document, bool(has_label)) for number, document, has_label in results)


def _iter_labelled(
    batches: Iterable[Sequence[Document]], is_multi_label: bool
) -> Iterator[Sequence[Document]]:
    n_documents = 0
    for batch in batches:
        columns = _convert_columns(batch, is_multi_label)
        yield columns or _convert_documents(batch, is_multi_label, n_documents + 1)
        n_documents += len(batch)


def _convert_columns(batch: Sequence[Document], is_multi_label: bool) -> DocumentColumns | None:
    """Return the labelled rows of a columnar batch, unless it needs `_convert_documents`."""
    if not isinstance(batch, DocumentColumns):
        return None
    try:
        values = [_convert_label(label, is_multi_label) for label in batch.labels.values]
    except ValueError:
        return None
    labels = LabelColumn(values, batch.labels.indices)
    if None not in values:
        return DocumentColumns(batch.texts, labels, batch.weights, batch.times)
    rows = np.flatnonzero(flag_labelled(labels))
    weights, times = (v if v is None else v[rows] for v in (batch.weights, batch.times))
    return DocumentColumns(batch.texts.select_rows(rows), labels.select_rows(rows), weights, times)


def _convert_documents(
    batch: Iterable[Document], is_multi_label: bool, first_number: int
) -> list[Document]:
    documents = list(batch)
    for number, document in enumerate(documents, first_number):
        try:
            if document.previous_label is not None:
                raise ValueError("it corrects an earlier label, which cannot be scored")
            document.label = _convert_label(document.label, is_multi_label)
        except ValueError as error:
            raise ValueError(f"document {number:,}: {error}") from None
    return [document for document in documents if document.label is not None]


def _convert_label(y: Any, is_multi_label: bool) -> Labels:
    labels = as_labels(y)
    if is_multi_label:
        return None if labels is None else as_tuple(labels)
    if isinstance(labels, tuple) and len(labels) != 1:
        raise ValueError(f"it has {len(labels)} labels; pass --multi-label")
    return as_single_label(labels)
