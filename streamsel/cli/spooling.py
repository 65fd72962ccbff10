"""Holds documents on disk, so that they can be shuffled in a fraction of their memory."""

import itertools
import pickle
import random
from collections.abc import Iterable, Iterator
from typing import IO

from streamsel.documents import Document

# In characters or features, with an allowance for each document's objects.
_MAX_BUFFERED_SIZE, _DOCUMENT_OVERHEAD = 2**25, 200
_BUCKET_COUNT = 256


class DocumentSpool:
    """Returns its documents in their order, or in a seeded random one with corrections last.

    ``file`` is a private temporary file. It is written only once the buffer is full.
    """

    def __init__(self, file: IO[bytes], shuffle: bool) -> None:
        self._file, self._shuffle, self._random = file, shuffle, random.Random(0)
        self._buffer: list[Document] = []
        self._buffered_size = 0
        # By bucket: the offsets of its pickled lists. The last bucket keeps the documents' order.
        self._offsets: list[list[int]] = [[] for _ in range(_BUCKET_COUNT + 1)]

    def add_documents(self, documents: Iterable[Document]) -> None:
        for document in documents:
            self._buffer.append(document)
            self._buffered_size += len(document.content) + _DOCUMENT_OVERHEAD
            if self._buffered_size > _MAX_BUFFERED_SIZE:
                self._flush_buffer()

    def _take_buffer(self) -> tuple[list[Document], list[Document]]:
        """Empty the buffer. Return the shuffled documents, and those that keep their order."""
        documents, self._buffer, self._buffered_size = self._buffer, [], 0
        if not self._shuffle:
            return [], documents
        shuffled = [document for document in documents if document.previous_label is None]
        self._random.shuffle(shuffled)
        return shuffled, [document for document in documents if document.previous_label is not None]

    def _flush_buffer(self) -> None:
        shuffled, ordered = self._take_buffer()
        parts = [shuffled[bucket::_BUCKET_COUNT] for bucket in range(_BUCKET_COUNT)]
        self._random.shuffle(parts)  # A buffer of long documents does not reach every bucket.
        for offsets, part in zip(self._offsets, [*parts, ordered], strict=True):
            if part:
                offsets.append(self._file.tell())
                pickle.dump(part, self._file)

    def _read_part(self, offset: int) -> list[Document]:
        self._file.seek(offset)
        part: list[Document] = pickle.load(self._file)
        return part

    def iter_documents(self) -> Iterator[Document]:
        """Yield all documents, once."""
        if not any(self._offsets):
            yield from itertools.chain(*self._take_buffer())
            return
        self._flush_buffer()
        for offsets in self._offsets[:-1]:
            documents = list(itertools.chain.from_iterable(map(self._read_part, offsets)))
            self._random.shuffle(documents)
            yield from documents
        yield from itertools.chain.from_iterable(map(self._read_part, self._offsets[-1]))
