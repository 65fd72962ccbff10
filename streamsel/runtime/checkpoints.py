"""The state directory: a lock, the snapshots, the vocabulary files and the skipped ranges."""

import contextlib
import hashlib
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

from streamsel.errors import StreamselError
from streamsel.runtime.snapshot import Snapshot
from streamsel.serialization.atomic_write import write_atomically
from streamsel.serialization.retention import apply_retention
from streamsel.serialization.snapshots import iter_readable_snapshots, list_snapshots
from streamsel.serialization.vocabulary_directory import VocabularyDirectory

_RECENT_SNAPSHOT_COUNT = 3


class StateError(StreamselError):
    """The state directory cannot be used as it is."""


class NoSnapshotError(StateError):
    """The state directory has been used, and holds no readable snapshot."""


class CheckpointStore:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.vocabularies = VocabularyDirectory(self.path / "vocabulary")
        self.skips_path = self.path / "skips.json"
        self.undone_path = self.path / "undone"

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[str]:
        """Lock the directory. Yields an identity of the lock holder, stable across restarts."""
        (self.path / "snapshots").mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / "lock", timeout=1).acquire()
        except filelock.Timeout:
            raise StateError(
                f"another streamsel process is using the state directory {self.path}; "
                "stop it, or choose another --state-dir"
            ) from None
        with lock:
            for partial_file in self.path.glob("**/.*.partial"):
                partial_file.unlink()
            status = self.path.stat()
            location = (socket.gethostname(), self.path.resolve(), status.st_dev, status.st_ino)
            yield hashlib.sha256(repr(location).encode()).hexdigest()[:16]

    def list_snapshots(self) -> list[Path]:
        return list_snapshots(self.path)

    def load[T](self, restore: Callable[[Snapshot], T]) -> T | None:
        """Return ``restore`` of the newest readable snapshot, or ``None`` if the store is unused.

        Newer snapshots, which are corrupt, are renamed to ``*.damaged``.
        """
        paths = self.list_snapshots()
        for path, restored in iter_readable_snapshots(paths, lambda p: restore(Snapshot.read(p))):
            for corrupt_path in paths[: paths.index(path)]:
                corrupt_path.rename(corrupt_path.with_suffix(".damaged"))
            return restored
        if paths or self.vocabularies.list_scores():
            raise NoSnapshotError(
                f"{self.path} has been used, but holds no readable snapshot (all are damaged or "
                "deleted). Restore a backup, or move the directory away to count from the start."
            )
        return None

    def save(self, snapshot: Snapshot) -> None:
        self.save_archive(snapshot.to_bytes())

    def save_archive(self, data: bytes) -> None:
        directory = self.path / "snapshots"
        # The sequence number keeps the order when the clock is set back.
        paths = [*directory.iterdir(), *self.undone_path.glob("*.snapshot")]
        prefixes = (path.name.partition("-")[0] for path in paths)
        number = 1 + max((int(prefix) for prefix in prefixes if prefix.isdecimal()), default=0)
        name = f"{number:010d}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.snapshot"
        write_atomically(directory / name, data, private=True)
        apply_retention(self.list_snapshots(), _RECENT_SNAPSHOT_COUNT)

    def read_restore_count(self) -> int:
        """Return the count of the last restore, which also applies to the snapshots before it."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int((self.path / "restore-count").read_bytes())
        return 0

    def write_restore_count(self, restore_count: int) -> None:
        write_atomically(self.path / "restore-count", str(restore_count).encode())

    def move_to_undone(self, paths: Iterable[Path]) -> None:
        """Keep snapshots where a fallback from a corrupt snapshot does not load them."""
        for path in paths:
            self.undone_path.mkdir(exist_ok=True)
            if (target := self.undone_path / path.name).exists():
                path.unlink()
            else:
                path.rename(target)
