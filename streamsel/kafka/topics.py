"""Describe and create topics, and read an offset range of one partition."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.admin import ConfigResource

from streamsel.kafka.errors import (
    FatalKafkaError,
    MissingPermissionError,
    RetriableKafkaError,
    UnreachableClusterError,
    require_permission,
)
from streamsel.kafka.records import RecordTable
from streamsel.retry import retry_until_available

log = logging.getLogger(__name__)

_CREATION_SECONDS = 5.0
# Only closed segments are compacted, so they are kept small.
_COMPACTED_CONFIG = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0.1",
    "segment.bytes": str(2**25),
    "segment.ms": "3600000",
}
# How managed services refuse a topic config or a replication factor.
_POLICY_ERRORS = (
    errors.IncompatibleBrokerVersion,
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.InvalidRequestError,
    errors.PolicyViolationError,
)


class MissingTopicError(RetriableKafkaError):
    """A topic does not exist, or the broker is still starting."""


class NoLeaderError(RetriableKafkaError):
    """A partition has no known leader."""


def raise_if_mistyped(error: Exception) -> None:
    """An ``on_error`` for a first start, at which these errors suggest a wrong setting."""
    if isinstance(error, MissingTopicError | UnreachableClusterError):
        raise error


class TopicMetadata(NamedTuple):
    #: The broker that leads each partition, or -1 if none does.
    leaders: dict[TopicPartition, int]
    #: The id of each topic, which a recreation changes. Brokers have them from Kafka 2.8.
    topic_ids: dict[str, str]


def describe_topics(admin: KafkaAdminClient, topics: Iterable[str]) -> TopicMetadata:
    leaders, topic_ids = {}, {}
    for topic in admin.describe_topics(list(topics)):
        name, error = topic["name"], errors.for_code(topic["error_code"])
        if error is errors.UnknownTopicOrPartitionError:
            raise MissingTopicError(f"the topic {name!r} does not exist")
        if error is errors.TopicAuthorizationFailedError:
            raise MissingPermissionError(
                "Read or Write (either implies Describe)", f"topic {name!r}"
            )
        if error is not errors.NoError:
            raise error(f"topic {name!r}")
        for partition in topic["partitions"]:
            leaders[TopicPartition(name, partition["partition_index"])] = partition["leader_id"]
        if (topic_id := str(topic.get("topic_id") or "")).strip("0-"):
            topic_ids[name] = topic_id
    return TopicMetadata(dict(sorted(leaders.items())), topic_ids)


def list_partitions(admin: KafkaAdminClient, topics: Iterable[str]) -> list[TopicPartition]:
    return list(describe_topics(admin, topics).leaders)


def ensure_topic(
    admin: KafkaAdminClient, name: str, config: Mapping[str, str] | None = None, partitions: int = 1
) -> bool:
    """Create a topic unless it exists, and return whether it was missing."""

    def create_if_missing() -> bool:
        with contextlib.suppress(MissingTopicError):
            list_partitions(admin, [name])
            return False
        with require_permission("Create", name):
            _create_topic(admin, name, config or {}, partitions)
        admin.wait_for_topics([name])
        return True

    # TopicAlreadyExistsError means that the topic is still being created or deleted.
    return retry_until_available(
        create_if_missing,
        retry_on=errors.TopicAlreadyExistsError,
        timeout_seconds=_CREATION_SECONDS,
    )


def _create_topic(
    admin: KafkaAdminClient, name: str, config: Mapping[str, str], partitions: int
) -> None:
    """Create a topic with as much of ``config`` as the cluster's policy allows."""
    required = {key: value for key, value in config.items() if key == "cleanup.policy"}
    configs = [config] if required == config else [config, required]
    # describe_cluster raises KeyError on a broker that has only version 0 of that request.
    broker_ids = [broker.node_id for broker in admin._manager.cluster.brokers()]
    replicas = _get_replication_factor(admin, broker_ids)
    if replicas > len(broker_ids):
        raise RetriableKafkaError(
            f"cannot create {name!r} with {replicas} replicas on {len(broker_ids)} live brokers"
        )
    refusal = None
    # -1 leaves the factor to the broker, from Kafka 2.4.
    for factor, configs_tried in itertools.product([replicas, -1], configs):
        topic = {"num_partitions": partitions, "replication_factor": factor}
        try:
            admin.create_topics({name: {**topic, "configs": configs_tried}})
        except _POLICY_ERRORS as error:
            refusal = refusal or error
        else:
            return
    raise FatalKafkaError(
        f"cannot create the topic {name!r}: {refusal}. Create it with the configs {required}"
    )


def _get_replication_factor(admin: KafkaAdminClient, broker_ids: list[int]) -> int:
    """Return the cluster's default, unless that is Kafka's built-in 1 or cannot be read."""
    default = _read_config(admin, "broker", str(broker_ids[0]), "default.replication.factor")
    return int(default) if default and int(default) > 1 else min(3, len(broker_ids))


def _read_config(admin: KafkaAdminClient, kind: str, name: str, key: str) -> str | None:
    """Return a config of a topic or a broker, or ``None`` if the cluster does not show it."""
    try:
        found = admin.describe_configs([ConfigResource(kind, name, [key])], config_filter="all")
    except errors.BrokerResponseError, errors.IncompatibleBrokerVersion:
        return None
    value: str | None = found.get(kind, {}).get(name, {}).get(key, {}).get("value")
    return value


def get_cleanup_policy(admin: KafkaAdminClient, topic: str, grant: str = "DescribeConfigs") -> str:
    """Return a topic's ``cleanup.policy``. If it cannot be read, logs that and returns ``""``."""
    if (policy := _read_config(admin, "topic", topic, "cleanup.policy")) is None:
        log.warning("cannot check cleanup.policy: grant %s on topic %r", grant, topic)
    return policy or ""


def ensure_compacted_topic(admin: KafkaAdminClient, name: str) -> None:
    if ensure_topic(admin, name, _COMPACTED_CONFIG):
        return
    # A consumer may have auto-created the topic, with a retention that would empty it.
    if "delete" not in get_cleanup_policy(admin, name, "AlterConfigs or DescribeConfigs"):
        return
    for config in (_COMPACTED_CONFIG, {"cleanup.policy": "compact"}):
        with contextlib.suppress(errors.BrokerResponseError):
            admin.alter_configs([ConfigResource("topic", name, config)])
        if get_cleanup_policy(admin, name) == "compact":
            return
    log.warning(
        "retention will delete the records of %r: set cleanup.policy=compact, or grant "
        "AlterConfigs on topic %r",
        name,
        name,
    )


def get_offset_ranges(
    consumer: KafkaConsumer, partitions: list[TopicPartition], timeout_ms: float | None = None
) -> dict[TopicPartition, range]:
    """Return the offsets that each partition holds."""

    def query_ranges() -> dict[TopicPartition, range]:
        try:
            starts = consumer.beginning_offsets(partitions, timeout_ms)
            stops = consumer.end_offsets(partitions, timeout_ms)
            return {p: range(starts[p], stops[p]) for p in partitions}
        except KeyError:  # kafka-python omits a partition whose leader it does not know yet.
            raise NoLeaderError(f"a partition of {partitions[0].topic!r} has no leader") from None

    return retry_until_available(query_ranges, retry_on=NoLeaderError, timeout_seconds=1.0)


def read_range(
    consumer: KafkaConsumer, partition: TopicPartition, offsets: range
) -> Iterator[RecordTable]:
    """Yield the records at these offsets, which the broker is known to have, fetch by fetch."""
    consumer.assign([partition])
    consumer.seek(partition, offsets.start)
    position, advanced_at = offsets.start, time.monotonic()
    while position < offsets.stop:
        records = consumer.poll(200).get(partition)
        if records and (records := records[: records.offsets.searchsorted(offsets.stop)]):
            yield records
        if (new_position := consumer.position(partition, 1000) or 0) > position:
            position, advanced_at = new_position, time.monotonic()
        elif time.monotonic() - advanced_at > consumer.config["request_timeout_ms"] / 1000:
            raise RetriableKafkaError(f"timed out fetching {format_partition(partition)}")


def iter_tails(offsets: range, first_length: int) -> Iterator[range]:
    """Yield ever longer tails of ``offsets``, the last of which is all of them."""
    while first_length < len(offsets):
        yield offsets[-first_length:]
        first_length *= 8
    yield offsets


def format_partition(partition: TopicPartition) -> str:
    return f"partition {partition.partition} of {partition.topic!r}"
