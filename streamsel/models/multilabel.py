"""The multi-label model: one SVM score for each label, with thresholds that are learned online."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.classes import Targets
from streamsel.models.features import FeatureTable
from streamsel.models.learning import ATYPICAL
from streamsel.models.model import Model
from streamsel.models.outcomes import Outcomes
from streamsel.models.thresholds import LabelThresholds
from streamsel.text.term_table import TermBags


class MultiLabelModel(Model):
    """A document's labels are a tuple. Class 0 is that of the documents with no label."""

    IS_MULTI_LABEL = True

    def __init__(self, features: FeatureTable, prior_power: float = 0.0) -> None:
        super().__init__(features, prior_power)
        self.thresholds = LabelThresholds()
        self.classes.add_label(None)
        self.resize_classes()

    def _convert_outputs(self, outputs: Floats) -> Floats:
        return _compute_sigmoid(self.thresholds.compute_logits(outputs))

    def compute_logits(self, bags: TermBags) -> Floats:
        return self.thresholds.compute_logits(self.linear.predict(bags).outputs)

    def compute_log_odds(self, logits: Floats, class_id: int | None) -> Floats:
        return logits[:, 1 + logits[0, 1:].argmax() if class_id is None else class_id]

    def flag_labels(self, probabilities: Floats) -> Array:
        """Return a mask of the predicted labels, without the column of class 0."""
        return self.thresholds.flag_labels(probabilities[:, 1:], first_class=1)

    def decide_labels(self, probabilities: Floats) -> list[Any]:
        labels, rows = self.classes.labels[1:], self.flag_labels(probabilities).tolist()
        return [tuple(itertools.compress(labels, row)) if labels else None for row in rows]

    def _is_known(self, label: Any) -> bool:
        return all(map(self.classes.ids.__contains__, label))

    def _encode_label(self, label: Any) -> Targets:
        return self._encode_labels([label])

    def _encode_labels(self, labels: Sequence[Any]) -> Targets:
        groups = [group or (None,) for group in labels]
        ids = [self.classes.ids[label] for group in groups for label in group]
        return Targets(np.cumsum([0, *map(len, groups)]), np.array(ids, np.int64))

    def _admit_labels(self, label: Any) -> Any:
        """Add a document's new classes, and return those of its labels that are not deferred."""
        for new_label in itertools.filterfalse(self.classes.ids.__contains__, label):
            super()._admit_labels(new_label)
        return self._select_known(label)

    def _select_known(self, label: Any) -> Any:
        return tuple(filter(self.classes.ids.__contains__, label)) or (None if label else ())

    def _record_outputs(self, outputs: Floats, targets: Targets) -> Outcomes:
        truth = np.zeros(outputs.shape, bool)
        sizes = np.diff(targets.indptr[: len(outputs) + 1])
        truth[np.arange(len(outputs)).repeat(sizes), targets.ids[: sizes.sum()]] = True
        outcomes, start = Outcomes.allocate_arrays(len(outputs)), 0
        while start < len(outputs):
            rows = slice(start, start + self.thresholds.documents_until_update)
            probabilities = self._convert_outputs(outputs[rows])
            joint = np.where(truth[rows], probabilities, 1 - probabilities)[:, 1:].prod(axis=1)
            outcomes.write(start, Outcomes(self.decide_labels(probabilities), joint))
            self.thresholds.add_documents(outputs[rows], truth[rows], outputs[rows, 0] != ATYPICAL)
            start = rows.stop
        return outcomes

    def resize_classes(self) -> None:
        super().resize_classes()
        self.thresholds.resize_classes(len(self.classes))

    def select_classes(self, ids: Ints) -> None:
        ids = np.union1d([0], ids)
        super().select_classes(ids)
        self.thresholds = copy.copy(self.thresholds)
        self.thresholds.select_classes(ids)

    def to_state(self, is_export: bool = False) -> dict[str, Any]:
        return {**super().to_state(is_export), "thresholds": self.thresholds.to_state(is_export)}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None
    ) -> Self:
        model = super().from_state(state, split)
        if model.classes.labels[:1] != [None]:
            raise ValueError("labels: expected null, the class of no label, first")
        model.thresholds = LabelThresholds.from_state(state["thresholds"], len(model.classes))
        return model


def _compute_sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))
