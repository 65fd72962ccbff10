"""The date of a position in the stream, whatever the order of the dates and despite a wrong one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsel._numba.arrays import Floats

# A date is checked against this many documents around it.
_NEIGHBOURHOOD = 9
# A date is an outlier if its distance from their median exceeds a day, and this multiple of the
# median distance.
_MAX_DEVIATION_RATIO, _MIN_OUTLIER_SECONDS = 10, 86_400
# An epoch is this long or, without event times, as long as the stream before it.
_EPOCH_SECONDS, _MIN_EPOCH_DOCUMENTS = 32 * 86_400, 20_000


def estimate_time(times: Floats, index: int) -> float | None:
    """Return ``times[index]`` or, if that is NaN or an outlier, the date of nearby documents."""
    dated = np.flatnonzero(~np.isnan(times))
    if not len(dated):
        return None
    distances = np.abs(dated - index % len(times))
    nearest = times[dated[np.argsort(distances, kind="stable")[:_NEIGHBOURHOOD]]]
    deviations = np.abs(nearest - np.median(nearest))
    tolerance = max(_MAX_DEVIATION_RATIO * float(np.median(deviations)), _MIN_OUTLIER_SECONDS)
    return float(nearest[(deviations <= tolerance).argmax()])


class StreamClock:
    """The date of the latest documents, and the epochs after which unused patterns expire."""

    def __init__(self) -> None:
        self._recent_times: Floats = np.zeros(0)
        self._epoch_document = 0
        self._epoch_time: float | None = None

    def get_time(self) -> float | None:
        return estimate_time(self._recent_times, -1)

    def record_times(self, times: Floats, replace: bool = False) -> None:
        """Add the latest documents' known times. With ``replace``, they replace all others."""
        if len(times := times[~np.isnan(times)][-_NEIGHBOURHOOD:]):
            earlier = self._recent_times[: 0 if replace else None]
            self._recent_times = np.concatenate([earlier, times])[-_NEIGHBOURHOOD:]

    def advance_epoch(self, n_documents: int) -> int | None:
        """If the epoch is over, start the next, and return the first document of the old one."""
        time, start = self.get_time(), self._epoch_document
        if self._epoch_time is None:
            self._epoch_time = time
        if time is None or self._epoch_time is None:
            has_ended = n_documents >= 2 * start
        else:
            has_ended = abs(time - self._epoch_time) >= _EPOCH_SECONDS
        if not has_ended or n_documents - start < _MIN_EPOCH_DOCUMENTS:
            return None
        self._epoch_document, self._epoch_time = n_documents, time
        return start

    def to_state(self) -> dict[str, Any]:
        return {
            "recent_times": self._recent_times.tolist(),
            "epoch_document": self._epoch_document,
            "epoch_time": self._epoch_time,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> StreamClock:
        clock = cls()
        clock._recent_times = np.array(state["recent_times"], float).ravel()
        clock._epoch_document, clock._epoch_time = int(state["epoch_document"]), state["epoch_time"]
        return clock
