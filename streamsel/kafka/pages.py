"""A vocabulary's JSON as chunks (see `chunking`) that are each valid JSON: its pages.

The manifest has every other field of the vocabulary. A page is ``{"classes": [...]}`` or
``{"terms": [...]}``.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from streamsel.kafka import chunking

_PAGED_FIELDS = ("classes", "terms")
# Plain aliases, as msgspec reads them at run time.
_Fields = dict[str, msgspec.Raw]
_Page = dict[str, list[msgspec.Raw]]


class PagedVocabulary(NamedTuple):
    """A vocabulary's manifest and all its pages."""

    payload: chunking.ChunkedPayload

    def to_json(self) -> bytes:
        """Invert `paginate_vocabulary`."""
        lists: _Page = {field: [] for field in _PAGED_FIELDS}
        try:
            for page in self.payload.chunks:
                for field, items in msgspec.json.decode(page, type=_Page).items():
                    lists.setdefault(field, []).extend(items)
            fields = msgspec.json.decode(self.payload.manifest.value or b"", type=_Fields)
            return msgspec.json.encode({**fields, **lists})
        except (msgspec.MsgspecError, RecursionError) as error:
            raise ValueError(f"not a page: {error}") from None


def paginate_vocabulary(score: str, vocabulary: bytes, slot: int) -> list[tuple[bytes, bytes]]:
    """Return the keys and values to send, in order."""
    fields = msgspec.json.decode(vocabulary, type=_Fields)
    pages = [
        msgspec.json.encode({field: items})
        for field in _PAGED_FIELDS
        for items in _split_items(msgspec.json.decode(fields.pop(field), type=list[msgspec.Raw]))
    ]
    return chunking.build_chunk_records(score, slot, pages, fields)


def _split_items(items: list[msgspec.Raw]) -> Iterator[list[msgspec.Raw]]:
    start = byte_count = 0
    for index, item in enumerate(items):
        byte_count += len(item) + 1
        if byte_count > chunking.CHUNK_BYTES and index > start:
            yield items[start:index]
            start, byte_count = index, len(item) + 1
    yield items[start:]
