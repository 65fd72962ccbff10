"""Composes counting, adaptive decay, eviction and rescoring over validated documents."""

import contextlib
import logging
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, restore_array
from streamsel.counting import kernels
from streamsel.counting.batch import Batch
from streamsel.counting.batch_builder import BatchBuilder
from streamsel.counting.classes import ClassIndex
from streamsel.counting.counter import TermCounter
from streamsel.counting.eviction import select_retained_classes
from streamsel.documents import MAX_CLASSES, Label, Labels
from streamsel.drift.adaptive_decay import AdaptiveDecay
from streamsel.selection.ranker import Ranker
from streamsel.selection.rules import get_term_variants
from streamsel.selection.schedule import FLUSH_INTERVAL, RescoreSchedule
from streamsel.selection.scores import require_label_support, resolve_scores
from streamsel.selection.stored_settings import settings_to_json
from streamsel.selection.vocabulary import Vocabulary
from streamsel.settings import Settings
from streamsel.text.analyzer import Analyzer, Prepared
from streamsel.text.settings import TokenSettings
from streamsel.text.tokens import Tokens

# An eviction frees this share of the table, so that its cost is amortized over many new terms.
_EVICTED_SHARE = 0.25

_logger = logging.getLogger("streamsel")


class BaseEngine:
    """Holds all of an engine's state, and runs what is due after each run of documents."""

    def __init__(self, settings: Settings, token_settings: TokenSettings) -> None:
        self.analyzer = Analyzer(token_settings)
        self.ranker = Ranker(settings, self.analyzer)
        self.schedule = RescoreSchedule()
        #: It has horizons other than the long run only under ``half_life="auto"``.
        self.adaptive_decay = AdaptiveDecay()
        self._batch_builder = BatchBuilder(self.analyzer)
        self._counter = TermCounter(settings.half_life)
        #: Labelled documents counted so far; unlike ``counts.documents``, no revert lowers it.
        self._n_seen = 0
        self._has_event_times = False
        self._eviction_threshold = settings.max_terms
        self._pending: list[tuple[Prepared, Labels, float, float]] = []
        #: While it is a list, it receives each new first vocabulary with its value of `_n_seen`.
        self._vocabulary_log: list[tuple[int, Vocabulary]] | None = None
        self._set_settings(settings)

    @property
    def counter(self) -> TermCounter:
        """The counter, after a flush of the queue."""
        self.flush()
        return self._counter

    @property
    def classes(self) -> ClassIndex:
        return self._counter.counts.classes

    def apply_settings(self, settings: Settings) -> None:
        """Change settings that need no recount, and rescore by them."""
        if settings.fixed_half_life != self.settings.fixed_half_life:
            raise ValueError(
                f"these counts were made with half_life={self.settings.half_life!r}; "
                f"half_life={settings.half_life!r} needs a recount"
            )
        if settings_to_json(settings) == settings_to_json(self.settings):
            self._set_settings(settings)
            return
        counts = self.counter.counts
        for score in resolve_scores(settings):
            require_label_support(score, counts.multi_label)
        if settings.half_life != "auto":
            self.adaptive_decay.restore_long_run_counts(counts, self._n_seen)
        self._eviction_threshold = settings.max_terms
        self._set_settings(settings)
        # Discard the old vocabularies even if the new settings select no term.
        self.ranker.set_vocabularies([])
        self.schedule.evidence = 0.0
        self.rescore()

    def _set_settings(self, settings: Settings) -> None:
        self.settings = settings
        self.ranker.apply_settings(settings)
        self.ranker.change_count = self.adaptive_decay.change_count
        self._batch_builder.set_duplicate_window(settings.deduplicate)
        self.schedule.apply_settings(settings, self.ranker.scores)
        self._uses_time = self._counter.clock.by_time or self.schedule.seconds is not None
        forced = self.ranker.keep_lists.expand_terms(settings.always_keep)
        self._forced_terms = Tokens.from_terms(get_term_variants(forced))
        if forced:
            self._counter.counts.terms.intern_tokens(self._forced_terms)

    def flush(self) -> None:
        """Count the queued documents."""
        if self._pending:
            contents, labels, weights, times = zip(*self._pending, strict=True)
            self._pending = []
            self._count_documents(contents, labels, np.array(weights), np.array(times))

    def _count_documents(
        self,
        contents: Sequence[Prepared],
        labels: Sequence[Any],
        weights: Floats,
        times: Floats,
        is_late: Array | None = None,
    ) -> None:
        # An observer may read the vocabulary between batches, and duplicates are not counted.
        is_plain = not (self._batch_builder.observers or self._batch_builder.duplicates)
        last = self._n_seen + len(contents)
        batches = self._batch_builder.iter_batches(
            self.classes, contents, labels, weights, times, is_late
        )
        with contextlib.closing(batches):  # After an error too, no observer may still be running.
            for batch in batches:
                done, next_read = 0, last if is_plain else self._n_seen + len(batch.weights)
                while done < len(batch.weights):
                    done += self._count_run(batch, done)
                    log, old = self._vocabulary_log, self.ranker.first
                    self._run_due_tasks(float(batch.times[done - 1]), next_read * (log is None))
                    if (
                        log is not None
                        and (new := self.ranker.first) is not old
                        and new is not None
                    ):
                        log.append((self._n_seen, new))

    def _count_run(self, batch: Batch, start: int) -> int:
        """Count documents up to the next position where a task may be due, and return how many."""
        schedule, seen, max_terms = self.schedule, self._n_seen, self._eviction_threshold
        due = min(schedule.due, self.adaptive_decay.next_expiry)
        size = min(batch.tokens.n_documents - start, max(due - seen, 1))
        if len(self._counter.counts.terms) > max_terms:
            size, max_terms = min(size, FLUSH_INTERVAL - seen % FLUSH_INTERVAL), sys.maxsize
        if schedule.seconds:
            positions = np.arange(seen + 1, seen + size + 1)
            expired = schedule.is_interval_elapsed(batch.times[start : start + size], positions)
            size = int(expired.argmax()) + 1 if expired.any() else size
        is_adaptive = self.settings.half_life == "auto"
        kernel = self.adaptive_decay.create_kernel(seen) if is_adaptive else kernels.add_documents
        size = self._counter.add_batch(batch, start, start + size, max_terms, kernel)
        self._n_seen += size
        return size

    def _run_due_tasks(self, event_time: float, next_read: int) -> None:
        counts, schedule, seen = self._counter.counts, self.schedule, self._n_seen
        if self.adaptive_decay.update_horizons(counts, seen, event_time):
            schedule.due = schedule.changed = seen
            self.ranker.change_count = self.adaptive_decay.change_count
        if schedule.is_interval_elapsed(event_time, seen):
            schedule.time, schedule.due = event_time, seen
        if seen % FLUSH_INTERVAL == 0 and len(counts.terms) > self._eviction_threshold:
            self._evict_terms()
        elif seen >= schedule.due:
            self._rescore_when_due(next_read)

    def merge_counter(self, other: TermCounter, has_event_times: bool = True) -> None:
        """Add counts that were made with the same tokenizer and decay."""
        for score in self.ranker.scores:
            require_label_support(score, other.counts.multi_label)
        self.counter.merge(other)
        if len(self.classes) > MAX_CLASSES:
            self._evict_classes(len(self.classes) - MAX_CLASSES)
        self._n_seen += other.counts.documents
        self._has_event_times |= has_event_times
        if len(self._counter.counts.terms) > self._eviction_threshold:
            self._evict_terms()
        elif self._n_seen >= self.schedule.due:
            self._rescore_when_due()

    def rescore(self, exact: bool = False) -> None:
        self.flush()
        if self.schedule.plan_next(self._counter, self._n_seen):
            self.ranker.rescore(self._counter, exact, replace=True)

    def _rescore_when_due(self, next_read: int = 0) -> None:
        """Rescore, unless an exact rescoring will replace the result by document ``next_read``."""
        schedule, seen = self.schedule, self._n_seen
        if schedule.defer_rescore(seen) or not schedule.plan_next(self._counter, seen):
            return
        superseded = schedule.due <= next_read and schedule.is_warming_up(schedule.due)
        if superseded and self.ranker.always_selects_terms:
            self.ranker.version += 1
        else:
            self.ranker.rescore(self._counter, schedule.is_warming_up(seen), replace=True)

    def _evict_terms(self) -> None:
        counts, max_terms = self._counter.counts, self.settings.max_terms
        # Candidates do not depend on the positions of earlier rescorings, so neither do counts.
        replace = self.schedule.plan_next(self._counter, self._n_seen)
        exact = self.schedule.is_warming_up(self._n_seen)
        candidate_ids = self.ranker.rescore(self._counter, exact, replace)
        listed = [vocabulary.tokens for vocabulary in self.ranker.vocabularies.values()]
        ids = np.concatenate(
            [candidate_ids, *map(counts.terms.find_ids, [*listed, self._forced_terms])]
        )
        with self.adaptive_decay.use_long_run_counts(counts):
            if retained := counts.evict_terms(int(max_terms * (1 - _EVICTED_SHARE)), ids[ids >= 0]):
                self.adaptive_decay.apply_eviction(retained)
        self._eviction_threshold = max(max_terms, int(len(counts.terms) / (1 - _EVICTED_SHARE)))

    def _evict_classes(self, n_required: int, protected: Sequence[Label] = ()) -> None:
        counter, class_ids = self.counter, self.classes.ids
        protected_ids = np.array([class_ids.get(label, -1) for label in protected], np.int64)
        counter.counts.allocate_new_rows()
        with self.adaptive_decay.use_long_run_counts(counter.counts):
            weights = counter.counts.class_totals / counter.clock.unit
            retained = select_retained_classes(weights, n_required, protected_ids)
            self.adaptive_decay.apply_eviction(counter.evict_classes(retained))
        for observer in self._batch_builder.observers:
            observer.apply_class_eviction(retained)
        _logger.warning(
            "evicted the %d smallest classes, of weight %.3g at most, to stay within %d classes; "
            "is the label an identifier or a measurement?",
            (~retained).sum(), weights[~retained].max(), MAX_CLASSES,
        )  # fmt: skip

    def to_state(self) -> dict[str, Any]:
        """Return everything but the settings, as JSON values and arrays."""
        counter, duplicates = self.counter, self._batch_builder.duplicates
        return {
            "counter": counter.to_state(),
            "adaptive_decay": self.adaptive_decay.to_state(),
            "ranker": self.ranker.to_state(),
            "schedule": self.schedule.to_state(),
            "n_seen": self._n_seen,
            "has_event_times": self._has_event_times,
            "eviction_threshold": self._eviction_threshold,
            "duplicates": duplicates and duplicates.table.copy(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Restore the state of an engine with the same settings."""
        self._counter = TermCounter.from_state(state["counter"], self.settings.half_life)
        self.adaptive_decay = AdaptiveDecay.from_state(
            state["adaptive_decay"], self._counter.counts
        )
        self.ranker.load_state(state["ranker"])
        self.schedule.load_state(state["schedule"])
        self._n_seen = int(state["n_seen"])
        self._eviction_threshold = int(state["eviction_threshold"])
        self._has_event_times, self._pending = bool(state["has_event_times"]), []
        self._set_settings(self.settings)
        if duplicates := self._batch_builder.duplicates:
            duplicates.table = restore_array(state["duplicates"], duplicates.table)
