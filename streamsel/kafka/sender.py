"""Write records and wait for their acknowledgement."""

import contextlib
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaProducer, errors

from streamsel._numba.arrays import Ints
from streamsel.kafka import bulk_writing
from streamsel.kafka.bulk_writing import ByteColumn
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import MissingPermissionError


class Message(NamedTuple):
    topic: str
    value: bytes | None
    key: bytes | None = None
    partition: int | None = None


class Sender:
    """A producer that connects on first use, and reconnects after a failure."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._clients = contextlib.ExitStack()
        self._producer: KafkaProducer | None = None
        self._current_topic = ""
        self._last_partition, self._last_timestamp = random.randrange(2**31), 0

    def send_messages(self, messages: Iterable[Message]) -> None:
        """Return once all are acknowledged. After an error, a prefix may have been written."""
        with self._use_producer() as producer:
            sent = []
            for topic, value, key, partition in messages:
                self._current_topic = topic
                sent.append((topic, producer.send(topic, value, key, partition=partition)))
            producer.flush(self.cluster.timeout_seconds)
            for topic, future in sent:
                self._current_topic = topic
                future.get(self.cluster.timeout_seconds)

    def send_values(
        self,
        topic: str,
        values: Sequence[bytes],
        keys: Sequence[bytes] | None = None,
        timestamps: Ints | None = None,
    ) -> None:
        """Like `send_messages`, for many records of one topic, and many times faster.

        ``timestamps`` ascend, in milliseconds; by default all are now. Without ``keys``, the
        records of each timestamp go to the next partition, so a merge by time restores their order.
        """
        if not values:
            return
        if timestamps is None:
            timestamps = np.full(len(values), time.time_ns() // 10**6)
        with self._use_producer() as producer:
            self._current_topic = topic
            futures: list[Any]
            if bulk_writing.supports_bulk_writing(producer):
                futures = self._queue_values(producer, topic, values, keys, timestamps)
            else:
                rows = zip(values, keys or repeat(None), timestamps.tolist(), strict=False)
                futures = [producer.send(topic, v, k, timestamp_ms=t) for v, k, t in rows]
            for future in futures:
                future.get(self.cluster.timeout_seconds)

    def close(self) -> None:
        self._producer = None
        self._clients.close()

    def _queue_values(
        self,
        producer: KafkaProducer,
        topic: str,
        values: Sequence[bytes],
        keys: Sequence[bytes] | None,
        timestamps: Ints,
    ) -> list[bulk_writing.QueuedBatch]:
        partition_count = len(producer.partitions_for(topic))
        if keys is None:
            key_column = ByteColumn.from_nulls(len(values))
            steps = np.diff(timestamps, prepend=self._last_timestamp) != 0
            partitions = (self._last_partition + steps.cumsum()) % partition_count
            self._last_partition, self._last_timestamp = partitions[-1], timestamps[-1]
        else:
            key_column = ByteColumn.from_items(keys)
            partitions = bulk_writing.assign_partitions(key_column, partition_count)
        return bulk_writing.queue_records(
            producer, topic, key_column, ByteColumn.from_items(values), timestamps, partitions
        )

    @contextlib.contextmanager
    def _use_producer(self) -> Iterator[KafkaProducer]:
        try:
            with self.cluster.translate_errors():
                if self._producer is None:
                    self._producer = self._clients.enter_context(self.cluster.open_producer())
                producer = self._producer
                try:
                    yield producer
                except errors.KafkaError as error:
                    self._raise_if_denied(producer, error)
                    raise
        except BaseException:
            self.close()
            raise

    def _raise_if_denied(self, producer: KafkaProducer, error: Exception) -> None:
        # A denied request for a producer id is named only in the text of a generic error.
        cause = getattr(producer._transaction_manager, "last_error", None) or error
        if errors.ClusterAuthorizationFailedError.__name__ in str(cause):
            raise MissingPermissionError("IdempotentWrite", "the cluster") from error
        if isinstance(cause, errors.TopicAuthorizationFailedError):
            raise MissingPermissionError("Write", f"topic {self._current_topic!r}") from error
