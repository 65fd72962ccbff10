import signal

import pytest

from tests.support.harness import EXACT_COUNT_FLAGS, count_reference, generate_documents, wait_until
from tests.support.managed_process import SHORT_TIMEOUT_FLAGS

pytestmark = pytest.mark.kafka


def test_restart_after_sigkill_skips_session_timeout(stream):
    documents = generate_documents(3000)
    consume = ["consume", *stream.flags, "--state-dir", stream.state_dir, "--publish-every", 0.05]
    stream.send_documents(documents[:1000], partitions=3)
    process = stream.spawn_process(
        *consume, *EXACT_COUNT_FLAGS, "--kafka", "session_timeout_ms=120000"
    )
    stream.wait_for_documents(1)
    stream.send_documents(documents[1000:], partitions=3)
    process.kill()
    process.wait()
    stream.consume()
    assert stream.get_published_counts() == count_reference(documents)


def test_evicted_leader_does_not_publish(real_broker, stream):
    documents = generate_documents(300)
    stream.send_documents(documents[:100])
    flags = [
        *stream.flags,
        *EXACT_COUNT_FLAGS,
        *SHORT_TIMEOUT_FLAGS,
        "--state-dir",
        stream.state_dir,
    ]
    frozen = stream.spawn_process("consume", *flags)
    follower = stream.open_follower()
    old_series = wait_until(lambda: follower.vocabulary).series
    frozen.send_signal(signal.SIGSTOP)
    with stream.create_service(state_dir=stream.directory / "standby", start_over=True):
        wait_until(lambda: follower.vocabulary.series != old_series)
        record_count = len(stream.read_records(".vocabulary"))
        stream.send_documents(documents[100:])
        frozen.send_signal(signal.SIGCONT)
        wait_until(lambda: "waiting as a standby" in stream.log)
        wait_until(lambda: follower.vocabulary.documents == 300)
        frozen.terminate()
        assert frozen.wait(30) == 0
        assert old_series not in {
            e.get("series") for e in stream.read_events(".vocabulary")[record_count:]
        }


def test_deleted_output_topics_are_recreated(real_broker, stream):
    documents = generate_documents(200)
    stream.send_documents([*documents[:100], "bad"])
    with stream.create_service(kafka={"request_timeout_ms": 2000}):
        follower = stream.open_follower(kafka={"request_timeout_ms": 2000})
        wait_until(lambda: follower.vocabulary)
        stream.delete_topic(".vocabulary")
        stream.delete_topic(".dead-letters")
        stream.send_documents([*documents[100:], "bad"])
        wait_until(lambda: follower.vocabulary.documents == 200)
    assert [letter["offset"] for letter in stream.read_events(".dead-letters")] == [201]
