"""Decompress a record batch in segments, as the broker limits only its compressed size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple, cast

import lz4.frame
import zstandard
from kafka.codec import snappy_decode
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint, encode_varint

#: A batch that decompresses to more than this is split.
SEGMENT_BYTES = 2**20
#: The key, value and headers of a larger record are discarded. It exceeds the decoder's limit.
MAX_RECORD_BYTES = 2**25
_CODEC_ERRORS = (EOFError, OSError, RuntimeError, zlib.error, zstandard.ZstdError)
# The attributes, the timestamp delta and the offset delta, at their longest.
_MAX_PREFIX_BYTES = 16
_NULL_KEY_VALUE_AND_HEADERS = b"\x01\x01\x00"


class BatchSegment(NamedTuple):
    """Consecutive records of a batch, uncompressed, in the wire format."""

    data: bytes | memoryview
    record_count: int
    last_offset_delta: int
    #: The size of its last record, if that record's content was discarded.
    discarded_bytes: int = 0


def iter_segments(batch: DefaultRecordBatch) -> Iterator[BatchSegment]:
    """Yield a batch's records. One that compaction has emptied has no segment."""
    if not batch.records_count:
        return
    data: bytes | memoryview = memoryview(batch._buffer)[batch.HEADER_STRUCT.size :]
    try:
        if batch.compression_type:
            stream = _open_stream(batch.compression_type, bytes(data))
            if len(head := stream.read(SEGMENT_BYTES + 1)) > SEGMENT_BYTES:
                stream = _open_stream(batch.compression_type, bytes(data))
                yield from _split_records(stream, batch.records_count)
                return
            data = head
    except (*_CODEC_ERRORS, IndexError, ValueError) as error:
        raise CorruptRecordError(f"cannot decompress: {error}") from None
    yield BatchSegment(data, batch.records_count, batch.last_offset_delta)


def _open_stream(codec: int, data: bytes) -> IO[bytes]:
    source = io.BytesIO(data)
    match codec:
        case DefaultRecordBatch.CODEC_GZIP:
            return cast(IO[bytes], gzip.GzipFile(fileobj=source))
        case DefaultRecordBatch.CODEC_SNAPPY:  # Its format cannot expand more than 22 times.
            try:
                return io.BytesIO(snappy_decode(data))
            except Exception as error:  # python-snappy's errors have no common base class.
                raise ValueError(f"snappy: {error}") from None
        case DefaultRecordBatch.CODEC_LZ4:
            return cast(IO[bytes], lz4.frame.LZ4FrameFile(source))
        case DefaultRecordBatch.CODEC_ZSTD:
            return zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
    raise ValueError(f"unknown codec {codec}")


def _split_records(stream: IO[bytes], record_count: int) -> Iterator[BatchSegment]:
    data, first_index = bytearray(), 0
    for index in range(record_count):
        size = _read_record_size(stream)
        discarded_bytes = size if size > MAX_RECORD_BYTES else 0
        record = _read_exactly(stream, _MAX_PREFIX_BYTES if discarded_bytes else size)
        offset_delta, prefix_end = decode_varint(record, decode_varint(record, 1)[1])
        if discarded_bytes:
            for start in range(len(record), size, SEGMENT_BYTES):
                _read_exactly(stream, min(SEGMENT_BYTES, size - start))
            record = record[:prefix_end] + _NULL_KEY_VALUE_AND_HEADERS
        encode_varint(len(record), data.append)
        data += record
        if discarded_bytes or len(data) >= SEGMENT_BYTES or index + 1 == record_count:
            count = index + 1 - first_index
            yield BatchSegment(memoryview(data), count, offset_delta, discarded_bytes)
            data, first_index = bytearray(), index + 1


def _read_record_size(stream: IO[bytes]) -> int:
    varint = _read_exactly(stream, 1)
    while varint[-1] & 0x80 and len(varint) < 5:
        varint += _read_exactly(stream, 1)
    if (size := decode_varint(varint, 0)[0]) <= 0:
        raise ValueError(f"expected a positive record size, got {size}")
    return int(size)


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError(f"expected {size} bytes, got {len(data)}")
    return data
