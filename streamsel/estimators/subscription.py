"""A thread that keeps the newest valid vocabulary or model of a feed."""

import contextlib
import dataclasses
import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from streamsel.estimators.feeds import Feed, Payload
from streamsel.retry import Backoff
from streamsel.serialization.legacy_modules import get_placeholder

log = logging.getLogger(__name__)

_MAX_SERIES = 100


class Versioned(Protocol):
    @property
    def series(self) -> str: ...

    @property
    def version(self) -> int: ...

    def prepare(self) -> None:
        """Do the slow part of loading, or raise ``ValueError``."""


@dataclasses.dataclass(frozen=True)
class SubscriptionState[T]:
    """The value in use, and the versions received so far."""

    value: T | None = None
    published: float | None = None
    #: The highest version received from each series.
    versions: dict[str, int] = dataclasses.field(default_factory=dict)


class Subscription[T: Versioned]:
    """Replaces ``state`` atomically from a feed, which it reopens after any error."""

    def __init__(
        self,
        open_feed: Callable[[Callable[[], bool]], Feed],
        decode_payload: Callable[[bytes], T],
        state: SubscriptionState[T],
        pinned_version: int | None,
        *,
        cold_message: str,
        warm_message: str,
    ) -> None:
        self.state = state
        #: The current error of the source or of its last message.
        self.error: Exception | None = None
        self._open_feed = open_feed
        self._pinned_version = pinned_version
        self._decode_payload = decode_payload
        #: How the log describes an error's effect, before and after the first value.
        self.cold_message, self.warm_message = cold_message, warm_message
        self._create_events()

    def _create_events(self) -> None:
        #: Set once the source has been read to its end, or has failed.
        self.caught_up = threading.Event()
        #: Set once the source has delivered a valid value.
        self.has_received = threading.Event()
        self._stopping = threading.Event()

    def start(self) -> None:
        self._create_events()  # After a fork, the parent's events can be locked.
        _ACTIVE_SUBSCRIPTIONS.add(self)
        threading.Thread(target=self._consume_feed, name="streamsel-follower", daemon=True).start()

    def stop(self) -> None:
        _ACTIVE_SUBSCRIPTIONS.discard(self)
        self._stopping.set()

    @property
    def _is_finished(self) -> bool:
        return self._stopping.is_set() or (
            self._pinned_version is not None and bool(self.state.versions)
        )

    def _consume_feed(self) -> None:
        backoff = Backoff()
        while not self._is_finished:
            try:
                feed = self._open_feed(lambda: self.state.value is not None)
                with contextlib.closing(feed):
                    for payloads in feed:
                        backoff.record_success()
                        # If two series have the pinned version, use the newer series.
                        for payload in payloads if self._pinned_version is None else payloads[::-1]:
                            self._apply_payload(payload)
                        if self._is_finished:
                            break
                        if not payloads:
                            if not isinstance(self.error, ValueError):
                                self.error = None
                            self.caught_up.set()
            except Exception as error:
                self._report_error(error)
                self.caught_up.set()
                backoff.record_failure()
                self._stopping.wait(backoff.remaining_seconds)
        self.caught_up.set()

    def _apply_payload(self, payload: Payload) -> None:
        state = self.state
        try:
            value = self._decode_payload(payload.data)
            series, version = value.series, value.version
            # Version 0 is an exact ranking or a saved model, which belongs to no sequence.
            is_stale = 0 < version <= state.versions.get(series, 0)
            if not is_stale and not self._is_finished and self._pinned_version in (None, version):
                value.prepare()
                other_series = [item for item in state.versions.items() if item[0] != series]
                versions = dict([*other_series[-_MAX_SERIES:], (series, version)])
                self.state = SubscriptionState(value, payload.time, versions)
        except ValueError as error:
            self._report_error(error)
            return
        self.error = None
        self.has_received.set()

    def _report_error(self, error: Exception) -> None:
        if type(error) is not type(self.error) and not self._stopping.is_set():
            effect = self.cold_message if self.state.value is None else self.warm_message
            log.warning("%s: %s", effect, error)
        self.error = error


class SubscriptionHandle:
    """Stops a subscription when garbage-collected. The thread holds no reference to the handle."""

    def __init__(self, subscription: Subscription[Any]) -> None:
        weakref.finalize(self, subscription.stop)


def __getattr__(name: str) -> Any:
    """Format-1 pickles name a class of this module that no longer exists."""
    return get_placeholder(__name__, name)


_ACTIVE_SUBSCRIPTIONS: weakref.WeakSet[Subscription[Any]] = weakref.WeakSet()


def _restart_subscriptions() -> None:
    for subscription in list(_ACTIVE_SUBSCRIPTIONS):
        subscription.start()


# A pre-forking web server's workers inherit no thread, and would never receive an update.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_subscriptions)
