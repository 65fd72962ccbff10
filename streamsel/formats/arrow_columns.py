"""Convert an Arrow table of records to columns of documents.

This module defines no validity rule and reports no error. Rows with equal labels form a group, and
the `RecordDecoder` decodes the first record of each. A function returns ``None`` for a table in
which the decoder might find anything else, and the decoder then reads all of its records.

It avoids ``to_numpy`` and Python scalars as pyarrow arguments, as both import pandas.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.classes import LabelColumn
from streamsel.counting.document_columns import DocumentColumns
from streamsel.formats.attributes import get_max_time
from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.json_records import ParseResult
from streamsel.formats.labels import is_blank
from streamsel.text.column import TextColumn, wrap_integers

_MAX_LIST_LENGTH = 32
_SCALAR_TYPES = (pa.string(), pa.large_string(), pa.int32(), pa.int64(), pa.float64(), pa.null())


class ArrowTable(NamedTuple):
    """A block's columns, and a function that returns the row parser's records at some indices."""

    columns: Any
    get_records: Callable[[Ints], Sequence[ParseResult]]
    #: Whether its texts are known to be valid UTF-8.
    is_validated: bool = False


class GroupedRows(NamedTuple):
    """Rows that differ from the first of their group only in ``texts`` and ``row_values``."""

    texts: TextColumn
    group_ids: Ints
    first_rows: Ints
    first_records: Sequence[Any]
    #: By key, the weights, times and ids, which are rarely repeated.
    row_values: dict[str, list[Any]]


def is_valid_utf8(data: bytes | Array) -> bool:
    """Validate faster than `bytes.decode` does, and without holding the GIL."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def group_rows(
    table: ArrowTable,
    decoder: RecordDecoder,
    label_columns: Sequence[Any] = (),
    skips_blank_rows: bool = True,
) -> GroupedRows | None:
    """Do the part of a conversion that changes no state of ``decoder``, so any thread may.

    ``label_columns`` decide the labels along with the table's fields, as Kafka's keys may.
    """
    columns = table.columns
    if not (keys := decoder.find_plain_fields(columns.column_names)):
        return None
    text_key, label_keys, row_keys = keys
    if (texts := TextColumn.from_arrow(columns[text_key], table.is_validated)) is None:
        return None
    if any(columns[key].type not in _SCALAR_TYPES for key in row_keys):
        label_keys, row_keys = [*label_keys, *row_keys], []
    try:
        group_ids = _encode_rows([*map(columns.column, label_keys), *label_columns], len(texts))
    except pa.ArrowNotImplementedError:
        return None
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(group_ids), prepend=-1))
    records: Sequence[Any] = table.get_records(first_rows)
    if not all(isinstance(record, dict) for record in records):
        return None
    is_unlabelled = np.array([all(is_blank(r.get(key)) for key in label_keys) for r in records])
    if (
        skips_blank_rows
        and is_unlabelled.any()
        and _has_blank_text(texts, is_unlabelled[group_ids])
    ):
        return None  # A blank row of a table is no document.
    row_values = {key: columns[key].to_pylist() for key in row_keys}
    return GroupedRows(texts, group_ids, first_rows, records, row_values)


def convert_groups(
    rows: GroupedRows,
    decoder: RecordDecoder,
    labels: Sequence[bytes | None] | None = None,
    default_times: Floats | None = None,
) -> DocumentColumns | None:
    """Return the documents. ``labels``, by group, and ``default_times`` are as in `decode_many`."""
    texts, group_ids, first_rows, records, row_values = rows
    if default_times is not None and (default_times > get_max_time()).any():
        return None
    documents, rejects = decoder.convert_records(records, labels=labels)
    if rejects or any(document.previous_label is not None for document in documents):
        return None
    if [document.content for document in documents] != list(texts.select_rows(first_rows)):
        return None
    if row_values:
        if not (fields := decoder.read_row_fields(row_values, len(texts))):
            return None
        weights, times, ids = fields
        indices: Any = slice(None)
    else:
        weights, times, ids = zip(*((d.weight, d.time, d.id) for d in documents), strict=True)
        indices = group_ids
    label_column = LabelColumn([document.label for document in documents], group_ids)
    columns = DocumentColumns(texts, label_column, times=default_times)
    if any(weight != 1 for weight in set(weights)):
        columns.weights = np.array(weights)[indices]
    if times.count(None) < len(times):
        columns.times = np.array(times, float)[indices]
        if default_times is not None:
            np.copyto(columns.times, default_times, where=np.isnan(columns.times))
    if any(ids):
        columns.ids = np.array(ids, object)[indices].tolist()
    return columns


def _has_blank_text(texts: TextColumn, mask: Array) -> bool:
    trimmed = pyarrow.compute.utf8_ltrim_whitespace(texts.select_rows(np.flatnonzero(mask)).array)
    return not pyarrow.compute.min(pyarrow.compute.binary_length(trimmed)).as_py()


def _encode_rows(columns: Sequence[Any], row_count: int) -> Ints:
    """Return an id for each row's values in ``columns``, in order of first occurrence."""
    row_ids = None
    for column in columns:
        for value_ids in _iter_value_ids(column):
            if row_ids is not None:
                value_ids = _encode_values(wrap_integers(row_ids << 32 | value_ids))
            row_ids = value_ids
    return np.zeros(row_count, np.int64) if row_ids is None else row_ids


def _iter_value_ids(column: Any) -> Iterator[Ints]:
    """Yield columns of ids that together identify each value of ``column``."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        yield _encode_values(column.value_lengths())
        offsets = np.from_dlpack(column.offsets)
        starts, lengths = offsets[:-1], np.diff(offsets)
        if lengths.max() > _MAX_LIST_LENGTH:
            raise pa.ArrowNotImplementedError
        item_ids = np.append(_encode_rows([column.values], len(column.values)), 0)
        for index in range(lengths.max()):
            yield item_ids[np.where(index < lengths, starts + index, -1)]
    elif pa.types.is_struct(column.type):
        yield _encode_values(column.is_valid())
        for child in column.flatten():
            yield from _iter_value_ids(child)
    elif not pa.types.is_null(column.type):
        yield _encode_values(column.indices if pa.types.is_dictionary(column.type) else column)


def _encode_values(array: Any) -> Ints:
    return np.from_dlpack(array.dictionary_encode("encode").indices).astype(np.int64)
