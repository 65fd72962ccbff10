"""CPU cost of an open dashboard: ``python -m benchmarks.dashboard``."""

import threading
import time
import urllib.request

import streamsel
from benchmarks.common import generate_corpus, measure_cpu_seconds, print_table
from streamsel.web.dashboard import create_dashboard_routes
from streamsel.web.page import render_report
from streamsel.web.server import HttpServer

POLLING_SECONDS = 60


class TimedLock:
    """Records the CPU time for which it is held."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.hold_seconds: list[float] = []

    def __enter__(self) -> None:
        self.lock.acquire()
        self._start = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self.hold_seconds.append(time.thread_time() - self._start)
        self.lock.release()


def measure_dashboard(documents: int, classes: int) -> list[str]:
    corpus = generate_corpus(documents, 40, classes)
    selector = streamsel.Selector(max_terms=600_000)
    monitor, lock = streamsel.DriftMonitor(selector), TimedLock()
    monitor.learn_many(corpus.texts, corpus.labels)
    for _ in range(300):
        monitor.learn_one(corpus.texts[0], corpus.labels[0])
        monitor.record()
    size = len(render_report(monitor).encode())  # This also loads the kernels.
    [report_seconds] = measure_cpu_seconds(lambda: render_report(monitor), repeats=1)

    with HttpServer(create_dashboard_routes(selector, monitor, lock), 0) as server:

        def time_request(route: str) -> float:
            start = time.process_time()
            urllib.request.urlopen(f"{server.url}/{route}").read()
            return time.process_time() - start

        time_request("")
        data, explain = "dashboard/data", f"dashboard/explain?term=%22{selector.rank()[0].term}%22"
        fresh, cached, first, later = map(time_request, [data, data, explain, explain])
        # Worst case: the version changes before every poll.
        cpu_seconds, start = fresh, time.monotonic()
        while time.monotonic() < start + POLLING_SECONDS:
            time.sleep(1)
            with lock.lock:
                selector.advance_version(selector.version + 1)
            cpu_seconds += time_request(data)
        share = cpu_seconds / (time.monotonic() - start)

    milliseconds = [
        f"{1000 * each:.0f}" for each in (max(lock.hold_seconds), fresh, cached, first, later)
    ]
    sizes = f"{selector.n_terms:,}", f"{classes:,}"
    return [*sizes, *milliseconds, f"{share:.1%}", f"{report_seconds:.1f} s, {size / 1e6:.1f} MB"]


if __name__ == "__main__":
    columns = ["terms", "classes", "lock held", "new data", "cached data", "first search"]
    columns += ["later search", "share of a core", "report"]
    rows = (measure_dashboard(*size) for size in [(10_000, 4), (250_000, 1000)])
    print_table("The dashboard, in milliseconds of CPU time", columns, rows)
