"""Versioned payloads on a compacted topic: vocabularies by score, or models.

Versions rotate through a ring of slots, so compaction keeps the last few and drops the rest::

    chi2/3/0, chi2/3/1, ...   the chunks of slot 3 (see `chunking`)
    chi2/3                    the manifest of slot 3
    chi2                      a copy of the newest manifest
"""

import contextlib
import logging
from collections.abc import Callable, Generator, Iterable, Mapping

from kafka import TopicPartition

from streamsel.kafka.chunking import (
    ChunkAssembler,
    ChunkedPayload,
    ChunkManifest,
    decode_manifest,
    get_chunk_key,
)
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.reader import TopicReader
from streamsel.kafka.records import Record
from streamsel.kafka.sender import Message, Sender
from streamsel.kafka.topics import get_offset_ranges, iter_tails, list_partitions, read_range

log = logging.getLogger(__name__)

SLOT_COUNT = 8
_MAX_TOMBSTONES = 10_000

#: From a payload's name, its bytes and a slot to the keys and values of `build_chunk_records`.
type RecordBuilder = Callable[[str, bytes, int], list[tuple[bytes, bytes]]]


class VersionManifest(ChunkManifest):
    series: str
    version: int
    documents: int


class RingWriter:
    """Appends to the topic as it was at construction. Recreate it if another process wrote."""

    def __init__(self, sender: Sender, topic: str, build_records: RecordBuilder) -> None:
        self._build_records = build_records
        self._sender = sender
        self._topic = topic
        self._manifests: dict[str, VersionManifest] = {}
        partition = TopicPartition(topic, 0)
        with sender.cluster.open_consumer() as consumer:
            offsets = get_offset_ranges(consumer, [partition])[partition]
            for records in read_range(consumer, partition, offsets):
                self._record_manifests((record.key, record.value) for record in records)

    def get_manifest(self, name: str) -> VersionManifest | None:
        """Return the manifest of the newest payload with this name."""
        return self._manifests.get(name)

    def list_manifests(self) -> list[VersionManifest]:
        return list(self._manifests.values())

    def write(self, payloads: Mapping[str, bytes]) -> None:
        """Publish each payload, and delete the surplus chunks of the slot that it replaces."""
        records: list[tuple[bytes, bytes | None]] = []
        for name, payload in payloads.items():
            newest = self.get_manifest(name)
            slot = (newest.slot + 1) % SLOT_COUNT if newest else 0
            *chunks, manifest = self._build_records(name, payload, slot)
            replaced = self._manifests.get(f"{name}/{slot}")
            surplus = range(len(chunks), min(replaced.pages, _MAX_TOMBSTONES) if replaced else 0)
            records += [*((get_chunk_key(name, slot, index), None) for index in surplus), *chunks]
            records += [manifest, (name.encode(), manifest[1])]
        self._sender.send_messages(Message(self._topic, value, key, 0) for key, value in records)
        self._record_manifests(records)

    def _record_manifests(self, records: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        for key, value in records:
            if key and key.count(b"/") < 2:
                with contextlib.suppress(ValueError):
                    self._manifests[key.decode()] = decode_manifest(value, VersionManifest)


def follow_payloads(
    cluster: Cluster, topic: str, name: str, has_payload: Callable[[], bool]
) -> Generator[list[ChunkedPayload]]:
    """Yield the complete payloads with this name, oldest first within each list.

    It reads the topic's tail, and ever longer tails until ``has_payload`` returns true. An empty
    list then marks the end of the log, and another follows each poll that completes no payload.
    """
    partition = TopicPartition(topic, 0)
    with cluster.open_admin() as admin:
        list_partitions(admin, [topic])
    with cluster.open_consumer() as consumer:
        offsets = get_offset_ranges(consumer, [partition])[partition]
        for tail in iter_tails(offsets, 64):
            assembler = ChunkAssembler(name)
            found: list[ChunkedPayload] = []
            for records in read_range(consumer, partition, tail):
                found = _keep_last_per_slot([*found, *_assemble_payloads(assembler, records)])
            if found:
                yield found
            if has_payload():
                break
    yield []
    tracker = OffsetTracker(cluster, [topic], [[topic, 0, offsets.stop]])
    with contextlib.closing(TopicReader(tracker)) as reader:
        while True:
            records, positions = reader.read()
            tracker.positions.update(positions)
            yield _assemble_payloads(assembler, [r for r in records if r.partition == 0])


def _keep_last_per_slot(payloads: list[ChunkedPayload]) -> list[ChunkedPayload]:
    """Keep what compaction would keep."""
    last = {payload.slot: payload for payload in payloads}
    return [each for each in payloads if last[each.slot] is each]


def _assemble_payloads(
    assembler: ChunkAssembler, records: Iterable[Record]
) -> list[ChunkedPayload]:
    payloads = []
    for record in records:
        try:
            if payload := assembler.add_record(record):
                payloads.append(payload)
        except ValueError as error:
            log.warning("ignoring offset %d of %r: %s", record.offset, record.topic, error)
    return payloads
