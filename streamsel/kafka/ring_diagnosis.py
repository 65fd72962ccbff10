"""Find out why a topic has no vocabulary or model for a follower."""

import difflib
from collections.abc import Iterator

from kafka import KafkaConsumer, TopicPartition

from streamsel.errors import WrongSourceError
from streamsel.kafka.chunking import decode_manifest
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.ring import VersionManifest
from streamsel.kafka.topics import (
    MissingTopicError,
    get_offset_ranges,
    list_partitions,
    read_range,
)

# A topic of documents can be too large to read, so only both ends of a partition are examined.
_SAMPLE_SIZE = 500
# A first publication has no manifest while it is in progress: pages, or the start of an archive.
_CHUNK_PREFIXES = (b'{"classes":[', b'{"terms":[', b"PK\x03\x04")


def iter_published_names(cluster: Cluster, topic: str, kind: str) -> Iterator[str]:
    """Yield the name of each payload on a topic, or raise if it has records of another form.

    ``kind`` is the suffix of the expected topic: ``vocabulary`` or ``model``.
    """
    with cluster.open_admin() as admin:
        partitions = list_partitions(admin, [topic])
        sibling = f"{topic}.{kind}"
        has_sibling = sibling in admin.list_topics()
    with cluster.open_consumer() as consumer:
        ranges = get_offset_ranges(consumer, partitions)
        first = TopicPartition(topic, 0)
        is_in_use = has_sibling or any(ranges.values())
        if is_in_use and not _has_ring_records(consumer, first, ranges[first]):
            suggestion = repr(sibling) if has_sibling else f"the one whose name ends in .{kind}"
            raise WrongSourceError(f"topic={topic!r} is not a {kind} topic; use {suggestion}")
        for records in read_range(consumer, first, ranges[first]):
            for record in records:
                if record.key and b"/" not in record.key and _is_manifest(record.value):
                    yield record.key.decode(errors="replace")


def describe_missing_topic(cluster: Cluster, topic: str) -> MissingTopicError:
    """Return an error that names the existing topics with similar names."""
    with cluster.open_admin() as admin:
        matches = difflib.get_close_matches(topic, admin.list_topics())
    suggestion = f"; similar topics: {', '.join(map(repr, matches))}" if matches else ""
    return MissingTopicError(f"the topic {topic!r} does not exist{suggestion}")


def _has_ring_records(consumer: KafkaConsumer, partition: TopicPartition, offsets: range) -> bool:
    return any(
        record.key and b"/" in record.key and _is_payload_part(record.value)
        for sample in {offsets[-_SAMPLE_SIZE:], offsets[:_SAMPLE_SIZE]}
        for records in read_range(consumer, partition, sample)
        for record in records
    )


def _is_payload_part(value: bytes | None) -> bool:
    return value is not None and (value.startswith(_CHUNK_PREFIXES) or _is_manifest(value))


def _is_manifest(value: bytes | None) -> bool:
    try:
        decode_manifest(value, VersionManifest)
    except ValueError:
        return False
    return True
