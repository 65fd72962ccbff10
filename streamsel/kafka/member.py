"""A member of a consumer group of workers or predictors."""

import contextlib
import threading
from collections.abc import Mapping, Sequence

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition, errors
from kafka.structs import OffsetAndMetadata

from streamsel.kafka.cluster import RETRIABLE_COMMIT_ERRORS, poll_group
from streamsel.kafka.records import RecordTable
from streamsel.kafka.topics import get_offset_ranges

_BACKLOG_RECORDS = 1000


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """Reads its assigned partitions, which the caller rewinds after a rebalance."""

    def __init__(self, consumer: KafkaConsumer, topics: Sequence[str]) -> None:
        self._consumer = consumer
        self._last_offsets: dict[TopicPartition, int] = {}
        self._rebalanced = threading.Event()
        self._is_assigned = False
        consumer.subscribe(list(topics), listener=self)

    def on_partitions_assigned(self, assigned: object) -> None:
        self._is_assigned = True
        self._rebalanced.set()

    def on_partitions_revoked(self, revoked: object) -> None:
        self._is_assigned = False
        self._rebalanced.set()

    def poll(self) -> Mapping[TopicPartition, RecordTable] | None:
        """Return the next records, or ``None`` if `rewind_partitions` has to be called."""
        try:
            polled = poll_group(self._consumer, 250)
            if not self._rebalanced.is_set():
                self._last_offsets = {p: records[-1].offset for p, records in polled.items()}
                return polled
        except errors.NoOffsetForPartitionError, errors.OffsetOutOfRangeError:
            pass
        return None

    def rewind_partitions(self, min_offsets: Mapping[TopicPartition, int]) -> None:
        """Seek to the committed offsets, or to ``min_offsets`` where those are higher."""
        self._rebalanced.clear()
        for partition, offsets in get_offset_ranges(
            self._consumer, list(self._consumer.assignment())
        ).items():
            committed = self._consumer.committed(partition, timeout_ms=10_000)
            candidates = (committed or 0, min_offsets.get(partition, 0))
            start = max(offsets.start, *(each * (each <= offsets.stop) for each in candidates))
            with contextlib.suppress(ValueError, KeyError):  # Revoked; the next poll rewinds again.
                self._consumer.seek(partition, start)

    @property
    def has_backlog(self) -> bool:
        """Whether the last poll left a backlog."""
        with contextlib.suppress(errors.KafkaError, KeyError):
            return any(
                (self._consumer.highwater(p) or 0) > end + _BACKLOG_RECORDS
                for p, end in self._last_offsets.items()
            )
        return False

    def get_position(self, partition: TopicPartition) -> int:
        """Return the next offset, past transaction markers too, or 0 if it is unknown."""
        position = None
        with contextlib.suppress(errors.KafkaError, KeyError):
            position = self._consumer.position(partition, 1000)
        return 0 if self._rebalanced.is_set() else position or 0

    def has_reached(self, end_offsets: Mapping[TopicPartition, int]) -> bool:
        """Return whether every assigned partition has been read up to its end offset."""
        has_reached = all(
            self.get_position(partition) >= end_offsets.get(partition, 0)
            for partition in self._consumer.assignment()
        )
        return has_reached and self._is_assigned and not self._rebalanced.is_set()

    def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Ignores a failed commit: the records are read again, and the aggregator drops them."""
        with contextlib.suppress(*RETRIABLE_COMMIT_ERRORS):
            self._consumer.commit({p: OffsetAndMetadata(o, "", -1) for p, o in offsets.items()})
