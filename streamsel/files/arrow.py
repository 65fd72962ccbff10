"""Parse blocks of regular CSV rows with pyarrow.

This module defines no validity rule and reports no error. A function returns ``None`` (or 0) for
a block in which the row parser might find anything else, and that reads the block instead.
"""

import codecs
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from streamsel._numba.arrays import Ints
from streamsel._numba.compilation import compile_kernel
from streamsel._numba.intrinsics import count_trailing_zeros, match_byte
from streamsel.files.delimited import MIN_ENCLOSED_ROWS
from streamsel.files.text_reader import LOOKAHEAD, RawBlock
from streamsel.text.column import get_string_buffers, wrap_integers

_NEWLINE, _SPACE = b"\n "
# A block that ends in this many blank bytes is left to the row parser.
_TAIL_BYTES = 2**14
_WHITESPACE_BYTES = "".join(filter(str.isspace, map(chr, range(0x3001)))).encode()


def find_csv_end(data: bytearray, size: int, delimiter: str, quote: str) -> int:
    """Return where the complete rows in the first ``size`` bytes end, if quoted as in RFC 4180.

    A non-blank row always follows them, so they do not include a file's total row.
    """
    if not (delimiter + quote).isascii() or data.startswith(codecs.BOM_UTF8):
        return 0
    tail_start = max(size - _TAIL_BYTES, 0)
    tail = data[tail_start:size].rstrip(_WHITESPACE_BYTES + (delimiter + quote).encode())
    if not tail:
        return 0
    size = tail_start + len(tail)
    if not quote or data.find(quote.encode(), 0, size) < 0:
        return data.rfind(b"\n", 0, size) + 1
    return _scan_rows(data, size, ord(delimiter), ord(quote))[0]


@compile_kernel
def _scan_rows(buffer: bytearray, size: int, delimiter: int, quote: int) -> tuple[int, bool]:
    """Return where the last complete row ends, and whether an unquoted cell starts with a space.

    The scan stops at a quote that is not at the edge of a cell and is not doubled, and at a row
    whose inner lines have equally many delimiters, which may be rows between two stray quotes.
    """
    data = np.frombuffer(buffer, np.uint8)
    end, is_quoted, has_indented_cell = 0, False, data[0] == _SPACE
    line_count = uniform_count = delimiter_count = previous_count = 0
    for block in range(0, size, 64):
        bits = match_byte(data, block, delimiter)
        bits |= match_byte(data, block, quote) | match_byte(data, block, _NEWLINE)
        while bits:
            position, bits = block + count_trailing_zeros(bits), bits & bits - 1
            if position >= size:
                break
            if data[position] == quote:
                outer = data[position + 1 if is_quoted else max(position - 1, 0)]
                if not ((outer == _NEWLINE) | (outer == delimiter) | (outer == quote)):
                    return end, has_indented_cell
                is_quoted = not is_quoted
                continue
            has_indented_cell |= (data[position + 1] == _SPACE) & (not is_quoted)
            if data[position] == delimiter:
                delimiter_count += 1
            elif is_quoted:
                is_uniform = line_count == 1 or delimiter_count == previous_count
                uniform_count += line_count > 0 and delimiter_count > 0 and is_uniform
                line_count, previous_count, delimiter_count = line_count + 1, delimiter_count, 0
            elif MIN_ENCLOSED_ROWS <= uniform_count == line_count - 1:
                return end, has_indented_cell
            else:
                end, line_count, uniform_count = position + 1, 0, 0
    return end, has_indented_cell


def parse_csv(
    block: RawBlock, delimiter: str, quote: str, names: list[str], used_names: list[str]
) -> Any:
    """Return the columns ``used_names`` of rows that `find_csv_end` accepted."""
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block.data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char=quote or False, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(used_names, pa.large_string()),
                include_columns=used_names,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if delimiter == "\t" and len(table) != block.line_count:
        return None  # In a tab-separated file, quotes that span lines may be literals.
    # The row parser skips a cell's leading spaces, but only in a line that has a quote.
    has_leading_space = quote and any(map(_has_leading_space, table.columns))
    return (
        None if has_leading_space and _mixes_spaces_and_quotes(block, delimiter, quote) else table
    )


def _has_leading_space(column: Any) -> bool:
    """This is several times faster than ``starts_with``. An empty cell tests the next byte."""
    data, offsets = get_string_buffers(column)
    return len(data) > 0 and _SPACE in data.take(offsets[:-1], mode="clip")


def _mixes_spaces_and_quotes(block: RawBlock, delimiter: str, quote: str) -> bool:
    """Return whether a block has both a quote and an unquoted cell that starts with a space."""
    data = bytearray(block.data + bytes(LOOKAHEAD))
    has_quote = quote.encode() in block.data
    return has_quote and _scan_rows(data, len(block.data), ord(delimiter), ord(quote))[1]


def has_row(table: Any, cells: Mapping[str, str], key_name: str) -> bool:
    """Return whether a row equals ``cells``. Few cells of ``key_name`` should have its size."""
    sizes = np.from_dlpack(pyarrow.compute.binary_length(table[key_name]).combine_chunks())
    rows = np.flatnonzero(sizes == len(cells[key_name].encode()))
    return len(rows) > 0 and any(
        cells.items() <= record.items() for record in take_rows(table, rows).to_pylist()
    )


def take_rows(table: Any, indices: Ints) -> Any:
    """Return the rows of a table or a record batch at ``indices``."""
    return table.take(wrap_integers(indices))


def replace_string_views(batch: Any) -> Any:
    """Return a record batch with contiguous strings, which more of pyarrow's functions accept."""
    fields = [
        field.with_type(pa.large_string()) if pa.types.is_string_view(field.type) else field
        for field in batch.schema
    ]
    return batch.cast(pa.schema(fields))
