"""A worker's counts for one offset range of a partition, as records of the counts topic."""

import logging
import secrets
from typing import Any

import msgspec
from kafka import TopicPartition

from streamsel.kafka.chunking import ChunkAssembler, build_chunk_records, split_bytes
from streamsel.kafka.positions import PartitionPosition
from streamsel.kafka.records import Record
from streamsel.kafka.sender import Message
from streamsel.serialization import archive
from streamsel.serialization.format1.service import DeltaKeyUpgrader

log = logging.getLogger(__name__)

#: A delta can be recomputed from the documents, so retention is short.
TOPIC_CONFIG = {"retention.ms": str(24 * 3_600_000), "retention.bytes": str(2**32)}


class Delta(msgspec.Struct):
    """The stored schema of a delta: the field names are its keys."""

    topic: str
    partition: int
    #: It covers the offsets from ``start`` up to ``end.next_offset``.
    start: int
    end: PartitionPosition
    min_timestamp: int
    max_timestamp: int
    #: The settings that two sets of counts must share to be added.
    counting_settings: dict[str, Any]
    #: The state of a `TermCounter`.
    counter: dict[str, Any]
    #: Documents with a ``previous_label``, as JSON. The originals may be in an earlier delta.
    corrections: list[str]
    rejects: dict[str, int]
    #: The number of records in the range, if it is known.
    record_count: int | None = None
    #: The number, the sum, the lowest and the highest of the labelled documents' positive weights.
    weights: tuple[int, float, float, float] | None = None
    #: The result of `StreamSummarizer.take_summary`, for the drift monitor.
    summary: dict[str, Any] | None = None

    @property
    def topic_partition(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)

    def to_messages(self, counts_topic: str) -> list[Message]:
        chunks = split_bytes(archive.pack_archive("delta", msgspec.structs.asdict(self)))
        # A random slot keeps apart the chunks of two workers that both hold the partition.
        slot = secrets.randbits(48)
        records = build_chunk_records(f"{self.topic}:{self.partition}", slot, chunks)
        return [Message(counts_topic, value, key, partition=0) for key, value in records]

    @classmethod
    def from_bytes(cls, data: bytes) -> Delta:
        return msgspec.convert(archive.unpack_archive("delta", data), cls)


class DeltaAssembler:
    """Assembles deltas. A corrupt or incomplete one is dropped, as its range can be recounted."""

    def __init__(self) -> None:
        self.chunks = ChunkAssembler()
        self._upgrader = DeltaKeyUpgrader()

    def add_record(self, record: Record) -> Delta | None:
        try:
            for key, value in self._upgrader.upgrade_record(record.key, record.value):
                upgraded = Record(
                    record.topic, record.partition, record.offset, -1, key, value, b""
                )
                if payload := self.chunks.add_record(upgraded):
                    return Delta.from_bytes(b"".join(payload.chunks))
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            log.warning("ignoring offset %d of %r: %s", record.offset, record.topic, error)
        return None
