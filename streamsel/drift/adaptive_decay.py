"""``half_life="auto"``: counts over whichever horizon predicts the labels best.

When labels begin to disagree with their terms, a new horizon starts. That changes no count. The
horizons then compete, and the counts switch to one that predicts better than the active one. The
long-run counts are horizon 0 and always compete, so every switch can be reversed.
"""

import collections
import contextlib
import functools
import logging
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel.counting.count_table import CountingKernel, CountTable, RetainedEntries
from streamsel.drift.horizon_scoring import (
    CHANGE_TEST,
    HORIZON,
    N_CHANGE_TESTS,
    STREAM,
    compute_min_confidence,
    find_better_horizon,
    is_change_detected,
    score_and_add_documents,
)
from streamsel.drift.horizons import Discounts
from streamsel.selection.schedule import FLUSH_INTERVAL
from streamsel.text.tokens import Tokens

_MAX_HORIZONS, _MAX_RECORDED_CHANGES = 4, 100
# A horizon retains this much of the earlier counts, in documents and at most as a share. That
# ranks the terms that it has not seen yet.
_RETAINED_DOCUMENTS, _MAX_RETAINED_SHARE = 32, 1 / 16
# A horizon that has not become active after this many documents is dropped, to free its memory.
_TRIAL_DOCUMENTS = 16_384
# A change test starts with a failure rate of 1, weighted as this many samples, so that it cannot
# signal before it has a baseline.
_PRIOR_SAMPLES = 8

_logger = logging.getLogger("streamsel")


class HorizonChange(msgspec.Struct, frozen=True):
    """A switch of horizon. Positions are numbers of labelled documents; start 0 is the long run."""

    document: int
    #: The event time of the last document, if it had one.
    time: float | None
    old_start: int
    new_start: int
    old_memory: float
    new_memory: float


class AdaptiveDecay:
    """Starts, switches and drops the horizons of one count table."""

    def __init__(self) -> None:
        self._streams, self._horizons = np.zeros(1, STREAM), np.zeros(1, HORIZON)
        self._tests, self._discounts = np.zeros(N_CHANGE_TESTS, CHANGE_TEST), Discounts()
        self._stream["previous_label"] = -1
        self._restart_change_tests()
        #: The latest switches, and the number of all.
        self.changes: collections.deque[HorizonChange] = collections.deque(
            maxlen=_MAX_RECORDED_CHANGES
        )
        self.change_count = 0

    @property
    def _stream(self) -> Any:
        return self._streams[0]

    @property
    def _active(self) -> int:
        return int(self._stream["active"])

    @property
    def start(self) -> int:
        """The position at which the active horizon starts."""
        return int(self._horizons[self._active]["start"])

    def create_kernel(self, position: int) -> CountingKernel:
        """Return a kernel that scores and counts documents from the stream ``position`` on."""
        state = (self._streams, self._tests, self._horizons, self._discounts)
        return functools.partial(score_and_add_documents, *state, position, FLUSH_INTERVAL)

    @property
    def next_expiry(self) -> int:
        """The position at which `update_horizons` drops the oldest horizon after the active one."""
        if len(self._horizons) == 1 or self._active + 1 == len(self._horizons):
            return sys.maxsize
        return int(self._horizons[self._active + 1]["start"]) + _TRIAL_DOCUMENTS

    def update_horizons(self, counts: CountTable, position: int, time: float) -> bool:
        """Act on the statistics after a run of documents. Returns whether the counts changed."""
        better = -1
        if len(self._horizons) > 1 and position % FLUSH_INTERVAL == 0:
            better = find_better_horizon(self._horizons, self._active)
        if better >= 0:
            self._switch_horizon(counts, better, position, time)
        elif is_change_detected(self._tests, position):
            self._start_horizon(counts, position)
        while position >= self.next_expiry:
            self._remove_horizon(self._active + 1)
        return better >= 0

    def restore_long_run_counts(self, counts: CountTable, position: int) -> None:
        """Switch to horizon 0, and drop all others."""
        if self._active:
            self._switch_horizon(counts, 0, position, math.nan)
        self._horizons, self._discounts = self._horizons[:1].copy(), Discounts()
        self._restart_change_tests()

    def _switch_horizon(self, counts: CountTable, horizon: int, position: int, time: float) -> None:
        old_start, old_memory = self.start, float(counts.totals[0])
        self._discounts.switch_horizon(counts, self._active, horizon)
        self._stream["active"], self._stream["samples"] = horizon, 0
        for field in ("advantage", "skill", "samples"):
            self._horizons[field] = 0
        self._restart_change_tests()
        event_time, memory = None if math.isnan(time) else time, float(counts.totals[0])
        self.changes.append(
            HorizonChange(position, event_time, old_start, self.start, old_memory, memory)
        )
        self.change_count += 1
        _logger.warning(
            'half_life="auto": at labelled document %d, switched to %s; memory %.0f -> %.0f',
            position,
            f"the counts since document {self.start}" if horizon else "the long-run counts",
            old_memory,
            memory,
        )

    def _start_horizon(self, counts: CountTable, position: int) -> None:
        # A review queue that began at an earlier horizon's start has lowered the stream's mean.
        references = self._horizons["min_confidence"][self._active + 1 :]
        reference = references.max(initial=compute_min_confidence(self._stream, self._tests))
        if len(self._horizons) == _MAX_HORIZONS:
            # The horizon before the active one is the one to return to, if the change ends.
            spared = (0, self._active - 1, self._active)
            self._remove_horizon(min(set(range(_MAX_HORIZONS)).difference(spared)))
        # A power of two keeps whole counts exact through any number of switches.
        share = 2.0 ** math.floor(math.log2(_RETAINED_DOCUMENTS / position))
        self._discounts = self._discounts.append_horizon(
            counts, self._active, min(share, _MAX_RETAINED_SHARE)
        )
        self._horizons = np.append(self._horizons, np.zeros(1, HORIZON))
        self._horizons["samples"] = 0  # The texts from now on decide.
        self._horizons[-1]["start"] = position
        self._horizons[-1]["min_confidence"] = reference
        self._restart_change_tests()

    def _remove_horizon(self, horizon: int) -> None:
        self._discounts = self._discounts.remove_horizon(horizon)
        self._horizons = np.delete(self._horizons, horizon)
        self._stream["active"] -= horizon < self._active

    def _restart_change_tests(self) -> None:
        self._tests[:] = (_PRIOR_SAMPLES, 1.0, 0.0)

    @contextlib.contextmanager
    def use_long_run_counts(self, counts: CountTable) -> Iterator[None]:
        """Make the table hold the long-run counts within a block, for an eviction or a merge."""
        if not self._active:
            yield
            return
        self._discounts.switch_horizon(counts, self._active, 0)
        try:
            yield
        finally:
            self._discounts.switch_horizon(counts, 0, self._active)

    def apply_eviction(self, retained: RetainedEntries) -> None:
        self._discounts = self._discounts.select_entries(retained)
        if not retained.classes.all():
            self._stream["previous_label"] = -1

    def prepare_revert(
        self, counts: CountTable, tokens: Tokens, class_ids: Ints, weight: float
    ) -> None:
        """Return a document to the table, if it was counted before the active horizon's start."""
        if self._active:
            entries = counts.locate_document(tokens, class_ids)
            self._discounts.restore_document(counts, self._active, entries, weight)

    def _get_columns(self) -> dict[str, Array]:
        streams, tests, horizons = self._streams, self._tests, self._horizons
        return {
            "active": streams["active"],
            "previous_label": streams["previous_label"],
            "n_classes": streams["n_classes"],
            "samples": streams["samples"],
            "confidence": streams["confidence"],
            "test_samples": tests["samples"],
            "test_rates": tests["rate"],
            "test_evidence": tests["evidence"],
            "horizon_starts": horizons["start"],
            "horizon_min_confidences": horizons["min_confidence"],
            "horizon_samples": horizons["samples"],
            "horizon_confidences": horizons["confidence"],
            "horizon_novelties": horizons["novelty"],
            "horizon_skills": horizons["skill"],
            "horizon_advantages": horizons["advantage"],
        }

    def to_state(self) -> dict[str, Any]:
        return {
            **{key: column.tolist() for key, column in self._get_columns().items()},
            "discounts": self._discounts.to_state(),
            "changes": msgspec.to_builtins(list(self.changes)),
            "change_count": self.change_count,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any] | None, counts: CountTable) -> AdaptiveDecay:
        """Undo `to_state`. Upgraded state has ``None`` for a decay that has not started."""
        decay = cls()
        if state is None:
            return decay
        n_horizons = len(state["horizon_starts"])
        decay._horizons = np.zeros(n_horizons, HORIZON)
        for key, column in decay._get_columns().items():
            column[:] = np.reshape(state[key], column.shape)
        if not 0 <= decay._active < n_horizons <= _MAX_HORIZONS:
            raise ValueError(f"active: expected one of {n_horizons} horizons, got {decay._active}")
        if n_horizons > 1:
            decay._discounts = Discounts.from_state(state["discounts"], counts, n_horizons - 1)
        decay.changes.extend(msgspec.convert(state["changes"], list[HorizonChange]))
        decay.change_count = int(state["change_count"])
        return decay
