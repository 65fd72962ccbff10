"""kafka-python's network client, with larger reads, fewer waits and no creation of topics."""

import functools
import ssl
from collections.abc import Callable
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

# kafka-python reads 4 KiB at a time, and then waits for the GIL each time.
_READ_BYTES = 2**20
_NO_DATA_ERRORS = (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def create_network_client(**config: Any) -> KafkaNetClient:
    selector = NetworkSelector(**config)
    client = KafkaNetClient(selector, _ConnectionManager(selector, **config))
    # kafka-python ignores the public option, and would create a mistyped topic.
    client.cluster.config["allow_auto_create_topics"] = False
    for name in ("add_topic", "set_topics"):
        setattr(client.cluster, name, _skip_backoff(client.cluster, getattr(client.cluster, name)))
    return client


def _skip_backoff(metadata: Any, add_topics: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The first request for a topic's metadata is no retry, but kafka-python would wait 0.1 s."""

    def add_without_backoff(topics: Any) -> Any:
        if not metadata._topics.issuperset([topics] if isinstance(topics, str) else topics):
            metadata._last_refresh_ms = 0
        return add_topics(topics)

    return add_without_backoff


class _ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    async def _build_transport(self, *arguments: Any, **options: Any) -> Any:
        transport = await super()._build_transport(*arguments, **options)
        transport._sock_recv = functools.partial(_receive_available, transport._sock)
        return transport


def _receive_available(connection: Any) -> tuple[bytes, Exception | None]:
    """Return what a non-blocking socket has received, or else the error that ended it."""
    parts, cause = [], "socket disconnected"
    try:
        while data := connection.recv(_READ_BYTES):
            parts.append(data)
    except _NO_DATA_ERRORS:
        return b"".join(parts), None
    except OSError as error:
        cause = str(error)
    # A last response, such as a refusal, is delivered. The next read then finds the end again.
    return b"".join(parts), None if parts else KafkaConnectionError(cause)
