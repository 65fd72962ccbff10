"""``streamsel diff``: the differences between two vocabularies."""

import logging
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamsel.cli.tables import print_table
from streamsel.cli.terminal import escape_text, print_json

if TYPE_CHECKING:
    from streamsel.selection.vocabulary import Vocabulary

_SOURCES_HELP = "JSON from rank or consume, a saved selector, or a state directory."
logger = logging.getLogger(__name__)


def run_command(
    old: Annotated[
        Path, typer.Argument(metavar="A", help=f"The older vocabulary: {_SOURCES_HELP}")
    ],
    new: Annotated[Path, typer.Argument(metavar="B", help="The newer one.")],
    rows: Annotated[int, typer.Option(min=1, help="The maximum rows per table.")] = 10,
    output: Annotated[
        Literal["table", "json"], typer.Option("--format", help="JSON lists every term.")
    ] = "table",
) -> None:
    """Compare two vocabularies: the terms that entered, left, rose, fell or changed class."""
    before, after = _load_vocabulary(old), _load_vocabulary(new)
    for name in ("score", "tokenizer"):
        if (first := getattr(before, name)) != (second := getattr(after, name)):
            logger.warning("the %s differs: %s in A, %s in B", name, first, second)
    change = after.diff(before)
    if output == "json":
        print_json(change)
        return

    print(f"overlap {change.overlap:.1%}, rank-biased overlap {change.rank_biased_overlap:.1%}")
    if change.new_classes:
        print(escape_text(f"new classes: {', '.join(map(str, change.new_classes))}"))
    term_columns, rank_columns = ["term", "rank", "class"], ["term", "rank in A", "rank in B"]
    for title, columns, items in (
        (
            "entered",
            term_columns,
            [_get_term_row(after, after.ranks[term]) for term in change.entered],
        ),
        ("left", term_columns, [_get_term_row(before, before.ranks[term]) for term in change.left]),
        ("rose", rank_columns, [(str(term), *ranks) for term, *ranks in change.rose]),
        ("fell", rank_columns, [(str(term), *ranks) for term, *ranks in change.fell]),
        (
            "changed class",
            ["term", "in A", "in B"],
            [[*map(str, row)] for row in change.changed_class],
        ),
    ):
        if items:
            print()
            print_table(columns, items[:rows], f"{len(items):,} {title}")


def _get_term_row(vocabulary: Vocabulary, index: int) -> tuple[str, int, str]:
    return str(vocabulary.terms[index]), index + 1, str(vocabulary.labels[index])


def _load_vocabulary(path: Path) -> Vocabulary:
    from streamsel.selection.vocabulary import Vocabulary

    if path.is_dir() or (path.is_file() and zipfile.is_zipfile(path)):
        from streamsel.estimators.selector import Selector

        return Selector.load(path).rank()
    try:
        return Vocabulary.from_json(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: {error}; `streamsel rank FILE --save OUT` makes one") from None
