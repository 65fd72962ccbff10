"""Separate a `Follower`'s credentials from the arguments that may be stored or displayed."""

import base64
import os
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any

# Any other query parameter can be a token or the signature of a presigned URL.
_PUBLIC_QUERY_PARAMETERS = ("score", "version")


def remove_url_credentials(url: str) -> str:
    """Return ``url`` without its user, its password and its unknown query parameters.

    >>> remove_url_credentials("https://jo:1234@example.org/v.json?token=1234&score=ig")
    'https://example.org/v.json?score=ig'
    """
    address, _, query = url.partition("?")
    scheme, separator, location = address.rpartition("://")
    host, slash, path = location.partition("/")
    parameters = [
        parameter
        for parameter in query.split("&")
        if parameter.partition("=")[0] in _PUBLIC_QUERY_PARAMETERS
    ]
    address = scheme + separator + host.rpartition("@")[2] + slash + path
    return f"{address}?{'&'.join(parameters)}" if parameters else address


def get_authorization_header(url: urllib.parse.SplitResult) -> str | None:
    """Return the Basic authorization for the user and password in ``url``, if it has any."""
    if url.username is None:
        return None
    pair = urllib.parse.unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return f"Basic {base64.b64encode(pair).decode()}"


def get_public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the Kafka options that are plain data.

    `parse_client_options` gives passwords a subclass of ``str``. Any other object, such as a token
    provider or an SSL context, can contain a secret too.
    """
    return {name: value for name, value in options.items() if _is_plain_data(value)}


def _is_plain_data(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain_data, value))
    return value is None or type(value) is str or isinstance(value, int | float)


def read_environment_options(names: Iterable[str]) -> dict[str, str]:
    """Return the named Kafka options from the variables that the command line reads too."""
    values = {name: os.environ.get(f"STREAMSEL_KAFKA_{name.upper()}") for name in names}
    return {name: value for name, value in values.items() if value}
