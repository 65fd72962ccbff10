"""Decoder outages and poison records, on an in-memory source."""

import contextlib
import json
import threading

import pytest
from kafka import TopicPartition

from streamsel.kafka.positions import PartitionPosition
from streamsel.kafka.records import Record, RecordTable
from streamsel.runtime.crashes import CrashJournal
from streamsel.runtime.decoding import BatchDecoder
from streamsel.runtime.decoding_source import DecodingSource
from streamsel.runtime.health import Health
from streamsel.runtime.runner import Checkpoint, ProcessResult, Runner
from streamsel.runtime.scheduler import CheckpointScheduler
from streamsel.runtime.settings import StreamSettings
from streamsel.runtime.sources import IterableSource, RecordBatch
from streamsel.text.settings import TokenSettings

RECORDS = [
    Record("docs", n % 2, n // 2, n, None, json.dumps({"text": str(n), "label": "a"}).encode(), b"")
    for n in range(20)
]


class Killed(BaseException):
    pass


class RecordingProcessor:
    """Outlives a run, as if each batch were checkpointed. Each listed text kills one run."""

    def __init__(self, fatal_texts=()):
        self.fatal_texts, self.texts, self.rejects, self.offsets = list(fatal_texts), [], [], {}

    def process(self, batch):
        texts = [document.content for document in batch.decoded.documents]
        if self.fatal_texts and self.fatal_texts[0] in texts:
            self.fatal_texts.pop(0)
            raise Killed
        self.texts += texts
        self.rejects += [(each.record.timestamp, each.cause) for each in batch.decoded.rejects]
        self.offsets |= {p.partition: each.next_offset for p, each in batch.positions.items()}
        return ProcessResult()

    def create_checkpoint(self, pending_events, is_finished):
        return Checkpoint(None, None)


def run_once(directory, processor, decoder=None, health=None):
    records = [r for r in RECORDS if r.offset >= processor.offsets.get(r.partition, 0)]
    ends = {TopicPartition("docs", r.partition): PartitionPosition.from_record(r) for r in records}
    settings = StreamSettings(bootstrap_servers="", topic="docs", decoder=decoder)
    with contextlib.closing(CrashJournal(directory)) as journal:
        batches = IterableSource([RecordBatch(RecordTable.from_records(records), ends)])
        source = DecodingSource(batches, BatchDecoder(settings, TokenSettings()), journal)
        Runner(source, processor, None, CheckpointScheduler(0), health=health).run(
            threading.Event()
        )


@pytest.mark.parametrize(
    ("fatal_texts", "crash_count", "rejected"),
    [
        (["7"] * 9, 3, [7]),
        (["19"] * 9, 3, [19]),
        # Kills that no record causes: in a batch, and then at different records.
        (["7", "7", "8", "9", "15"], 5, []),
    ],
)
def test_only_a_record_that_always_kills_is_rejected(tmp_path, fatal_texts, crash_count, rejected):
    processor = RecordingProcessor(fatal_texts)
    for _ in range(crash_count):
        with pytest.raises(Killed):
            run_once(tmp_path, processor)
    run_once(tmp_path, processor)
    assert processor.rejects == [(n, "crashed") for n in rejected]
    assert processor.texts == [str(n) for n in range(20) if n not in rejected]


def test_large_batch_is_narrowed_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("streamsel.runtime.crashes._GROUP_SIZE", 6)
    processor = RecordingProcessor(["7"] * 9)
    for expected_count in (0, 6, 7, 7):
        with pytest.raises(Killed):
            run_once(tmp_path, processor)
        assert len(processor.texts) == expected_count
    run_once(tmp_path, processor)
    assert processor.rejects == [(7, "crashed")]
    assert processor.texts == [str(n) for n in range(20) if n != 7]


def test_decoder_outage_is_retried_with_health_failing(tmp_path):
    processor, health, problems = RecordingProcessor(), Health(), []

    def decode_after_outage(data):
        if b'"7"' in data and len(problems) < 2:
            problems.append(health.problems)
            raise ConnectionError
        return json.loads(data)

    run_once(tmp_path, processor, decode_after_outage, health)
    assert (list(problems[1]), health.problems) == (["decoder"], {})
    assert (processor.texts, processor.rejects) == ([str(n) for n in range(20)], [])
