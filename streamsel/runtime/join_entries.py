"""What a join knows about an id: as an object, and for many ids as columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.document_columns import DocumentColumns
from streamsel.documents import Document, Labels
from streamsel.formats.byte_arrays import ByteArray, get_sizes, pack_bytes, wrap_bytes
from streamsel.formats.document_json import decode_document, encode_document
from streamsel.text.column import TextColumn, wrap_integers

#: The columns of `JoinEntries.numbers`, in their stored order. A missing value is NaN.
#: The timestamp is that of the document's record, or else of the label's.
TIMESTAMP, LABEL_TIMESTAMP, WEIGHT, TIME, IS_JSON = range(NUMBER_COUNT := 5)
#: How much the numbers of pending documents and labels change, among the entries of a timestamp.
PENDING_CHANGE = np.dtype([("timestamp", "<f8"), ("documents", "i1"), ("labels", "i1")])


class JoinEntry(NamedTuple):
    """It has a document, a label, both or, after a retraction, neither."""

    id: bytes
    #: A text as UTF-8, or any other content as JSON.
    content: bytes | None
    #: A label as JSON.
    label: bytes | None
    timestamp: float
    label_timestamp: float
    weight: float
    time: float
    is_json: float

    @classmethod
    def from_document(cls, document: Document, timestamp: float, is_label: bool) -> JoinEntry:
        """With ``is_label``, ``document`` stands for its label, and the entry has no content."""
        content, is_json = (None, False) if is_label else _encode_content(document.content)
        time = math.nan if document.time is None else document.time
        encoded = encode_id(document.id), content, encode_label(document.label)
        return cls(*encoded, timestamp, math.nan, document.weight, time, is_json)

    def to_document(self, label: Labels, previous_label: Labels, is_late: bool) -> Document:
        data, time = self.content or b"", None if math.isnan(self.time) else self.time
        content = decode_document(data).content if self.is_json else data.decode()
        id = self.id.decode(errors="surrogatepass")
        return Document(content, label, self.weight, time, previous_label, id, None, is_late)

    def list_pending_changes(self, replaced: JoinEntry | None) -> Array:
        """Return the `PENDING_CHANGE` items for storing this entry in place of ``replaced``."""
        changes = [
            (entry.timestamp, sign * (entry.label is None), sign * (entry.content is None))
            for entry, sign in ((self, 1), (replaced, -1))
            if entry and (entry.content is None) != (entry.label is None)
        ]
        return np.array(changes, PENDING_CHANGE)


class JoinEntries(NamedTuple):
    """The columns of some `JoinEntry` objects."""

    ids: ByteArray
    contents: ByteArray
    labels: ByteArray
    numbers: Floats

    @classmethod
    def from_entries(cls, entries: Iterable[JoinEntry]) -> JoinEntries:
        ids, contents, labels, *numbers = zip(*entries, strict=True)
        arrays = pack_bytes(ids), pack_bytes(contents), pack_bytes(labels)
        return cls(*arrays, np.array(numbers, float).T.copy())

    @classmethod
    def from_documents(
        cls, documents: Sequence[Document], timestamps: Floats, is_label: Array
    ) -> JoinEntries:
        if not (isinstance(documents, DocumentColumns) and isinstance(documents.ids, TextColumn)):
            columns = documents, timestamps.tolist(), is_label.tolist()
            return cls.from_entries(map(JoinEntry.from_document, *columns))
        numbers = np.zeros((len(documents), NUMBER_COUNT))
        numbers[:, TIMESTAMP], numbers[:, LABEL_TIMESTAMP] = timestamps, np.nan
        numbers[:, WEIGHT] = 1 if documents.weights is None else documents.weights
        numbers[:, TIME] = np.nan if documents.times is None else documents.times
        labels = pack_bytes(list(map(encode_label, documents.labels.values)))
        return cls(
            _wrap_texts(documents.ids, documents.ids.sizes),
            _wrap_texts(documents.texts, np.where(is_label, -1, documents.texts.sizes)),
            labels.take(wrap_integers(documents.labels.indices)),
            numbers,
        )

    @property
    def row_count(self) -> int:
        return len(self.numbers)

    def select_rows(self, rows: Ints) -> JoinEntries:
        indices = wrap_integers(rows)
        arrays = (array.take(indices) for array in (self.ids, self.contents, self.labels))
        return JoinEntries(*arrays, numbers=self.numbers.take(rows, axis=0))  # type: ignore[misc]

    def append_entries(self, other: JoinEntries) -> JoinEntries:
        import pyarrow as pa

        arrays = map(pa.concat_arrays, zip(self[:3], other[:3], strict=True))
        return JoinEntries(*arrays, numbers=np.concatenate([self.numbers, other.numbers]))  # type: ignore[misc]

    def list_pending_changes(self, replaced: JoinEntries | None) -> Array:
        """Return the `PENDING_CHANGE` items for storing these entries in place of ``replaced``."""
        if replaced is None:
            return self._list_pending(1)
        return np.concatenate([self._list_pending(1), replaced._list_pending(-1)])

    def _list_pending(self, sign: int) -> Array:
        has_document, has_label = get_sizes(self.contents) >= 0, get_sizes(self.labels) >= 0
        rows = (has_document != has_label).nonzero()[0]
        changes = np.empty(len(rows), PENDING_CHANGE)
        changes["timestamp"] = self.numbers[rows, TIMESTAMP]
        changes["documents"], changes["labels"] = sign * has_document[rows], sign * has_label[rows]
        return changes

    def iter_entries(self) -> Iterator[JoinEntry]:
        arrays = (array.to_pylist() for array in self[:3])
        return map(JoinEntry, *arrays, *self.numbers.T.tolist())


def encode_id(id: str | None) -> bytes:
    return (id or "").encode(errors="surrogatepass")


def encode_label(label: Labels) -> bytes | None:
    return None if label is None else msgspec.json.encode(label)


def decode_label(encoded: bytes | None) -> Labels:
    label: Any = encoded and msgspec.json.decode(encoded)
    return tuple(label) if isinstance(label, list) else label


def _encode_content(content: Any) -> tuple[bytes, bool]:
    try:
        return str.encode(content), False
    except TypeError, UnicodeEncodeError:  # Tokens, or a lone surrogate.
        return encode_document(Document(content)), True


def _wrap_texts(texts: TextColumn, sizes: Ints) -> ByteArray:
    data, offsets = texts.get_buffers()
    return wrap_bytes(data[offsets[0] : offsets[-1]], sizes)
