"""Logging and signal handling for the long-running commands."""

import json
import logging
import signal
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from streamsel.cli.terminal import PlainFormatter
from streamsel.runtime.memory import share_one_heap
from streamsel.runtime.settings import LogSettings

if TYPE_CHECKING:
    from streamsel.background import BackgroundTask


def _format_time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


class _TimestampFormatter(PlainFormatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_format_time(record)} {super().formatMessage(record)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _format_time(record), "level": record.levelname.lower()}
        return json.dumps(
            {**line, "message": record.getMessage(), **vars(record).get("details", {})}
        )


def silence_kafka_log() -> None:
    """Drop kafka-python's own log, which duplicates the messages of streamsel."""
    logger = logging.getLogger("kafka")
    logger.handlers, logger.propagate = [logging.NullHandler()], False


def set_up_logs(settings: LogSettings) -> None:
    silence_kafka_log()
    formatter = _JsonFormatter() if settings.log_format == "json" else _TimestampFormatter()
    for handler in logging.getLogger("streamsel").handlers:
        handler.setFormatter(formatter)


def run_until_signal(task: BackgroundTask) -> None:
    """Run until SIGTERM or Ctrl-C. A second one ends the process at once, which is safe too."""

    def request_stop(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        task.stopping.set()

    share_one_heap()
    previous_handlers = {
        signal_number: signal.signal(signal_number, request_stop)
        for signal_number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        task.run()
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
