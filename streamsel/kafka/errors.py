"""Kafka exceptions, classified as retriable or fatal."""

import contextlib
from collections.abc import Iterator

from kafka import errors

from streamsel.errors import RetriableError, StreamselError


class RetriableKafkaError(RetriableError):
    """The broker is unavailable or busy. The same request may succeed later."""


class UnreachableClusterError(RetriableKafkaError):
    """No bootstrap server accepted a connection. The address or the credentials may be wrong."""


class FatalKafkaError(StreamselError):
    """The broker rejects the request until a setting or a permission changes."""


class MissingPermissionError(FatalKafkaError):
    """The broker's access control lists lack a grant."""

    def __init__(self, operation: str, resource: str) -> None:
        super().__init__(operation, resource)

    def __str__(self) -> str:
        return "Kafka denied the request: grant {} on {}".format(*self.args)


class GapError(StreamselError):
    """A partition's log does not continue at the checkpointed offset."""


@contextlib.contextmanager
def require_permission(operation: str, topic: str) -> Iterator[None]:
    """Report a denial in the block as the lack of ``operation`` on ``topic``."""
    try:
        yield
    except (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError) as error:
        raise MissingPermissionError(operation, f"topic {topic!r}") from error
