"""Label validation, and the mapping from labels to class ids."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Ints, concatenate_ranges, renumber_ids
from streamsel.documents import MAX_CLASSES, Label, Labels

#: The types of label that need no validation once they are known as a class.
PLAIN_LABELS = frozenset({str, int, bool})
# Cells store a class id in 16 bits. An engine evicts classes long before this, at `MAX_CLASSES`.
_MAX_CLASS_IDS = 2**16 - 1


def get_label_sort_key(label: Label) -> tuple[bool, Any]:
    """Sort labels of mixed types: numbers, then text."""
    return isinstance(label, str), label


def as_labels(y: Any) -> Labels:
    """Return a target as one label, a tuple of distinct labels, or ``None`` if it is missing."""
    if isinstance(y, np.generic | np.ndarray):
        y = y.tolist()
    if isinstance(y, str):
        y.encode()  # A lone surrogate could not be saved or published.
        return y
    if isinstance(y, int | float):
        if math.isinf(y):
            raise ValueError(f"a label must be finite, not {y}")
        return None if math.isnan(y) else y
    if isinstance(y, Mapping):
        y = [label for label, present in y.items() if present]
    if isinstance(y, list | tuple | set | frozenset):
        labels: list[Any] = [as_labels(label) for label in y]
        if not any(label is None or isinstance(label, tuple) for label in labels):
            return _sort_distinct_labels(labels)
    if y is None:
        return None
    raise TypeError(f"a label must be text, a number, a bool or a list of these, not {y!r}")


def _sort_distinct_labels(labels: list[Label]) -> tuple[Label, ...]:
    distinct = set(labels)
    if len(labels) > len(distinct) and distinct <= {0, 1}:
        raise ValueError(
            f"y={labels!r} is an indicator vector; pass the list of the document's labels, "
            "or a dict of label to bool"
        )
    if len(distinct) > MAX_CLASSES:
        raise ValueError(f"y has {len(distinct):,} labels, and the limit is {MAX_CLASSES:,}")
    return tuple(sorted(distinct, key=get_label_sort_key))


def as_tuple(labels: Label | tuple[Label, ...]) -> tuple[Label, ...]:
    return labels if isinstance(labels, tuple) else (labels,)


class LabelColumn(Sequence[Any]):
    """Dictionary-encoded labels: ``values[indices[i]]``, with ``values`` in order of arrival."""

    def __init__(self, values: Sequence[Any], indices: Ints) -> None:
        self.values, self.indices = values, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        indices = self.indices[index]
        return self.select_rows(index) if indices.ndim else self.values[indices]

    def __iter__(self) -> Iterator[Any]:
        return map(self.values.__getitem__, self.indices.tolist())

    def select_rows(self, rows: Ints | slice) -> LabelColumn:
        """Return some of the labels, with only the values that they use."""
        used, indices = renumber_ids(self.indices[rows], len(self.values))
        return LabelColumn([self.values[index] for index in used.tolist()], indices)


class Targets(NamedTuple):
    """Document ``i`` is in the classes ``ids[indptr[i]:indptr[i + 1]]``."""

    indptr: Ints
    ids: Ints

    def slice_documents(self, start: int, stop: int) -> Targets:
        return Targets(self.indptr[start : stop + 1], self.ids)


class ClassIndex:
    """Assigns class ids from 0, in order of arrival."""

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self.ids: dict[Any, int] = {label: index for index, label in enumerate(labels)}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> list[Label]:
        return list(self.ids)

    def find_new_labels(self, labels: Iterable[Label]) -> list[Label]:
        return [label for label in dict.fromkeys(labels) if label not in self.ids]

    def add_labels(self, labels: Iterable[Label]) -> None:
        """Add all the new classes, or none if there are too few free ids."""
        new = self.find_new_labels(labels)
        if (n_classes := len(self.ids) + len(new)) > _MAX_CLASS_IDS:
            raise ValueError(
                f"{n_classes:,} labels exceed the limit of {_MAX_CLASS_IDS:,} class ids; "
                "is the label an identifier or a measurement?"
            )
        self.ids.update(zip(new, itertools.count(len(self.ids))))

    def retain_classes(self, retained: Array) -> None:
        """Keep the classes of a mask, and assign them consecutive ids."""
        self.ids = dict(zip(itertools.compress(self.ids, retained), itertools.count()))

    def encode_labels(self, targets: Sequence[Any]) -> Targets:
        """Return the class ids of results of `as_labels`, none missing. Adds new classes."""
        try:
            return Targets(np.arange(len(targets) + 1), self._get_ids(targets))
        except KeyError:
            if isinstance(targets, LabelColumn):
                (indptr, ids), rows = self.encode_labels(targets.values), targets.indices
                indptr, entries = concatenate_ranges(indptr[rows], indptr[rows + 1])
                return Targets(indptr, ids[entries])
            groups = list(map(as_tuple, targets))
            labels = list(itertools.chain.from_iterable(groups))
            self.add_labels(labels)
            return Targets(np.cumsum([0, *map(len, groups)]), self._get_ids(labels))

    def _get_ids(self, labels: Sequence[Any]) -> Ints:
        if isinstance(labels, LabelColumn):
            return self._get_ids(labels.values)[labels.indices]
        return np.fromiter(map(self.ids.__getitem__, labels), np.int64, len(labels))
