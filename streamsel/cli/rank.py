"""``streamsel rank``: the top terms of a file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from streamsel.cli.options import UsageError
from streamsel.cli.source import (
    CountFileSettings,
    CountSettings,
    DocumentFile,
    count_file,
    get_leading_terms,
    get_scores,
)
from streamsel.cli.tables import format_rankings, print_csv
from streamsel.cli.terminal import print_json
from streamsel.documents import Label
from streamsel.text.settings import TokenSettings

if TYPE_CHECKING:
    from streamsel.selection.vocabulary import Vocabulary

_DEFAULT_TABLE_ROWS = 25
logger = logging.getLogger(__name__)


def run_command(
    file: DocumentFile,
    settings: CountSettings,
    tokens: TokenSettings,
    file_settings: CountFileSettings,
    label: Annotated[
        str | None,
        typer.Option("--class", metavar="CLASS", help="List only the terms that indicate CLASS."),
    ] = None,
    output: Annotated[
        Literal["table", "json", "csv"],
        typer.Option(
            "--format", help=f"Without -k, the table shows the first {_DEFAULT_TABLE_ROWS} terms."
        ),
    ] = "table",
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", dir_okay=False, help="Also save the selector with its counts."
        ),
    ] = None,
) -> None:
    """Rank the terms of a file of labelled documents."""
    if save and not save.parent.is_dir():
        raise UsageError(f"--save: the directory {save.parent} does not exist")
    if save and save.exists() and Path(file).exists() and save.samefile(file):
        raise UsageError("--save would overwrite the file of documents")
    selector = count_file(
        file,
        file_settings,
        settings,
        tokens,
        lambda selector: get_leading_terms(selector, _find_class(label, selector.classes)),
        defer_rescoring=not save,
    )
    if save:
        selector.rescore(exact=True)
        selector.save(save)
    selected_label = _find_class(label, selector.classes)
    rankings = [selector.rank(score=score, label=selected_label) for score in get_scores(settings)]
    if not any(rankings):
        logger.warning("no term passes the selection rules; --min-df is %d", settings.min_documents)

    if output == "json":
        payloads = [msgspec.Raw(ranking.to_json()) for ranking in rankings]
        print_json(payloads if len(payloads) > 1 else payloads[0])
    elif output == "csv":
        _print_csv(rankings)
    else:
        rows = None if settings.k else _DEFAULT_TABLE_ROWS
        print(format_rankings(rankings, rows))
        if rows and (term_count := max(map(len, rankings))) > rows:
            logger.info("the first %d of %d terms; -k or --format gives more", rows, term_count)


def _find_class(name: str | None, classes: Sequence[Label]) -> Label | None:
    """Return the class whose string form is ``name``; it may be a number or a boolean."""
    if name is None or name in classes:
        return name
    non_string_labels = (label for label in classes if not isinstance(label, str))
    return next((label for label in non_string_labels if str(label).lower() == name.lower()), name)


def _print_csv(rankings: Sequence[Vocabulary]) -> None:
    rows = (
        (ranking.score, rank, item.term, item.score, item.label, item.df)
        for ranking in rankings
        for rank, item in enumerate(ranking, 1)
    )
    print_csv(["ranking", "rank", "term", "score", "label", "df"], rows)
