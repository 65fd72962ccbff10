"""Join records with the stored entries of their ids: a batch, or one record."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.counting.classes import LabelColumn
from streamsel.counting.document_columns import DocumentColumns
from streamsel.documents import Document
from streamsel.formats.byte_arrays import (
    encode_distinct,
    get_sizes,
    pack_bytes,
    take_or_null,
    to_text_column,
)
from streamsel.runtime.join_entries import (
    IS_JSON,
    LABEL_TIMESTAMP,
    TIME,
    TIMESTAMP,
    WEIGHT,
    JoinEntries,
    JoinEntry,
    decode_label,
)
from streamsel.runtime.join_rules import (
    NO_ROW,
    IdStates,
    JoinInputs,
    JoinOutputs,
    apply_records,
    number_classes,
)
from streamsel.runtime.join_store import JoinStore
from streamsel.text.column import wrap_integers


class JoinBatch:
    """Applies ``records`` to a copy of the entries that ``store`` has from ``horizon`` on."""

    def __init__(
        self, records: JoinEntries, store: JoinStore, horizon: float, window_seconds: float
    ) -> None:
        self._ids, id_indices = encode_distinct(records.ids)
        self._table, self._stored, self._stored_count = (
            records,
            store.get_entries(self._ids, horizon),
            0,
        )
        if self._stored:
            entries, indices = self._stored
            self._table, self._stored_count = entries.append_entries(records), len(indices)
            id_indices = np.append(indices, id_indices)
        distinct_labels, label_ids = encode_distinct(self._table.labels)
        # The last of each is for NO_ROW.
        self._encoded_labels = [*distinct_labels.to_pylist(), None]
        self._label_ids = np.append(label_ids, len(distinct_labels))
        self._labels = list(map(decode_label, self._encoded_labels))
        classes = np.array(number_classes(self._labels))[label_ids]
        has_document = get_sizes(self._table.contents) >= 0
        times = self._table.numbers.T[[TIMESTAMP, LABEL_TIMESTAMP, TIME]].copy()
        inputs = JoinInputs(classes, id_indices, has_document, *times)
        self._states = IdStates.allocate_arrays(len(self._ids))
        self.outputs = JoinOutputs.allocate_arrays(len(id_indices))
        apply_records(inputs, self._stored_count, window_seconds, self._states, self.outputs)

    def get_changed_entries(self) -> tuple[JoinEntries, JoinEntries | None]:
        """Return the entries to store, and the stored ones that they replace."""
        states, table, replaced = self._states, self._table, None
        changed = states.is_changed.nonzero()[0]
        document_rows = states.document_rows[changed]
        numbers = table.numbers.take(document_rows, axis=0)
        numbers[document_rows == NO_ROW] = 0
        numbers[:, TIMESTAMP] = states.timestamps[changed]
        numbers[:, LABEL_TIMESTAMP] = states.label_timestamps[changed]
        label_ids = self._label_ids[states.label_rows[changed]]
        entries = JoinEntries(
            self._ids.take(wrap_integers(changed)),
            take_or_null(table.contents, document_rows),
            pack_bytes(self._encoded_labels).take(wrap_integers(label_ids)),
            numbers,
        )
        if self._stored:
            stored, indices = self._stored
            replaced = stored.select_rows(states.is_changed[indices].nonzero()[0])
        return entries, replaced

    def create_documents(self, originals: Sequence[Document]) -> tuple[Sequence[Document], Ints]:
        """Return the documents to learn, and the index in ``originals`` that caused each."""
        outputs = self.outputs
        if not len(rows := (outputs.document_rows != NO_ROW).nonzero()[0]):
            return [], rows
        indices, document_rows = rows - self._stored_count, outputs.document_rows[rows]
        entries, is_late = self._table.select_rows(document_rows), document_rows != rows
        labels, previous_labels = (
            LabelColumn(self._labels, self._label_ids[label_rows[rows]])
            for label_rows in (outputs.label_rows, outputs.previous_label_rows)
        )
        has_corrections = (outputs.previous_label_rows != NO_ROW).any()
        is_columnar = isinstance(originals, DocumentColumns)
        if is_columnar and not (has_corrections or entries.numbers[:, IS_JSON].any()):
            texts: Any = to_text_column(entries.contents, is_validated=True)
            ids = to_text_column(entries.ids, is_validated=True)
            weights, times = entries.numbers[:, WEIGHT].copy(), entries.numbers[:, TIME].copy()
            used_labels = labels.select_rows(slice(None))
            return DocumentColumns(texts, used_labels, weights, times, ids, is_late), indices
        columns = entries.iter_entries(), labels, previous_labels, is_late.tolist()
        documents = list(map(JoinEntry.to_document, *columns))
        for document, index in () if is_columnar else zip(documents, indices.tolist(), strict=True):
            if not document.is_late_label:  # A new document may itself be a correction.
                document.previous_label = originals[index].previous_label
                document.previous_content = originals[index].previous_content
        return documents, indices


class JoinStep(NamedTuple):
    """What `JoinBatch` gives for one record, without the fixed cost of arrays."""

    outputs: JoinOutputs
    #: The entry, if it has changed.
    entry: JoinEntry | None
    documents: list[Document]

    @classmethod
    def apply_record(
        cls, record: JoinEntry, stored: JoinEntry | None, window_seconds: float
    ) -> JoinStep:
        def fill_list(length: int, value: Any) -> list[Any]:
            return [value] * length

        table = [stored, record] if stored else [record]
        labels = [*(decode_label(entry.label) for entry in table), None]  # The last is for NO_ROW.
        rows = [(0, e.content is not None, e.timestamp, e.label_timestamp, e.time) for e in table]
        inputs = JoinInputs._make([number_classes(labels), *zip(*rows, strict=True)])
        states = IdStates.allocate_arrays(1, fill_list)
        outputs = JoinOutputs.allocate_arrays(len(table), fill_list)
        apply_records.py_func(inputs, len(table) - 1, window_seconds, states, outputs)  # type: ignore[attr-defined]
        document_row, label_row, timestamp, label_timestamp, is_changed = (c[0] for c in states)
        if not is_changed:
            return cls(outputs, None, [])
        entry = table[document_row]._replace(
            label=None if label_row == NO_ROW else table[label_row].label,
            timestamp=timestamp,
            label_timestamp=label_timestamp,
        )
        if outputs.document_rows[-1] == NO_ROW:
            return cls(outputs, entry, [])
        previous_label, is_late = (
            labels[outputs.previous_label_rows[-1]],
            table[document_row] is stored,
        )
        return cls(outputs, entry, [entry.to_document(labels[label_row], previous_label, is_late)])
