"""The parameters of a follower: their validation and their stored form."""

import dataclasses
import os
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from streamsel.errors import SettingError
from streamsel.estimators.credentials import get_public_options, remove_url_credentials
from streamsel.settings import require_count


@dataclasses.dataclass(frozen=True, repr=False)
class FollowerSource:
    bootstrap_servers: str | list[str] | None
    topic: str | None
    path: str | os.PathLike[str] | None
    url: str | None
    #: The name under which the source publishes the value.
    score: str
    version: int | None
    kafka: Mapping[str, Any] | None
    split: Callable[[str], Iterable[str]] | None

    def __post_init__(self) -> None:
        locations = [self.bootstrap_servers, self.path, self.url]
        if locations.count(None) != 2 or (self.topic is None) != (self.bootstrap_servers is None):
            raise ValueError("a Follower takes one of: bootstrap_servers with topic, path, url")
        if self.url is not None and not _is_http_url(self.url):
            # The value is not quoted: the password in a malformed URL cannot be located.
            raise ValueError(
                "url must be an http:// or https:// address, with any password percent-encoded"
            )
        if not isinstance(self.score, str):
            raise SettingError("score", "a score's name", self.score)
        if self.version is not None:
            require_count("version", self.version)
        if self.kafka:
            from streamsel.kafka.options import parse_client_options

            object.__setattr__(self, "kafka", parse_client_options(self.kafka))

    def resolve_path(self) -> FollowerSource:
        """Return a source that does not depend on later changes of the working directory."""
        if self.path is None:
            return self
        return dataclasses.replace(self, path=Path(self.path).absolute())

    def to_state(self) -> dict[str, Any]:
        """Return the parameters that are data and not secret, as JSON values."""
        return {
            "bootstrap_servers": self.bootstrap_servers,
            "topic": self.topic,
            "path": None if self.path is None else os.fspath(self.path),
            "url": self.url and remove_url_credentials(self.url),
            "score": self.score,
            "version": self.version,
            "kafka": self.kafka and get_public_options(self.kafka),
        }

    def list_secrets(self) -> list[str]:
        """List the Kafka options that `to_state` omits, and ``"url"`` if it shortens that."""
        state = self.to_state()
        names = [name for name in self.kafka or () if name not in state["kafka"]]
        return names if state["url"] == self.url else [*names, "url"]


def _is_http_url(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
