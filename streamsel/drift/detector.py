"""Observes every document of an engine, unlabelled ones included, and raises the alarms."""

import collections
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamsel._numba.arrays import Array, Floats, restore_array
from streamsel.counting.batch import Batch
from streamsel.counting.deduplication import DuplicateFilter, TokenHashes
from streamsel.drift import history
from streamsel.drift.alarm_log import AlarmLog
from streamsel.drift.alarms import TEXT_FAULTS, Alarm, Evidence
from streamsel.drift.attribution import attribute_signal, find_rising_terms
from streamsel.drift.disclosure import Disclosure, ObservedEngine
from streamsel.drift.event_times import StreamClock
from streamsel.drift.indicators import BLOCK_SIZE, IndicatorCounter
from streamsel.drift.input_quality import MISPREDICTED, REJECTED, QualitySignal, QualityTests
from streamsel.drift.interval_tests import IntervalCounts
from streamsel.drift.rate_change import RateChangeDetector, Signal
from streamsel.drift.rate_kernel import (
    LABELS_SIGNAL,
    NO_SIGNAL,
    RESET_SIGNAL,
    TERM_SIGNAL,
)
from streamsel.drift.recurrence import absorb_recurrence
from streamsel.drift.settings import DriftSettings
from streamsel.drift.summary import DUPLICATE_WINDOW, StreamSummary
from streamsel.drift.window import Window, WindowMatrices
from streamsel.text.analyzer import Prepared

# The baseline that is kept after an alarm: enough to detect the next large change, and too little
# to detect the rarer terms of this one. Each further signal of the same change halves it.
_BASELINE_DOCUMENTS = 400
# A signal can come within a few documents, so the new rates are recorded again this much later.
_PEAK_DELAYS = (64, 200)
# History gets an entry whenever the stream has grown by half, within these limits.
_MIN_ENTRY_INTERVAL, _MAX_ENTRY_INTERVAL = 250, 100_000


class DriftDetector:
    """An engine's observer. Its results do not depend on how the stream is batched."""

    def __init__(self, engine: ObservedEngine) -> None:
        self._engine = engine
        self.settings = DriftSettings()
        self.on_alarm: Callable[[Alarm], object] | None = None
        self.n_documents = self.n_labelled = 0
        self.log = AlarmLog()
        self.history = history.History()
        self.disclosure = Disclosure(engine)
        self._pending_callbacks: collections.deque[Alarm] = collections.deque()
        self._rate_tests = RateChangeDetector.allocate_arrays()
        self._indicators, self._quality_tests = IndicatorCounter(), QualityTests()
        # For all traffic, and for the labelled documents, which may be few among it.
        self._duplicates = [DuplicateFilter(DUPLICATE_WINDOW), DuplicateFilter(DUPLICATE_WINDOW)]
        self._windows = [Window(), Window()]
        self._clock = StreamClock()
        self._baseline_documents, self._next_entry = _BASELINE_DOCUMENTS, _MIN_ENTRY_INTERVAL
        self._rejects_document = 0  # n_documents at the last `record_rejects`.

    @property
    def max_batch_size(self) -> int:
        return self._next_entry - self.n_documents

    @property
    def _log_odds(self) -> float:
        return -math.log(self.settings.false_alarm_rate)

    @property
    def _n_classes(self) -> int:
        return len(self._engine.classes)

    def observe_batch(
        self, batch: Batch, is_labelled: Array, is_late: Array, contents: Sequence[Prepared]
    ) -> Iterator[None]:
        first, size = self.n_documents, len(batch.times)
        hashes, (indptr, class_ids) = TokenHashes.from_tokens(batch.tokens), batch.targets
        texts, pairs = self._duplicates
        is_tested = np.empty((3, size), np.bool_)
        is_tested[0] = ~texts.flag_duplicates(hashes.documents)
        is_tested[1] = ~pairs.flag_duplicates(hashes.documents, batch.targets)
        is_tested[1] &= indptr[1:] > indptr[:-1]
        is_tested[2] = ~is_late
        class_ids = class_ids[indptr[0] : indptr[-1]]
        self._rate_tests = self._rate_tests.reserve_classes(self._n_classes, class_ids)

        block_start = first - self._indicators.n_pending
        blocks = self._indicators.add_batch(batch, hashes, contents, is_late)
        signals = self._quality_tests.test_blocks(
            blocks, block_start, self._n_classes, self._log_odds
        )
        start = 0
        for document, quality_signal in itertools.chain(signals, [(first + size - 1, None)]):
            yield from self._test_rates(
                batch, hashes, is_tested, range(start, start := document + 1 - first)
            )
            if quality_signal:
                yield
                self._handle_quality_signal(quality_signal, document, self._clock.get_time())
        yield
        self._advance_position(size, int(np.count_nonzero(is_labelled)))

    def _test_rates(
        self, batch: Batch, hashes: TokenHashes, is_tested: Array, rows: range
    ) -> Iterator[None]:
        while rows:
            peak_row = self._find_peak_document(self.n_documents + rows.start) - self.n_documents
            stop, signal = self._rate_tests.test_documents(
                batch.tokens.indptr, hashes.tokens, batch.targets, is_tested,
                rows[: peak_row + 1 - rows.start], self._log_odds,
            )  # fmt: skip
            for window, flags in zip(self._windows, is_tested[:2], strict=True):
                tested = rows.start + flags[rows.start : stop].nonzero()[0]
                window.add_documents(batch, tested, self.n_documents + tested)
            self._clock.record_times(batch.times[rows.start : stop])
            if signal.kind == RESET_SIGNAL:
                self._reset_baseline(0)
            elif signal.kind != NO_SIGNAL:
                yield
                self._handle_signal(signal, self.n_documents + stop - 1)
            elif stop - 1 == peak_row:
                self._rate_tests.record_peaks(include_surges=True)
            rows = range(stop, rows.stop)

    def _find_peak_document(self, first: int) -> int:
        """Return the next document, from ``first`` on, after which peaks are recorded."""
        signal = self.log.last_signal
        documents = [signal.document + delay for delay in _PEAK_DELAYS] if signal else []
        return next((document for document in documents if document >= first), sys.maxsize)

    def observe_summary(self, state: Mapping[str, Any]) -> None:
        """Test the documents that a worker has summarized."""
        summary = StreamSummary.from_state(state, self._engine.classes.ids)
        first, log_odds = self.n_documents, self._log_odds
        block_start, block_times = first + summary.block_offset, summary.blocks.times
        signals = collections.deque(
            self._quality_tests.test_blocks(summary.blocks, block_start, self._n_classes, log_odds)
        )

        def record_block_times(document: int) -> None:
            n_blocks = (document + 1 - block_start) // BLOCK_SIZE
            self._clock.record_times(block_times[:n_blocks][-1:], replace=True)

        for stop, rows in itertools.chain(summary.iter_intervals(), [(summary.n_documents, None)]):
            while signals and signals[0][0] < first + stop:
                document, quality_signal = signals.popleft()
                record_block_times(document)
                self._handle_quality_signal(quality_signal, document, self._clock.get_time())
            record_block_times(first + stop - 1)
            if rows:
                self._test_interval(rows._replace(numbers=first + rows.numbers), first + stop - 1)
        self._advance_position(summary.n_documents, summary.n_labelled)

    def _test_interval(self, rows: WindowMatrices, document: int) -> None:
        self._windows[0].add_matrices(rows)
        self._windows[1].add_matrices(rows.select_rows(np.diff(rows.classes.indptr).nonzero()[0]))
        class_ids = rows.classes.indices.repeat(
            rows.weights.astype(np.int64).repeat(np.diff(rows.classes.indptr))
        )
        self._rate_tests = self._rate_tests.reserve_classes(self._n_classes, class_ids)
        counts = IntervalCounts(self._rate_tests, rows)
        while (signal := counts.find_signal(self._log_odds)).kind != NO_SIGNAL:
            self._handle_signal(signal, document)

    def record_rejects(self, n_rejected: int) -> None:
        """Count the records that were rejected beside the documents since the previous call."""
        n_valid = self.n_documents - self._rejects_document
        self._rejects_document = self.n_documents
        if signal := self._add_outcomes(REJECTED, n_rejected, n_rejected + n_valid):
            self._handle_outcome_signal(signal, 1 - signal.share_after)

    def record_predictions(self, is_correct: Sequence[bool] | Array) -> None:
        """Count whether a model had predicted each of the latest labels correctly."""
        start = 0
        while start < len(is_correct):
            stop = start + self._quality_tests.count_missing_trials(MISPREDICTED)
            block, start = is_correct[start:stop], stop
            n_errors = len(block) - sum(map(bool, block))
            if signal := self._add_outcomes(MISPREDICTED, n_errors, len(block)):
                documents_per_label = self.n_documents / max(self.n_labelled, 1)
                self._handle_outcome_signal(signal, documents_per_label, len(is_correct) - stop)

    def _add_outcomes(self, indicator: int, hits: int, trials: int) -> QualitySignal | None:
        return self._quality_tests.add_outcomes(indicator, hits, trials, self._log_odds)

    def _handle_outcome_signal(
        self, signal: QualitySignal, documents_per_trial: float, later_trials: int = 0
    ) -> None:
        """Handle a signal whose position is in trials, of which ``later_trials`` came after it."""
        n_documents = self.n_documents + self._engine.n_queued
        stop = max(n_documents - round(later_trials * documents_per_trial), 1)
        since = min(max(stop - round(signal.since * documents_per_trial), 0), stop - 1)
        window = self._build_window(is_labelled=False)
        signal = signal._replace(since=since, since_time=window.find_time(since))
        self._handle_quality_signal(signal, stop - 1, window.find_time(stop - 1))

    def _handle_signal(self, signal: Signal, document: int) -> None:
        window, log = self._build_window(signal.kind != TERM_SIGNAL), self.log

        def create_alarm(peaks: Floats | None = None) -> Alarm:
            attribution = attribute_signal(signal, window, self.disclosure, peaks)
            return Alarm(log.n_alarms + 1, document, self._clock.get_time(), *attribution)

        alarm = create_alarm()
        if log.is_continuation(alarm, signal.kind != TERM_SIGNAL):
            self._baseline_documents //= 2
        elif absorb_recurrence(signal, self._rate_tests, window, self._log_odds):
            self._rate_tests.record_peaks(include_surges=False)
            return
        else:
            self._baseline_documents = _BASELINE_DOCUMENTS
            peaks = self._rate_tests.get_term_peaks(window.terms)
            self._add_alarm(create_alarm(peaks) if peaks.any() else alarm)
        log.last_signal = alarm
        self._reset_baseline(0 if signal.kind == LABELS_SIGNAL else self._baseline_documents)

    def _handle_quality_signal(
        self, signal: QualitySignal, document: int, time: float | None
    ) -> None:
        kind, since, since_time, before, after, class_ids = signal
        classes = self.disclosure.get_counted_labels(class_ids)
        number = self.log.n_alarms + 1
        alarm = Alarm(
            number, document, time, max(since, 0), kind, classes, [], since_time, before, after
        )
        if not self.log.is_continuation(alarm):
            self._add_alarm(alarm)
            if kind in TEXT_FAULTS or kind == "unknown_terms":
                self._reset_baseline(_BASELINE_DOCUMENTS)

    def _add_alarm(self, alarm: Alarm) -> None:
        self.log.add_alarm(alarm)
        if self.on_alarm:
            self._pending_callbacks.append(alarm)

    def _reset_baseline(self, max_documents: int) -> None:
        """Remember the rates before and since a change as peaks, and start new tests."""
        self._rate_tests.record_peaks(include_surges=True)
        self._rate_tests.shrink_baseline(max_documents)

    def _build_window(self, is_labelled: bool) -> WindowMatrices:
        return self._windows[is_labelled].build_matrices(self._n_classes)

    def _advance_position(self, n_documents: int, n_labelled: int) -> None:
        self.n_documents += n_documents
        self.n_labelled += n_labelled
        if self.n_documents >= self._next_entry:
            self.record_history()
            if (epoch_start := self._clock.advance_epoch(self.n_documents)) is not None:
                self._rate_tests.expire_peaks()
                self._quality_tests.expire_excursions(epoch_start)
            interval = min(max(self.n_documents // 2, _MIN_ENTRY_INTERVAL), _MAX_ENTRY_INTERVAL)
            self._next_entry = self.n_documents + interval

    def apply_class_eviction(self, is_retained: Array) -> None:
        self._rate_tests = self._rate_tests.retain_classes(is_retained)
        self._indicators.retain_classes(is_retained)
        self._quality_tests.retain_classes(is_retained)
        for window in self._windows:
            window.retain_classes(is_retained)

    def run_callbacks(self) -> None:
        while self._pending_callbacks and self.on_alarm:
            self.on_alarm(self.disclosure.filter_alarm(self._pending_callbacks.popleft()))

    def record_history(self) -> None:
        """Add the present vocabulary to the history, unless no document came since the last."""
        vocabulary, entries = self._engine.vocabulary, self.history.entries
        if vocabulary is None or (entries and entries[-1].document == self.n_documents):
            return
        traffic, labelled = (
            window.build_matrices(self._n_classes, history.SAMPLE_DOCUMENTS)
            for window in self._windows
        )
        self.history.add_entry(
            vocabulary, self.n_documents, self._clock.get_time(), traffic, labelled, self.disclosure
        )

    def find_rising(self) -> list[Evidence]:
        return find_rising_terms(self._build_window(is_labelled=False), self.disclosure)

    def build_report(self) -> dict[str, Any]:
        return {
            "format": 1,
            "documents": self.n_documents,
            "labelled": self.n_labelled,
            "false_alarm_rate": self.settings.false_alarm_rate,
            "n_alarms": self.log.n_alarms,
            "alarms": [self.disclosure.filter_alarm(alarm).to_dict() for alarm in self.log.alarms],
            "history": self.history.to_list(self.disclosure.hidden_terms),
            "rising": msgspec.to_builtins(self.find_rising()),
        }

    def to_state(self) -> dict[str, Any]:
        return {
            "documents": self.n_documents,
            "labelled": self.n_labelled,
            "classes": self._engine.classes.labels,
            "log": self.log.to_state(),
            "history": self.history.to_state(),
            "rate_tests": self._rate_tests.to_state(self._n_classes),
            "indicators": self._indicators.to_state(),
            "quality_tests": self._quality_tests.to_state(self._n_classes),
            "duplicates": [duplicates.table.copy() for duplicates in self._duplicates],
            "windows": [
                self._build_window(is_labelled).to_state() for is_labelled in (False, True)
            ],
            **self._clock.to_state(),
            "baseline_documents": self._baseline_documents,
            "next_entry": self._next_entry,
            "rejects_document": self._rejects_document,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        n_classes = len(state["classes"])
        if self._engine.classes.labels[:n_classes] != state["classes"]:
            raise ValueError("this monitor was saved with another selector: their classes differ")
        self.n_documents, self.n_labelled = int(state["documents"]), int(state["labelled"])
        self.log = AlarmLog.from_state(state["log"])
        self.history = history.History.from_state(state["history"])
        self._rate_tests = RateChangeDetector.from_state(state["rate_tests"], n_classes)
        if state["indicators"] is not None:  # Format 1 has no input-quality tests.
            self._indicators = IndicatorCounter.from_state(state["indicators"])
            self._quality_tests = QualityTests.from_state(state["quality_tests"], n_classes)
        for duplicates, table in zip(self._duplicates, state["duplicates"], strict=True):
            duplicates.table = restore_array(table, duplicates.table)
        for window, rows in zip(self._windows, state["windows"], strict=True):
            window.add_matrices(WindowMatrices.from_state(rows, n_classes))
        self._clock = StreamClock.from_state(state)
        self._baseline_documents = int(state["baseline_documents"])
        self._next_entry = max(int(state["next_entry"]), self.n_documents + 1)
        self._rejects_document = int(state["rejects_document"])
