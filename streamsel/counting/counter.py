"""Counts with a clock: decay, late documents and future-dated documents."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting import kernels
from streamsel.counting.batch import Batch
from streamsel.counting.count_table import CountingKernel, CountTable, RetainedEntries
from streamsel.counting.decay import MAX_JUMP_HALF_LIVES, DecayClock
from streamsel.documents import Label
from streamsel.settings import Span
from streamsel.text.tokens import Tokens

# The clock jumps ahead once this many documents within the window have a time that far ahead.
_JUMP_QUORUM, _JUMP_WINDOW = 5, 16
_MAX_FUTURE_DATED = 32


class FutureDatedDocument(NamedTuple):
    """A document dated far ahead. It is counted at ``counted_at`` until the clock nears it."""

    tokens: Tokens
    labels: Sequence[Label]
    weight: float
    time: float
    counted_at: float
    sequence_number: int

    def to_state(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens.to_state(),
            "values": self.tokens.values,
            "labels": self.labels,
            "weight": self.weight,
            "time": self.time,
            "counted_at": self.counted_at,
            "sequence_number": self.sequence_number,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> FutureDatedDocument:
        tokens, values = Tokens.from_state(state["tokens"]), np.array(state["values"], float)
        return cls(
            tokens._replace(values=values.reshape(len(values) and len(tokens.spans))),
            state["labels"],
            state["weight"],
            state["time"],
            state["counted_at"],
            state["sequence_number"],
        )


class TermCounter:
    """Term counts that decay by ``half_life``. With ``None`` or ``"auto"`` they do not decay."""

    def __init__(self, half_life: Span | None) -> None:
        self.counts = CountTable()
        self.clock = DecayClock(half_life)
        self._future_dated: list[FutureDatedDocument] = []
        # Set in counts that release 0.1.0 scaled down under half_life="auto".
        self._was_rescaled = False

    def add_batch(
        self,
        batch: Batch,
        start: int,
        stop: int,
        max_terms: int = sys.maxsize,
        kernel: CountingKernel = kernels.add_documents,
    ) -> int:
        """Count one or more documents from ``start`` on, and return how many.

        Stops at ``stop``, after the document that takes the table past ``max_terms``, at a jump
        in time, or where ``kernel`` stops.
        """
        if self.clock.half_life == math.inf:  # Ticks would cost single documents a tenth more.
            n_counted = self._add_with_growth(
                batch, start, np.ones(stop - start), max_terms, kernel
            )
            self.clock.present += n_counted
            return n_counted
        if self.clock.by_time and self.counts.documents < 2:
            stop = start + 1
            self._start_clock(float(batch.times[start]))
        ticks = self.clock.compute_ticks(batch.times[start:stop])
        if not len(ticks):
            self._add_future_dated(batch, start)
            return 1
        if self._future_dated:
            earliest = min(document.time for document in self._future_dated)
            threshold = earliest - MAX_JUMP_HALF_LIVES * self.clock.half_life
            ticks = ticks[: np.append(ticks >= threshold, True).argmax() + 1]
        n_counted = self._add_at_ticks(batch, start, ticks, max_terms, kernel)
        self._recount_future_dated()
        return n_counted

    def subtract_document(
        self,
        tokens: Tokens,
        labels: Sequence[Label],
        weight: float,
        time: float,
    ) -> bool:
        """Subtract a document: at ``time`` on an event-time clock, otherwise as the latest one.

        Returns false, changing nothing, if it cannot have been counted.
        """
        clock = self.clock
        tick = time if clock.by_time and time < clock.present else clock.present
        for index, document in enumerate(self._future_dated):
            if (
                document.time == time
                and document.tokens.get_term_bytes() == tokens.get_term_bytes()
            ):
                tick = self._future_dated.pop(index).counted_at
                break
        has_unknown_age = math.isnan(time) if clock.by_time else clock.half_life < math.inf
        found = self._subtract_at_tick(
            tokens, labels, weight, tick, has_unknown_age or self._was_rescaled
        )
        clock.present -= found and not clock.by_time
        return found

    def merge(self, other: TermCounter) -> None:
        """Add a counter with the same half-life. On a document clock, its documents come last."""
        clock, other_clock = self.clock, other.clock
        if not other_clock.started:
            return
        if not clock.started:
            clock.landmark, clock.present = other_clock.landmark, other_clock.present
        shift = 0.0 if clock.by_time else clock.present
        if other_clock.present > clock.max_next_tick and other.counts.documents < _JUMP_QUORUM:
            shift = clock.present - other_clock.present
        self._advance_to(other_clock.present + shift)
        self.counts.merge(other.counts, clock.get_growth(other_clock.landmark + shift))
        self._was_rescaled |= other._was_rescaled
        self._future_dated += [
            document._replace(sequence_number=-_JUMP_WINDOW) for document in other._future_dated
        ]
        self._recount_future_dated()

    def evict_classes(self, retained: Array) -> RetainedEntries:
        """Apply `CountTable.evict_classes`. Evicted classes' documents are never recounted."""
        entries = self.counts.evict_classes(retained)
        self._future_dated = [
            document
            for document in self._future_dated
            if not self.counts.classes.find_new_labels(document.labels)
        ]
        return entries

    def _add_at_ticks(
        self,
        batch: Batch,
        start: int,
        ticks: Floats,
        max_terms: int = sys.maxsize,
        kernel: CountingKernel = kernels.add_documents,
    ) -> int:
        clock = self.clock
        if not (size := clock.count_representable(ticks)):
            self._advance_to(float(ticks[0]))
            size = 1
        growth = clock.compute_growth_factors(ticks[:size])
        n_counted = self._add_with_growth(batch, start, growth, max_terms, kernel)
        clock.present = max(clock.present, float(ticks[:n_counted].max()))
        return n_counted

    def _add_with_growth(
        self, batch: Batch, start: int, growth: Floats, max_terms: int, kernel: CountingKernel
    ) -> int:
        bags = self.counts.terms.intern_tokens(batch.tokens, start, start + len(growth), max_terms)
        stop = start + bags.n_documents
        targets, weights = batch.targets.slice_documents(start, stop), batch.weights[start:stop]
        return self.counts.add_documents(bags, targets, weights, growth, kernel)

    def _subtract_at_tick(
        self,
        tokens: Tokens,
        labels: Sequence[Label],
        weight: float,
        tick: float,
        may_have_decayed: bool,
    ) -> bool:
        class_ids = self.counts.classes.encode_labels([tuple(labels)]).ids
        growth = self.clock.get_growth(tick)
        return self.counts.subtract_document(tokens, class_ids, weight, growth, may_have_decayed)

    def _advance_to(self, tick: float) -> None:
        if not self.clock.count_representable(np.array([tick])):
            self.counts.scale_counts(self.clock.move_landmark(tick))
        self.clock.present = max(self.clock.present, tick)

    def _start_clock(self, time: float) -> None:
        """Set the clock by the first document, or by the second if the first is far ahead."""
        clock, counts = self.clock, self.counts
        if not clock.started:
            clock.landmark = clock.present = time
        elif time < clock.present - MAX_JUMP_HALF_LIVES * clock.half_life and counts.totals[0] > 0:
            ids = np.flatnonzero(counts.rows["weight"])
            values = counts.rows["value"][ids] / counts.totals[0]
            tokens = counts.terms.terms.copy_tokens(ids)._replace(values=values)
            labels = [counts.classes.labels[i] for i in np.flatnonzero(counts.class_totals)]
            weight = float(counts.totals[0]) / clock.unit
            self._future_dated.append(
                FutureDatedDocument(tokens, labels, weight, clock.present, time, -_JUMP_WINDOW)
            )
            clock.landmark, clock.present = clock.landmark + time - clock.present, time

    def _add_future_dated(self, batch: Batch, index: int) -> None:
        present, counts = self.clock.present, self.counts
        self._add_at_ticks(batch, index, np.array([present]))
        first, last = batch.targets.indptr[index : index + 2]
        labels = [counts.classes.labels[i] for i in batch.targets.ids[first:last]]
        weight, time = float(batch.weights[index]), float(batch.times[index])
        document = FutureDatedDocument(
            batch.tokens.copy_document(index), labels, weight, time, present, counts.documents
        )
        self._future_dated = [*self._future_dated[1 - _MAX_FUTURE_DATED :], document]
        recent_times = [
            other.time
            for other in self._future_dated
            if other.sequence_number > counts.documents - _JUMP_WINDOW
        ]
        if len(recent_times) >= _JUMP_QUORUM:
            self._advance_to(sorted(recent_times)[-_JUMP_QUORUM])
            self._recount_future_dated()

    def _recount_future_dated(self) -> None:
        """Move each future-dated document that the clock has neared to its own time."""
        while self._future_dated:
            index = int(np.argmin([document.time for document in self._future_dated]))
            if self._future_dated[index].time > self.clock.max_next_tick:
                return
            tokens, labels, weight, time, counted_at, _ = self._future_dated.pop(index)
            self._subtract_at_tick(tokens, labels, weight, counted_at, False)
            ticks, targets = np.array([time]), self.counts.classes.encode_labels([tuple(labels)])
            self._add_at_ticks(Batch(tokens, targets, np.array([weight]), ticks), 0, ticks)

    def to_state(self) -> dict[str, Any]:
        return {
            "counts": self.counts.to_state(),
            # An array, since JSON has no NaN for a clock that has not started.
            "clock": np.array([self.clock.landmark, self.clock.present]),
            "was_rescaled": self._was_rescaled,
            "future_dated": [document.to_state() for document in self._future_dated],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], half_life: Span | None) -> TermCounter:
        counter = cls(half_life)
        counter.counts = CountTable.from_state(state["counts"])
        counter.clock.landmark, counter.clock.present = state["clock"].tolist()
        counter._was_rescaled = bool(state["was_rescaled"])
        counter._future_dated = list(map(FutureDatedDocument.from_state, state["future_dated"]))
        return counter
