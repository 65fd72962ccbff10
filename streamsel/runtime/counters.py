"""Totals for Prometheus counters, which must not fall after a correction, a crash or a restore."""

import collections
from collections.abc import Mapping
from pathlib import Path

import msgspec

from streamsel.serialization.atomic_write import write_atomically

#: A metric's name, followed by its label values.
type CounterKey = tuple[str, ...]


class MonotonicCounters:
    """Accumulates the increases of values that can fall. Only saved totals are shown.

    Without a file at ``path``, the totals start at ``initial``; with ``is_reset``, at zero.
    """

    def __init__(self, path: Path, initial: Mapping[CounterKey, int], is_reset: bool) -> None:
        self._path = path
        self._baseline = dict(initial)
        try:
            rows = msgspec.json.decode(path.read_bytes(), type=list[tuple[tuple[str, ...], int]])
        except FileNotFoundError, msgspec.MsgspecError:
            rows = [] if is_reset else list(initial.items())
        self.totals = dict.fromkeys(initial, 0) | dict(rows)

    def save_values(self, values: Mapping[CounterKey, int]) -> None:
        increases = collections.Counter(values) - collections.Counter(self._baseline)
        totals = self.totals | {key: self.totals.get(key, 0) + increases[key] for key in values}
        if totals != self.totals or not self._path.exists():
            write_atomically(self._path, msgspec.json.encode(list(totals.items())))
        self.totals, self._baseline = totals, dict(values)
