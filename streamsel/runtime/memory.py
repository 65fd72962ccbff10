"""Keep the memory that a service has freed from staying resident. It does nothing without glibc."""

import contextlib
import ctypes
import os
import sys

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Let all threads and pyarrow reuse what any has freed. It applies to the whole process."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if "MALLOC_ARENA_MAX" not in os.environ:
        _call_glibc("mallopt", _M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return the heap's free pages to the system."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # Another C library.
            getattr(ctypes.CDLL("libc.so.6"), name)(*arguments)
