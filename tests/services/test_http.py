"""The routes of --http, and what they show in an outage."""

import json

import pytest
from kafka import KafkaProducer

from scripts.broker import find_free_ports
from streamsel import Follower, Vocabulary
from streamsel.kafka.topics import ensure_topic
from tests.support.harness import (
    count_reference,
    generate_documents,
    get_vocabulary_counts,
    wait_for_broker,
    wait_until,
)
from tests.support.kafka_stream import create_exact_selector, http_get, read_metrics, run_cli

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(200)


def test_routes(stream):
    stream.create_topic()
    with stream.create_service(create_exact_selector(score=["chi2", "ig"]), http="0") as service:
        url = service.url
        assert url.startswith("http://127.0.0.1:")
        assert [http_get(f"{url}/{r}")[0] for r in ("healthz", "readyz", "vocabulary")] == [
            200,
            503,
            503,
        ]
        follower = stream.enter_context(Follower(url=url, score="ig"))
        stream.send_documents([*DOCUMENTS[:100], "no object"])
        wait_until(lambda: follower.vocabulary)
        first = follower.vocabulary
        assert (first.score, http_get(f"{url}/readyz")[0]) == ("ig", 200)

        _, headers, body = http_get(f"{url}/vocabulary")
        assert Vocabulary.from_json(body) == stream.read_vocabulary_file("chi2")
        unless_same = {"If-None-Match": headers["ETag"]}
        assert http_get(f"{url}/vocabulary", **unless_same)[0] == 304
        for value, status in (("*", 304), (f'"a", W/{headers["ETag"]}', 304), ('"*"', 200)):
            assert http_get(f"{url}/vocabulary", **{"If-None-Match": value})[0] == status
        stream.send_documents(DOCUMENTS[100:])
        wait_until(lambda: follower.vocabulary.documents == 200)
        assert http_get(f"{url}/vocabulary", **unless_same)[0] == 200
        assert follower.age < 30

        assert Follower(url=url, score="ig", version=first.version).vocabulary == first
        with pytest.raises(ValueError, match="cannot get version 999"):
            Follower(url=url, version=999)
        assert http_get(f"{url}/vocabulary?score=../lock")[0] == 404
        assert http_get(f"{url}/vocabulary", Host="attacker.example")[0] == 400

        samples = read_metrics(url)
        assert samples["streamsel_documents_total",] == 200
        assert samples["streamsel_terms",] == len(count_reference(DOCUMENTS)[1])
        assert samples["streamsel_rejects_total", "not_an_object"] == 1
        assert samples["streamsel_lag", "0", stream.topic] == 0
        assert samples["streamsel_vocabulary_version",] == follower.vocabulary.version
        assert samples["streamsel_vocabulary_age_seconds",] < 30
        assert samples["streamsel_rescoring_seconds_count",] >= 2
        assert samples["streamsel_evictions_total",] == 0


def test_frozen_broker_is_reported_until_it_resumes(broker, stream, caplog):
    if broker is None:
        pytest.skip("the broker is not ours to freeze")
    caplog.set_level("INFO", "streamsel")
    short_timeouts = {"request_timeout_ms": 2000, "bootstrap_timeout_ms": 2000}
    stream.send_documents(DOCUMENTS[:100])
    with stream.create_service(http="0", kafka=short_timeouts) as service:
        follower = stream.open_follower(kafka=short_timeouts)
        wait_until(lambda: follower.vocabulary)
        broker.suspend_process()
        try:
            wait_until(lambda: http_get(f"{service.url}/healthz")[0] == 503)
            assert "kafka" in json.loads(http_get(f"{service.url}/healthz")[2])["problems"]
            assert read_metrics(service.url)["streamsel_up", "kafka"] == 0
            assert "is unavailable" in caplog.text
            wait_until(lambda: "keeping the last good vocabulary" in caplog.text)
            assert get_vocabulary_counts(follower.vocabulary) == count_reference(DOCUMENTS[:100])
        finally:
            broker.resume_process()
            wait_for_broker(broker.address)
        wait_until(lambda: http_get(f"{service.url}/healthz")[0] == 200)
        stream.send_documents(DOCUMENTS[100:])
        wait_until(lambda: follower.vocabulary.documents == 200)
    assert get_vocabulary_counts(follower.vocabulary) == count_reference(DOCUMENTS)
    assert "kafka has recovered" in caplog.text


def test_usage_errors_and_unreachable_broker(tmp_path, capsys):
    (port,) = find_free_ports(1)
    consume = ["consume", "--bootstrap-servers", f"127.0.0.1:{port}", "--state-dir", tmp_path]
    for flags, status, message in (
        (["--topic", "a/b"], 2, "topic must be letters"),
        (["--kafka", "sasl_mechansim=PLAIN"], 2, "such as sasl_mechanism"),
        (["--kafka", "enable_auto_commit=true"], 2, "does not set itself"),
        (["--kafka", "request_timeout_ms=soon"], 2, "request_timeout_ms must be a number"),
        (["--http", "localhost"], 2, "PORT or HOST:PORT"),
        (["--kafka", "bootstrap_timeout_ms=500"], 1, f"cannot reach Kafka at 127.0.0.1:{port}"),
    ):
        assert run_cli(*consume, "--topic", "docs", *flags) == status
        assert message in capsys.readouterr().err


def test_lag_includes_records_behind_an_open_transaction(real_broker, stream):
    stream.create_topic()
    with (
        stream.create_service(http="0") as service,
        KafkaProducer(bootstrap_servers=stream.address, transactional_id=stream.topic) as producer,
    ):
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(stream.topic, json.dumps(DOCUMENTS[0]).encode()).get(30)
        stream.send_documents(DOCUMENTS[1:])
        wait_until(lambda: read_metrics(service.url)["streamsel_lag", "0", stream.topic] == 200)
        producer.commit_transaction()
        stream.wait_for_documents(200)
        wait_until(lambda: read_metrics(service.url)["streamsel_lag", "0", stream.topic] == 0)


def test_compacted_input_is_reported(real_broker, stream, caplog):
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    with stream.cluster.open_admin() as admin:
        ensure_topic(admin, stream.topic, config)
    for document in DOCUMENTS[:5]:
        stream.send_documents([document] * 10)  # All have the same key.
    wait_until(lambda: len(stream.read_records("")) == 11)
    with stream.create_service(http="0") as service:
        stream.wait_for_documents(11)
        samples = read_metrics(service.url)
    assert f"topic '{stream.topic}' is compacted" in caplog.text
    assert samples["streamsel_compacted", stream.topic] == 1
    assert samples["streamsel_absent_offsets_total",] == 39
