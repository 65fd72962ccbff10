import json
import signal

import pytest
from kafka import TopicPartition

from streamsel.errors import RetriableError
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import get_offset_ranges, list_partitions, read_range
from streamsel.services.predictor import Predictor
from tests.support.harness import generate_documents, wait_until
from tests.support.kafka_stream import http_get, run_cli
from tests.support.models import publish_model, train_classifier

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(300, topical=10)


@pytest.fixture(scope="module")
def classifier():
    return train_classifier(DOCUMENTS)


def publish_version(stream, classifier, version=1):
    publish_model(stream.cluster, f"{stream.topic}.model", stream.state_dir, classifier, version)


def create_predictor(stream, **settings):
    return Predictor(bootstrap_servers=stream.address, topic=stream.topic, **settings)


def get_expected_label(record_id):
    return DOCUMENTS[int(record_id) % len(DOCUMENTS)]["label"]


def send_texts(stream, ids):
    stream.send_raw(
        {
            "key": b"%d" % number,
            "value": json.dumps({"text": DOCUMENTS[number % len(DOCUMENTS)]["text"]}).encode(),
        }
        for number in ids
    )


def read_predictions(stream):
    """Return the predictions of all partitions, after checking that each is keyed by its id."""
    with stream.cluster.open_admin() as admin:
        if (topic := f"{stream.topic}.predictions") not in admin.list_topics():
            return []
        partitions = list_partitions(admin, [topic])
    with stream.cluster.open_consumer() as consumer:
        records = [
            record
            for partition, offsets in get_offset_ranges(consumer, partitions).items()
            for batch in read_range(consumer, partition, offsets)
            for record in batch
        ]
    predictions = [json.loads(record.value) for record in records]
    assert [record.key.decode() for record in records] == [item["id"] for item in predictions]
    return predictions


def wait_for_ids(stream, count):
    def get_complete_predictions():
        predictions = read_predictions(stream)
        return len({item["id"] for item in predictions}) >= count and predictions

    return wait_until(get_complete_predictions, 60)


def test_until_end_predicts_each_record_once(stream, classifier):
    stream.create_topic(partitions=3)
    publish_version(stream, classifier, 7)
    for ids in (range(200), range(0), range(200, 300)):
        send_texts(stream, ids)
        assert run_cli("predict", *stream.flags, "--until-end") == 0
    predictions = read_predictions(stream)
    assert sorted(int(item["id"]) for item in predictions) == list(range(300))
    for item in predictions:
        assert list(item) == ["id", "label", "probability", "model_version"]
        assert (item["label"], item["model_version"]) == (get_expected_label(item["id"]), 7)
        assert 0.5 < item["probability"] <= 1
    with stream.cluster.open_admin() as admin:
        assert TopicPartition(f"{stream.topic}.predictions", 2) in list_partitions(
            admin, [f"{stream.topic}.predictions"]
        )


@pytest.mark.parametrize(
    ("id_from", "expected_ids", "expected_causes"),
    [
        (None, ["k", "{topic}:0:2"], ["not_json"]),
        ("value", ["7"], ["not_json", "bad_id"]),
        ("header:id", ["h"], ["not_json", "bad_id"]),
    ],
)
def test_ids_and_dead_letters(stream, classifier, id_from, expected_ids, expected_causes):
    # Labels, weights and times are not read, so invalid ones reject no record.
    value = b'{"text": "c0t1", "id": 7, "label": {"a": []}, "weight": -1, "time": "never"}'
    stream.send_raw(
        [
            {"key": b"k", "value": value, "headers": [("id", b"h")]},
            b"{invalid",
            {"key": b"\xff", "value": b'{"text": "c0t1"}'},
        ]
    )
    publish_version(stream, classifier)
    create_predictor(stream, id_from=id_from, until_end=True).run()
    ids = [item["id"].replace(stream.topic, "{topic}") for item in read_predictions(stream)]
    assert ids == expected_ids
    assert [event["cause"] for event in stream.read_events(".dead-letters")] == expected_causes


def test_waits_for_model_then_follows_it(stream, classifier):
    send_texts(stream, range(10))
    with create_predictor(stream, http="0") as predictor:
        statuses = [http_get(f"{predictor.url}/{path}")[0] for path in ("healthz", "readyz")]
        assert statuses == [200, 503]
        publish_version(stream, classifier, 1)
        wait_for_ids(stream, 10)
        publish_version(stream, classifier, 2)
        wait_until(lambda: "streamsel_model_version 2" in http_get(f"{predictor.url}/metrics")[2])
        send_texts(stream, range(10, 20))
        versions = [item["model_version"] for item in wait_for_ids(stream, 20)]
        assert 'predictions_total{source="topic"} 20' in http_get(f"{predictor.url}/metrics")[2]
    assert versions == [1] * 10 + [2] * 10
    create_predictor(
        stream,
        model_version=1,
        model_topic=f"{stream.topic}.model",
        name=f"{stream.topic}-pinned",
        until_end=True,
    ).run()
    assert {item["model_version"] for item in stream.read_events("-pinned.predictions")} == {1}


def test_failed_writes_lose_no_prediction(stream, classifier, monkeypatch):
    publish_version(stream, classifier)
    send_values, failures = Sender.send_values, [RetriableError("the write failed")] * 3

    def fail_then_send(*arguments):
        if failures:
            raise failures.pop()
        send_values(*arguments)

    monkeypatch.setattr(Sender, "send_values", fail_then_send)
    send_texts(stream, range(10))
    with create_predictor(stream) as predictor:
        wait_until(lambda: predictor.problems)
        send_texts(stream, range(10, 20))
        assert len(wait_for_ids(stream, 20)) == 20
        wait_until(lambda: not predictor.problems)


def test_registry_outage_makes_no_dead_letter(stream, classifier):
    failures = [ConnectionError("unavailable")] * 2

    def decode_value(data):
        if failures:
            raise failures.pop()
        return json.loads(data)

    publish_version(stream, classifier)
    send_texts(stream, range(10))
    create_predictor(stream, decoder=decode_value, until_end=True).run()
    assert (len(read_predictions(stream)), failures) == (10, [])


def test_kill_and_rebalance_lose_no_prediction(real_broker, stream, classifier):
    stream.create_topic(partitions=4)
    publish_version(stream, classifier)
    flags = ["predict", *stream.flags, "--kafka", "session_timeout_ms=6000"]
    send_texts(stream, range(1000))
    first, second = stream.spawn_process(*flags), stream.spawn_process(*flags)
    wait_for_ids(stream, 1000)
    # The killed process loses whatever it has fetched or predicted but not committed.
    send_texts(stream, range(1000, 6000))
    first.send_signal(signal.SIGKILL)
    send_texts(stream, range(6000, 7000))
    predictions = wait_for_ids(stream, 7000)
    assert all(item["label"] == get_expected_label(item["id"]) for item in predictions)
    second.terminate()
    assert second.wait(30) == 0
