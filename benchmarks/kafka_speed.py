"""`consume` beside its peers, and workers beside their aggregator, on Apache Kafka.

    python -m benchmarks.kafka_speed [CORPUS ...]

The first table has the wall time of whole processes. The second has documents per CPU second of the
reading process. Each document joins the halves of two of a corpus. Without one, text is generated.
"""

import argparse
import collections
import gc
import itertools
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from confluent_kafka import Producer
from kafka import KafkaConsumer, TopicPartition
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import label_binarize

from benchmarks.commands import join_halves, measure_process
from benchmarks.common import generate_corpus, load_corpus, measure_cpu_seconds, print_table
from scripts.broker import ApacheKafka
from streamsel import Service, Worker
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.topics import ensure_topic
from tests.support.harness import wait_until

PARTITIONS = 4
_runs = itertools.count()


def write_documents(address, topic, corpus, size):
    with Cluster(address).open_admin() as admin:
        ensure_topic(admin, topic, partitions=PARTITIONS)
    producer = Producer({"bootstrap.servers": address, "linger.ms": 50})
    for frame in join_halves(corpus, size).iter_slices(50_000):
        for number, line in enumerate(frame.write_ndjson().encode().splitlines()):
            # The key is for Quix Streams, which keeps no state for records without one.
            producer.produce(topic, line, b"k", number % PARTITIONS)
        producer.flush()


def compare_processes(address, topic, size, repeats):
    """Return a row for each command, with the fastest of its interleaved runs."""

    def measure_consume(*flags):
        with tempfile.TemporaryDirectory() as state:
            source = ["--bootstrap-servers", address, "--topic", topic, "--until-end"]
            names = ["--name", f"run{next(_runs)}", "--state-dir", state]
            return measure_process(["-m", "streamsel", "consume", *source, *names, *flags])

    peer = [Path(__file__).with_name("confluent_peer.py"), address, topic, PARTITIONS, size]
    runs = [
        (measure_process(peer), measure_consume(), measure_consume("--no-monitor"))
        for _ in range(repeats)
    ]
    usages = list(map(min, zip(*runs, strict=True)))
    names = ["confluent-kafka + Polars", "`consume`", "`consume --no-monitor`"]
    return [
        (
            name,
            usage,
            f"{usage.peak_megabytes:.0f}",
            f"{usages[0].wall_seconds / usage.wall_seconds:.2f}×",
        )
        for name, usage in zip(names, usages, strict=True)
    ]


def iter_polls(address, topic, size):
    """kafka-python at its fastest: no metrics, no group, and whole fetches."""
    with KafkaConsumer(
        bootstrap_servers=address,
        auto_offset_reset="earliest",
        max_poll_records=10_000,
        metrics_enabled=False,
    ) as consumer:
        consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])
        while size > 0:
            for records in consumer.poll(1000).values():
                size -= len(records)
                yield records


def run_poll_loop(address, topic, size):
    collections.deque(iter_polls(address, topic, size), maxlen=0)


def run_count_vectorizer(address, topic, size):
    """Add up each mini-batch's counts. It neither scores, saves nor publishes."""
    counts = collections.defaultdict(collections.Counter)
    for records in iter_polls(address, topic, size):
        documents = [json.loads(record.value) for record in records]
        labels = [document["label"] for document in documents]
        vectorizer, classes = CountVectorizer(binary=True), sorted(set(labels))
        matrix = vectorizer.fit_transform(document["text"] for document in documents)
        # Two spare classes, or scikit-learn would fold two into one column.
        members = label_binarize(labels, classes=[*classes, "+", "-"], sparse_output=True)
        table, terms = (members.T @ matrix).tocsr(), vectorizer.get_feature_names_out()
        for label, row in zip(classes, table, strict=False):
            counts[label].update(dict(zip(terms[row.indices], row.data.tolist(), strict=True)))


def run_consume(address, topic, size, **settings):
    """Run to the end, saving and publishing on the way."""
    settings = {"name": f"run{next(_runs)}", "until_end": True, "start_over": True, **settings}
    with tempfile.TemporaryDirectory() as state:
        service = Service(bootstrap_servers=address, topic=topic, state_dir=state, **settings)
        service.run()
    assert service.status.processor.documents.selector.documents == size
    return service


def run_worker(address, topic, size, name):
    with (
        Cluster(address).open_admin() as admin,
        Worker(bootstrap_servers=address, topic=topic, name=name),
    ):

        def is_finished():
            time.sleep(0.2)
            (offsets,) = admin.list_group_offsets(f"{name}.workers").values()
            return sum(each.offset for each in offsets.values()) == size

        wait_until(is_finished, 3600)


def run_quix(address, topic, size, style):
    with tempfile.TemporaryDirectory() as state:
        script = Path(__file__).with_name("quix_peer.py")
        command = [sys.executable, script, address, topic, str(size), style, state]
        return size / float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure_rates(address, topic, size, options):
    """Yield each contender's name and rate."""
    where = (address, topic, size)
    tasks = {
        "kafka-python's bare poll loop": lambda: run_poll_loop(*where),
        "`consume`": lambda: run_consume(*where),
    }
    seconds = measure_cpu_seconds(*tasks.values(), repeats=1)
    yield from zip(tasks, size / np.array(seconds), strict=True)

    name, few = f"run{next(_runs)}", min(size, 200_000)
    (seconds,) = measure_cpu_seconds(lambda: run_worker(*where, name), repeats=1)
    yield "`worker`", size / seconds
    merged = []
    (seconds,) = measure_cpu_seconds(
        lambda: merged.append(run_consume(*where, name=name, from_counts=True)),
        repeats=options.repeats,
    )
    assert not any(service.status.aggregator.recounted_count for service in merged)
    yield "`consume --from-counts`", size / seconds

    (seconds,) = measure_cpu_seconds(lambda: run_count_vectorizer(address, topic, few), repeats=1)
    yield "kafka-python + `CountVectorizer`", few / seconds
    for style, title in (("memory", "a `Counter`, never saved"), ("state", "its state store")):
        yield f"Quix Streams, {title}", run_quix(address, topic, few, style)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--documents", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    size = options.documents
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    gc.set_threshold(100_000)  # As the commands do. The peers gain from it too.
    with tempfile.TemporaryDirectory() as directory, ApacheKafka(Path(directory)) as broker:
        for number, path in enumerate(options.corpora or [None]):
            corpus = load_corpus(path) if path else generate_corpus(20_000, words=30)
            write_documents(broker.address, f"docs{number}", corpus, size)
            name, corpus = corpus.name, None
            rows = compare_processes(broker.address, f"docs{number}", size, options.repeats)
            print_table(name, ["process", "seconds (CPU)", "peak memory, MB", "speed-up"], rows)
            rates = dict(measure_rates(broker.address, f"docs{number}", size, options))
            rows = [
                (k, f"{rate:,.0f}", f"{rates['`consume`'] / rate:.2f}") for k, rate in rates.items()
            ]
            print_table(name, ["reader", "documents per CPU second", "`consume` ÷ it"], rows)
            carried = rates["`consume --from-counts`"] / rates["`worker`"]
            print(f"\nOne aggregator sustains {carried:.0f} workers.")


if __name__ == "__main__":
    main()
