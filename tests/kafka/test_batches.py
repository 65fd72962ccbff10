"""The compiled unpacking, against kafka-python's own."""

import random
import struct
import tracemalloc

import pytest
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from streamsel.kafka import decompression
from streamsel.kafka.batches import POLL_BYTES, FastRecords
from streamsel.kafka.records import RecordTable

FIELDS = ("topic", "partition", "offset", "timestamp", "key", "value", "headers")


def generate_log(rng, codecs=range(5), legacy=0.1):
    """Return random batches, with gaps as compaction leaves them, and the next offset."""

    def generate_bytes():
        return rng.choice([None, b"", rng.randbytes(rng.choice([1, 63, 64, 200, 9000]))])

    data, base = b"", 0
    for _ in range(rng.randint(1, 5)):
        offsets = sorted(rng.sample(range(200), rng.randint(1, 12)))
        if rng.random() < legacy:
            builder = LegacyRecordBatchBuilder(1, 0, 2**30)
            for offset in offsets:
                builder.append(
                    base + offset, rng.randrange(2**41), generate_bytes(), generate_bytes()
                )
            data += builder.build()
        else:
            builder = DefaultRecordBatchBuilder(2, rng.choice(codecs), False, -1, -1, -1, 2**30)
            for offset in offsets:
                headers = [(f"é{n}", generate_bytes()) for n in range(rng.randrange(3))]
                builder.append(
                    offset, rng.randrange(2**41), generate_bytes(), generate_bytes(), headers
                )
            batch = builder.build()
            struct.pack_into(">q", batch, 0, base)
            batch[22] |= rng.choice([0, 8])  # The broker's time in place of the producer's.
            data += batch
        base += offsets[-1] + 1
    return bytes(data), base


def read_records(reader, data, start, step=10**6, **options):
    part = reader(
        start, TopicPartition("docs", 3), MemoryRecords(data), check_crcs=False, **options
    )
    records = []
    while part:
        for item in part.take(step):
            records += item if isinstance(item, RecordTable) else [item]
    return records, part.next_fetch_offset


def build_batch(values, codec):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**31)
    for offset, value in enumerate(values):
        builder.append(offset, 1000 + offset, None, value, [])
    return bytes(builder.build())


@pytest.mark.parametrize("segment_bytes", [100, 2**20])
def test_records_equal_kafka_python(monkeypatch, segment_bytes):
    monkeypatch.setattr(decompression, "SEGMENT_BYTES", segment_bytes)
    for seed in range(150):
        rng = random.Random(seed)
        data, end = generate_log(rng)
        start = rng.choice([0, rng.randrange(end)])
        fast, slow = (
            ([[getattr(record, field) for field in FIELDS] for record in records], position)
            for reader in (FastRecords, Fetcher.PartitionRecords)
            for records, position in [read_records(reader, data, start, rng.choice([1, 5, 1000]))]
        )
        assert fast == slow
        assert fast[0]


def test_corrupt_batches_are_refused_or_within_bounds():
    rng, refused = random.Random(0), 0
    for _ in range(500):
        data = bytearray(generate_log(rng, codecs=[0], legacy=0)[0])
        index = rng.randrange(57, min(len(data), 68))
        data[index] = rng.choice([0, 1, 127, 128, 255])
        try:
            records, _ = read_records(FastRecords, bytes(data), 0)
        except CorruptRecordError:
            refused += 1
        else:
            assert sum(len(record.value or b"") for record in records) < len(data)
    assert refused > 100
    with pytest.raises(CorruptRecordError):
        read_records(FastRecords, bytes(data[:57] + b"\x7f\xff\xff\xff" + data[61:]), 0)


@pytest.mark.parametrize("segment_bytes", [100, 2**20])
def test_fuzzed_batches_raise_only_corrupt_record_error(monkeypatch, segment_bytes):
    monkeypatch.setattr(decompression, "SEGMENT_BYTES", segment_bytes)
    rng, refused_count = random.Random(segment_bytes), 0
    logs = [generate_log(rng)[0] for _ in range(40)]
    read_records(FastRecords, logs[0], 0)
    tracemalloc.start()
    for _ in range(1500):
        data = bytearray(rng.choice(logs))
        for _ in range(rng.choice([1, 1, 4])):
            index = rng.randrange(min(len(data), rng.choice([62, 100, len(data)])))
            data[index : index + rng.choice([1, 1, 1, 0, 5])] = [rng.choice([0, 1, 32, 127, 255])]
        try:
            options = {"isolation_level": IsolationLevel.READ_COMMITTED}
            records, _ = read_records(FastRecords, bytes(data), 0, **options)
        except CorruptRecordError:
            refused_count += 1
        else:
            assert all(len(record.headers) <= len(record.packed_headers) for record in records)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 300 < refused_count < 1400
    assert peak_bytes < 2**26


@pytest.mark.parametrize("attributes", [0, 4, 0x10, 0x30])
def test_empty_batch_is_skipped(attributes):
    # 4 is zstd, 0x10 transactional and 0x20 control.
    header = struct.pack(">qiibIhiqqqhii", 0, 49, 0, 2, 0, attributes, 6, 0, 0, 7, 0, 0, 0)
    later = struct.pack(">q", 7) + build_batch([b"value"], 0)[8:]
    options = {"isolation_level": IsolationLevel.READ_COMMITTED}
    assert read_records(FastRecords, header, 0, **options) == ([], 7)
    (record,), position = read_records(FastRecords, header + later, 0, **options)
    assert (record.offset, record.value, position) == (7, b"value", 8)


@pytest.mark.parametrize("codec", [1, 3, 4])
def test_memory_is_bounded_by_decompressed_size(codec):
    read_records(FastRecords, build_batch([b"value"], 0), 0)
    data = build_batch([bytes(2**21)] * 40, codec)
    part, offsets = FastRecords(3, TopicPartition("docs", 0), MemoryRecords(data)), []
    tracemalloc.start()
    while part:
        offsets += [r.offset for table in part.take(10**6) for r in table if len(r.value) == 2**21]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert offsets == list(range(3, 40))
    assert peak_bytes < 5 * POLL_BYTES


def test_oversized_record_is_discarded():
    size = decompression.MAX_RECORD_BYTES
    records, _ = read_records(FastRecords, build_batch([b"a", bytes(size), b"b"], 4), 0)
    assert [(r.offset, r.timestamp, r.value, r.discarded_bytes > size) for r in records] == [
        (0, 1000, b"a", False),
        (1, 1001, None, True),
        (2, 1002, b"b", False),
    ]
