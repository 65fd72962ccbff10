"""The current failures of a service, for the log, the health check and the metrics."""

import collections
import logging
import time

log = logging.getLogger(__name__)

PARTS = ("kafka", "decoder", "publishing", "disk", "checkpoint")
# A restart cannot repair the copy of the state in Kafka, so its failure leaves the service healthy.
_NON_CRITICAL_PARTS = {"checkpoint"}
_LOG_INTERVAL_SECONDS = 60
_HEARTBEAT_TIMEOUT_SECONDS = 120


class Health:
    def __init__(self) -> None:
        self.outage_counts: collections.Counter[str] = collections.Counter()
        # For each failing part: the message, and when it was last logged.
        self._problems: dict[str, tuple[str, float]] = {}
        self.record_heartbeat()

    def record_heartbeat(self) -> None:
        self._heartbeat_at = time.monotonic()

    def record_failure(self, part: str, problem: object) -> None:
        logged_at = self._problems[part][1] if part in self._problems else None
        self.outage_counts[part] += logged_at is None
        if logged_at is None or time.monotonic() > logged_at + _LOG_INTERVAL_SECONDS:
            log.error("%s; retrying", problem)
            logged_at = time.monotonic()
        self._problems[part] = (str(problem), logged_at)

    def record_success(self, part: str) -> None:
        if self._problems.pop(part, None):
            log.info("%s has recovered", part)

    def is_failing(self, part: str) -> bool:
        return part in self._problems

    @property
    def problems(self) -> dict[str, str]:
        failures = self._problems.copy().items()
        problems = {part: text for part, (text, _) in failures if part not in _NON_CRITICAL_PARTS}
        if (elapsed := time.monotonic() - self._heartbeat_at) > _HEARTBEAT_TIMEOUT_SECONDS:
            problems["loop"] = f"the main loop has been blocked for {elapsed:.0f} s"
        return problems
