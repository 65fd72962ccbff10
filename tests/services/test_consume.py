"""From a topic of documents to a published vocabulary."""

import base64
import json
import logging
import re
import time

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import KafkaProducer
from river import naive_bayes

from streamsel import Selector, Tokenizer
from streamsel.serialization.snapshots import list_snapshots
from tests.support.harness import (
    EXACT_COUNT_FLAGS,
    count_reference,
    generate_documents,
    get_vocabulary_counts,
    wait_until,
)
from tests.support.kafka_stream import create_exact_selector, http_get, read_metrics, run_cli
from tests.support.schema_registry import FakeRegistry

pytestmark = pytest.mark.kafka


def encode_documents(documents):
    return [json.dumps(document).encode() for document in documents]


def test_file_to_topic_to_classifier(stream, capsys):
    documents = generate_documents(2000)
    file = stream.directory / "documents.jsonl"
    file.write_bytes(b"\n".join(encode_documents(documents)))
    assert run_cli("produce", file, *stream.flags, "--partitions", 3) == 0
    options = ["--state-dir", stream.state_dir, "--half-life", "none", "-k", 200, "--until-end"]
    assert run_cli("consume", *stream.flags, *options) == 0

    expected = Selector(k=200, half_life=None)
    expected.learn_many([d["text"] for d in documents], [d["label"] for d in documents])
    for score in ("chi2", "ece", "ig"):
        assert stream.open_follower(score=score).vocabulary == expected.rank(score=score)
        assert stream.read_vocabulary_file(score) == expected.rank(score=score)
    assert Selector.load(stream.state_dir).documents == 2000
    model = stream.open_follower() | naive_bayes.MultinomialNB()
    for document in documents[:300]:
        model.learn_one(document["text"], document["label"])
    assert sum(model.predict_one(d["text"]) == d["label"] for d in documents[300:400]) >= 90
    assert not any(term.startswith("w") for term in model["MultinomialNB"].feature_counts)
    assert capsys.readouterr().out == ""


def test_invalid_records_become_dead_letters(stream, caplog):
    good = [{"text": "cheap", "label": "spam"}, {"text": "lunch", "label": "ham"}]
    first, last = encode_documents(good)
    stream.send_raw([first, b"\xff", b"{private", b"[1]", None, last])
    stream.consume()

    assert stream.get_published_counts() == count_reference(good)
    dead_letters = stream.read_events(".dead-letters")
    causes = [(1, "not_json"), (2, "not_json"), (3, "not_an_object"), (4, "empty")]
    assert [(dead_letter["offset"], dead_letter["cause"]) for dead_letter in dead_letters] == causes
    assert {(dead_letter["topic"], dead_letter["partition"]) for dead_letter in dead_letters} == {
        (stream.topic, 0)
    }
    assert not any("value" in dead_letter for dead_letter in dead_letters)
    for offset, cause in causes:
        assert f"partition 0, offset {offset}: {cause}" in caplog.text
    assert "private" not in caplog.text + str(dead_letters)
    stream.consume()
    assert len(stream.read_events(".dead-letters")) == 4


def test_reject_log_is_rate_limited(stream, caplog):
    stream.send_raw([b"{bad"] * 500)
    stream.consume(dead_letter_bytes=True)
    assert 2 <= sum(record.name.endswith("rejects") for record in caplog.records) <= 11
    dead_letters = stream.read_events(".dead-letters")
    assert [base64.b64decode(dead_letter["value"]) for dead_letter in dead_letters] == [
        b"{bad"
    ] * 500


def test_refused_document_is_isolated(stream):
    documents = generate_documents(100)
    too_many = {"text": "x", "labels": list(range(10_001))}
    several = {"text": "x", "labels": ["class0", "class1"]}
    stream.send_documents([*documents[:50], too_many, several, *documents[50:]])
    stream.consume(create_exact_selector(score=["chi2", "cramers_v"]))
    assert stream.get_published_counts() == count_reference(documents)
    assert [dead_letter["offset"] for dead_letter in stream.read_events(".dead-letters")] == [
        50,
        51,
    ]


def test_restart_inside_record_batch(stream):
    documents = generate_documents(15)
    stream.send_documents(documents[:10])
    stream.consume()
    series = stream.read_vocabulary_file().series
    stream.send_documents(documents[10:])
    stream.consume()
    stream.consume()
    assert stream.get_published_counts() == count_reference(documents)
    assert stream.read_vocabulary_file().series == series


def test_aborted_transactions_are_not_counted(stream):
    documents = generate_documents(30)
    stream.create_topic()
    with KafkaProducer(bootstrap_servers=stream.address, transactional_id=stream.topic) as producer:
        producer.init_transactions()
        for number in range(4):
            producer.begin_transaction()
            for value in encode_documents(
                documents[:20] if number % 2 else documents[number * 5 :][:10]
            ):
                producer.send(stream.topic, value)
            producer.flush()
            producer.abort_transaction() if number % 2 else producer.commit_transaction()
    stream.consume()
    assert stream.get_published_counts() == count_reference(documents[:20])


def test_every_codec_is_read(stream):
    documents = generate_documents(200)
    stream.create_topic()
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        with KafkaProducer(bootstrap_servers=stream.address, compression_type=codec) as producer:
            for value in encode_documents(documents[number::4]):
                producer.send(stream.topic, value)
    stream.consume()
    assert stream.get_published_counts() == count_reference(documents)


def generate_drifting_documents():
    before, after = generate_documents(3000, classes=4), generate_documents(3000, seed=1, classes=4)
    return before + [{**d, "text": d["text"].replace("t", "new")} for d in after]


def send_keyed_by_label(stream, documents):
    stream.create_topic(partitions=4)
    start = int(time.time() * 1000) - len(documents)
    stream.send_raw(
        {"value": value, "partition": int(d["label"][-1]), "timestamp_ms": start + number}
        for number, (d, value) in enumerate(
            zip(documents, encode_documents(documents), strict=True)
        )
    )


def test_backlog_is_counted_in_timestamp_order(stream):
    documents = generate_drifting_documents()
    send_keyed_by_label(stream, documents)
    small_fetches = {"max_poll_records": 400}
    stream.consume(Selector(k=100, half_life=500), kafka=small_fetches)
    expected = Selector(k=100, half_life=500)
    expected.learn_many([d["text"] for d in documents], [d["label"] for d in documents])
    assert stream.read_vocabulary_file().terms == expected.rank().terms
    assert stream.read_vocabulary_file().scores == pytest.approx(expected.rank().scores)


def test_one_alarm_across_partitions_and_restart(stream, caplog):
    send_keyed_by_label(stream, generate_drifting_documents())
    stream.consume(Selector(), kafka={"max_poll_records": 400})
    with stream.create_service(Selector(), http="0") as service:
        samples = read_metrics(service.url)
    (event,) = stream.read_events(".drift")
    assert samples["streamsel_drift_alarms_total", event["kind"], event["severity"]] == 1
    assert 3000 <= event["document"] < 3500
    assert event["replaying"]
    assert all("new" in term for term in event["terms"])
    assert f"drift at document {event['document']}" in caplog.text


def test_forgetting_switch_in_log_metrics_and_inspect(stream, caplog, capsys):
    rotated = [
        {**d, "label": f"class{(int(d['label'][-1]) + 1) % 3}"} for d in generate_documents(1500, 1)
    ]
    stream.send_documents(generate_documents(3000) + rotated)
    with stream.create_service(Selector(), http="0") as service:
        wait_until(lambda: read_metrics(service.url)["streamsel_horizon_changes_total",])
    (switch,) = Selector.load(stream.state_dir).horizon_changes
    assert run_cli("inspect", stream.state_dir) == 0
    assert f"forgetting   at document {switch.document:,}: memory" in capsys.readouterr().out
    assert str(switch.document) in caplog.text.replace(",", "")


def test_missing_topic_is_reported_and_not_created(stream, capsys):
    assert run_cli("consume", *stream.flags, "--state-dir", stream.state_dir) == 1
    assert run_cli("worker", *stream.flags) == 1
    assert capsys.readouterr().err.count(f"the topic '{stream.topic}' does not exist") == 2
    assert stream.open_follower().vocabulary is None
    with stream.cluster.open_admin() as admin:
        assert not [name for name in admin.list_topics() if name.startswith(stream.topic)]


def test_unlabelled_records_warning_lists_fields(stream, caplog):
    documents = generate_documents(1500)
    documents[1000:] = [{**d, "text": f"{d['text']} outage"} for d in documents[1000:]]
    stream.send_documents([{"text": d["text"], "kind": d["label"]} for d in documents])
    stream.consume()
    assert "fields are 'text', 'kind'; --label-field" in caplog.text
    assert stream.read_records(".vocabulary") == []
    assert [event["terms"][0] for event in stream.read_events(".drift")] == ["outage"]


@pytest.mark.parametrize("label_from", ["key", "header:class"])
def test_label_from_key_or_header(stream, label_from):
    documents = generate_documents(40)
    stream.send_raw(
        {"value": d["text"].encode()}
        | ({"key": label} if label_from == "key" else {"headers": [("class", label)]})
        for d in documents
        for label in [d["label"].encode()]
    )
    stream.consume(label_from=label_from, decoder=lambda data: {"text": data.decode()})
    assert stream.get_published_counts() == count_reference(documents)


def test_several_topics_and_record_timestamps(stream):
    now = int(time.time() * 1000)
    old, new = encode_documents([{"text": "old", "label": "a"}, {"text": "new", "label": "b"}])
    stream.send_raw([{"value": old, "timestamp_ms": now - 3_600_000}] * 8)
    first, stream.topic = stream.topic, f"{stream.topic}-2"
    stream.send_raw([{"value": new, "timestamp_ms": now}] * 8)
    stream.consume(create_exact_selector(half_life="1h"), topic=[first, stream.topic])
    assert dict(stream.read_vocabulary_file().classes) == pytest.approx({"a": 4, "b": 8})


def test_large_vocabulary_fits_default_size_limits(stream):
    texts = [" ".join(f"term{number}x{i}" for i in range(1000)) for number in range(100)]
    documents = [{"text": text, "label": number % 2} for number, text in enumerate(texts)]
    stream.send_documents(documents)
    stream.consume()
    assert stream.get_published_counts() == count_reference(documents)


def test_slow_stream_and_added_partitions(stream):
    documents = generate_documents(203)
    stream.send_documents(documents[:200])
    with stream.create_service():
        follower = stream.open_follower()
        stream.send_documents(documents[200:201])
        wait_until(lambda: follower.vocabulary and follower.vocabulary.documents == 201)
        # An invalid record causes a checkpoint with no new label, which must publish nothing.
        version, snapshot = follower.vocabulary.version, list_snapshots(stream.state_dir)[0]
        stream.send_documents(["not an object"])
        wait_until(lambda: list_snapshots(stream.state_dir)[0] != snapshot)
        assert Selector.load(stream.state_dir).version == version
        with stream.cluster.open_admin() as admin:
            admin.create_partitions({stream.topic: 2})
            admin.wait_for_topics([stream.topic])
        stream.send_documents(documents[201:], partitions=2)
        wait_until(lambda: follower.vocabulary.documents == 203)
    assert get_vocabulary_counts(follower.vocabulary) == count_reference(documents)
    with stream.cluster.open_admin() as admin:
        (committed,) = admin.list_group_offsets(f"{stream.topic}.selector").values()
    assert sorted(each.offset for each in committed.values()) == [1, 203]


def test_sigterm_checkpoints_and_json_logs(stream):
    stream.send_raw([b"{", *encode_documents(generate_documents(100))])
    options = ["--state-dir", stream.state_dir, "--publish-every", 1000, "--log-format", "json"]
    process = stream.spawn_process("consume", *stream.flags, *options, *EXACT_COUNT_FLAGS)
    stream.wait_for_documents(100)
    stream.send_raw([*encode_documents(generate_documents(5)), b"{"])
    wait_until(lambda: "offset 106" in stream.log)
    process.terminate()
    assert process.wait(30) == 0
    assert Selector.load(stream.state_dir).documents == stream.get_published_counts()[0] == 105
    lines = [json.loads(line) for line in stream.log.splitlines()]
    assert [line["offset"] for line in lines if line.get("cause") == "not_json"] == [0, 106]


@pytest.mark.parametrize("source", ["saved", "documents"])
def test_init_from(stream, source):
    earlier, later = generate_documents(60), generate_documents(40, seed=1)
    file, flags = stream.directory / "start", ["--min-df", 1]
    if source == "saved":
        saved = create_exact_selector(tokenizer=Tokenizer(stop_words=["w1"]))
        saved.learn_many([d["text"] for d in earlier], [d["label"] for d in earlier])
        saved.save(file)
    else:
        file.write_bytes(b"\n".join(encode_documents(earlier)))
        flags += ["--half-life", "none", "--stop-words", "w1"]
    stream.send_documents(later)
    for _ in range(2):
        options = ["--state-dir", stream.state_dir, "--init-from", file, "--until-end", *flags]
        assert run_cli("consume", *stream.flags, *options) == 0
    assert stream.get_published_counts() == count_reference(
        earlier + later, lambda t: set(t.split()) - {"w1"}
    )


def test_sasl_over_tls_for_every_client(real_broker, stream, monkeypatch, capsys, caplog):
    documents = generate_documents(100)
    file, config = stream.directory / "documents.jsonl", stream.directory / "settings.toml"
    file.write_bytes(b"\n".join([*encode_documents(documents)]))
    options = dict(real_broker.secure_options)
    password = options.pop("sasl_plain_password")
    config.write_text(
        "[kafka]\n" + "".join(f'{key} = "{value}"\n' for key, value in options.items())
    )
    secure = ["--bootstrap-servers", real_broker.secure_address, "--topic", stream.topic]
    consume = [
        "consume",
        *secure,
        "--config",
        config,
        "--state-dir",
        stream.state_dir,
        "--until-end",
    ]
    monkeypatch.setenv("STREAMSEL_KAFKA_SASL_PLAIN_PASSWORD", password)
    assert run_cli("produce", file, *secure, "--config", config) == 0
    assert run_cli(*consume, *EXACT_COUNT_FLAGS) == 0

    monkeypatch.setattr(logging.getLogger("kafka"), "propagate", True)
    caplog.set_level(logging.DEBUG, "kafka.admin.client")
    stream.address = real_broker.secure_address
    follower = stream.open_follower(kafka=real_broker.secure_options)
    assert get_vocabulary_counts(follower.vocabulary) == count_reference(documents)
    assert "sasl_plain_password" in caplog.text
    assert password not in repr(follower) + caplog.text + capsys.readouterr().err
    assert not any(password.encode() in f.read_bytes() for f in stream.state_dir.glob("*/*.*"))

    assert run_cli(*consume, *EXACT_COUNT_FLAGS, "--kafka", "sasl_plain_password=wrong") == 1
    # The broker's answer races with its disconnecting.
    assert re.search("Invalid username or password|wrong credentials", capsys.readouterr().err)
    untrusted = ["--kafka", "security_protocol=SSL", "--kafka", "bootstrap_timeout_ms=1500"]
    assert run_cli("produce", file, *secure, *untrusted) == 1
    assert "certificate verify failed" in capsys.readouterr().err


def test_rare_terms_are_not_published_by_default(stream):
    rare, resent = ({"text": text, "label": "class0"} for text in ("surname", "nickname c0t1"))
    distinct = [{**rare, "text": f"surname c0t{number}"} for number in range(4)]
    stream.send_documents([*generate_documents(500), *distinct, *[resent] * 20])
    stream.consume(Selector(k=10**6))
    terms = stream.open_follower().vocabulary.terms
    assert "c0t1" in terms
    assert not {"surname", "nickname"} & set(terms)


def test_schema_registry_outage_loses_nothing(stream):
    documents = generate_documents(50)
    with FakeRegistry() as registry:
        fields = [{"name": name, "type": "string"} for name in ("text", "label")]
        schema = json.dumps({"type": "record", "name": "Mail", "fields": fields})
        serialize = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema)
        context = SerializationContext(stream.topic, MessageField.VALUE)
        stream.send_raw([serialize(document, context) for document in documents])
        registry.failure_status = 503
        with stream.create_service(schema_registry=registry.url, http="0") as service:
            wait_until(lambda: "decoder" in http_get(f"{service.url}/healthz")[2])
            assert "failing" in http_get(f"{service.url}/dashboard/data")[2]
            registry.failure_status = None
            stream.wait_for_documents(50)
    assert stream.get_published_counts() == count_reference(documents)
    assert stream.read_events(".dead-letters") == []
