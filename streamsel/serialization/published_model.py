"""One version of a classifier, as the service publishes it to a topic and a directory."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamsel.errors import CorruptStateError
from streamsel.serialization.archive import pack_archive, unpack_archive
from streamsel.serialization.vocabulary_directory import VocabularyDirectory, VocabularyHeader

#: The stem of a model's file names, and the prefix of its record keys.
MODEL_NAME = "classifier"


class PublishedModel(NamedTuple):
    """Versions compare only within one ``series``. ``data`` is the exported classifier."""

    series: str
    version: int
    documents: int
    data: bytes

    def to_bytes(self) -> bytes:
        header = {"series": self.series, "version": self.version, "documents": self.documents}
        return pack_archive("published_model", {**header, "data": np.frombuffer(self.data, "u1")})

    @classmethod
    def from_bytes(cls, data: bytes) -> PublishedModel:
        """Raises `CorruptStateError` if ``data`` is not a result of `to_bytes`."""
        state = unpack_archive("published_model", data)
        try:
            header = msgspec.convert(state, VocabularyHeader)
            return cls(header.series, header.version, header.documents, state["data"].tobytes())
        except (AttributeError, KeyError, msgspec.ValidationError) as error:
            raise CorruptStateError(f"not a published model ({error!r})") from error


def open_model_directory(path: Path) -> VocabularyDirectory:
    """Return the directory of ``classifier.model`` and ``history/classifier.<version>.model``."""
    return VocabularyDirectory(path, suffix=".model")
