"""The latency of POST /predict, and whole processes: `produce`, and `predict` beside Quix Streams.

python -m benchmarks.serving [CORPUS] [--documents N]

Both models learn the same documents. Each predicted document joins the halves of two others.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import logging
import pickle
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks.accuracy import create_batch_svm
from benchmarks.commands import Usage, join_halves, measure_process
from benchmarks.common import Corpus, generate_corpus, load_corpus, print_table
from scripts.broker import ApacheKafka, find_free_ports
from streamsel import Classifier
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.topics import ensure_topic, get_offset_ranges, list_partitions
from tests.support.harness import spawn_process, wait_for_broker, wait_until

TRAINING_DOCUMENTS, PARTITIONS = 10_000, 4
#: By description: the number of requests, the texts in each, and the options.
REQUESTS = {
    "one text, label only": (1000, 1, {"classes": 0}),
    "one text, 3 classes with their terms": (1000, 1, {}),
    "100 texts, labels only": (200, 100, {"classes": 0}),
}


def post_request(connection: http.client.HTTPConnection, body: object) -> float:
    """Return the seconds that a request takes."""
    data, start = json.dumps(body).encode(), time.perf_counter()
    connection.request("POST", "/predict", data)
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise RuntimeError(content)
    return time.perf_counter() - start


def measure_latencies(model: Path, texts: list[str]) -> list[list[str]]:
    (port,) = find_free_ports(1)
    connection, stream = http.client.HTTPConnection("127.0.0.1", port), itertools.cycle(texts)

    def is_serving() -> bool:
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            return post_request(connection, {"text": texts[0]}) > 0
        return False

    rows = []
    log = model.with_name("log")
    with spawn_process(log, "predict", "--model", model, "--http", port) as process:
        try:
            wait_until(is_serving, 120)
            for name, (request_count, size, options) in REQUESTS.items():
                bodies = (
                    {"texts": list(itertools.islice(stream, size)), **options}
                    for _ in range(request_count)
                )
                seconds = [post_request(connection, body) for body in bodies]
                rows.append([name, *(f"{1000 * p:.2f}" for p in np.percentile(seconds, [50, 99]))])
        finally:
            connection.close()
            process.terminate()
    return rows


def count_records(cluster: Cluster, topic: str) -> int:
    with cluster.open_admin() as admin, cluster.open_consumer() as consumer:
        return sum(map(len, get_offset_ranges(consumer, list_partitions(admin, [topic])).values()))


def format_rate(document_count: int, usage: Usage) -> list[str]:
    return [f"{document_count:,}", str(usage), f"{document_count / usage.wall_seconds:,.0f}"]


def measure_commands(model: Path, peer: Path, file: Path, size: int) -> Iterator[list[str]]:
    """Yield the rows of whole processes on the ``size`` documents of ``file``."""
    with ApacheKafka(model.parent) as broker:
        wait_for_broker(broker.address)
        cluster, flags = Cluster(broker.address), ["--bootstrap-servers", broker.address]

        def measure_command(*arguments: object) -> Usage:
            return measure_process(["-m", "streamsel", *arguments])

        # A label topic gives the documents keys. The first run also warms the broker up.
        produce = ["produce", file, *flags, "--partitions", PARTITIONS]
        usage = measure_command(*produce, "--topic", "docs", "--label-topic", "labels")
        yield ["`produce --label-topic`", *format_rate(size, usage)]
        yield ["`produce`", *format_rate(size, measure_command(*produce, "--topic", "labelled"))]
        usage = measure_command("predict", file, "--model", model)
        yield ["`predict FILE`", *format_rate(size, usage)]
        usage = measure_command(
            "predict", *flags, "--topic", "docs", "--model", model, "--until-end"
        )
        assert count_records(cluster, "docs.predictions") == size
        yield ["`predict`, topic to topic", *format_rate(size, usage)]
        with cluster.open_admin() as admin:
            ensure_topic(admin, "quix.predictions", partitions=PARTITIONS)
        script = Path(__file__).with_name("quix_predictor.py")
        peer_usage = measure_process([script, broker.address, "docs", "quix", size, peer])
        assert count_records(cluster, "quix.predictions") == size
        yield ["Quix Streams and the SVM, topic to topic", *format_rate(size, peer_usage)]
        wall_ratio = peer_usage.wall_seconds / usage.wall_seconds
        cpu_ratio = peer_usage.cpu_seconds / usage.cpu_seconds
        yield ["speed-up", "", f"{wall_ratio:.1f}× ({cpu_ratio:.1f}×)", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--documents", type=int, default=1_000_000)
    options = parser.parse_args()
    logging.disable()
    corpus = load_corpus(options.corpus) if options.corpus else generate_corpus(13_000, 12)
    size = min(TRAINING_DOCUMENTS, len(corpus.texts) * 3 // 4)
    training = corpus.take_first(size)
    unseen = Corpus(corpus.name, corpus.texts[size:], corpus.labels[size:])
    with tempfile.TemporaryDirectory() as directory:
        model, peer, file = (Path(directory, name) for name in ("model", "svm.pickle", "docs.csv"))
        classifier = Classifier()
        classifier.learn_many(training.texts, training.labels)
        model.write_bytes(classifier.export())
        pipeline = create_batch_svm(LinearSVC(C=0.5), corpus.name == "thucnews_titles")
        peer.write_bytes(pickle.dumps(pipeline.fit(training.texts, training.labels)))
        join_halves(unseen, options.documents).write_csv(file)
        print_table(
            f"POST /predict, {corpus.name}",
            ["request", "p50 ms", "p99 ms"],
            measure_latencies(model, unseen.texts),
        )
        print_table(
            f"Whole processes, {corpus.name}",
            ["command", "documents", "seconds of wall (and CPU) time", "documents/s"],
            measure_commands(model, peer, file, options.documents),
        )


if __name__ == "__main__":
    main()
