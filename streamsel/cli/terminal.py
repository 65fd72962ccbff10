"""Escape terminal control characters in output and in log records."""

import contextlib
import contextvars
import logging
import re
import sys
from collections.abc import Iterable, Iterator

import msgspec

# Control characters, line separators, direction overrides and lone surrogates.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DEFERRED_LINES = contextvars.ContextVar[list[str] | None]("deferred_lines", default=None)


def escape_text(value: object) -> str:
    r"""Return ``value`` as one line of text, with control characters escaped.

    >>> print(escape_text("\x1b[2J新\n"))
    \x1b[2J新\n
    """
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(value))


def print_json(value: object) -> None:
    """Print one line of JSON in UTF-8, with control characters escaped."""
    print_json_lines([value])


def print_json_lines(values: Iterable[object]) -> None:
    """Call `print_json` for each value, with one write."""
    data = msgspec.json.Encoder().encode_lines(values)
    if not data.isascii() or b"\x7f" in data:  # JSON escapes the other ASCII control characters.
        lines = data.decode().split("\n")
        data = "\n".join([_UNSAFE_CHARACTER.sub(_escape_json, line) for line in lines]).encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def _escape_json(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


@contextlib.contextmanager
def defer_log_lines() -> Iterator[list[str]]:
    """Collect the lines that `StderrHandler` would print for this thread."""
    lines: list[str] = []
    with _DEFERRED_LINES.set(lines):
        yield lines


class PlainFormatter(logging.Formatter):
    """Format a log record as one printable line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"streamsel: {level}{escape_text(record.message)}"


class StderrHandler(logging.Handler):
    """Log to the current ``sys.stderr``, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if (lines := _DEFERRED_LINES.get()) is None:
                print(self.format(record), file=sys.stderr, flush=True)
            else:
                lines.append(self.format(record))
        except Exception:
            self.handleError(record)
