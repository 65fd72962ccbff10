"""The rules by which a record changes the entry of its id.

The kernel reads one table: the stored entries of a batch's ids, followed by the batch's records.
It copies no document and no label, and refers to them by their rows in that table. For a single
record it runs uncompiled, on lists.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel.documents import Labels

#: Stands for no row, and for the class of no label.
NO_ROW = -1
#: The indices of `JoinOutputs.counts`.
CORRECTED, RETRACTED, EXPIRED, UNMATCHED = range(4)

#: From a length and a value to a column.
type ColumnFactory = Callable[[int, Any], Any]


class JoinInputs(NamedTuple):
    """By row of the table."""

    #: From `number_classes`.
    classes: Ints
    #: The index of the id in `IdStates`.
    id_indices: Ints
    has_document: Array
    timestamps: Floats
    label_timestamps: Floats
    times: Floats


class IdStates(NamedTuple):
    """The entry of each id. ``timestamps`` is NaN for an id that has none."""

    document_rows: Ints
    label_rows: Ints
    timestamps: Floats
    label_timestamps: Floats
    is_changed: Array

    @classmethod
    def allocate_arrays(cls, id_count: int, fill: ColumnFactory = np.full) -> IdStates:
        return cls(*[fill(id_count, each) for each in (NO_ROW, NO_ROW, math.nan, math.nan, False)])


class JoinOutputs(NamedTuple):
    """By row of the table: the document to learn for a record, if there is one."""

    document_rows: Ints
    label_rows: Ints
    previous_label_rows: Ints
    #: The seconds from the document to its label, if it had none before. Otherwise NaN.
    delays: Floats
    counts: Ints

    @classmethod
    def allocate_arrays(cls, row_count: int, fill: ColumnFactory = np.full) -> JoinOutputs:
        columns = [fill(row_count, each) for each in (NO_ROW, NO_ROW, NO_ROW, math.nan)]
        return cls._make([*columns, fill(4, 0)])


def number_classes(labels: Sequence[Labels]) -> list[int]:
    """Return equal numbers for labels with the same classes, in any order."""
    numbers: dict[object, int] = {None: NO_ROW}
    keys = (frozenset(label) if isinstance(label, tuple) else label for label in labels)
    return [numbers.setdefault(key, len(numbers)) for key in keys]


@compile_kernel
def apply_records(
    inputs: JoinInputs, stored_count: int, window: float, states: IdStates, outputs: JoinOutputs
) -> None:
    """Apply the rows from ``stored_count`` on, in order. ``window`` is in seconds."""
    for row in range(len(inputs.id_indices)):
        id, timestamp = inputs.id_indices[row], inputs.timestamps[row]
        label_row = NO_ROW if inputs.classes[row] == NO_ROW else row
        if row < stored_count:
            states.document_rows[id] = row if inputs.has_document[row] else NO_ROW
            states.label_rows[id], states.timestamps[id] = label_row, timestamp
            states.label_timestamps[id] = inputs.label_timestamps[row]
            continue
        if inputs.has_document[row]:
            if abs(timestamp - states.timestamps[id]) > window:
                if timestamp < states.timestamps[id] and states.document_rows[id] != NO_ROW:
                    continue  # An old copy must not replace the document that is pending.
                _expire_entry(id, states, outputs)
            if states.document_rows[id] == NO_ROW:
                _add_document(id, row, label_row, timestamp, states, outputs)
                continue
            if label_row == NO_ROW:
                continue  # A repeated id is the same document, but a label in it applies.
        if not timestamp < states.label_timestamps[id]:
            _apply_label(id, row, label_row, window, inputs, states, outputs)


@compile_inline
def _expire_entry(id: int, states: IdStates, outputs: JoinOutputs) -> None:
    has_document, has_label = states.document_rows[id] != NO_ROW, states.label_rows[id] != NO_ROW
    outputs.counts[EXPIRED] += has_document and not has_label
    outputs.counts[UNMATCHED] += has_label and not has_document
    states.document_rows[id] = states.label_rows[id] = NO_ROW
    states.timestamps[id] = states.label_timestamps[id] = math.nan


@compile_inline
def _add_document(
    id: int, row: int, label_row: int, timestamp: float, states: IdStates, outputs: JoinOutputs
) -> None:
    """A label that came before the document applies, unless the document has a later one."""
    delay = states.timestamps[id] - timestamp
    if label_row != NO_ROW and not delay > 0:
        states.label_rows[id], states.label_timestamps[id] = label_row, timestamp
    states.document_rows[id], states.timestamps[id], states.is_changed[id] = row, timestamp, True
    outputs.document_rows[row], outputs.label_rows[row] = row, states.label_rows[id]
    if states.label_rows[id] != NO_ROW:
        outputs.delays[row] = 0.0 if math.isnan(delay) else delay


@compile_inline
def _apply_label(
    id: int,
    row: int,
    label_row: int,
    window: float,
    inputs: JoinInputs,
    states: IdStates,
    outputs: JoinOutputs,
) -> None:
    timestamp, time = inputs.timestamps[row], inputs.times[row]
    document_row, previous_row = states.document_rows[id], states.label_rows[id]
    previous_class = NO_ROW if previous_row == NO_ROW else inputs.classes[previous_row]
    is_new, delay = inputs.classes[row] != previous_class, timestamp - states.timestamps[id]
    if document_row == NO_ROW:
        states.timestamps[id] = timestamp
    else:
        event_delay = time - inputs.times[document_row]
        if time != timestamp and not math.isnan(event_delay):
            delay = event_delay  # The label has its own event time.
        if abs(delay) > window:
            outputs.counts[UNMATCHED] += is_new
            return
    states.label_rows[id], states.label_timestamps[id] = label_row, timestamp
    states.is_changed[id] = True
    if document_row == NO_ROW or not is_new:
        return
    outputs.document_rows[row], outputs.label_rows[row] = document_row, label_row
    outputs.previous_label_rows[row] = previous_row
    if previous_row == NO_ROW:
        outputs.delays[row] = delay
    else:
        outputs.counts[RETRACTED if label_row == NO_ROW else CORRECTED] += 1
