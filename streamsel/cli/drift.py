"""``streamsel drift``: replay a file, and report where it changes."""

import logging
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamsel.cli.options import UsageError
from streamsel.cli.source import DocumentFile, get_time_policy, read_column_batches
from streamsel.cli.tables import print_table
from streamsel.cli.terminal import escape_text, print_json
from streamsel.documents import Document
from streamsel.drift.settings import DriftSettings
from streamsel.files.settings import FileSettings
from streamsel.settings import Settings
from streamsel.text.settings import TokenSettings

if TYPE_CHECKING:
    from streamsel.drift.alarms import Alarm
    from streamsel.estimators.monitor import DriftMonitor
    from streamsel.files.decoding import TimePolicy

# History gets an entry after this many documents, or this share of those so far if that is more.
_MIN_ENTRY_INTERVAL, _ENTRY_INTERVAL_SHARE = 100, 0.02
_TABLE_TERMS = 5
logger = logging.getLogger(__name__)


def run_command(
    file: DocumentFile,
    drift_settings: DriftSettings,
    settings: Settings,
    tokens: TokenSettings,
    file_settings: FileSettings,
    output: Annotated[
        Literal["table", "json"],
        typer.Option("--format", help="JSON also holds the vocabulary's history."),
    ] = "table",
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT", dir_okay=False, help="Also write the dashboard, as one file to open."
        ),
    ] = None,
) -> None:
    """Replay a file in its own order and list the changes in it. Labels are optional."""
    from streamsel.estimators.monitor import DriftMonitor
    from streamsel.estimators.selector import Selector

    if html and not html.parent.is_dir():
        raise UsageError(f"--html: there is no directory {html.parent}")
    if html and html.resolve() == Path(file).resolve():
        raise UsageError("--html would overwrite FILE")
    # The report is made to be shared, so it names only what a service would.
    selector = Selector.from_settings(settings.apply_privacy_default(), tokens)
    monitor = DriftMonitor(selector, drift_settings.false_alarm_rate)
    times: TimePolicy = "require" if get_time_policy(settings) == "require" else "read"
    _replay_batches(monitor, read_column_batches(file, file_settings, times, tokens=tokens))
    if html:
        _write_page(monitor, "standard input" if file == "-" else Path(file).name, html)
    report = monitor.report()
    if (n_alarms := report["n_alarms"]) > len(report["alarms"]):
        logger.warning("listing the last %d of %d alarms", len(report["alarms"]), n_alarms)
    if output == "json":
        print_json(report)
        return
    for alarm in monitor.alarms:
        _print_alarm(alarm)
    print(f"{n_alarms:,} alarm{'s' * (n_alarms != 1)} in {report['documents']:,} documents")


def _replay_batches(monitor: DriftMonitor, batches: Iterable[Sequence[Document]]) -> None:
    n_documents, next_entry = 0, _MIN_ENTRY_INTERVAL
    for batch in batches:
        while batch:
            chunk, batch = batch[: next_entry - n_documents], batch[next_entry - n_documents :]
            monitor.learn_documents(chunk)
            n_documents += len(chunk)
            if n_documents == next_entry:
                monitor.selector.rescore()
                monitor.record()
                next_entry += max(_MIN_ENTRY_INTERVAL, int(n_documents * _ENTRY_INTERVAL_SHARE))
    monitor.selector.rescore()
    monitor.record()


def _write_page(monitor: DriftMonitor, name: str, path: Path) -> None:
    from streamsel.web.page import render_report

    path.write_text(render_report(monitor, escape_text(name)), "utf-8")
    logger.info("wrote %s", path)


def _print_alarm(alarm: Alarm) -> None:
    date = "" if alarm.time is None else f", {_format_date(alarm.time)}"
    position = f"Document {alarm.document:,}{date} (since {alarm.since:,})"
    title = f"[{alarm.severity}] {position}. {alarm.summary}"
    if not alarm.evidence:
        print(escape_text(title), end="\n\n")
        return
    rows = (
        (
            str(item.term),
            "(all)" if item.label is None else str(item.label),
            f"{item.before:,} of {item.documents_before:,}",
            f"{item.after:,} of {item.documents_after:,}",
        )
        for item in alarm.evidence[:_TABLE_TERMS]
    )
    print_table(["term", "class", "documents before", "after"], rows, title)
    print()


def _format_date(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
    except OverflowError, OSError, ValueError:
        return f"time {seconds:g}"
