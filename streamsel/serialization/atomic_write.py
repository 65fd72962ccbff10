"""Replace files atomically and durably."""

import contextlib
import os
import secrets
import stat
import sys
from pathlib import Path

#: The permissions of a file that only its owner may read.
PRIVATE_MODE = 0o600


def write_atomically(path: str | os.PathLike[str], data: bytes, *, private: bool = False) -> None:
    """Replace a file. After a crash or a full disk, it has either the old or the new content.

    A ``private`` file is readable by its owner only. Any other keeps the permissions of the file
    that it replaces, or else gets those of the umask.
    """
    path = Path(path)
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        mode = PRIVATE_MODE if private else _get_mode(path)
        creation_mode = 0o666 if mode is None else mode
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, creation_mode)
        ) as file:
            if mode is not None:  # The umask may have removed some permissions.
                with contextlib.suppress(OSError):  # Not every file system has permissions.
                    temporary_path.chmod(mode)
            file.write(data)
            file.flush()
            _sync_descriptor(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
    if os.name == "posix":
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            _sync_descriptor(directory_descriptor)
        finally:
            os.close(directory_descriptor)


def _get_mode(path: Path) -> int | None:
    try:
        return stat.S_IMODE(path.stat().st_mode)
    except FileNotFoundError:
        return None


def _sync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync leaves the data in the drive's cache. Network drives lack F_FULLFSYNC.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
