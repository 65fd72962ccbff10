"""A payload of any size as several records, each well under the broker's size limit::

    NAME/SLOT/0, NAME/SLOT/1, ...   the chunks
    NAME/SLOT                       the manifest: JSON with "slot", "pages" and "checksum"

The manifest is written last, so a reader never sees a part of a payload.
"""

import re
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from streamsel.kafka.records import Record

CHUNK_BYTES = 2**18
_KEY = re.compile(rb"(.+?)/(\d{1,18})(?:/(\d{1,18}))?")


class ChunkManifest(msgspec.Struct):
    """The fields that every manifest has. ``pages`` is the number of chunks."""

    slot: int
    pages: int
    checksum: int


class ChunkedPayload(NamedTuple):
    """A complete payload: its manifest record, and its chunks in order."""

    manifest: Record
    slot: int
    chunks: list[bytes]

    @property
    def time(self) -> float:
        """When it was published, in epoch seconds."""
        return self.manifest.timestamp / 1000 if self.manifest.timestamp > 0 else time.time()


def split_bytes(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]


def get_chunk_key(name: str, slot: int, index: int) -> bytes:
    return f"{name}/{slot}/{index}".encode()


def build_chunk_records(
    name: str, slot: int, chunks: Sequence[bytes], fields: Mapping[str, object] | None = None
) -> list[tuple[bytes, bytes]]:
    """Return the keys and values to send, in order. ``fields`` are added to the manifest."""
    manifest = ChunkManifest(slot, len(chunks), _compute_checksum(chunks))
    value = msgspec.json.encode({**(fields or {}), **msgspec.structs.asdict(manifest)})
    records = [(get_chunk_key(name, slot, index), chunk) for index, chunk in enumerate(chunks)]
    return [*records, (f"{name}/{slot}".encode(), value)]


def decode_manifest[M: ChunkManifest](value: bytes | None, manifest_type: type[M]) -> M:
    """Raises ``ValueError`` if ``value`` is not a manifest."""
    try:
        return msgspec.json.decode(value or b"", type=manifest_type)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"not a manifest: {error}") from None


class ChunkAssembler:
    """Buffers chunks until their manifest arrives: those of ``name``, or of all names."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name and name.encode()
        # A manifest empties its name's buffer, so a killed writer's chunks do not accumulate.
        self._buffers: dict[bytes, dict[tuple[int, int], Record]] = {}

    @property
    def first_buffered_offset(self) -> int | None:
        """The offset from which a new assembler must read to complete the same payloads."""
        buffered = (record for buffer in self._buffers.values() for record in buffer.values())
        return min((record.offset for record in buffered), default=None)

    def add_record(self, record: Record) -> ChunkedPayload | None:
        """Return the payload that ``record`` completes. Raises ``ValueError`` if it is corrupt."""
        match = _KEY.fullmatch(record.key or b"")
        if not (match and record.value and self._name in (None, match[1])):
            return None
        name, slot, index = match.groups()
        if index is not None:
            self._buffers.setdefault(name, {})[int(slot), int(index)] = record
            return None
        manifest = decode_manifest(record.value, ChunkManifest)
        buffer = self._buffers.pop(name, {})
        if manifest.pages > len(buffer):  # Reading started, or compaction ran, mid-payload.
            return None
        found = (buffer.get((manifest.slot, index)) for index in range(manifest.pages))
        chunks = [(chunk and chunk.value) or b"" for chunk in found]
        if _compute_checksum(chunks) != manifest.checksum:
            raise ValueError(f"the chunks of {record.key!r} do not match their manifest's checksum")
        return ChunkedPayload(record, manifest.slot, chunks)


def _compute_checksum(chunks: Iterable[bytes]) -> int:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum
