"""The tests for broken input: on texts, on labels, on rejected records and on predictions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, ensure_capacity
from streamsel._numba.compilation import compile_kernel
from streamsel.drift import indicators, share_change
from streamsel.drift.alarms import TEXT_FAULTS, AlarmKind
from streamsel.drift.indicators import BLOCK_SIZE, N_INDICATORS, UNLABELLED, IndicatorBlocks
from streamsel.drift.share_change import SHARE_TEST, ShareRule, update_share_test

#: The indicators that the caller counts.
REJECTED, MISPREDICTED = N_INDICATORS, N_INDICATORS + 1

_ABSENCE_RULE = ShareRule(0.9, 3, 0.9, 350, is_absence=True, is_adopted=False)
# Where several causes fit, the one with the least duration signals first and is reported. A flood
# of up to 300 copies of one message is ordinary traffic.
_TESTS: dict[int, tuple[AlarmKind, ShareRule]] = {
    indicators.EMPTY: ("empty_text", ShareRule(0.15, 3, 0.5, 200)),
    indicators.ENCODED: ("encoded_text", ShareRule(0.2, 3, 0.5, 200)),
    indicators.SAME_LENGTH: ("truncated_text", ShareRule(0.25, 3, 0.5, 300)),
    indicators.SAME_TOKEN_COUNT: ("truncated_text", ShareRule(0.45, 3, 0.5, 300)),
    indicators.SAME_SHORT_TEXT: ("constant_text", ShareRule(0.2, 3, 0.5, 400)),
    indicators.SAME_TEXT: ("constant_text", ShareRule(0.6, 3, 0.5, 400)),
    indicators.UNKNOWN_TERMS: ("unknown_terms", ShareRule(0.3, 3, 0.5, 450)),
    UNLABELLED: ("missing_labels", _ABSENCE_RULE),
    REJECTED: ("rejected_records", ShareRule(0.05, 3, 0.5, 200)),
    MISPREDICTED: ("accuracy", ShareRule(0.06, 1.5, 0.3, 200, is_absence=True)),
}
# The last row is for the classes, whose tests follow these in `QualityTests`.
_RULES = np.array([*(rule for _, rule in _TESTS.values()), _ABSENCE_RULE], float)
_N_TESTS = len(_TESTS)
_TEXT_TESTS = [index for index, (kind, _) in _TESTS.items() if kind in TEXT_FAULTS]
# A class can vanish once it has this many documents, and has been present for as long as it was
# absent before its first document, within these limits. Until then its absences are learned.
_MIN_CLASS_DOCUMENTS, _MIN_CLASS_AGE, _MAX_CLASS_AGE = 30, 1000, 100_000


class QualitySignal(NamedTuple):
    """A jump in the share of some documents."""

    kind: AlarmKind
    since: int
    since_time: float | None
    share_before: float
    share_after: float
    class_ids: Sequence[int] = ()


class QualityTests:
    """One share test for each indicator, and then one for the absence of each class."""

    def __init__(self) -> None:
        self._tests = np.zeros(_N_TESTS, SHARE_TEST)
        # The hits and trials of the caller's indicators that do not fill a block yet.
        self._pending = {REJECTED: [0, 0], MISPREDICTED: [0, 0]}
        # The number of trials that each of those tests has been given.
        self._positions = {REJECTED: 0, MISPREDICTED: 0}

    def test_blocks(
        self, blocks: IndicatorBlocks, first_number: int, n_classes: int, log_odds: float
    ) -> Iterator[tuple[int, QualitySignal]]:
        """Yield each signal, with the number of the last document of its block."""
        if not len(blocks.hits):
            return
        self._tests = ensure_capacity(self._tests, _N_TESTS + n_classes)
        tests, block = self._tests[: _N_TESTS + n_classes], 0
        has_signal = np.zeros(len(tests), np.bool_)
        while block < len(blocks.hits):
            block = _run_tests(tests, _RULES, *blocks, block, first_number, log_odds, has_signal)
            class_ids = blocks.class_ids[
                blocks.class_indptr[block - 1] : blocks.class_indptr[block]
            ]
            for signal in self._collect_signals(has_signal, class_ids) if has_signal.any() else ():
                yield first_number + block * BLOCK_SIZE - 1, signal

    def _collect_signals(self, has_signal: Array, block_class_ids: Ints) -> list[QualitySignal]:
        """Return a signal for each indicator, and one for all the classes that vanished."""
        indices = np.flatnonzero(has_signal[:_N_TESTS]).tolist()
        is_reported = share_change.flag_signalled(self._tests[:_N_TESTS]) & ~has_signal[:_N_TESTS]
        if is_reported[_TEXT_TESTS].any():  # One fault in the texts often trips several tests.
            indices = [index for index in indices if index not in _TEXT_TESTS]
        signals = list(map(self._create_signal, indices))
        class_ids = np.flatnonzero(has_signal[_N_TESTS:]).tolist()
        if vanished := [i for i in class_ids if self._has_class_vanished(i, block_class_ids)]:
            each = [self._create_signal(_N_TESTS + class_id) for class_id in vanished]
            before, after = sum(s.share_before for s in each), sum(s.share_after for s in each)
            signals.append(QualitySignal(*each[0][:3], min(before, 1), after, vanished))
        return signals

    def add_outcomes(
        self, indicator: int, hits: int, trials: int, log_odds: float
    ) -> QualitySignal | None:
        """Count `REJECTED` or `MISPREDICTED`. A signal's ``since`` is its length in trials."""
        pending = self._pending[indicator]
        pending[:] = hits, trials = pending[0] + hits, pending[1] + trials
        if trials < BLOCK_SIZE:
            return None
        pending[:], first = (0, 0), self._positions[indicator]
        self._positions[indicator] += trials
        if not _run_test(self._tests, _RULES, indicator, hits, trials, first, log_odds):
            return None
        signal = self._create_signal(indicator)
        return signal._replace(since=first + trials - signal.since)

    def count_missing_trials(self, indicator: int) -> int:
        """Return how many more trials complete a block of `add_outcomes`."""
        return BLOCK_SIZE - self._pending[indicator][1]

    def _create_signal(self, index: int) -> QualitySignal:
        test = self._tests[index]
        kind, rule = _TESTS.get(index, ("missing_class", _ABSENCE_RULE))
        before, after = share_change.get_shares(test)
        if rule.is_absence:
            before, after = 1 - before, 1 - after
        time = None if np.isnan(test["start_time"]) else float(test["start_time"])
        return QualitySignal(kind, int(test["start"]), time, before, after)

    def _has_class_vanished(self, class_id: int, block_class_ids: Ints) -> bool:
        """Return false for a young class, and for one that other classes have replaced."""
        classes = self._tests[_N_TESTS:]
        test, others = classes[class_id], classes[block_class_ids[block_class_ids >= 0]]
        min_age = np.clip(test["first_seen"], _MIN_CLASS_AGE, _MAX_CLASS_AGE)
        is_young = test["start"] - test["first_seen"] < min_age
        if is_young or test["trials"] - test["hits"] < _MIN_CLASS_DOCUMENTS:
            return False
        # Stray labels, which occur once, replace nothing.
        is_successor = others["trials"] - others["hits"] > 1
        is_successor &= others["present_since"] >= test["start"] - 2 * BLOCK_SIZE
        return bool(2 * is_successor.sum() <= len(others))

    def expire_excursions(self, document: int) -> None:
        """Clear the memory of the patterns that have not occurred since ``document``."""
        share_change.expire_excursions(self._tests[:N_INDICATORS], document)
        share_change.expire_excursions(self._tests[_N_TESTS:], document)

    def retain_classes(self, is_retained: Array) -> None:
        is_retained = np.append(np.ones(_N_TESTS, np.bool_), is_retained)
        self._tests = self._tests[np.flatnonzero(is_retained[: len(self._tests)])]

    def to_state(self, n_classes: int) -> dict[str, Any]:
        tests = ensure_capacity(self._tests, _N_TESTS + n_classes)[: _N_TESTS + n_classes]
        return {
            "tests": share_change.dump_tests(tests),
            "rejected": [*self._pending[REJECTED], self._positions[REJECTED]],
            "mispredicted": [*self._pending[MISPREDICTED], self._positions[MISPREDICTED]],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_classes: int) -> QualityTests:
        tests = cls()
        tests._tests = share_change.load_tests(state["tests"], _N_TESTS + n_classes)
        for indicator, key in ((REJECTED, "rejected"), (MISPREDICTED, "mispredicted")):
            hits, trials, tests._positions[indicator] = map(int, state[key])
            tests._pending[indicator] = [hits, trials % BLOCK_SIZE]
        return tests


@compile_kernel
def _run_test(
    tests: Array, rules: Floats, index: int, hits: int, trials: int, first: int, log_odds: float
) -> bool:  # fmt: skip
    block = first, trials, np.nan
    return update_share_test(tests[index], rules[index], hits, trials, block, log_odds)


@compile_kernel
def _run_tests(
    tests: Array, rules: Floats, hits: Ints, trials: Ints, times: Floats, class_indptr: Ints,
    class_ids: Ints, first_block: int, first_number: int, log_odds: float, has_signal: Array,
) -> int:  # fmt: skip
    """Test blocks up to one with a signal, which ``has_signal`` flags. Return the next block."""
    class_counts = np.zeros(len(tests), np.int64)
    for index in range(first_block, len(hits)):
        block = first_number + index * BLOCK_SIZE, BLOCK_SIZE, times[index]
        n_labelled = BLOCK_SIZE - hits[index, UNLABELLED]
        for class_id in class_ids[class_indptr[index] : class_indptr[index + 1]]:
            if 0 <= class_id < len(tests) - _N_TESTS:
                class_counts[_N_TESTS + class_id] += 1
        n_signals = 0
        for row in range(len(tests)):
            test, has_signal[row] = tests[row], False
            if row < N_INDICATORS:
                n_hits, n_trials = hits[index, row], trials[index, row]
            elif class_counts[row] or (row >= _N_TESTS and test["trials"]):
                if not test["trials"]:
                    test["first_seen"] = test["present_since"] = block[0]
                n_hits, n_trials, class_counts[row] = n_labelled - class_counts[row], n_labelled, 0
            else:
                continue
            rule = rules[min(row, _N_TESTS)]
            has_signal[row] = update_share_test(test, rule, n_hits, n_trials, block, log_odds)
            n_signals += has_signal[row]
        if n_signals:
            return index + 1
    return len(hits)
