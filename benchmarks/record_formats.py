"""`streamsel consume` on each encoding of the same documents, as whole processes.

python -m benchmarks.record_formats [CORPUS] [--documents N]
"""

import argparse
import contextlib
import itertools
import json
import logging
import tempfile
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks.commands import Usage, join_halves, measure_process
from benchmarks.common import generate_corpus, load_corpus, print_table
from scripts.broker import ApacheKafka
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_topic
from tests.support.harness import wait_for_broker
from tests.support.schema_registry import FakeRegistry
from tests.support.serializers import SCHEMA_FORMATS, create_serializer

# The serializers are slow, so the topic repeats this many documents.
DISTINCT_DOCUMENTS = 100_000


def serialize_documents(registry_url: str, encoding: str, documents: list[dict]) -> list[bytes]:
    if encoding == "JSON":
        return [json.dumps(document).encode() for document in documents]
    client, options = (
        SchemaRegistryClient({"url": registry_url}),
        {"subject.name.strategy.type": "TOPIC"},
    )
    serialize = create_serializer(client, encoding, documents[0], "Value", options)
    context = SerializationContext(encoding.replace(" ", "-"), MessageField.VALUE)
    return [serialize(document, context) for document in documents]


def measure_encoding(
    cluster: Cluster, registry_url: str, encoding: str, documents: list[dict], size: int
) -> Usage:
    topic = encoding.replace(" ", "-")
    with cluster.open_admin() as admin:
        ensure_topic(admin, topic, partitions=4)
    values = itertools.cycle(serialize_documents(registry_url, encoding, documents))
    with contextlib.closing(Sender(cluster)) as sender:
        for batch in itertools.batched(itertools.islice(values, size), 2000, strict=False):
            sender.send_values(topic, batch)
    command = [
        "-m",
        "streamsel",
        "consume",
        "--bootstrap-servers",
        cluster.servers,
        "--topic",
        topic,
    ]
    command += ["--until-end", *["--schema-registry", registry_url] * (encoding != "JSON")]
    usages = []
    for run in range(2):
        with tempfile.TemporaryDirectory() as state_directory:
            usages.append(
                measure_process(
                    [*command, "--state-dir", state_directory, "--name", f"{topic}{run}"]
                )
            )
    return min(usages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--documents", type=int, default=1_000_000)
    options = parser.parse_args()
    logging.disable()
    corpus = load_corpus(options.corpus) if options.corpus else generate_corpus(13_000, 30)
    documents = join_halves(corpus, min(options.documents, DISTINCT_DOCUMENTS)).to_dicts()
    with (
        tempfile.TemporaryDirectory() as directory,
        ApacheKafka(Path(directory)) as broker,
        FakeRegistry() as registry,
    ):
        wait_for_broker(broker.address)
        cluster = Cluster(broker.address)
        usages = {
            encoding: measure_encoding(
                cluster, registry.url, encoding, documents, options.documents
            )
            for encoding in ("JSON", *SCHEMA_FORMATS)
        }
    rows = [
        [
            encoding,
            usage,
            f"{options.documents / usage.wall_seconds:,.0f}",
            f"{usages['JSON'].wall_seconds / usage.wall_seconds:.2f}",
        ]
        for encoding, usage in usages.items()
    ]
    columns = ["encoding", "seconds of wall (and CPU) time", "documents/s", "÷ JSON"]
    print_table(f"`consume`, {options.documents:,} documents of {corpus.name}", columns, rows)


if __name__ == "__main__":
    main()
