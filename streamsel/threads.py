"""The number of threads to use, and ordered pipelines that run on them."""

import collections
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from streamsel.errors import SettingError

THREADS_VARIABLE = "STREAMSEL_THREADS"
_PREFETCHED_ITEMS = 4


def get_thread_count() -> int:
    """Return ``STREAMSEL_THREADS``, or else the number of cores that this process may use."""
    if not (value := os.environ.get(THREADS_VARIABLE)):
        return min(os.process_cpu_count() or 1, read_cpu_quota() or 2**16)
    if not value.isdecimal() or int(value) < 1:
        raise SettingError(THREADS_VARIABLE, "a whole number of 1 or more", value)
    return int(value)


@functools.cache
def read_cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the lowest CPU limit of this process's cgroup and its ancestors, rounded up."""
    mount, groups, quotas = root / "sys/fs/cgroup", [PurePosixPath()], []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = PurePosixPath(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    for group in set(groups):
        version1 = [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for paths in ([mount / group / "cpu.max"], version1):
            with contextlib.suppress(OSError, ValueError):  # Without a limit, it is "max" or -1.
                quota, period = map(int, " ".join(map(Path.read_text, paths)).split())
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas, default=None)


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    """Like `map`, but compute a bounded number of results in advance, on the other threads."""
    if not (worker_count := get_thread_count() - 1):
        yield from map(function, items)
        return
    # The threads end with the call, so that the process may fork between calls.
    with ThreadPoolExecutor(worker_count, "streamsel-map") as executor:
        yield from executor.map(function, items, buffersize=worker_count + _PREFETCHED_ITEMS)


def run_in_order[R](tasks: Iterable[Callable[[], R]], buffer_size: int) -> list[R]:
    """Call ``tasks`` in order on one other thread, while this one produces the next ones.

    With a ``buffer_size`` of 0, or one thread, each is called before the next is produced.
    """
    if not buffer_size or get_thread_count() == 1:
        return [task() for task in tasks]
    futures: list[Future[R]] = []

    def run_task(task: Callable[[], R], previous: Future[R] | None) -> R:
        if previous:
            previous.result()  # No task runs after one that failed.
        return task()

    with ThreadPoolExecutor(1, "streamsel-sequence") as executor:
        for task in tasks:
            futures.append(executor.submit(run_task, task, futures[-1] if futures else None))
            if len(futures) > buffer_size:
                futures[-1 - buffer_size].result()
    return [future.result() for future in futures]


def map_in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Like `map`, on all threads, for a caller that has nothing else to do meanwhile."""
    if len(items) < 2 or (worker_count := get_thread_count()) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(worker_count, "streamsel-map") as executor:
        return list(executor.map(function, items))


@contextlib.contextmanager
def run_meanwhile(tasks: Sequence[Iterator[None]], uses_thread: bool) -> Iterator[None]:
    """Run ``tasks`` to their ends after a block. Their first steps may run during the block."""
    first_steps = []
    try:
        if tasks and uses_thread and get_thread_count() > 1:
            with ThreadPoolExecutor(1, "streamsel-meanwhile") as executor:
                first_steps = [executor.submit(next, task, None) for task in tasks]
                yield
        else:
            yield
    finally:  # A task that was started is never left incomplete.
        for step in first_steps:
            step.result()
        collections.deque(itertools.chain(*tasks), maxlen=0)


def prefetch_items[T](items: Generator[T]) -> Generator[T]:
    """Yield ``items``, none of which is ``None``, while another thread produces the next few."""
    return map_prefetched(lambda item: item, items)


def map_prefetched[T, R](function: Callable[[T], R], items: Generator[T]) -> Generator[R]:
    """Like `map_in_order`, but ``items``, none of which is ``None``, are produced in advance too.

    The caller computes a result that no other thread has started, instead of waiting for it.
    """
    if (thread_count := get_thread_count()) == 1:
        yield from map(function, items)
        return
    producer = ThreadPoolExecutor(1, "streamsel-prefetch")
    # More threads than cores would preempt the caller, which is the serial stage.
    pool = ThreadPoolExecutor(thread_count - 2, "streamsel-map") if thread_count > 2 else producer

    def produce_item(_: None) -> tuple[T, Future[R]] | None:
        item = next(items, None)
        return None if item is None else (item, pool.submit(function, item))

    with contextlib.closing(items), pool, producer:
        buffer_size = thread_count + _PREFETCHED_ITEMS
        for task in producer.map(produce_item, itertools.repeat(None), buffersize=buffer_size):
            if task is None:
                return
            item, future = task
            yield function(item) if future.cancel() else future.result()
