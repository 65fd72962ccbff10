"""Clients for one cluster, with safe defaults.

kafka-python does not report outages and can hang after one, so a client that fails is closed, and
the next attempt creates a new one.
"""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.structs import MemberState

from streamsel.kafka.batches import install_fast_records
from streamsel.kafka.errors import (
    FatalKafkaError,
    MissingPermissionError,
    RetriableKafkaError,
    UnreachableClusterError,
)
from streamsel.kafka.network import create_network_client
from streamsel.kafka.options import parse_client_options
from streamsel.kafka.records import RecordTable

_DEFAULTS = {
    "bootstrap_timeout_ms": 5000,
    "client_id": "streamsel",
    "compression_type": "lz4",
    "fetch_max_bytes": 2**23,
    "fetch_max_wait_ms": 100,
    "heartbeat_interval_ms": 1000,
    "isolation_level": "read_committed",
    "max_partition_fetch_bytes": 2**21,
    # Whole fetches: a partly consumed one delays the request for the next.
    "max_poll_records": 10**6,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 1000,
    "request_timeout_ms": 10_000,
    "session_timeout_ms": 10_000,
}
_FATAL_ERRORS = (
    errors.AuthorizationError,
    errors.IncompatibleBrokerVersion,
    errors.InvalidConfigurationError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedCompressionTypeError,
    errors.UnsupportedSaslMechanismError,
)
#: What a commit raises during a rebalance or an outage.
RETRIABLE_COMMIT_ERRORS = (
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
    errors.RetriableError,
)


class Cluster:
    """The bootstrap servers, and the options of every client."""

    def __init__(self, servers: str, options: Mapping[str, Any] | None = None) -> None:
        self.servers = servers
        self.options = {**_DEFAULTS, **parse_client_options(options or {})}
        #: A request without a response for this long is an outage.
        self.timeout_seconds: float = self.options["request_timeout_ms"] / 1000

    @contextlib.contextmanager
    def open_admin(self) -> Iterator[KafkaAdminClient]:
        with self.translate_errors(), self._connect_client(KafkaAdminClient) as admin:
            yield admin

    @contextlib.contextmanager
    def open_consumer(self, **options: Any) -> Iterator[KafkaConsumer]:
        """Open a consumer with automatic commits and offset resets disabled."""
        fixed = {"enable_auto_commit": False, "auto_offset_reset": "none"}
        with self.translate_errors(options.get("group_id")):
            consumer = self._connect_client(KafkaConsumer, **{**fixed, **options})
            install_fast_records(consumer)
            try:
                yield consumer
            finally:
                consumer.close(timeout_ms=1000)

    @contextlib.contextmanager
    def open_producer(self) -> Iterator[KafkaProducer]:
        """Open a producer that discards unflushed records on exit."""
        batching = {
            "batch_size": 2**17,
            "linger_ms": 20,
            "max_block_ms": self.timeout_seconds * 1000,
        }
        with self.translate_errors():
            overrides = {name: self.options.get(name, value) for name, value in batching.items()}
            producer = self._connect_client(KafkaProducer, **overrides)
            try:
                yield producer
            finally:
                # In an outage close() raises, and leaves a thread that sends stale records later.
                producer._sender.force_close()
                with contextlib.suppress(errors.KafkaError):
                    producer.close(timeout=1)

    @contextlib.contextmanager
    def translate_errors(self, group: str | None = None) -> Iterator[None]:
        """Raise kafka-python's errors as `RetriableKafkaError` or `FatalKafkaError`."""
        try:
            yield
        except errors.TopicAuthorizationFailedError as error:
            # Other operations are wrapped in `require_permission`. A fetch names a set of topics.
            named = error.args[0] if error.args else "that is read"
            topics = ", ".join(map(repr, sorted(named))) if isinstance(named, set | list) else named
            raise MissingPermissionError("Read", f"topic {topics}") from error
        except errors.GroupAuthorizationFailedError as error:
            raise MissingPermissionError("Read", f"group {group!r}") from error
        except _FATAL_ERRORS as error:
            raise FatalKafkaError(
                f"Kafka at {self.servers} rejected the request: {error}"
            ) from error
        except errors.KafkaError as error:
            raise RetriableKafkaError(f"Kafka at {self.servers} is unavailable: {error}") from error

    def _connect_client(self, client: Any, **overrides: Any) -> Any:
        networks = []

        def create_network(**config: Any) -> KafkaNetClient:
            networks.append(create_network_client(**config))
            return networks[0]

        applicable = {
            key: value for key, value in self.options.items() if key in client.DEFAULT_CONFIG
        }
        with ConnectionErrorHandler() as handler:
            try:
                return client(
                    **{**applicable, **overrides},
                    bootstrap_servers=self.servers,
                    kafka_client=create_network,
                )
            except BaseException as error:
                for created in networks:  # A failed constructor leaves its thread and sockets.
                    created.close()
                if isinstance(error, errors.KafkaTimeoutError):
                    cause = handler.text or "no response"
                    raise UnreachableClusterError(
                        f"cannot reach Kafka at {self.servers}: {cause}"
                    ) from error
                raise


def poll_group(member: KafkaConsumer, timeout_ms: int) -> dict[TopicPartition, RecordTable]:
    """Poll as a member of a group."""
    polled: dict[TopicPartition, RecordTable] = member.poll(timeout_ms)
    if member.group_metadata().state != MemberState.STABLE:
        # kafka-python drops a join that a metadata change started, if it outlasts the poll.
        member._coordinator.request_rejoin()
    return polled


class ConnectionErrorHandler(logging.Handler):
    """Captures the cause of a failed connection, which kafka-python only logs."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to"):
            cause = record.getMessage().partition("failed: ")[2].partition(" (backoff")[0]
            if self.text and re.search("TimedOut|Timeout", cause):
                return  # The deadline ends the last attempt, which must not hide the real cause.
            self.text = cause
            if "disconnected" in self.text:
                self.text += (
                    " (brokers disconnect on wrong credentials or a wrong security_protocol)"
                )

    def __enter__(self) -> ConnectionErrorHandler:
        logging.getLogger("kafka.net.manager").addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("kafka.net.manager").removeHandler(self)
