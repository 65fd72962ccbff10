"""The lock that a selector shares with the classifiers and monitors built on it."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any, cast

type Lock = threading.RLock

_LOCKS: weakref.WeakSet[Lock] = weakref.WeakSet()
_LOCKS_HELD_FOR_FORK: dict[int, list[Lock]] = {}


def create_lock() -> Lock:
    """Return a reentrant lock that no other thread holds when the process forks."""
    lock = threading.RLock()
    _LOCKS.add(lock)
    return lock


def hold_lock[Method: Callable[..., Any]](method: Method) -> Method:
    """Run a method under ``self.lock``. Per-document methods use ``with``, which is faster."""

    @functools.wraps(method)
    def call_with_lock(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self.lock:
            return method(self, *args, **kwargs)

    return cast("Method", call_with_lock)


@contextlib.contextmanager
def hold_all_locks(*locks: Lock) -> Iterator[None]:
    """Hold several locks, without a deadlock with a thread that takes them in another order."""
    _acquire_locks(locks)
    try:
        yield
    finally:
        _release_locks(locks)


def _acquire_locks(locks: Collection[Lock]) -> None:
    while True:
        acquired = []
        for lock in locks:
            if not lock.acquire(blocking=False):
                break
            acquired.append(lock)
        else:
            return
        # Wait for the contended lock while holding none of the others.
        _release_locks(acquired)
        with lock:
            pass


def _release_locks(locks: Collection[Lock]) -> None:
    for lock in locks:
        lock.release()


def _acquire_before_fork() -> None:
    locks = list(_LOCKS)
    _acquire_locks(locks)
    _LOCKS_HELD_FOR_FORK[threading.get_ident()] = locks


def _release_after_fork() -> None:
    _release_locks(_LOCKS_HELD_FOR_FORK.pop(threading.get_ident(), ()))


# Otherwise a child could inherit a half-updated estimator, locked by a thread that it lacks.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_before_fork,
        after_in_parent=_release_after_fork,
        after_in_child=_release_after_fork,
    )
