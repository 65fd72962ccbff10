"""When the next checkpoint is due."""

import contextlib
import math
import time
from collections.abc import Iterator

# The interval after a checkpoint is at least this many times its duration, which bounds the share
# of the time that checkpoints take.
_BUSY_FACTOR, _IDLE_FACTOR = 20, 2
_MAX_DELAY_SECONDS = 30.0
_FIRST_DELAY_SECONDS = 1.0


class CheckpointScheduler:
    """Schedules a checkpoint every ``interval_seconds``; with 0, after each batch.

    While the source has a backlog, the interval is at least ``backlog_interval_seconds``.
    """

    def __init__(self, interval_seconds: float, backlog_interval_seconds: float = 0.0) -> None:
        self._interval_seconds = interval_seconds
        self._backlog_interval_seconds = backlog_interval_seconds
        self._busy_since = self._checkpointed_at = time.monotonic()
        self._due_at = self._busy_since + min(interval_seconds, _FIRST_DELAY_SECONDS)
        self._last_duration = 0.0

    def is_due(self, has_backlog: bool) -> bool:
        due_at = self._due_at
        if has_backlog:
            due_at = max(due_at, self._checkpointed_at + self._backlog_interval_seconds)
        return not self._interval_seconds or time.monotonic() >= due_at

    def request_checkpoint(self) -> None:
        self._due_at = self._checkpointed_at = -math.inf

    def record_poll(self, has_input: bool) -> None:
        if not has_input:
            self._busy_since = time.monotonic()

    @contextlib.contextmanager
    def measure_checkpoint(self) -> Iterator[None]:
        """Time a checkpoint, and schedule the next."""
        start = time.monotonic()
        yield
        self._checkpointed_at = end = time.monotonic()
        # The shorter of the last two, as one may have included a compilation or an outage.
        duration, self._last_duration = min(self._last_duration, end - start), end - start
        is_busy = start - self._busy_since > self._interval_seconds
        delay = min((_BUSY_FACTOR if is_busy else _IDLE_FACTOR) * duration, _MAX_DELAY_SECONDS)
        self._due_at = end + max(self._interval_seconds, delay)
