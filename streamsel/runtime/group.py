"""The source of a stateless service: the partitions that a consumer group assigns to it."""

import collections
import contextlib
import time
from collections.abc import Mapping, Sequence

from kafka import TopicPartition, errors

from streamsel.kafka.cluster import Cluster
from streamsel.kafka.member import GroupMember
from streamsel.kafka.offsets import REFRESH_SECONDS
from streamsel.kafka.positions import PartitionPosition
from streamsel.kafka.topics import get_offset_ranges, list_partitions
from streamsel.runtime.sources import RecordBatch


class Rewind:
    """Reading has restarted at the committed offsets, so uncommitted work must be dropped."""


class GroupSource:
    """Returns the records of one partition at a time.

    Reading starts no earlier than the committed offsets of ``leading_group``, if there is one.
    With ``until_end``, it finishes at the end offsets that it finds when it first joins.
    """

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        group: str,
        until_end: bool = False,
        leading_group: str | None = None,
    ) -> None:
        self._until_end, self._has_reached_end = until_end, False
        self._end_offsets: dict[TopicPartition, int] | None = None
        self._cluster, self._topics, self._group = cluster, topics, group
        self._leading_group = leading_group
        self._clients = contextlib.ExitStack()
        self._member: GroupMember | None = None
        self._batches: collections.deque[RecordBatch] = collections.deque()
        self._probed_at = time.monotonic()

    @property
    def is_finished(self) -> bool:
        return self._has_reached_end and not self._batches

    @property
    def has_backlog(self) -> bool:
        return self._member is not None and self._member.has_backlog

    def poll(self) -> RecordBatch | Rewind | None:
        if self._batches:
            return self._batches.popleft()
        with self._cluster.translate_errors(self._group):
            if self._member is None:
                self._member = self._join_group()
                return Rewind()
            if (polled := self._member.poll()) is None:
                self._member.rewind_partitions(self._read_leading_offsets())
                return Rewind()
            if not polled and time.monotonic() > self._probed_at + REFRESH_SECONDS:
                # A poll returns nothing both in an outage and on an idle topic.
                list_partitions(self._admin, self._topics)
                self._probed_at = time.monotonic()
        for partition, records in polled.items():
            last = PartitionPosition.from_record(records[-1])
            position = last.advance_to(self._member.get_position(partition))
            self._batches.append(RecordBatch(records, {partition: position}))
        if self._end_offsets is not None:
            self._has_reached_end = self._member.has_reached(self._end_offsets)
        return self._batches.popleft() if self._batches else None

    def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        if self._member:
            with self._cluster.translate_errors(self._group):
                self._member.commit_offsets(offsets)

    def close(self) -> None:
        self._member, self._has_reached_end = None, False
        self._batches.clear()
        self._clients.close()

    def _read_leading_offsets(self) -> dict[TopicPartition, int]:
        if self._leading_group is None:
            return {}
        # Only an optimisation, so a worker needs no permission on that group.
        with contextlib.suppress(errors.GroupAuthorizationFailedError):
            (offsets,) = self._admin.list_group_offsets(self._leading_group).values()
            return {partition: each.offset for partition, each in offsets.items()}
        return {}

    def _join_group(self) -> GroupMember:
        self._admin = self._clients.enter_context(self._cluster.open_admin())
        partitions = list_partitions(self._admin, self._topics)
        if self._until_end and self._end_offsets is None:
            with self._cluster.open_consumer() as reader:
                ranges = get_offset_ranges(reader, partitions)
            self._end_offsets = {partition: offsets.stop for partition, offsets in ranges.items()}
        # The group discovers new partitions through metadata refreshes.
        consumer = self._cluster.open_consumer(group_id=self._group, metadata_max_age_ms=5000)
        return GroupMember(self._clients.enter_context(consumer), self._topics)
