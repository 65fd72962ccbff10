"""Chooses the terms and the classes to evict from a full table.

As in Space-Saving (Metwally et al., 2005), a term's priority is its count plus a floor: the highest
priority evicted before its insertion. Old terms therefore cannot starve new ones.
Floors affect no score.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.documents import MAX_CLASSES, MAX_STRAY_WEIGHT

# A class eviction frees this many ids at least, to amortize its cost. It takes more if they are
# strays, but spares the newest, which have had no time to grow.
_MIN_EVICTED_CLASSES, _MAX_EVICTED_CLASSES = MAX_CLASSES // 100, MAX_CLASSES // 4


def select_retained_classes(weights: Floats, n_required: int, protected: Ints) -> Array:
    """Return a mask without ``n_required`` or more classes: the smallest, then the oldest."""
    n_strays = np.count_nonzero(weights < MAX_STRAY_WEIGHT)
    n_evicted = max(min(n_strays // 2, _MAX_EVICTED_CLASSES), _MIN_EVICTED_CLASSES, n_required)
    order = weights.argsort(kind="stable")
    retained = np.ones(len(weights), np.bool_)
    retained[order[~np.isin(order, protected)][:n_evicted]] = False
    return retained


class EvictionFloors:
    """Term ids follow insertion order, so the terms with one floor form a contiguous range."""

    def __init__(self) -> None:
        self._starts, self._levels = np.zeros(1, np.int64), np.zeros(1)

    def scale_levels(self, factor: float) -> None:
        self._levels *= factor

    @property
    def highest(self) -> float:
        """An upper bound on the weight of any evicted term."""
        return float(self._levels[-1])

    def may_have_lost(self, ids: Ints) -> bool:
        """Return whether any of ``ids`` is missing or was inserted after an eviction."""
        return bool(
            ((ids < 0) | (self._levels[self._starts.searchsorted(ids, "right") - 1] > 0)).any()
        )

    def select_retained(self, weights: Floats, size: int, protected: Ints) -> Array:
        """Flag the ``size`` terms to retain, or all ``protected`` ones, and raise the floor."""
        priority = weights + self._levels.repeat(np.diff(self._starts, append=len(weights)))
        priority[protected] = np.inf
        excess = min(len(priority) - size, np.isfinite(priority).sum())
        if excess <= 0:
            return np.ones(len(priority), np.bool_)
        cut = np.partition(priority, excess - 1)[excess - 1]
        keep: Array = priority >= cut
        keep[np.flatnonzero(priority == cut)[: keep.sum() - (len(keep) - excess)]] = False
        starts = np.flatnonzero(keep).searchsorted(np.append(self._starts, len(keep)))
        filled = np.diff(starts, append=len(keep) + 1) > 0
        self._starts = starts[filled]
        self._levels = np.append(self._levels, max(self._levels[-1], cut))[filled]
        return keep

    def to_state(self) -> dict[str, Any]:
        return {"starts": self._starts.copy(), "levels": self._levels.copy()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_terms: int) -> EvictionFloors:
        floors = cls()
        floors._starts = np.array(state["starts"], np.int64)
        floors._levels = np.array(state["levels"], float).reshape(len(floors._starts))
        if floors._starts[0] or (np.diff(floors._starts, append=n_terms) < 0).any():
            raise ValueError(f"floor starts: expected ascending ids from 0 to {n_terms}")
        return floors
