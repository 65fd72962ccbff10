"""The model's classes, with a bound on those that have only a few documents."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamsel._numba.arrays import Floats, Ints
from streamsel.counting.classes import as_labels
from streamsel.documents import MAX_CLASSES, Label
from streamsel.models.learning import MIN_CLASS_DOCUMENTS

# While the classes are small on average, a class with one document is as plausible as any other.
_MAX_SMALL_CLASSES = 1024
_MIN_MEAN_DOCUMENTS = 5 * MIN_CLASS_DOCUMENTS
# After that, the limit allows for the tail of a Zipf distribution.
_MIN_SMALL_CLASSES, _SMALL_CLASS_RATIO = 16, 2
_MAX_DEFERRED_LABELS = 10_000
#: An eviction removes more classes than this.
MIN_EVICTED_CLASSES = 256


def count_free_slots(document_counts: Floats) -> int:
    """Return how many more classes with fewer than `MIN_CLASS_DOCUMENTS` are allowed."""
    regular = document_counts[document_counts >= MIN_CLASS_DOCUMENTS]
    limit = _MAX_SMALL_CLASSES
    if len(regular) and regular.mean() >= _MIN_MEAN_DOCUMENTS:
        limit = _MIN_SMALL_CLASSES + _SMALL_CLASS_RATIO * len(regular)
    return limit - (len(document_counts) - len(regular))


def select_retained_classes(document_counts: Floats) -> Ints:
    """Return the ids of all classes or, if small ones are far over their limit, of the others."""
    is_small = document_counts < MIN_CLASS_DOCUMENTS
    if -count_free_slots(document_counts) > max(is_small.sum() / 2, MIN_EVICTED_CLASSES):
        return np.flatnonzero(~is_small)
    return np.arange(len(document_counts))


class ClassTable:
    """Assigns ids to labels. Once small classes are at their limit, a new label has to recur."""

    def __init__(self, labels: Iterable[Any] = ()) -> None:
        self.labels = list(labels)
        self.ids = {label: index for index, label in enumerate(self.labels)}
        #: The document counts of the labels that were not admitted, least recent first.
        self.deferred: dict[Label, int] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def add_label(self, label: Label | None) -> None:
        if label not in self.ids and len(self.labels) < MAX_CLASSES:
            self.ids[label] = len(self.labels)
            self.labels.append(label)

    def admit_label(self, label: Label, document_counts: Floats) -> int:
        """Add or defer a new label, and return the number of its earlier documents."""
        count = self.deferred.pop(label, 0)
        if count + 1 >= MIN_CLASS_DOCUMENTS or count_free_slots(document_counts) > 0:
            self.add_label(label)
        if label not in self.ids:
            self.deferred[label] = count + 1
            if len(self.deferred) > _MAX_DEFERRED_LABELS:
                del self.deferred[next(iter(self.deferred))]
        return count

    def select_classes(self, ids: Ints) -> ClassTable:
        table = ClassTable(self.labels[index] for index in ids)
        table.deferred = self.deferred
        return table

    def to_state(self, is_export: bool = False) -> dict[str, Any]:
        deferred = [] if is_export else list(map(list, self.deferred.items()))
        return {"labels": list(self.labels), "deferred": deferred}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> ClassTable:
        table = cls(map(as_labels, state["labels"]))
        if not len(table.ids) == len(table.labels) <= MAX_CLASSES:
            raise ValueError(f"labels: expected at most {MAX_CLASSES} distinct values")
        table.deferred = {label: int(count) for label, count in state["deferred"]}
        return table
