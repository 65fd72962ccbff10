"""Read and count a command's input file."""

import contextlib
import dataclasses
import logging
import sys
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamsel.cli.options import SettingOverrides
from streamsel.cli.terminal import defer_log_lines
from streamsel.documents import Document, Label, Term
from streamsel.files.settings import FileSettings
from streamsel.settings import Settings, parse_span
from streamsel.text.settings import TokenSettings

if TYPE_CHECKING:
    from streamsel.estimators.selector import Selector
    from streamsel.files.decoding import TimePolicy

# Not `type` statements: Typer reads the metadata of `Annotated` only from a plain alias.
DocumentFile = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="A file of documents (JSON, CSV, Parquet, Excel, fastText and others), a directory "
        "of such files or of class directories, or - for standard input.",
    ),
]
#: Files are often sorted by label, so decay is off by default. Their ranking uses no margin.
CountSettings = Annotated[
    Settings, SettingOverrides(defaults={"half_life": None}, hide=["margin", "rescore_every"])
]
#: Counting uses no ids.
CountFileSettings = Annotated[FileSettings, SettingOverrides(hide=["id_field"])]
logger = logging.getLogger(__name__)


def count_file(
    file: str,
    file_settings: FileSettings,
    settings: Settings,
    tokens: TokenSettings,
    get_exact_terms: Callable[[Selector], Collection[Term]],
    defer_rescoring: bool = False,
) -> Selector:
    """Return a selector trained on ``file``, with exact counts for ``get_exact_terms``.

    With ``defer_rescoring`` its ``vocabulary`` may be outdated, while ``rank`` is still exact.
    """
    from streamsel.estimators.selector import Selector
    from streamsel.files.streams import is_rereadable

    def learn_file(settings: Settings) -> Selector:
        selector = Selector.from_settings(settings, tokens)
        if defer_rescoring:
            selector.defer_rescoring()
        for batch in read_column_batches(
            file, file_settings, get_time_policy(settings), True, tokens
        ):
            selector.learn_documents(batch)
        return selector

    selector = learn_file(settings)
    if len(selector.classes) < 2:
        logger.warning("the documents have fewer than two classes, so no term is discriminative")
    if not selector.evictions:
        return selector
    terms = set(get_exact_terms(selector))
    limit_message = f"there are over {settings.max_terms:,} terms (--max-terms)"
    if selector.may_have_lost_counts(terms):
        if not is_rereadable(file):
            logger.warning(
                "%s, so some counts may be too low; the input cannot be read a second time",
                limit_message,
            )
            return selector
        logger.info("%s; reading again, to count the top terms exactly", limit_message)
        terms = terms.union(settings.always_keep or ()).difference(settings.never_keep or ())
        selector = learn_file(dataclasses.replace(settings, always_keep=terms))
        selector.mutate({"always_keep": settings.always_keep})
    max_evicted_weight = selector.max_evicted_weight
    if (selector.rank().tables.df <= max_evicted_weight).any():
        logger.warning(
            "%s, so terms in up to %.0f documents may be missing or undercounted",
            limit_message,
            max_evicted_weight,
        )
    return selector


def get_leading_terms(selector: Selector, label: Label | None = None) -> list[Term]:
    """Return the top ``2 * k + 1`` terms of each score."""
    k = 2 * len(selector.rank(label=label)) + 1
    return [
        term
        for score in get_scores(selector.settings)
        for term in selector.rank(k, score, label).terms
    ]


def get_scores(settings: Settings) -> list[Any]:
    return list(dict.fromkeys(settings.score if isinstance(settings.score, tuple) else [None]))


def read_column_batches(
    file: str,
    file_settings: FileSettings,
    times: TimePolicy,
    need_labels: bool = False,
    tokens: TokenSettings | None = None,
) -> Iterator[Sequence[Document]]:
    """Yield a file's documents in batches, with a progress bar if standard error is a terminal.

    Regular rows are `DocumentColumns`, which are tokenized ahead if ``tokens`` is given.
    """
    from streamsel.files.reader import read_columns
    from streamsel.files.streams import is_rereadable

    with _show_progress() if sys.stderr.isatty() else contextlib.nullcontext() as progress:
        batches = read_columns(
            file, file_settings, times=times, need_labels=need_labels, progress=progress
        )
        # A thread that waits on a pipe could not be interrupted.
        yield from _prefetch_batches(batches, tokens) if is_rereadable(file) else batches


def get_time_policy(settings: Settings, require_times: bool = False) -> TimePolicy:
    return "require" if require_times or _has_duration(settings) else "ignore"


def _prefetch_batches[T](batches: Generator[T], tokens: TokenSettings | None) -> Iterator[T]:
    """Read and tokenize on other threads, but log and raise at the same points as without them."""
    from streamsel.counting.document_columns import DocumentColumns
    from streamsel.text.analyzer import Analyzer
    from streamsel.threads import map_prefetched

    analyzer = tokens and Analyzer(tokens)

    def tokenize_outcome(pair: tuple[list[str], Any]) -> tuple[list[str], Any]:
        if analyzer and isinstance(batch := pair[1], DocumentColumns):
            batch.texts = analyzer.tokenize_ahead(batch.texts)
        return pair

    def iter_outcomes() -> Generator[tuple[list[str], T | Exception | None]]:
        with contextlib.closing(batches):
            while True:
                with defer_log_lines() as lines:
                    try:
                        outcome: T | Exception | None = next(batches, None)
                    except Exception as error:
                        outcome = error
                yield lines, outcome
                if outcome is None or isinstance(outcome, Exception):
                    return

    with contextlib.closing(map_prefetched(tokenize_outcome, iter_outcomes())) as outcomes:
        for lines, outcome in outcomes:
            for line in lines:
                print(line, file=sys.stderr, flush=True)
            if isinstance(outcome, Exception):
                raise outcome
            if outcome is None:
                return
            yield outcome


@contextlib.contextmanager
def _show_progress() -> Iterator[Callable[[int, float | None], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    progress_bar = Progress(
        BarColumn(),
        TaskProgressColumn(),
        "{task.description}",
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = progress_bar.add_task("", total=None, visible=False)

    def update_progress(document_count: int, fraction_read: float | None) -> None:
        progress_bar.update(
            task,
            description=f"{document_count:,} documents",
            completed=fraction_read,
            total=None if fraction_read is None else 1,
            visible=(progress_bar.tasks[0].elapsed or 0) > 0.5,
        )

    with progress_bar:
        yield update_progress


def _has_duration(settings: Settings) -> bool:
    spans = [span for span in (settings.half_life, settings.rescore_every) if span]
    return any(isinstance(parse_span("span", span), timedelta) for span in spans if span != "auto")
