"""The search for readable snapshots in a state directory, whose service may be running."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from streamsel.errors import CorruptStateError

log = logging.getLogger(__name__)


def list_snapshots(state_dir: str | os.PathLike[str]) -> list[Path]:
    """List a state directory's snapshots, newest first."""
    return sorted(Path(state_dir, "snapshots").glob("*.snapshot"), reverse=True)


def iter_readable_snapshots[T](
    paths: Iterable[Path], load: Callable[[Path], T]
) -> Iterator[tuple[Path, T]]:
    """Yield each path that ``load`` can read, with the result. Corrupt ones are logged."""
    for path in paths:
        try:
            yield path, load(path)
        except FileNotFoundError:  # The running service has just deleted it.
            continue
        except CorruptStateError as error:
            log.warning("%s; trying the previous snapshot", error)
