"""The one retry policy: exponential backoff with jitter."""

import threading
import time
from collections.abc import Callable

import tenacity

from streamsel.errors import RetriableError, StreamselError

_WAIT = tenacity.wait_random_exponential(multiplier=0.2, min=0.1, max=2.0)


class StoppedError(StreamselError):
    """A stop was requested while an operation was waiting."""


def sleep_unless_stopped(stopping: threading.Event, seconds: float) -> None:
    """Sleep, and raise `StoppedError` as soon as ``stopping`` is set."""
    if stopping.wait(seconds):
        raise StoppedError


def retry_until_available[T](
    operation: Callable[[], T],
    *,
    retry_on: type[Exception] | tuple[type[Exception], ...] = RetriableError,
    stopping: threading.Event | None = None,
    timeout_seconds: float | None = None,
    on_error: Callable[[Exception], object] = lambda _: None,
) -> T:
    """Call ``operation`` until it returns, passing each ``retry_on`` error to ``on_error``.

    Raises `StoppedError` once ``stopping`` is set, and the last error after ``timeout_seconds``.
    """
    stopping = stopping or threading.Event()

    def report_error(state: tenacity.RetryCallState) -> None:
        if state.outcome and isinstance(error := state.outcome.exception(), Exception):
            on_error(error)

    has_timeout = timeout_seconds is not None
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(retry_on),
        wait=_WAIT,
        stop=tenacity.stop_after_delay(timeout_seconds or 0)
        if has_timeout
        else tenacity.stop_never,
        sleep=lambda seconds: sleep_unless_stopped(stopping, seconds),
        before_sleep=report_error,
        reraise=True,
    )(operation)


class Backoff:
    """The same delays, for a loop that has other work to do between attempts."""

    def __init__(self) -> None:
        self.record_success()

    @property
    def remaining_seconds(self) -> float:
        """The time until the next attempt is due."""
        return max(self._retry_at - time.monotonic(), 0.0)

    def record_success(self) -> None:
        self._state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        self._retry_at = 0.0

    def record_failure(self) -> None:
        self._retry_at = time.monotonic() + _WAIT(self._state)
        self._state.prepare_for_next_attempt()
