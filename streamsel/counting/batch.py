"""Validation of weights, labels and times, and the validated batch."""

import numbers
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Floats, Ints, concatenate_ranges
from streamsel.counting.classes import LabelColumn, Targets, as_labels
from streamsel.counting.decay import as_seconds
from streamsel.documents import MAX_WEIGHT, Labels
from streamsel.text.tokens import Tokens


class Batch(NamedTuple):
    """Labelled documents that are ready to be counted. A missing time is NaN."""

    tokens: Tokens
    targets: Targets
    weights: Floats
    times: Floats

    def select_documents(self, rows: Ints) -> Batch:
        """Return the documents at the ascending ``rows``. They share this batch's bytes."""
        if len(rows) == len(self.weights):
            return self
        data, spans, indptr, values = self.tokens
        indptr, entries = concatenate_ranges(indptr[rows], indptr[rows + 1])
        class_indptr, targets = concatenate_ranges(
            self.targets.indptr[rows], self.targets.indptr[rows + 1]
        )
        tokens = Tokens(
            data, spans.take(entries, 0), indptr, values[entries] if len(values) else values
        )
        classes = Targets(class_indptr, self.targets.ids[targets])
        return Batch(tokens, classes, self.weights[rows], self.times[rows])


def as_weight(w: Any) -> float:
    if not isinstance(w, float | numbers.Real) or not 0 <= float(w) <= MAX_WEIGHT:
        raise ValueError(f"w must be a weight from 0 to {MAX_WEIGHT:g}, not {w!r}")
    return float(w)


def require_lengths(size: int, labels: Sized, weights: Sized | None, times: Sized | None) -> None:
    for name, column in (("labels", labels), ("weights", weights), ("times", times)):
        if column is not None and len(column) != size:
            raise ValueError(f"there are {size} documents but {len(column)} {name}")


def convert_labels(labels: Sequence[Any]) -> tuple[Sequence[Labels], dict[Labels, None]]:
    """Apply `as_labels` once per distinct label. Returns all labels and the distinct ones."""
    if isinstance(labels, LabelColumn):
        values, distinct = convert_labels(labels.values)
        return LabelColumn(values, labels.indices), distinct
    try:
        checked = {label: as_labels(label) for label in dict.fromkeys(labels)}
    except TypeError:  # Lists cannot be hashed.
        labels = list(map(as_labels, labels))
        return labels, dict.fromkeys(labels)
    if any(label is not converted for label, converted in checked.items()):
        labels = list(map(checked.__getitem__, labels))
    return labels, dict.fromkeys(checked.values())


def convert_weights(weights: Sequence[Any] | None, size: int) -> Floats:
    if weights is None:
        return np.ones(size)
    is_floats = isinstance(weights, np.ndarray) and weights.dtype == float and size
    for weight in (np.min(weights), np.max(weights)) if is_floats else dict.fromkeys(weights):
        as_weight(weight)
    return np.array(weights, float)


def convert_times(times: Sequence[Any] | None, size: int) -> Floats:
    if times is None:
        return np.full(size, np.nan)
    is_floats = isinstance(times, np.ndarray) and times.dtype == float
    if not (is_floats or set(map(type, times)) <= {float, int, type(None)}):
        return np.array(list(map(as_seconds, times)))
    seconds = np.array(times, float)
    for extreme in (np.fmin, np.fmax):
        as_seconds(float(extreme.reduce(seconds, initial=np.nan)))
    return seconds
