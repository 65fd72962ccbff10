"""The drift monitor, with the interface of River's drift detectors."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from streamsel.documents import Content, Document
from streamsel.drift.alarms import KINDS, Alarm, AlarmKind, Evidence, Severity
from streamsel.drift.detector import DriftDetector
from streamsel.drift.settings import DriftSettings
from streamsel.errors import SettingError
from streamsel.estimators.base import StatefulEstimator
from streamsel.estimators.frames import extract_documents
from streamsel.estimators.locking import Lock, hold_lock
from streamsel.estimators.selector import Selector
from streamsel.serialization.migrations import FORMAT, read_state
from streamsel.serialization.pickling import reduce_to_state


class DriftMonitor(StatefulEstimator):
    """Detects when a stream of documents changes, in which classes, and by which terms.

    It sees every document that its selector is given, whether by the monitor's own methods, by a
    pipeline or by a `Classifier`; so give each document to only one of them. Labels are optional.
    It also detects broken input, and learns patterns that recur, such as a daily mix of sources.

    Parameters
    ----------
    selector
        The selector to observe. By default the monitor creates one.
    false_alarm_rate
        The most false alarms to expect per document, in a stream that does not change.
    on_alarm
        Called with each `Alarm`, once the documents of that call have been counted.

    Examples
    --------
    >>> monitor = DriftMonitor()
    >>> for i in range(600):
    ...     text = f"order {i} is late" if i < 500 else f"order {i} payment declined"
    ...     monitor.update(text)
    ...     if monitor.drift_detected:
    ...         print(monitor.alarms[-1].since, monitor.alarms[-1].summary)
    500 Terms surged: declined, payment
    """

    def __init__(
        self,
        selector: Selector | None = None,
        false_alarm_rate: float = DriftSettings.false_alarm_rate,
        on_alarm: Callable[[Alarm], object] | None = None,
    ) -> None:
        if not isinstance(selector, Selector | None):
            raise SettingError("selector", "a Selector", selector)
        self.selector = Selector() if selector is None else selector
        self._detector = self.selector.attach_detector()
        self.false_alarm_rate, self.on_alarm = false_alarm_rate, on_alarm
        self._reported_alarms, self._reported_at = 0, -1

    @property
    def lock(self) -> Lock:
        """The selector's lock, which every method holds."""
        return self.selector.lock

    @property
    def false_alarm_rate(self) -> float:
        return self._detector.settings.false_alarm_rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        with self.lock:
            self._flushed_detector.settings = DriftSettings(rate)

    @property
    def on_alarm(self) -> Callable[[Alarm], object] | None:
        return self._detector.on_alarm

    @on_alarm.setter
    def on_alarm(self, function: Callable[[Alarm], object] | None) -> None:
        if not (function is None or callable(function)):
            raise SettingError("on_alarm", "a function that takes an alarm", function)
        with self.lock:
            self._detector.on_alarm = function

    def learn_one(
        self, x: Content, y: Any = None, w: float = 1.0, t: datetime | float | None = None
    ) -> None:
        """Give the selector one document, with or without a label."""
        self.selector.learn_one(x, y, w, t)

    update = learn_one

    def learn_many(self, X: Any, y: Any = None, w: Any = None, t: Any = None) -> None:
        """Give the selector a batch of documents, with or without labels."""
        documents = extract_documents(X, self.selector.on)
        self.selector.learn_many(documents, [None] * len(documents) if y is None else y, w, t)

    def learn_documents(self, documents: Sequence[Document]) -> None:
        """Give the selector documents from a file or a topic."""
        self.selector.learn_documents(documents)

    @hold_lock
    def record_rejects(self, count: int) -> None:
        """Report that ``count`` records, since the previous call, were not valid documents."""
        if not isinstance(count, numbers.Integral) or count < 0:
            raise SettingError("count", "a number of records", count)
        self._flushed_detector.record_rejects(int(count))
        self._detector.run_callbacks()

    @hold_lock
    def record_predictions(self, is_correct: Iterable[bool]) -> None:
        """Report whether each prediction matched its label. A `Classifier` does this itself."""
        self._detector.record_predictions(list(is_correct))
        self._detector.run_callbacks()

    @hold_lock
    def add_summary(self, summary: Mapping[str, Any]) -> None:
        """Test a worker's summary of some documents, after their counts have been merged."""
        self._flushed_detector.observe_summary(summary)
        self._detector.run_callbacks()

    @property
    def drift_detected(self) -> bool:
        """Whether there is a new alarm. Once read, it holds until the next document.

        Single documents are tested a few at a time, so this can lag an alarm by up to 31.
        """
        with self.selector.lock:
            detector = self._detector
            n_documents = detector.n_documents + self.selector.n_queued
            if detector.log.n_alarms > self._reported_alarms:
                self._reported_alarms, self._reported_at = detector.log.n_alarms, n_documents
            return self._reported_at == n_documents

    @property
    def _flushed_detector(self) -> DriftDetector:
        self.selector.flush()
        return self._detector

    @property
    def alarms(self) -> list[Alarm]:
        """The latest 200 alarms, oldest first."""
        return self.get_alarms_after(0)

    @property
    def n_alarms(self) -> int:
        """How many alarms there have been in all."""
        with self.lock:
            return self._flushed_detector.log.n_alarms

    @hold_lock
    def get_alarms_after(self, number: int) -> list[Alarm]:
        """Return those of `alarms` whose number is greater than ``number``."""
        detector = self._flushed_detector
        alarms = [alarm for alarm in detector.log.alarms if alarm.number > number]
        return list(map(detector.disclosure.filter_alarm, alarms))

    @hold_lock
    def count_alarms(self) -> dict[tuple[AlarmKind, Severity], int]:
        """Return how many alarms there have been, for every kind with its severity."""
        counts = self._flushed_detector.log.counts
        return {(kind, KINDS[kind].severity): count for kind, count in counts.items()}

    @hold_lock
    def rising(self) -> list[Evidence]:
        """Return the terms that are rising now, against the last 4,000 documents."""
        return self._flushed_detector.find_rising()

    @hold_lock
    def record(self) -> None:
        """Add the present vocabulary to the history, in addition to its periodic entries."""
        self._flushed_detector.record_history()

    @hold_lock
    def report(self) -> dict[str, Any]:
        """Return the alarms, the vocabulary's history and the rising terms, as JSON values."""
        return self._flushed_detector.build_report()

    @hold_lock
    def to_state(self) -> dict[str, Any]:
        """Return the monitor, without its selector, as JSON values and arrays."""
        return {
            "format": FORMAT,
            **self._flushed_detector.to_state(),
            "false_alarm_rate": self.false_alarm_rate,
            "reported_alarms": self._reported_alarms,
            "reported_at": self._reported_at,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], selector: Selector, **overrides: Any) -> Self:
        """Restore the result of `to_state`, on the selector that was saved with it."""
        with selector.lock, read_state("monitor", state) as state:
            monitor = cls(selector, **{"false_alarm_rate": state["false_alarm_rate"], **overrides})
            monitor._detector.load_state(state)
            monitor._reported_alarms = int(state["reported_alarms"])
            monitor._reported_at = int(state["reported_at"])
        return monitor

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, attributes = {"selector": self.selector}, {"on_alarm": self.on_alarm}
        return reduce_to_state(self, "monitor", arguments, attributes)
