"""The methods that train a classifier, and their validation."""

import abc
import itertools
import operator
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from streamsel.counting.batch import (
    as_weight,
    convert_labels,
    convert_times,
    convert_weights,
    require_lengths,
)
from streamsel.counting.classes import PLAIN_LABELS, LabelColumn
from streamsel.counting.document_columns import (
    find_corrections,
    flag_late_labels,
    split_at_corrections,
    split_documents,
)
from streamsel.documents import Content, Document, Labels
from streamsel.estimators.classifier_batch import BatchLearner, TrainingBatch
from streamsel.estimators.fields import split_fields
from streamsel.estimators.frames import as_list, extract_documents, extract_labels
from streamsel.estimators.locking import hold_lock
from streamsel.models.outcomes import Outcome, Outcomes
from streamsel.reentrancy import require_not_scoring
from streamsel.text.analyzer import Prepared


class TrainableClassifier(BatchLearner):
    """Trains a selector and a model on the same documents."""

    @abc.abstractmethod
    def _convert_label(self, y: Any) -> Labels:
        """Validate a target, and return it in the form that the model takes."""

    def _require_trainable(self) -> None:
        if self._is_exported:
            raise ValueError("an exported classifier only predicts; load a saved one to train it")

    def _prepare_for_selector(self, x: Any, prepared: Prepared) -> Any:
        """Reuse what the model ``prepared``, so that ``mask`` and ``split`` run once."""
        analyzer, features, field_terms = self._selector_analyzer, self._model.features, None
        if self.on is not None and isinstance(x, Mapping):
            x, field_terms = split_fields(x, self.on)
        own, other = analyzer.settings, features.analyzer.settings
        is_same = own.split is other.split and [*(own.mask or ())] == [*(other.mask or ())]
        if is_same and not features.is_too_long(x) and (field_terms is None or isinstance(x, str)):
            x = prepared
        if field_terms is not None:
            x = analyzer.count_terms(x) | field_terms
        return analyzer.prepare_one(x)

    def learn_one(
        self, x: Content, y: Any, w: float = 1.0, t: datetime | float | None = None
    ) -> None:
        """Learn one document, of weight ``w`` and event time ``t``.

        With ``y=None`` only a `DriftMonitor` on the selector observes it.
        """
        with self.lock:
            is_valid = type(y) in PLAIN_LABELS and y in self._model.classes.ids
            label = y if is_valid and not self._model.IS_MULTI_LABEL else self._convert_label(y)
            weight = 1.0 if w == 1 else as_weight(w)
            self._require_trainable()
            model, selector = self._get_model(), self._get_trained_selector()
            prepared = self._prepare_content(x)
            if selector is not None:
                content = x if prepared is x else self._prepare_for_selector(x, prepared)
                selector.learn_one(content, label, weight, t)
            if label is None:
                return
            if selector is not None and selector.detectors:
                outcome = model.evaluate_document(prepared, label, weight)
                self._report_outcomes([label], [outcome.predicted])
            else:
                model.learn_document(prepared, label, weight)
            if self._sync and model.n_documents == self._sync.rescore_at:
                self._request_vocabulary()

    @hold_lock
    def learn_many(self, X: Any, y: Any, w: Any = None, t: Any = None) -> None:
        """Learn a list or column of documents, or a frame of features, as `learn_one` would."""
        w, t = (v if v is None else as_list(name, v) for name, v in (("w", w), ("t", t)))
        self._learn_batches([self._validate_batch(extract_documents(X, self.on), y, w, t)])

    def _convert_labels(self, y: Any) -> Sequence[Labels]:
        labels, distinct = convert_labels(extract_labels(y))
        if isinstance(labels, LabelColumn):
            return LabelColumn(list(map(self._convert_label, labels.values)), labels.indices)
        converted = {label: self._convert_label(label) for label in distinct}
        return list(map(converted.__getitem__, labels))

    def _validate_batch(self, contents: Sequence[Content], y: Any, w: Any, t: Any) -> TrainingBatch:
        """Convert all arguments before any is learned, so that a rejected batch changes nothing."""
        self._require_trainable()
        labels = self._convert_labels(y)
        require_lengths(len(contents), labels, w, t)
        weights, times = convert_weights(w, len(labels)), convert_times(t, len(labels))
        if selector := self._get_trained_selector():
            require_not_scoring()
            distinct = labels.values if isinstance(labels, LabelColumn) else set(labels)
            selector.require_label_support(distinct)
        self._get_model()
        prepared = for_selector = self._prepare_contents(contents)
        if selector and prepared is not contents:
            for_selector = list(map(self._prepare_for_selector, contents, prepared))
            if all(map(operator.is_, for_selector, prepared)):
                for_selector = prepared
        is_late, is_correction = np.zeros((2, len(labels)), np.bool_)
        return TrainingBatch(for_selector, labels, weights, times, is_late, is_correction, prepared)

    def _validate_documents(self, documents: Sequence[Document]) -> TrainingBatch:
        batch = self._validate_batch(*split_documents(documents))
        batch.is_late[:] = flag_late_labels(documents)
        batch.is_correction[find_corrections(documents)] = True
        return batch

    def learn_documents(self, documents: Sequence[Document]) -> list[Outcome]:
        """Learn documents from a file or a topic, corrections included.

        Returns what was predicted for each just before it was learned. That is ``None`` for an
        unlabelled document and for a correction.
        """
        return self.evaluate_documents(documents).to_list()

    @hold_lock
    def evaluate_documents(self, documents: Sequence[Document]) -> Outcomes:
        """Like `learn_documents`, but return two columns instead of an object for each document."""
        batch, runs = self._validate_documents(documents), split_at_corrections(documents)
        for _, old in runs:
            if old:  # Validate it before any document is learned.
                self._prepare_content(old.content)
                old.label = self._convert_label(old.label)
        outcomes = Outcomes.allocate_arrays(len(documents))
        for rows, old in runs:
            run = batch.slice_documents(rows.start, rows.stop)
            outcomes.write(rows.start, self._learn_batches([run]))
            if old:
                self._revert_document(old.content, old.label, old.weight, old.time)
        return outcomes

    @hold_lock
    def evaluate_batches(self, batches: Sequence[Sequence[Document]]) -> Outcomes:
        """Return `evaluate_documents` of the concatenation, without a pause between batches."""
        if any(map(find_corrections, batches)):
            return self.evaluate_documents(list(itertools.chain(*batches)))
        return self._learn_batches(list(map(self._validate_documents, batches)))

    @hold_lock
    def revert(self, x: Content, y: Any, w: float = 1.0, t: datetime | float | None = None) -> None:
        """Undo the learning of a document with these arguments.

        Its counts are subtracted, and so are its weights if it is still in the replay buffer.
        """
        if not self._revert_document(x, self._convert_label(y), as_weight(w), t):
            raise ValueError(f"cannot revert: no such document was learned with the label {y!r}")

    def _revert_document(self, x: Content, label: Labels, weight: float, t: Any) -> bool:
        self._require_trainable()
        model, selector = self._get_model(), self._get_trained_selector()
        prepared = self._prepare_content(x)
        if label is None:
            return False
        content = self._prepare_for_selector(x, prepared)
        if selector and not selector.try_revert(content, label, weight, t):
            return False
        return model.revert_document(prepared, label, weight) or selector is not None
