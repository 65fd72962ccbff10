"""The retention of versioned files: the newest few, and samples from the last hours."""

from collections.abc import Sequence
from pathlib import Path

# (seconds, count): keep the first file of each of the last `count` non-empty periods of that
# length. Empty periods do not count, so an idle weekend deletes nothing.
_RETENTION_TIERS = ((300, 3), (900, 4), (3600, 8))


def apply_retention(newest_first: Sequence[Path], recent_count: int) -> None:
    """Delete all but the ``recent_count`` newest files and those of the retention tiers."""
    times = {path: path.stat().st_mtime for path in newest_first}
    retained = set(newest_first[:recent_count])
    for seconds, count in _RETENTION_TIERS:
        first_by_period = {time // seconds: path for path, time in times.items()}
        retained.update(list(first_by_period.values())[:count])
    for path in times.keys() - retained:
        path.unlink()
