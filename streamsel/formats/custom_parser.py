"""Classify the exceptions of a user's decoder function as retriable or record-level."""

import errno
import re
import socket
from collections.abc import Callable

from streamsel.errors import RetriableError
from streamsel.formats.errors import InvalidRecordError, iter_causes

_TRANSIENT_ERRNOS = {
    *(errno.EAGAIN, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EADDRNOTAVAIL),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
}
# HTTP, database and cache clients define their own classes, which share only their names.
_TRANSIENT_CLASS_NAME = re.compile(
    "Connect|Timeout|Transport|Network|Unavailable|OperationalError|SSL|Retriable"
)
_TRANSIENT_STATUSES = (401, 403, 408, 429, *range(500, 600))


def call_parser(parse: Callable[[bytes], object], data: bytes) -> object:
    """Return ``parse(data)``. Raise `RetriableError` if it fails because of another system."""
    try:
        return parse(data)
    except RetriableError, ImportError, RecursionError:
        raise
    except Exception as error:
        # The exception's message may contain the record's text.
        message = f"the decoder raised {type(error).__name__}"
        if any(map(_is_transient, iter_causes(error))):
            raise RetriableError(message) from None
        raise InvalidRecordError("decoder_failed", message) from None


def _is_transient(error: BaseException) -> bool:
    response = getattr(error, "response", error)
    return (
        isinstance(error, socket.gaierror)
        or (isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS)
        or any(_TRANSIENT_CLASS_NAME.search(base.__name__) for base in type(error).__mro__)
        or any(
            getattr(response, name, None) in _TRANSIENT_STATUSES
            for name in ("status", "status_code", "http_status_code")
        )
    )
