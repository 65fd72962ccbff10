"""Forward decay (Cormode et al., 2009): later documents weigh more, and reads divide."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.documents import MAX_SECONDS_AHEAD
from streamsel.settings import Span, parse_span

#: A document more than this many half-lives past the present does not advance the clock alone.
MAX_JUMP_HALF_LIVES = 20
# The square of 2**400, times any sum of weights, still fits a float.
_MAX_EXPONENT = 400


def as_seconds(t: Any) -> float:
    """Return a time as epoch seconds, or NaN if it is missing. A naive datetime is in UTC."""
    if isinstance(t, np.datetime64):
        t = t.astype("datetime64[us]").item()
    if t is None or t != t:
        return math.nan
    if isinstance(t, datetime):
        seconds = (t if t.tzinfo else t.replace(tzinfo=UTC)).timestamp()
    elif isinstance(t, int | float | np.number):
        seconds = float(t)
    else:
        raise TypeError(f"t must be a datetime or epoch seconds, not {t!r}")
    if not -math.inf < seconds <= time.time() + MAX_SECONDS_AHEAD:
        raise ValueError(
            f"t must be at most a day past the wall clock, not {t!r}; a number is in epoch seconds"
        )
    return seconds


class DecayClock:
    """Ticks once per document or, with a duration half-life, in event seconds."""

    def __init__(self, half_life: Span | None) -> None:
        span = math.inf if half_life in (None, "auto") else parse_span("half_life", half_life)
        self.by_time = isinstance(span, timedelta)
        self.half_life = span.total_seconds() if isinstance(span, timedelta) else span
        #: The tick at which a document weighs 1, and the newest accepted tick.
        self.landmark = self.present = math.nan if self.by_time else 0.0

    @property
    def started(self) -> bool:
        return not math.isnan(self.present)

    @property
    def unit(self) -> float:
        """The growth factor of a document at the present tick."""
        return self.get_growth(self.present) if self.started else 1.0

    @property
    def max_next_tick(self) -> float:
        """The latest tick to which a single document may advance the clock."""
        return self.present + MAX_JUMP_HALF_LIVES * self.half_life if self.by_time else math.inf

    def get_growth(self, tick: float) -> float:
        return math.exp2((tick - self.landmark) / self.half_life)

    def compute_ticks(self, times: Floats) -> Floats:
        """Return the ticks of the next documents, up to the first that jumps ahead.

        A document without a time belongs to the present.
        """
        if not self.by_time:
            return self.present + np.arange(1.0, len(times) + 1)
        presents = np.fmax.accumulate(np.append(self.present, times))[:-1]
        ticks = np.where(np.isnan(times), presents, times)
        jumps = np.flatnonzero(ticks > presents + MAX_JUMP_HALF_LIVES * self.half_life)
        return ticks[: jumps[0]] if len(jumps) else ticks

    def count_representable(self, ticks: Floats) -> int:
        """Return how many leading ticks have a finite growth factor at this landmark."""
        overflows = np.flatnonzero(ticks > self.landmark + _MAX_EXPONENT * self.half_life)
        return int(overflows[0]) if len(overflows) else len(ticks)

    def move_landmark(self, tick: float) -> float:
        """Move the landmark, and return the factor that all counts must be multiplied by."""
        old, self.landmark = self.landmark, tick
        return self.get_growth(old)

    def compute_growth_factors(self, ticks: Floats) -> Floats:
        return np.exp2((ticks - self.landmark) / self.half_life)
