"""Dead letters and log lines for invalid records."""

import base64
import collections
import logging
import time
from typing import NamedTuple

from streamsel.kafka.records import Record
from streamsel.runtime.events import Event
from streamsel.runtime.settings import TopicNames

log = logging.getLogger(__name__)

_MAX_LOG_LINES_PER_MINUTE = 10
_MAX_DEAD_LETTER_BYTES = 2**18
_MAX_MESSAGE_LENGTH = 1000


class Rejects(NamedTuple):
    """The dead letters of the invalid records, and their number by cause."""

    dead_letters: list[Event]
    counts: collections.Counter[str]


class RejectReporter:
    """Reports the invalid records of the service with this ``name``."""

    def __init__(self, name: str, includes_bytes: bool) -> None:
        self._dead_letter_topic = TopicNames(name).dead_letters
        self._includes_bytes = includes_bytes
        self._log_window_end, self._log_line_count = 0.0, 0

    def add_reject(self, rejects: Rejects, record: Record, cause: str, error: object) -> None:
        message = str(error)[:_MAX_MESSAGE_LENGTH]
        rejects.counts[cause] += 1
        rejects.dead_letters.append(self._create_dead_letter(record, cause, message))
        self._log_reject(record, cause, message)

    def _create_dead_letter(self, record: Record, cause: str, message: str) -> Event:
        origin = _get_origin(record)
        fields = {**origin, "timestamp": record.timestamp, "cause": cause, "message": message}
        if self._includes_bytes:
            for name, data in (("key", record.key), ("value", record.value)):
                encoded = base64.b64encode((data or b"")[:_MAX_DEAD_LETTER_BYTES]).decode()
                fields[name] = None if data is None else encoded
                fields[f"{name}_size"] = len(data or b"")
        key = ":".join(map(str, origin.values()))
        return Event.from_fields(self._dead_letter_topic, key, fields)

    def _log_reject(self, record: Record, cause: str, message: str) -> None:
        if time.monotonic() > self._log_window_end:
            self._log_window_end, self._log_line_count = time.monotonic() + 60, 0
        self._log_line_count += 1
        if self._log_line_count <= _MAX_LOG_LINES_PER_MINUTE:
            origin = _get_origin(record)
            location = "topic {topic}, partition {partition}, offset {offset}".format(**origin)
            extra = {"details": {**origin, "cause": cause}}
            log.warning("bad record at %s: %s: %s", location, cause, message, extra=extra)
        elif self._log_line_count == _MAX_LOG_LINES_PER_MINUTE + 1:
            log.warning("further bad records in this minute go only to %r", self._dead_letter_topic)


def _get_origin(record: Record) -> dict[str, object]:
    return {"topic": record.topic, "partition": record.partition, "offset": record.offset}
