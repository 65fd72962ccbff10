"""Numbers and keeps the alarms, and groups the signals of one change into one alarm."""

import collections
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from streamsel.drift.alarms import KINDS, TEXT_FAULTS, Alarm, AlarmKind

MAX_ALARMS = 200
# A signal continues the last change unless this many documents lie between them. One about the
# same terms or classes also needs a gap of this multiple of its detection delay.
_MIN_SIGNAL_GAP, _RELATED_GAP_RATIO = 200, 5
# The terms of corrupt texts surge, and are not reported for this many documents after the fault.
_TEXT_FAULT_DOCUMENTS = 2000
_TERM_KINDS = frozenset({"terms", "class", "labels"})


class AlarmLog:
    """The latest alarms, oldest first. None is modified after it is added."""

    def __init__(self) -> None:
        self.alarms: collections.deque[Alarm] = collections.deque(maxlen=MAX_ALARMS)
        self.counts: dict[AlarmKind, int] = dict.fromkeys(KINDS, 0)
        self.n_alarms = 0
        #: The last signal on terms, classes or labels, whether it became an alarm or not.
        self.last_signal: Alarm | None = None

    def add_alarm(self, alarm: Alarm) -> None:
        self.alarms.append(alarm)
        self.counts[alarm.kind] += 1
        self.n_alarms += 1

    def is_continuation(self, alarm: Alarm, is_by_class: bool = False) -> bool:
        """Return whether ``alarm`` describes a change that has been reported already."""
        fault = self._find_last(TEXT_FAULTS)
        if alarm.kind in TEXT_FAULTS:
            return _is_concurrent(alarm, fault)
        if KINDS[alarm.kind].severity == "critical":
            return _is_concurrent(alarm, self._find_last({alarm.kind}))
        if fault and alarm.since - fault.document <= _TEXT_FAULT_DOCUMENTS:
            return True
        if alarm.kind == "accuracy":  # Predictions can be reported after later alarms.
            return any(
                earlier.kind == "labels" and abs(alarm.since - earlier.since) <= _MIN_SIGNAL_GAP
                for earlier in self.alarms
            )
        # A series of term signals must not mask a change of labels.
        last = self._find_last(_TERM_KINDS) if alarm.kind == "labels" else self.last_signal
        if last is None:
            return False
        is_related = set(alarm.terms) & set(last.terms) or (
            is_by_class and set(alarm.classes) & set(last.classes)
        )
        gap = _RELATED_GAP_RATIO * (alarm.document - alarm.since) if is_related else 0
        return alarm.since - last.document <= max(gap, _MIN_SIGNAL_GAP)

    def _find_last(self, kinds: Container[str]) -> Alarm | None:
        return next((alarm for alarm in reversed(self.alarms) if alarm.kind in kinds), None)

    def to_state(self) -> dict[str, Any]:
        return {
            "alarms": msgspec.to_builtins(list(self.alarms)),
            "counts": dict(self.counts),
            "last_signal": msgspec.to_builtins(self.last_signal),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> AlarmLog:
        log = cls()
        log.alarms.extend(msgspec.convert(state["alarms"], list[Alarm]))
        log.counts |= msgspec.convert(state["counts"], dict[AlarmKind, int])
        log.n_alarms = sum(log.counts.values())
        log.last_signal = msgspec.convert(state["last_signal"], Alarm | None)
        return log


def _is_concurrent(alarm: Alarm, earlier: Alarm | None) -> bool:
    """Return whether the change had begun when ``earlier`` was raised, by position or by time.

    Partitions are read one after another, so one incident can recur at a later position.
    """
    if earlier is None:
        return False
    if alarm.since <= earlier.document:
        return True
    if alarm.since_time is None or earlier.since_time is None or earlier.time is None:
        return False
    duration = earlier.time - earlier.since_time
    return abs(alarm.since_time - earlier.since_time) < duration
