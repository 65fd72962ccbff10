"""Format tables for a terminal and as CSV, with control characters and formulas escaped."""

import csv
import sys
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import TYPE_CHECKING

from streamsel.cli.terminal import escape_text

if TYPE_CHECKING:
    from streamsel.selection.vocabulary import Vocabulary


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table as plain text, with numbers to the right. ``None`` is an empty cell.

    >>> print(format_table(["term", "df"], [["篮球", 1200.0], ["[red]", 3]]))
    term      df
    -----  -----
    篮球   1,200
    [red]      3
    """
    # Rich's own tables are too slow for a vocabulary of many thousand rows.
    from rich.cells import cell_len

    padded_columns = []
    for name, *values in zip(columns, *rows, strict=True):
        texts = [escape_text(name), *map(format_cell, values)]
        widths = list(map(cell_len, texts))
        max_width = max(widths)
        is_numeric = all(type(value) in (int, float) or value is None for value in values)
        align = str.rjust if is_numeric else str.ljust
        column = [
            align(text, len(text) + max_width - width)
            for text, width in zip(texts, widths, strict=True)
        ]
        padded_columns.append([column[0], "-" * max_width, *column[1:]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded_columns, strict=True))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Print a table to standard output."""
    if title is not None:
        print(escape_text(title))
    print(format_table(columns, rows))


def format_rankings(vocabularies: Iterable[Vocabulary], rows: int | None = None) -> str:
    """Return a table of the first terms of one vocabulary, or of several side by side."""
    vocabularies = list(vocabularies)
    width = 4 if len(vocabularies) == 1 else 3
    columns = ["rank"]
    for vocabulary in vocabularies:
        columns += ["term", vocabulary.score, "class", "documents"][:width]
    body = []
    for rank, items in enumerate(islice(zip_longest(*vocabularies), rows), 1):
        row: list[object] = [rank]
        for item in items:
            label = None if item is None or item.label is None else str(item.label)
            cells = [str(item.term), item.score, label, item.df] if item else [None] * 4
            row += cells[:width]
        body.append(row)
    return format_table(columns, body)


def format_cell(value: object) -> str:
    """Return ``value`` formatted for a table.

    >>> [format_cell(value) for value in (1234.0, 1234.567, 0.000123456, 1e-30, None, "[red]")]
    ['1,234', '1,234.6', '0.00012346', '1e-30', '', '[red]']
    """
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"
    if type(value) is int:
        return f"{value:,}"
    return "" if value is None else escape_text(value)


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_escape_csv_cell(value) for value in row] for row in rows)


def _escape_csv_cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = escape_text(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
