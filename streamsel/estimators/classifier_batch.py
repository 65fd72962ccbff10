"""Training a classifier's selector and its model on a batch, on two threads."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.document_columns import compress_column, flag_labelled
from streamsel.documents import Labels, is_same_label
from streamsel.estimators.classifier_base import BaseClassifier
from streamsel.estimators.selector import Selector
from streamsel.models.model import Model
from streamsel.models.outcomes import Outcomes
from streamsel.models.vocabulary_sync import VocabularySync, compute_rescore_age
from streamsel.selection.schedule import FLUSH_INTERVAL
from streamsel.selection.vocabulary import Vocabulary
from streamsel.text.analyzer import Analyzer, Prepared
from streamsel.threads import run_in_order

#: A step of the model's training. The selector's training may be ahead of it.
type ModelTask = Callable[[], Outcomes | None]

# Fewer documents are not worth a thread.
_MIN_THREADED_DOCUMENTS = 500
# An interrupt waits for the queued tasks. Those of a model with its own terms are much longer.
_MAX_QUEUED_TASKS, _MAX_QUEUED_LONG_TASKS, _LONG_TASK_SIZE = 16, 1, 4096


class TrainingBatch(NamedTuple):
    """The arguments of the selector's ``learn_many``, and the documents as the model takes them."""

    contents: Sequence[Prepared]
    labels: Sequence[Labels]
    weights: Floats
    times: Floats
    #: See `flag_late_labels`.
    is_late: Array
    is_correction: Array
    prepared: Sequence[Prepared]

    def slice_documents(self, start: int, stop: int) -> TrainingBatch:
        if stop - start == len(self.labels):
            return self
        return TrainingBatch._make(column[start:stop] for column in self)

    def iter_chunks(self, analyzer: Analyzer) -> Iterator[TrainingBatch]:
        """Yield consecutive parts, with tokens that the selector and the model both use."""
        if len(self.labels) < FLUSH_INTERVAL:  # The selector queues so few without their tokens.
            yield self
            return
        start = 0
        for tokens in analyzer.iter_token_chunks(self.prepared):
            chunk = self.slice_documents(start, start := start + tokens.n_documents)
            prepared = analyzer.attach_tokens(chunk.prepared, tokens)
            contents = prepared if self.contents is self.prepared else chunk.contents
            yield chunk._replace(contents=contents, prepared=prepared)

    def create_task(self, model: Model, start: int, stop: int) -> ModelTask:
        return functools.partial(_train_model, model, self.slice_documents(start, stop))


def _train_model(model: Model, batch: TrainingBatch) -> Outcomes:
    """Train ``model`` on the labelled documents. A correction has no outcome."""
    is_labelled = flag_labelled(batch.labels)
    learned = model.learn_documents(
        compress_column(batch.prepared, is_labelled),
        compress_column(batch.labels, is_labelled),
        batch.weights[is_labelled],
    )
    if is_labelled.all() and not batch.is_correction.any():
        return learned
    outcomes = Outcomes.allocate_arrays(len(is_labelled))
    for row, *outcome in zip(np.flatnonzero(is_labelled).tolist(), *learned, strict=True):
        if not batch.is_correction[row]:
            outcomes.predicted[row], outcomes.probabilities[row] = outcome
    return outcomes


class BatchLearner(BaseClassifier):
    """Trains the selector on the calling thread, and the model on another where that is safe."""

    def _learn_batches(self, batches: Sequence[TrainingBatch]) -> Outcomes:
        model, selector = self._get_model(), self._get_trained_selector()
        batches = [batch for batch in batches if len(batch.labels)]
        size = sum(len(batch.labels) for batch in batches)
        if self._sync:
            tasks, max_queued = self._iter_synced_tasks(self._sync, batches), _MAX_QUEUED_TASKS
        else:
            model.linear.expect_documents(size)
            tasks, max_queued = self._iter_independent_tasks(batches), _MAX_QUEUED_LONG_TASKS
        if size < _MIN_THREADED_DOCUMENTS or (selector and _runs_user_code(selector)):
            max_queued = 0
        outcomes = Outcomes.concatenate_parts(list(filter(None, run_in_order(tasks, max_queued))))
        labels = itertools.chain(*(batch.labels for batch in batches))
        self._report_outcomes(labels, outcomes.predicted)
        return outcomes

    def _iter_independent_tasks(self, batches: Iterable[TrainingBatch]) -> Iterator[ModelTask]:
        """Train the selector, and yield the tasks of a model that has its own terms."""
        for batch in batches:
            for start in range(0, len(batch.labels), _LONG_TASK_SIZE):
                stop = min(start + _LONG_TASK_SIZE, len(batch.labels))
                yield batch.create_task(self._model, start, stop)
                self._train_selector(batch.slice_documents(start, stop))

    def _iter_synced_tasks(
        self, sync: VocabularySync, batches: Iterable[TrainingBatch]
    ) -> Iterator[ModelTask]:
        """Train the selector, and yield tasks that load each vocabulary where `learn_one` would.

        They may still be running, so this tracks the model's document count itself.
        """
        model, current = self._model, self._vocabulary
        age, rescore_at, analyzer = model.n_documents, sync.rescore_at, model.features.analyzer
        for chunk in (chunk for batch in batches for chunk in batch.iter_chunks(analyzer)):
            ages = age + np.append(0, flag_labelled(chunk.labels).cumsum())
            start, size = 0, len(chunk.labels)
            while start < size:
                if (vocabulary := self._get_vocabulary()) is not current:
                    current, rescore_at = vocabulary, compute_rescore_age(age)
                    yield functools.partial(self._apply_vocabulary, sync, current)
                # A new vocabulary only postpones the next request.
                limit = rescore_at if rescore_at > age else compute_rescore_age(age)
                first, stop = start, min(int(ages.searchsorted(limit)), size)
                for index, vocabulary in self._train_selector(chunk.slice_documents(first, stop)):
                    if (end := first + index + 1) < stop:
                        yield chunk.create_task(model, start, end)
                        yield functools.partial(self._apply_vocabulary, sync, vocabulary)
                        start, current = end, vocabulary
                        rescore_at = compute_rescore_age(ages.item(end))
                yield chunk.create_task(model, start, stop)
                if age < ages[stop] == rescore_at:
                    self._request_vocabulary()
                start, age = stop, ages.item(stop)

    def _request_vocabulary(self) -> None:
        selector = self._get_trained_selector()
        if selector is not None and selector.settings.rescore_every is None:
            selector.rescore(exact=True)  # The margin would delay new terms.

    def _train_selector(self, batch: TrainingBatch) -> list[tuple[int, Vocabulary]]:
        """Return each new vocabulary that the model needs, with the index that it follows."""
        if (selector := self._get_trained_selector()) is None:
            return []
        if self._sync is None and not batch.is_late.any():
            selector.learn_many(*batch[:4])
            return []
        self._is_selector_ahead = True  # An alarm's callback may call this classifier.
        try:
            return selector.learn_tracked(*batch[:5])
        finally:
            self._is_selector_ahead = False

    def _report_outcomes(self, labels: Iterable[Labels], predictions: Iterable[Labels]) -> None:
        """Tell the selector's drift monitors which predictions were correct."""
        if isinstance(self.selector, Selector) and self.selector.detectors:
            pairs = zip(labels, predictions, strict=True)
            is_correct = [
                is_same_label(y, predicted) for y, predicted in pairs if predicted is not None
            ]
            for detector in self.selector.detectors:
                detector.record_predictions(is_correct)


def _runs_user_code(selector: Selector) -> bool:
    """Return whether an alarm's callback or a score function could call the classifier."""
    score = selector.settings.score
    scores = score if isinstance(score, Sequence) and not isinstance(score, str) else [score]
    return bool(selector.detectors) or any(map(callable, scores))
