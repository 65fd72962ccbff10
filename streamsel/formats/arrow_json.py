"""Parse blocks of regular JSON objects with pyarrow.

This module defines no validity rule and reports no error. A function returns ``None`` for a block
in which `parse_records` might find anything else, and that reads the block instead.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from streamsel._numba.arrays import Array, Ints
from streamsel.formats.arrow_columns import ArrowTable
from streamsel.formats.json_records import ParseResult, Record, parse_records

# Above this, distinct integers in a JSON column of floats would be equal.
_MAX_EXACT_FLOAT = 2**53
# Every row has a cell for every field, so a record with very many fields would fill the memory.
_MAX_FIELDS = 256


def infer_json_schema(sample: Sequence[Record]) -> Any:
    """Return the Arrow schema of ``sample``, or ``None`` if a field has mixed types."""
    try:
        data = msgspec.json.Encoder().encode_lines(sample)
        if data.count(b'":') > _MAX_FIELDS * len(sample):
            return None
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        schema = pyarrow.json.read_json(pa.BufferReader(data), options).schema
    except ValueError:
        return None
    if _count_fields(pa.struct(schema)) > _MAX_FIELDS:
        return None
    return pa.schema(
        field.with_type(pa.large_string())
        if pa.types.is_timestamp(field.type) or pa.types.is_string(field.type)
        else field
        for field in schema
    )


def _count_fields(parent: Any) -> int:
    return sum(1 + _count_fields(parent.field(index).type) for index in range(parent.num_fields))


def parse_json_lines(data: Array, ends: Ints, schema: Any) -> ArrowTable | None:
    """Parse UTF-8 ``data`` that has one object before each newline at ``ends``.

    No object may have a field that ``schema`` lacks.
    """
    starts = np.append(0, ends[:-1] + 1)
    if (data[starts] != ord("{")).any() or (data[ends - 1] != ord("}")).any():
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    if len(table) != len(ends) or not all(map(_has_exact_floats, chunks)):
        return None

    def get_records(indices: Ints) -> list[ParseResult]:
        ranges = zip(starts[indices].tolist(), ends[indices].tolist(), strict=True)
        return parse_records([data[start:end].tobytes() for start, end in ranges])

    return ArrowTable(table, get_records)


def _has_exact_floats(array: Any) -> bool:
    """Return whether all floats are small and finite: pyarrow also accepts the literal ``Inf``."""
    if pa.types.is_struct(array.type):
        return all(map(_has_exact_floats, array.flatten()))
    if pa.types.is_list(array.type):
        return _has_exact_floats(array.flatten())
    if not pa.types.is_floating(array.type):
        return True
    return bool((np.abs(np.from_dlpack(array.drop_null())) < _MAX_EXACT_FLOAT).all())
