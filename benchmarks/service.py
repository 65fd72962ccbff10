"""The pauses, publications and HTTP routes of a `consume` whose store is full, on Apache Kafka.

python -m benchmarks.service
"""

import collections
import contextlib
import logging
import tempfile
import time
import urllib.request
from pathlib import Path
from unittest import mock

from benchmarks.common import generate_corpus, print_table
from scripts.broker import ApacheKafka
from streamsel import Follower, Selector, Service
from streamsel.engine import Engine
from streamsel.runtime.runner import Runner
from streamsel.runtime.settings import DEFAULT_SCORES
from streamsel.runtime.sinks import VocabularySink
from tests.support.harness import fill_topic, wait_until

DOCUMENTS = 400_000
PAUSES = {
    "longest eviction": (Engine, "_evict_terms"),
    "longest rescoring and snapshot": (Runner, "_save_checkpoint"),
    "longest publication of three scores": (VocabularySink, "write_payloads"),
}


def wrap_with_timer(function, durations):
    def call_timed(*arguments, **keywords):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        durations.append(time.perf_counter() - start)
        return result

    return call_timed


def measure_service(address: str, directory: Path, k: int) -> dict[str, float]:
    pauses, calls = collections.defaultdict(list), collections.defaultdict(list)
    settings = {
        "bootstrap_servers": address,
        "topic": "docs",
        "name": f"k{k}",
        "state_dir": directory,
    }
    with contextlib.ExitStack() as stack:
        for name, (owner, method) in PAUSES.items():
            replacement = wrap_with_timer(getattr(owner, method), pauses[name])
            stack.enter_context(mock.patch.object(owner, method, replacement))
        service = stack.enter_context(Service(Selector(k, DEFAULT_SCORES), **settings, http="0"))
        with Follower(path=directory) as follower:
            wait_until(lambda: (last := follower.vocabulary) and last.documents == DOCUMENTS, 600)
        time.sleep(5)  # The topic gets the vocabulary after the files.
        for _ in range(5):
            for route in ("/healthz", "/readyz", "/metrics", "/vocabulary"):
                get = wrap_with_timer(
                    lambda url: urllib.request.urlopen(url).read(), calls[f"`{route}`"]
                )
                get(service.url + route)
            start = wrap_with_timer(Follower, calls["a new `Follower` on the topic"])
            start(address, f"k{k}.vocabulary").close()
    return {name: max(each) for name, each in pauses.items()} | {
        name: min(each) for name, each in calls.items()
    }


def main() -> None:
    logging.disable()
    corpus = generate_corpus(DOCUMENTS, 40)
    documents = ({"text": x, "label": y} for x, y in zip(*corpus[1:], strict=True))
    with tempfile.TemporaryDirectory() as directory, ApacheKafka(Path(directory)) as broker:
        fill_topic(broker.address, "docs", documents)
        # The first run loads the kernels.
        _, *results = (
            measure_service(broker.address, Path(directory, str(k)), k) for k in (9, 2000, 100_000)
        )
    rows = ([name, *(f"{1000 * each[name]:,.0f}" for each in results)] for name in results[0])
    print_table("The service, in milliseconds", ["", "k = 2,000", "k = 100,000"], rows)


if __name__ == "__main__":
    main()
