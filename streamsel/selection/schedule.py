"""The schedule of rescorings, by document count or by event time."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from streamsel.counting.counter import TermCounter
from streamsel.selection.scores import Score
from streamsel.selection.tables import is_nonconstant
from streamsel.settings import Settings, parse_span

#: Eviction and change tests happen only when the document count is a multiple of this.
FLUSH_INTERVAL = 32
_DEFAULT_INTERVAL = 1000
# The interval grows with the number of cells, which bounds the share of time spent rescoring.
_CELLS_PER_DOCUMENT = 8
# After a long pause, the previous vocabulary is kept until the effective sample size is this.
_MIN_SAMPLE_SIZE = 200
_WARM_UP_DOCUMENTS = 2000
_MAX_DEFERRAL = 250_000


class RescoreSchedule:
    """At the start of a stream, a rescoring is due whenever the sample has grown by half."""

    def __init__(self) -> None:
        #: The document number of the next rescoring.
        self.due = 1
        #: The document number of the last detected change.
        self.changed = 0
        #: The event time and the effective sample size at the last rescoring.
        self.time: float | None = None
        self.evidence = 0.0
        self._small_sample_since: int | None = None
        #: Set by a caller that rescores on a timer, to skip most of the rescorings in between.
        self.allows_deferral = False
        self._last_rescore = 0

    def apply_settings(self, settings: Settings, scores: Sequence[Score]) -> None:
        every = settings.rescore_every
        self._span = None if every is None else parse_span("rescore_every", every)
        #: The event time between rescorings, if ``rescore_every`` is a duration.
        self.seconds = self._span.total_seconds() if isinstance(self._span, timedelta) else None
        self._has_dense_score = any(score.dense for score in scores)

    def plan_next(self, counter: TermCounter, document_count: int) -> bool:
        """Schedule the next rescoring, and return whether the counts suffice for a vocabulary."""
        counts, clock = counter.counts, counter.clock
        total = counts.totals[0]
        if not is_nonconstant(counts.class_totals, total).any() or (
            clock.by_time and self._is_sample_too_small(document_count, counts.effective_size)
        ):
            self.due = document_count + min(document_count // 2 + 1, FLUSH_INTERVAL)
            return False
        cell_count = (
            len(counts.rows) * len(counts.classes) if self._has_dense_score else len(counts.cells)
        )
        interval = self._compute_interval(
            document_count, min(counts.documents, total / clock.unit), cell_count
        )
        self._last_rescore, self.due = document_count, document_count + max(math.floor(interval), 1)
        return True

    def _compute_interval(
        self, document_count: int, decayed_count: float, cell_count: int
    ) -> float:
        if self._span is None:
            max_interval = max(_DEFAULT_INTERVAL, cell_count / _CELLS_PER_DOCUMENT)
            return max(
                min(decayed_count / 2, max_interval),
                min(document_count / 2, FLUSH_INTERVAL),
                cell_count / _DEFAULT_INTERVAL,
            )
        if isinstance(self._span, timedelta):
            return decayed_count / 2 if document_count < _DEFAULT_INTERVAL else 2**53
        return min(document_count / 2, self._span)

    def is_warming_up(self, document_count: int) -> bool:
        """Return whether the start or the last change is too recent for the margin to apply."""
        return self._span is None and document_count < self.changed + _WARM_UP_DOCUMENTS

    def defer_rescore(self, document_count: int) -> bool:
        """Postpone a rescoring if the caller's timer replaces it, and return whether it does."""
        max_deferral = min(self._last_rescore // 2, _MAX_DEFERRAL)
        if (
            is_deferred := self.allows_deferral
            and self._span is None
            and document_count < self._last_rescore + max_deferral
        ):
            self.due = document_count + min(document_count // 8 + 1, _MAX_DEFERRAL // 50)
        return is_deferred

    def is_interval_elapsed(self, times: Any, document_count: Any) -> Any:
        """Return which documents, given by time and number, are `seconds` past the last one."""
        if self.seconds is None:
            return False
        if self.time is None:
            return times == times
        # If the last rescoring had a future-dated time, no later document would reach it.
        is_stalled = (times < self.time - self.seconds) & (document_count % _DEFAULT_INTERVAL == 0)
        return (times >= self.time + self.seconds) | is_stalled

    def _is_sample_too_small(self, document_count: int, sample_size: float) -> bool:
        """Return whether the decayed sample is too small to replace the last vocabulary."""
        if sample_size < min(self.evidence / 2, _MIN_SAMPLE_SIZE):
            self._small_sample_since = self._small_sample_since or document_count
            if document_count < self._small_sample_since + _MIN_SAMPLE_SIZE:
                return True
        self.evidence, self._small_sample_since = sample_size, None
        return False

    def to_state(self) -> dict[str, Any]:
        return {
            "due": self.due,
            "changed": self.changed,
            "time": self.time,
            "evidence": self.evidence,
            "thin_since": self._small_sample_since,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.due, self.changed, self.time = state["due"], state["changed"], state["time"]
        self.evidence, self._small_sample_since = state["evidence"], state["thin_since"]
