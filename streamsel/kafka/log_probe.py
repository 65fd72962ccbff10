"""Queries about the logs of some topics, which tolerate one unresponsive broker."""

import contextlib
from collections.abc import Collection, Generator, Sequence
from typing import NamedTuple

from kafka import TopicPartition, errors
from kafka.admin import OffsetSpec

from streamsel.kafka.cluster import Cluster
from streamsel.kafka.positions import PartitionPosition
from streamsel.kafka.records import Record
from streamsel.kafka.topics import NoLeaderError, describe_topics, get_offset_ranges, read_range

# A broker that is known to be unresponsive must not delay the partitions of the others.
_RECHECK_TIMEOUT_MS = 250


class LogOffsets(NamedTuple):
    #: The readable offsets, which end at the first open transaction.
    ranges: dict[TopicPartition, range]
    #: The end offsets, with the records of and behind open transactions.
    high_watermarks: dict[TopicPartition, int]
    #: The partitions whose leader is missing or does not respond.
    unavailable: set[TopicPartition]
    topic_ids: dict[str, str]


class LogProbe(contextlib.ExitStack):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster
        with contextlib.ExitStack() as clients:
            self._admin = clients.enter_context(cluster.open_admin())
            # The smallest fetches, as it reads only single records.
            self._consumer = clients.enter_context(
                cluster.open_consumer(max_partition_fetch_bytes=1, fetch_max_wait_ms=1)
            )
            self.push(clients.pop_all())

    def query_offsets(
        self, topics: Sequence[str], unavailable: Collection[TopicPartition] = ()
    ) -> LogOffsets:
        """Query each leader apart. ``unavailable`` lists the partitions that failed last time."""
        leaders, topic_ids = describe_topics(self._admin, topics)
        ranges: dict[TopicPartition, range] = {}
        for leader in set(leaders.values()) - {-1}:
            partitions = [p for p in leaders if leaders[p] == leader]
            is_recheck = all(partition in unavailable for partition in partitions)
            timeout_ms = _RECHECK_TIMEOUT_MS if is_recheck else self._cluster.timeout_seconds * 1000
            with contextlib.suppress(errors.KafkaTimeoutError, NoLeaderError):
                ranges |= get_offset_ranges(self._consumer, partitions, timeout_ms)
        found = self._admin.list_partition_offsets(dict.fromkeys(ranges, OffsetSpec.LATEST))
        high_watermarks = {partition: each.offset for partition, each in found.items()}
        return LogOffsets(
            dict(sorted(ranges.items())), high_watermarks, leaders.keys() - ranges, topic_ids
        )

    def contains_position(
        self, partition: TopicPartition, position: PartitionPosition, offsets: range | None = None
    ) -> bool:
        """Return whether the log, which holds ``offsets``, is the one that ``position`` is in."""
        if offsets is None:
            offsets = get_offset_ranges(self._consumer, [partition])[partition]
        # A record that retention or compaction has removed cannot be compared, and passes.
        last = position.last_offset
        requested = range(last, last + 1) if last in offsets else range(0)
        batches = read_range(self._consumer, partition, requested)
        found = [PartitionPosition.from_record(records[0]) for records in batches]
        is_same_record = all(each[1:] == position[1:] for each in found)
        return position.next_offset <= offsets.stop and is_same_record


def iter_records(cluster: Cluster, partition: TopicPartition, offsets: range) -> Generator[Record]:
    with cluster.open_consumer() as consumer:
        for records in read_range(consumer, partition, offsets):
            yield from records
