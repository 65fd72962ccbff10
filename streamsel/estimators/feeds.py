"""Feeds of published vocabularies and models, from files and over HTTP.

A feed is a generator. It yields lists of new payloads, and an empty list whenever it has
reached the end of its source. It raises when the source fails, and is then restarted.
"""

import email.utils
import http.client
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Generator, Iterable
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsel.errors import WrongSourceError
from streamsel.estimators.credentials import get_authorization_header, remove_url_credentials
from streamsel.serialization.vocabulary_directory import VocabularyDirectory

DEFAULT_SCORE = "chi2"
_FILE_POLL_SECONDS, _HTTP_POLL_SECONDS, _HTTP_TIMEOUT_SECONDS = 0.2, 1.0, 10.0
_MAX_ERROR_BODY_BYTES = 2**16


class Payload(NamedTuple):
    """A vocabulary's JSON or a model's archive, and when it was published."""

    data: bytes
    time: float


type Feed = Generator[list[Payload]]


class _UnknownScoreResponse(msgspec.Struct):
    scores: list[str]


def require_score(score: str, published_scores: Iterable[str]) -> None:
    """Raise if a source publishes other scores only. One that publishes none may be starting."""
    other_scores = set()
    for published_score in published_scores:
        if published_score == score:
            return
        other_scores.add(published_score)
    if other_scores:
        raise WrongSourceError(
            f"score={score!r} is not published by this source, which has {sorted(other_scores)}"
        )


def find_vocabulary_file(path: Path, score: str, version: int | None) -> Path:
    """Resolve a vocabulary's file, or a service's state directory."""
    if path.is_dir():
        directory = VocabularyDirectory(path / "vocabulary")
        path = directory.get_path(score)
        if not path.exists():
            require_score(score, directory.list_scores())
    return find_versioned_file(path, VocabularyDirectory(path.parent), version)


def find_versioned_file(file: Path, directory: VocabularyDirectory, version: int | None) -> Path:
    """Return that version of ``file`` if ``directory`` retains it, and otherwise ``file``."""
    versioned_file = directory.get_path(urllib.parse.unquote(file.stem), version)
    return versioned_file if version is not None and versioned_file.exists() else file


def poll_file(find_file: Callable[[], Path]) -> Feed:
    """Yield the content of a file whenever it changes."""
    last_signature = None
    while True:
        with find_file().open("rb") as opened:
            status = os.fstat(opened.fileno())
            signature = (status.st_ino, status.st_mtime_ns, status.st_size)
            data = None if signature == last_signature else opened.read()
        if data is not None:
            last_signature = signature
            yield [Payload(data, status.st_mtime)]
        yield []
        time.sleep(_FILE_POLL_SECONDS)


def poll_url(url: str, score: str, version: int | None) -> Feed:
    """Poll a service's ``/vocabulary``, or any server that has the JSON."""
    parts = urllib.parse.urlsplit(url)
    parameters = {"score": None if score == DEFAULT_SCORE else score, "version": version}
    query = urllib.parse.urlencode(
        {name: value for name, value in parameters.items() if value is not None}
    )
    path = parts.path if parts.path.strip("/") else "/vocabulary"
    query = "&".join(filter(None, [parts.query, query]))
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, query=query).geturl()
    headers: dict[str, str] = {}
    while True:
        try:
            request = urllib.request.Request(url, headers=headers)
            if authorization := get_authorization_header(parts):
                request.add_unredirected_header("Authorization", authorization)
            with urllib.request.urlopen(request, timeout=_HTTP_TIMEOUT_SECONDS) as response:
                data, response_headers = response.read(), response.headers
        except http.client.InvalidURL, UnicodeError:  # Their messages quote the query.
            raise ValueError(f"url={remove_url_credentials(url)!r} is not a valid URL") from None
        except urllib.error.HTTPError as error:
            with error:
                if error.code == HTTPStatus.NOT_FOUND:
                    require_score(score, _parse_scores(error.read(_MAX_ERROR_BODY_BYTES)))
            if error.code != HTTPStatus.NOT_MODIFIED:
                raise
        else:
            validators = {
                "If-None-Match": response_headers["ETag"],
                "If-Modified-Since": response_headers["Last-Modified"],
            }
            # Last-Modified has a resolution of one second, so prefer the ETag.
            headers = dict([item for item in validators.items() if item[1]][:1])
            modified = email.utils.parsedate_tz(response_headers["Last-Modified"])
            yield [Payload(data, email.utils.mktime_tz(modified) if modified else time.time())]
        yield []
        time.sleep(_HTTP_POLL_SECONDS)


def _parse_scores(body: bytes) -> list[str]:
    """Return the scores that a service lists in its response to an unknown one."""
    try:
        return msgspec.json.decode(body, type=_UnknownScoreResponse).scores
    except msgspec.MsgspecError, RecursionError, UnicodeError:
        return []
