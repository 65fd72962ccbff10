"""Records that could stop the service or dominate its vocabulary."""

import json
import resource

import pytest
from kafka import KafkaProducer

from streamsel import Worker
from tests.support import faulty_decoder
from tests.support.harness import EXACT_COUNT_FLAGS, count_reference, generate_documents, wait_until

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(200)
HEAVY = {"text": "outlier", "label": "class0", "weight": 1e6}


def list_dead_letters(stream):
    return sorted({(each["offset"], each["cause"]) for each in stream.read_events(".dead-letters")})


def spawn_consume(stream, *flags):
    options = ["--state-dir", stream.state_dir, "--until-end", *EXACT_COUNT_FLAGS]
    return stream.spawn_process("consume", *stream.flags, *options, *flags)


def test_record_that_kills_the_process_is_dead_lettered(stream):
    values = [json.dumps(document).encode() for document in DOCUMENTS[:100]]
    stream.send_raw([*values[:60], faulty_decoder.POISON, *values[60:]])
    statuses = [spawn_consume(stream, *faulty_decoder.FLAGS).wait(120) for _ in range(4)]
    assert statuses == [faulty_decoder.POISON_STATUS] * 3 + [0]
    assert list_dead_letters(stream) == [(60, "crashed")]
    assert stream.get_published_counts() == count_reference(DOCUMENTS[:100])


def test_large_records_under_a_memory_cap(real_broker, stream):
    words = " ".join(f"w{n}x" for n in range(110_000))
    stream.send_documents([{"text": words, "labels": list(range(900))}, *DOCUMENTS])
    padded = [json.dumps(d).encode() + b" " * 2**22 for d in DOCUMENTS]
    options = {"compression_type": "zstd", "batch_size": 2**28, "max_request_size": 2**28}
    with KafkaProducer(bootstrap_servers=stream.address, linger_ms=10_000, **options) as producer:
        for value in (*padded, bytes(2**26)):
            producer.send(stream.topic, value)
        producer.flush()
    process = spawn_consume(stream)
    # Less than the 900 MB that the records decompress to.
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (800 * 2**20,) * 2)
    assert process.wait(120) == 0, stream.log
    assert list_dead_letters(stream) == [(0, "too_many_terms"), (401, "too_large")]
    assert stream.get_published_counts() == count_reference(DOCUMENTS * 2)


def test_first_record_with_excess_weight_across_a_restart(stream):
    stream.send_documents([HEAVY])
    with stream.create_service() as service:
        wait_until(lambda: sum(service.status.tracker.get_offsets().values()))
    stream.send_documents(DOCUMENTS)
    stream.consume()
    assert list_dead_letters(stream) == [(0, "excess_weight")]
    assert stream.get_published_counts() == count_reference(DOCUMENTS)

    stream.send_documents([HEAVY])
    stream.consume(max_weight=1e6)
    assert "outlier" in stream.read_vocabulary_file().terms


def test_excess_weight_counted_by_a_worker(stream):
    stream.send_documents([*DOCUMENTS[:100], HEAVY, *DOCUMENTS[100:]])
    with Worker(**stream.settings):
        stream.consume(from_counts=True)
    assert list_dead_letters(stream) == [(100, "excess_weight")]
    assert stream.get_published_counts() == count_reference(DOCUMENTS)
