"""The commands that read a topic, on records from confluent-kafka's serializers."""

import base64
import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from streamsel.services.predictor import Predictor
from tests.support.harness import (
    EXACT_COUNT_FLAGS,
    count_reference,
    generate_documents,
    wait_until,
)
from tests.support.kafka_stream import http_get, read_metrics, run_cli
from tests.support.models import train_classifier
from tests.support.schema_registry import FakeRegistry, create_server_context, write_certificate
from tests.support.serializers import SCHEMA_FORMATS, serialize_messages

pytestmark = [pytest.mark.kafka, pytest.mark.usefixtures("real_broker")]

DOCUMENTS = generate_documents(90, topical=10)
CREDENTIALS = "user:s3cret"


class RegistryStream:
    """Writes to ``stream`` through a registry that requires TLS and a password."""

    def __init__(self, stream):
        self._stream = stream
        certificate, key = write_certificate(stream.directory)
        self.registry = stream.enter_context(FakeRegistry(create_server_context(certificate, key)))
        self.registry.authorization = f"Basic {base64.b64encode(CREDENTIALS.encode()).decode()}"
        options = {"ssl.ca.location": certificate, "basic.auth.user.info": CREDENTIALS}
        self._client = stream.enter_context(
            SchemaRegistryClient({"url": self.registry.url, **options})
        )
        self.settings = {"schema_registry": self.registry.url, "registry_option": options}
        self.flags = [*stream.flags, "--schema-registry", self.registry.url]
        self.flags += [f"--registry-option={name}={value}" for name, value in options.items()]

    def send_pairs(self, schema_format, pairs, suffix="", **options):
        topic = self._stream.topic + suffix
        if schema_format == "Connect":
            messages = [
                {"key": wrap_payload(key, topic), "value": wrap_payload(value, topic)}
                for key, value in pairs
            ]
        else:
            messages = serialize_messages(self._client, schema_format, topic, pairs, **options)
        self._stream.create_topic(suffix=suffix)
        self._stream.send_raw(messages, suffix)

    def run_consume(self, *flags):
        state_flags = ["--state-dir", self._stream.state_dir, "--until-end"]
        assert run_cli("consume", *self.flags, *EXACT_COUNT_FLAGS, *state_flags, *flags) == 0


@pytest.fixture
def source(stream):
    return RegistryStream(stream)


def wrap_payload(payload, name):
    return json.dumps({"schema": {"type": "struct", "name": name}, "payload": payload}).encode()


def create_event(operation, before, after):
    return {"before": before, "after": after, "op": operation}


def get_predicted_labels(stream):
    return {item["id"]: item["label"] for item in stream.read_events(".predictions")}


@pytest.mark.parametrize("schema_format", [*SCHEMA_FORMATS, "Connect"])
def test_join_and_predict(stream, source, schema_format):
    """The two topics have different key schemas, and the documents' schema gains a field."""
    texts = [({"id": i}, {"mail": {"body": each["text"]}}) for i, each in enumerate(DOCUMENTS)]
    source.send_pairs(schema_format, texts[:40])
    evolved = [(key, value | {"channel": "web"}) for key, value in texts[40:]]
    source.send_pairs(schema_format, evolved, ids_in_headers=True)
    rows, wrong_row = [{"label": each["label"]} for each in DOCUMENTS], {"label": "wrong"}
    events = [(i, create_event("c", None, wrong_row if i < 9 else rows[i])) for i in range(90)]
    events += [(i, create_event("u", wrong_row, rows[i])) for i in range(9)]
    events += [(89, create_event("d", rows[89], None))]
    pairs = [({"ticket_id": i}, event) for i, event in events]
    source.send_pairs(schema_format, pairs, ".labels", example=events[90][1])
    # A record with no label field must not retract a label.
    source.send_pairs(
        schema_format, [({"ticket_id": 0}, {"note": "a"})], ".labels", ids_in_headers=True
    )

    source.flags += ["--text-field", "mail.body"]
    source.run_consume("--label-topic", f"{stream.topic}.labels", "--classifier")
    assert stream.get_published_counts() == count_reference(DOCUMENTS[:89])
    assert run_cli("predict", *source.flags, "--until-end") == 0
    assert get_predicted_labels(stream) == {str(i): d["label"] for i, d in enumerate(DOCUMENTS)}
    assert [event["cause"] for event in stream.read_events(".dead-letters")] == ["bad_label"]


def send_change_events(source, schema_format):
    """Insert `DOCUMENTS`, the first nine with a wrong label and text that an update corrects."""
    rows = [{"text": "draft", "label": "wrong"}] * 9 + DOCUMENTS[9:]
    events = [(i, create_event("c", None, row)) for i, row in enumerate(rows)]
    events += [(i, create_event("u", rows[i], DOCUMENTS[i])) for i in range(9)]
    events += [(9, create_event("u", rows[9], rows[9])), (10, create_event("d", rows[10], None))]
    pairs = [({"id": i}, event) for i, event in events]
    source.send_pairs(schema_format, pairs, example=events[90][1])


@pytest.mark.parametrize("schema_format", [*SCHEMA_FORMATS, "Connect"])
def test_updates_are_corrections(stream, source, schema_format):
    send_change_events(source, schema_format)
    source.run_consume()
    assert stream.get_published_counts()[1] == count_reference(DOCUMENTS)[1]
    assert stream.read_events(".dead-letters") == []


def test_worker(stream, source):
    send_change_events(source, "Avro")
    stream.spawn_process("worker", *source.flags, "--publish-every", "0.1")
    with stream.create_service(from_counts=True):
        stream.wait_for_documents(len(DOCUMENTS))
        wait_until(lambda: stream.get_published_counts()[1] == count_reference(DOCUMENTS)[1])
    assert CREDENTIALS not in stream.log


def test_update_without_previous_row_is_predicted(stream, source):
    events = [create_event("u", None, DOCUMENTS[0]), create_event("u", {"id": 1}, DOCUMENTS[1])]
    source.send_pairs("Connect", [({"id": i}, event) for i, event in enumerate(events)])
    train_classifier(DOCUMENTS).save(model := stream.directory / "model")
    assert run_cli("predict", *source.flags, "--model", model, "--until-end") == 0
    assert get_predicted_labels(stream) == {str(i): DOCUMENTS[i]["label"] for i in range(2)}


def test_outage_fails_health_check_and_rejects_nothing(stream, source):
    source.send_pairs("Protobuf", [({"id": i}, each) for i, each in enumerate(DOCUMENTS)])
    train_classifier(DOCUMENTS).save(model := stream.directory / "model")
    source.registry.failure_status = 503
    settings = source.settings | {"http": "0"}
    with (
        stream.create_service(**settings) as service,
        Predictor(
            bootstrap_servers=stream.address, topic=stream.topic, model=model, **settings
        ) as predictor,
    ):
        urls = [service.url, predictor.url]
        wait_until(lambda: all(http_get(f"{url}/healthz")[0] == 503 for url in urls))
        assert all(read_metrics(url)["streamsel_up", "decoder"] == 0 for url in urls)
        source.registry.failure_status = None
        wait_until(lambda: all(http_get(f"{url}/healthz")[0] == 200 for url in urls))
        stream.wait_for_documents(len(DOCUMENTS))
        wait_until(lambda: len(get_predicted_labels(stream)) == len(DOCUMENTS))
    assert stream.get_published_counts() == count_reference(DOCUMENTS)
    assert stream.read_events(".dead-letters") == []
