"""Convert rows of cells to records: find the header, and name each cell by its column."""

import functools
import logging
from collections import Counter
from itertools import chain, compress, islice
from typing import TYPE_CHECKING, Any

from streamsel.files.delimited import CellRows, DelimitedBlock
from streamsel.files.parsers import ParsedFile, RowBlock, Rows
from streamsel.files.roles import find_roles, normalize_name
from streamsel.files.schema import SAMPLE_SIZE, InferredSchema
from streamsel.files.settings import FileSettings
from streamsel.formats.attributes import ANSWER_FIELD
from streamsel.formats.decoder import format_names
from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.literals import format_numbers, parse_literal
from streamsel.formats.settings import to_names

if TYPE_CHECKING:
    from streamsel.formats.arrow_columns import ArrowTable

_MAX_TITLE_ROWS = 20
_MAX_SAMPLE_CELLS = 500_000
_MAX_NAME_LENGTH = 40
logger = logging.getLogger(__name__)


def read_table(rows: CellRows, delimiter: str, settings: FileSettings) -> ParsedFile:
    """Read rows of cells, with or without a header. ``delimiter`` joins overflowing cells."""
    first_rows, cell_count = [], 0
    for row in islice(rows, SAMPLE_SIZE):
        first_rows.append(row)
        cell_count += len(row[1]) if isinstance(row[1], list) else 0
        if cell_count > _MAX_SAMPLE_CELLS and len(first_rows) > _MAX_TITLE_ROWS:
            break
    valid_rows = [(number, cells) for number, cells in first_rows if isinstance(cells, list)]
    sample_rows = [cells for _, cells in valid_rows]
    index = _find_header(sample_rows, settings)
    if index is None:
        header = None
        widths = Counter(map(len, sample_rows)).most_common(1)
        names = [str(column + 1) for column in range(widths[0][0] if widths else 0)]
    else:
        header_line, header = valid_rows[index]
        start = _find_first_document(sample_rows, index)
        if valid_rows[start][0] > first_rows[0][0]:
            logger.info(
                "the lines above line %d are titles, and are not read", valid_rows[start][0]
            )
        first_rows = [
            row for row in first_rows if row[0] >= valid_rows[start][0] and row[0] != header_line
        ]
        sample_rows = sample_rows[start:index] + sample_rows[index + 1 :]
        names = _make_column_names(header, sample_rows)
    sample = [dict(zip(names, cells, strict=False)) for cells in sample_rows]
    schema = InferredSchema(sample, settings, names)
    for index, record in enumerate(sample[:_MAX_TITLE_ROWS]):
        # A title or a row of units has no text, and would add a class that never occurs again.
        text = "".join(record.get(name, "") for name in schema.names_by_role["text"])
        cells = sample_rows[index]
        if (
            text.strip(" -")
            or first_rows[0][1] is not cells
            or _has_repeated_cell(cells, sample_rows)
        ):
            break
        logger.info("line %d has no text and is read as a title", first_rows.pop(0)[0])
    return ParsedFile(
        _make_records(chain(first_rows, rows), names, header, delimiter, schema), schema
    )


def _find_first_document(rows: list[list[str]], header_index: int) -> int:
    """Return the index of the first row above the header that is not a title."""
    rows_below = rows[header_index + 1 :]
    for index, cells in enumerate(rows[:header_index]):
        # A title's cells are unique, while a document's label occurs again.
        has_shape = len(cells) == len(rows[header_index]) and _count_nonempty(cells) > 1
        if index == _MAX_TITLE_ROWS or (
            has_shape
            and (_has_repeated_cell(cells, rows_below) or _resembles_document(cells, rows_below))
        ):
            return index
    return header_index


def _resembles_document(cells: list[str], rows: list[list[str]]) -> bool:
    """Return whether each cell matches its column in ``rows`` in word count and letters."""
    columns = list(zip(*(row for row in rows if len(row) == len(cells)), strict=True))
    return bool(columns) and all(
        (_has_letters(cell), min(len(cell.split()), 3))
        in {(_has_letters(other), min(len(other.split()), 3)) for other in column}
        for cell, column in zip(cells, columns, strict=True)
    )


def _find_header(rows: list[list[str]], settings: FileSettings) -> int | None:
    if not rows or settings.header is False:
        return None
    requested_roles = {
        normalize_name(name): role
        for role, names in (("text", settings.text_field), ("label", settings.label_field))
        for name in to_names(names)
        if not name.isdecimal()
    }

    def get_roles(cells: list[str]) -> set[str]:
        names = [normalize_name(cell) for cell in cells if len(cell) <= 4 * _MAX_NAME_LENGTH]
        return find_roles(names) | {
            requested_roles[name] for name in requested_roles.keys() & names
        }

    # A document may be the single word "message", so a header below the first row must name both
    # a text and a label, or be wider than the rows above it. Shuffling a file moves its header.
    for index, cells in enumerate(rows):
        if get_roles(cells) >= {"text", "label"} and not (
            index and _has_repeated_cell(cells, rows)
        ):
            return index
    for index, cells in enumerate(rows[:_MAX_TITLE_ROWS]):
        roles = get_roles(cells)
        rows_below = rows[index + 1 :]
        if any(
            _count_nonempty(row) >= _count_nonempty(cells) for row in rows[:index]
        ) or _has_repeated_cell(cells, rows_below):
            continue
        if "text" in roles or requested_roles.keys() & map(normalize_name, cells):
            return index
        if settings.header is None and _resembles_header(cells, rows_below):
            if (
                rows_below
                and "text" in get_roles(rows_below[0])
                and not _has_repeated_cell(rows_below[0], rows_below)
            ):
                return index + 1  # This row only groups the columns.
            names = format_names(filter(None, cells))
            logger.info("inferred the header %s (--no-header reads it as a document)", names)
            return index
    return 0 if settings.header else None


def _count_nonempty(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _resembles_header(cells: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether ``cells`` are short enough to be names: one word, given little evidence."""
    has_numeric_column = any(
        _has_letters(cell) and any(column) and not any(map(_has_letters, column))
        for cell, *column in zip(cells, *rows_below, strict=False)
    )
    max_words = 3 if len(rows_below) >= 20 or has_numeric_column else 1
    return _count_nonempty(cells) > 1 and all(
        len(cell.split()) <= max_words and len(cell.encode()) <= _MAX_NAME_LENGTH for cell in cells
    )


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _has_repeated_cell(cells: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether a cell recurs in its column, as labels do and column names do not."""
    return any(
        cell == other and cell.strip()
        for row in rows_below
        if row != cells
        for cell, other in zip(cells, row, strict=False)
    )


def _make_column_names(header: list[str], rows_below: list[list[str]]) -> list[str]:
    """Return unique column names, without trailing unnamed columns that are mostly empty."""
    cells = [cell.strip() for cell in header]
    while not cells[-1] or cells[-1].startswith("Unnamed: "):
        if 2 * sum(_count_nonempty(row[len(cells) - 1 : len(cells)]) for row in rows_below) > len(
            rows_below
        ):
            break
        if len(cells) == 1:
            break
        cells.pop()
    counts = Counter(cells)
    return [
        # A duplicate name still matches its role, so that the schema reports the ambiguity.
        f"{number}.{cell}" if cell and counts[cell] > 1 else cell or str(number)
        for number, cell in enumerate(cells, 1)
    ]


def _make_records(
    rows: CellRows,
    names: list[str],
    header: list[str] | None,
    delimiter: str,
    schema: InferredSchema,
) -> Rows:
    width = len(names)
    ends_with_text = bool(names) and names[-1] in schema.names_by_role["text"]
    token_columns = [
        name for name in schema.names_by_role["text"] if normalize_name(name) in ("tokens", "words")
    ]
    # Records hold only the used columns, or a batch of a wide table would fill the memory.
    used_names = {*schema.used_names, ANSWER_FIELD}
    is_used = [name in used_names or name.casefold() in used_names for name in names]
    keys = list(compress(names, is_used))
    overflow_count = repeated_header_count = 0

    def parse_block(block: DelimitedBlock) -> ArrowTable | None:
        from streamsel.files import arrow
        from streamsel.formats.arrow_columns import ArrowTable

        text_names = [name for name in schema.names_by_role["text"] if name in keys]
        if token_columns or not text_names:
            return None
        if (table := arrow.parse_csv(*block, names, keys)) is None:
            return None
        header_cells = {n: cell for n, cell in zip(names, header or (), strict=False) if n in keys}
        if text_names[0] in header_cells and arrow.has_row(table, header_cells, text_names[0]):
            return None
        return ArrowTable(table, lambda rows: arrow.take_rows(table, rows).to_pylist(), True)

    def convert_rows(rows: CellRows) -> Rows:
        nonlocal overflow_count, repeated_header_count
        for number, cells in rows:
            if isinstance(cells, InvalidRecordError):
                yield number, cells
                continue
            if isinstance(cells, DelimitedBlock):
                parse_table = functools.partial(parse_block, cells)
                yield number, RowBlock(convert_rows(cells.split_rows()), parse_table)
                continue
            if cells == header:
                repeated_header_count += 1
                continue
            if len(cells) != width:
                while len(cells) > width and not cells[-1].strip():
                    cells.pop()
                if len(cells) > width and ends_with_text:
                    cells[width - 1 :] = [delimiter.join(cells[width - 1 :])]
                    overflow_count += 1
                if len(cells) != width:
                    message = f"the table has {width} columns, and this row has {len(cells)}"
                    yield number, InvalidRecordError("bad_row", message)
                    continue
            # The keyword `strict` would double the cost of this line.
            record: dict[str, Any] = dict(zip(keys, compress(cells, is_used)))  # noqa: B905
            for name in token_columns:
                record[name] = _parse_cell(record[name])
            yield number, record

    yield from convert_rows(_drop_total_row(rows) if header else rows)
    if overflow_count:
        logger.info(
            "rows with cells past the last column, which were joined to the text: %d",
            overflow_count,
        )
    if repeated_header_count:
        logger.info("rows that repeat the header, and were not read: %d", repeated_header_count)


def _drop_total_row(rows: CellRows) -> CellRows:
    """Yield ``rows``, except a last one that is a spreadsheet's total of the numeric columns."""
    if (last_row := next(rows, None)) is None:
        return
    for row in rows:
        yield last_row
        last_row = row
    cells = last_row[1]
    words = [cell for cell in cells if _has_letters(cell)] if isinstance(cells, list) else []
    if normalize_name("".join(words)) in ("total", "totals", "grandtotal"):
        logger.info("the last row is a total, and is not read")
    else:
        yield last_row


def _parse_cell(cell: str) -> Any:
    """Return a cell that holds a list as a list, with its numbers as strings."""
    return format_numbers(items) if isinstance(items := parse_literal(cell), list) else cell
