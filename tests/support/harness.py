"""What the Kafka benchmarks and tests share: documents, a reference count, and processes."""

import collections
import contextlib
import itertools
import json
import random
import secrets
import subprocess
import sys
import time
from pathlib import Path

from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.sender import Message, Sender
from streamsel.kafka.topics import ensure_topic

ROOT = Path(__file__).parents[2]
#: With these, a vocabulary lists every term's exact counts.
EXACT_COUNT_FLAGS = ["--half-life", "none", "--min-df", "1", "-k", "1000000", "--score", "chi2"]


def generate_documents(count, seed=0, classes=3, words=8, topical=100):
    """Documents whose words are half shared and half their class's own."""
    rng = random.Random(seed)
    documents = []
    for _ in range(count):
        label = rng.randrange(classes)
        shared = [f"w{rng.randrange(topical)}" for _ in range(words // 2)]
        class_words = [f"c{label}t{rng.randrange(topical)}" for _ in range(words // 2)]
        documents.append({"text": " ".join(shared + class_words), "label": f"class{label}"})
    return documents


def count_reference(documents, split=str.split):
    """Count independently of streamsel: (documents, {term: {label: documents with both}})."""
    counts = collections.defaultdict(collections.Counter)
    for document in documents:
        for term in set(split(document["text"])):
            counts[term][document["label"]] += 1
    return len(documents), counts


def get_vocabulary_counts(vocabulary):
    """Return a vocabulary's counts in the form of `reference`."""
    labels = [label for label, _ in vocabulary.classes]
    counts = {item.term: {labels[index]: a for index, a in item.counts} for item in vocabulary}
    return vocabulary.documents, counts


def fill_topic(address, topic, documents, partitions=1):
    """Create a topic if it is missing, and distribute documents over its partitions."""
    cluster = Cluster(address)
    with cluster.open_admin() as admin:
        ensure_topic(admin, topic, partitions=partitions)
    sender = Sender(cluster)
    # The key is for Quix Streams, which keeps no state for records without one.
    messages = (
        Message(topic, json.dumps(document, ensure_ascii=False).encode(), b"k", number % partitions)
        for number, document in enumerate(documents)
    )
    while batch := list(itertools.islice(messages, 10_000)):
        sender.send_messages(batch)
    sender.close()


def wait_for_broker(address, timeout_seconds=120):
    """Wait until a broker accepts a new topic. After a long freeze it serves old ones sooner."""

    def accepts_topic():
        with contextlib.suppress(RetriableKafkaError):
            fill_topic(address, f"probe-{secrets.token_hex(4)}", generate_documents(1))
            return True

    wait_until(accepts_topic, timeout_seconds)


def wait_for_replicas(cluster, timeout_seconds=120):
    """Wait until every broker has joined, and every partition has all its replicas in sync."""

    def is_in_sync():
        with (
            contextlib.suppress(RetriableKafkaError),
            Cluster(cluster.address).open_admin() as admin,
        ):
            partitions = [p for topic in admin.describe_topics() for p in topic["partitions"]]
            return len(admin.describe_cluster()["brokers"]) == len(cluster.nodes) and all(
                len(p["isr_nodes"]) == len(p["replica_nodes"]) for p in partitions
            )

    wait_until(lambda: is_in_sync() or time.sleep(0.3), timeout_seconds)


def spawn_process(log, *arguments, program=("-m", "streamsel")):
    """Start a command, with all its output added to the file ``log``."""
    with Path(log).open("a") as output:
        command = [sys.executable, *program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)


def wait_until(condition, timeout_seconds=30):
    """Wait until ``check`` returns something true, and return that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition is still false after {timeout_seconds} s")
        time.sleep(0.02)
    return result
