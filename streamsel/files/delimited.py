"""Split CSV, TSV and similar text into numbered rows of cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from streamsel.files.text_reader import RawBlock, TextReader
from streamsel.formats.errors import FileFormatError, InvalidRecordError
from streamsel.formats.json_records import MAX_RECORD_BYTES
from streamsel.formats.literals import QUOTED_STRING

type CellRows = Iterator[tuple[int, list[str] | InvalidRecordError | DelimitedBlock]]

# In order of precedence for ties: tabs are rarer in text than commas.
DELIMITERS = "\t,;|"
#: Two stray quotes are suspected if this many lines between them all have the shape of a row.
MIN_ENCLOSED_ROWS = 8
_ARFF_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED_STRING}|\S+)", re.IGNORECASE)
_ARFF_CELL = re.compile(rf"{QUOTED_STRING}|[^,\s][^,]*")
_ARFF_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class DelimitedBlock(NamedTuple):
    """Rows that are not split yet. They do not include the file's last row."""

    raw: RawBlock
    delimiter: str
    quote: str

    def split_rows(self) -> CellRows:
        lines = self.raw.split_lines()
        yield from split_rows(lines, self.delimiter, self.quote, self.raw.first_line)


def detect_delimiter(head: str, candidates: str = DELIMITERS, quote: str = '"') -> str:
    """Return the candidate for which the largest fraction of rows has the same width.

    >>> detect_delimiter("label;text\\nspam;cheap, cheap pills\\n")
    ';'
    """

    def measure_uniformity(delimiter: str) -> float:
        rows = islice(split_rows(head.split("\n")[:500], delimiter, quote), 100)
        widths = Counter(len(cells) if isinstance(cells, list) else 0 for _, cells in rows)
        uniform_count = max((count for width, count in widths.items() if width > 1), default=0)
        return uniform_count / max(widths.total(), 1)

    return max(candidates, key=measure_uniformity)


def split_table(reader: TextReader, delimiter: str, quote: str) -> CellRows:
    """Yield `split_rows` of a whole file, but regular rows as blocks if ``reader`` cuts any."""

    def find_end(data: bytearray, size: int) -> int:
        from streamsel.files import arrow

        return arrow.find_csv_end(data, size, delimiter, quote)

    while True:
        first_line = reader.line_number
        if block := reader.read_raw_block(find_end):
            yield first_line, DelimitedBlock(block, delimiter, quote)
        elif lines := reader.read_lines():
            yield from split_rows(lines, delimiter, quote, first_line, reader.iter_lines(0))
        else:
            return


def split_rows(
    lines: Sequence[str],
    delimiter: str,
    quote: str = '"',
    first_line_number: int = 1,
    next_lines: Iterable[str] = (),
) -> CellRows:
    """Yield ``(line_number, cells)`` for each non-blank row, numbered by its first line.

    ``next_lines`` are read only as far as a quoted cell continues on them.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    numbered_lines = enumerate(lines, first_line_number)
    all_lines = chain(numbered_lines, enumerate(next_lines, first_line_number + len(lines)))
    rescan_lines: deque[tuple[int, str]] = deque()  # Lines consumed by an invalid quote.
    continuation_lines: list[tuple[int, str]] = []
    first_line: list[str] = []
    size = 0

    def read_next_line() -> str | None:
        """Return a row's first line, and then each line that a quoted cell continues on."""
        nonlocal size
        if first_line:
            size = 0
            return first_line.pop()
        row = rescan_lines.popleft() if rescan_lines else next(all_lines, None)
        if row:
            continuation_lines.append(row)
            size += len(row[1]) + 1
        if row is None or size > MAX_RECORD_BYTES:
            raise csv.Error("it reaches the end of the file or the record size limit")
        return row[1] + "\n"

    parser = csv.reader(
        iter(read_next_line, None),
        delimiter=delimiter,
        quotechar=quote or None,
        strict=True,
        skipinitialspace=True,
    )
    cells: list[str] | InvalidRecordError
    while row := rescan_lines.popleft() if rescan_lines else next(numbered_lines, None):
        line_number, line = row
        if not quote or quote not in line:
            cells = line.split(delimiter)
        else:
            first_line.append(line + "\n")
            try:
                cells = next(parser)
                if delimiter != "\t" and _encloses_rows(cells, continuation_lines[:-1], delimiter):
                    raise csv.Error(
                        f"it would enclose the rows up to line {continuation_lines[-1][0]}"
                    )
                # Many tab-separated files use no quoting, so a quote may be a literal.
                is_quoted = not (
                    continuation_lines
                    and delimiter == "\t"
                    and _are_complete_rows(line, continuation_lines)
                )
            except csv.Error as error:
                message = f"a quote is not closed, or one in a cell is not doubled ({error})"
                cells, is_quoted = InvalidRecordError("bad_row", message), False
            if not is_quoted:
                rescan_lines.extendleft(reversed(continuation_lines))
                cells = line.split(delimiter) if delimiter == "\t" else cells
            continuation_lines.clear()
        if isinstance(cells, InvalidRecordError) or cells[0].strip() or "".join(cells).strip():
            yield line_number, cells


def reject_single_quotes(head: str, delimiter: str) -> None:
    """Raise if the cells in ``head`` seem to be quoted with ``'``."""
    lines = head.split("\n")[:1000]
    rows = [cells for _, cells in split_rows(lines, delimiter) if isinstance(cells, list)]
    if "'" not in head or not rows:
        return
    [(width, _)] = Counter(map(len, rows)).most_common(1)
    quoted_cell = re.compile(r"'(?:[^']|'')*+'")
    # Either a whole column is quoted, or quotes enclose a delimiter or a line break.
    columns = zip(*(cells for cells in rows[1:] if len(cells) == width), strict=True)
    is_quoted = len(rows) > 2 and any(all(map(quoted_cell.fullmatch, cells)) for cells in columns)
    irregular_lines = {
        line_number
        for line_number, cells in split_rows(lines, delimiter)
        if not isinstance(cells, list) or len(cells) != len(rows[0])
    }
    if is_quoted or any(
        line_number in irregular_lines and isinstance(cells, list) and len(cells) == len(rows[0])
        for line_number, cells in split_rows(lines, delimiter, "'")
        if re.search(f"(^|[{delimiter}]) *'", lines[line_number - 1])
    ):
        raise FileFormatError(
            'cells seem to be in single quotes; add --quote-char "\'" if so, '
            "or --quote-char '\"' if not"
        )


def split_arff(lines: Iterable[str]) -> CellRows:
    """Yield the attribute names of a Weka ARFF file, and then its rows."""
    numbered_lines = (
        (number, line.strip())
        for number, line in enumerate(lines, 1)
        if line.strip()[:1] not in "%"
    )
    header = takewhile(lambda pair: pair[1].lower() != "@data", numbered_lines)
    matches = (_ARFF_ATTRIBUTE.match(line) for _, line in header)
    yield 0, [_unquote_arff(match[1]) for match in matches if match]
    for line_number, line in numbered_lines:
        if line.startswith("{"):
            yield line_number, InvalidRecordError("bad_row", "sparse ARFF rows hold no text")
        else:
            yield line_number, [_unquote_arff(cell.strip()) for cell in _ARFF_CELL.findall(line)]


def _unquote_arff(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return "" if cell == "?" else cell
    return re.sub(r"\\(.)", lambda match: _ARFF_ESCAPES.get(match[1], match[1]), cell[1:-1])


def _encloses_rows(cells: list[str], inner_lines: list[tuple[int, str]], delimiter: str) -> bool:
    """Return whether a row's ``inner_lines`` have its width, and one repeats a cell of it."""
    if len(inner_lines) < MIN_ENCLOSED_ROWS or len(cells) < 2:
        return False
    rows = [text.split(delimiter) for _, text in inner_lines]
    return all(len(row) == len(cells) for row in rows) and any(
        cell == other and cell.strip()
        for row in rows
        for cell, other in zip(cells, row, strict=True)
    )


def _are_complete_rows(line: str, continuation_lines: list[tuple[int, str]]) -> bool:
    """Return whether each line that a quote spans has as many tabs as the first."""
    tab_count = line.count("\t")
    tab_counts = [text.count("\t") for _, text in continuation_lines if text.strip()]
    return tab_count > 0 and set(tab_counts) == {tab_count}
