"""A directory of published vocabularies: ``chi2.json``, and ``history/chi2.<version>.json``."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from streamsel.serialization.archive import write_atomically
from streamsel.serialization.retention import apply_retention

_RECENT_VERSION_COUNT = 10


class VocabularyHeader(msgspec.Struct):
    series: str
    version: int
    documents: int


class VocabularyDirectory:
    def __init__(self, path: Path, suffix: str = ".json") -> None:
        self._suffix = suffix
        self.path = path
        self._history = path / "history"

    def get_path(self, score: str, version: int | None = None) -> Path:
        name = quote(score, safe="")
        if version is None:
            return self.path / f"{name}{self._suffix}"
        return self._history / f"{name}.{version}{self._suffix}"

    def list_scores(self) -> list[str]:
        return sorted(unquote(file.stem) for file in self.path.glob(f"*{self._suffix}"))

    def list_versions(self, score: str) -> list[int]:
        """List the versions that are retained, newest first."""
        names = (file.stem.rpartition(".") for file in self._history.glob(f"*{self._suffix}"))
        versions = [int(n) for name, _, n in names if unquote(name) == score and n.isdecimal()]
        return sorted(versions, reverse=True)

    def read_headers(self) -> list[VocabularyHeader]:
        """Return the header of each current file that is readable."""
        headers = []
        for score in self.list_scores():
            with contextlib.suppress(msgspec.MsgspecError, ValueError):
                headers.append(
                    msgspec.json.decode(self.get_path(score).read_bytes(), type=VocabularyHeader)
                )
        return headers

    def write(self, payloads: Mapping[str, bytes], version: int) -> None:
        self._history.mkdir(parents=True, exist_ok=True)
        for score, data in payloads.items():
            write_atomically(self.get_path(score, version), data)
            write_atomically(self.get_path(score), data)
            apply_retention(
                [self.get_path(score, retained) for retained in self.list_versions(score)],
                _RECENT_VERSION_COUNT,
            )
