import base64
import json
import logging
import pickle
import random
import socket
import ssl
import traceback

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from streamsel.documents import Document
from streamsel.errors import RetriableError, SettingError
from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.errors import RegistryError
from streamsel.formats.settings import RecordSettings
from tests.support.schema_registry import FakeRegistry, create_server_context, write_certificate
from tests.support.serializers import SCHEMA_FORMATS, serialize_messages

FIELDS = {"text_field": ["mail.body"], "id_field": "id"}
RECORDS = [
    {"id": 2**40, "mail": {"body": "cheap pills"}, "label": 1, "weight": 2.0},
    {"id": 7, "mail": {"body": "café at noon"}, "label": 0},
]
DOCUMENTS = [Document("cheap pills", 1, 2.0, id=str(2**40)), Document("café at noon", 0, id="7")]


def make_avro_schema(name, **types):
    fields = [{"name": key, "type": value} for key, value in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def make_avro_serializer(client, options):
    client.register_schema("mail", Schema(json.dumps(make_avro_schema("Mail", body="string"))))
    definition = make_avro_schema(
        "Ticket", id="long", mail="Mail", label="long", weight=["null", "double"]
    )
    schema = Schema(json.dumps(definition), "AVRO", [SchemaReference("Mail", "mail", 1)])
    return AvroSerializer(client, schema, conf=options)


def make_json_serializer(client, options):
    return JSONSerializer(json.dumps({"title": "Ticket", "type": "object"}), client, conf=options)


def make_protobuf_serializer(client, options):
    """Serialize a nested message, which is not the file's first and imports another file."""

    def make_message(name, **types):
        fields = [
            {"name": key, "number": number, "type" if value.isupper() else "typeName": value}
            for number, (key, value) in enumerate(types.items(), 1)
        ]
        return {"name": name, "field": fields}

    ticket = make_message(
        "Ticket",
        id="TYPE_INT64",
        mail=".Mail",
        label="TYPE_INT64",
        weight="TYPE_DOUBLE",
        timestamp="TYPE_INT64",
        previous_label="TYPE_INT32",
    )
    pool = descriptor_pool.DescriptorPool()
    for file in (
        {"name": "mail.proto", "messageType": [make_message("Mail", body="TYPE_STRING")]},
        {
            "name": "ticket.proto",
            "package": "desk",
            "dependency": ["mail.proto"],
            "messageType": [{"name": "Other"}, {"name": "Outer", "nestedType": [ticket]}],
        },
    ):
        pool.Add(
            json_format.ParseDict(file | {"syntax": "proto3"}, descriptor_pb2.FileDescriptorProto())
        )
    message_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("desk.Outer.Ticket"))
    serialize = ProtobufSerializer(message_class, client, options)
    return lambda record, context: serialize(message_class(**record), context)


SERIALIZER_FACTORIES = [make_avro_serializer, make_json_serializer, make_protobuf_serializer]


def serialize_records(
    registry, make_serializer=make_avro_serializer, records=RECORDS, options=None
):
    """Return the values and headers that confluent-kafka writes."""
    serialize = make_serializer(SchemaRegistryClient({"url": registry.url}), options)
    contexts = [SerializationContext("tickets", MessageField.VALUE, []) for _ in records]
    return list(map(serialize, records, contexts)), [context.headers for context in contexts]


def make_decoder(url, options=None, **fields):
    settings = RecordSettings(schema_registry=url, registry_option=options, **FIELDS | fields)
    return RecordDecoder(settings)


@pytest.fixture
def registry():
    with FakeRegistry() as registry:
        yield registry


@pytest.mark.parametrize("options", [None, {"schema.id.serializer": header_schema_id_serializer}])
@pytest.mark.parametrize("make_serializer", SERIALIZER_FACTORIES)
def test_decode_matches_plain_json(registry, make_serializer, options):
    values, headers = serialize_records(registry, make_serializer, options=options)
    assert all(headers) == bool(options)
    values += [json.dumps(record).encode() for record in RECORDS]
    decoder = make_decoder(registry.url)
    result = decoder.decode_many(values, headers=[*headers, [], []])
    assert repr(result) == repr((DOCUMENTS * 2, {}))
    registry.failure_status = 503  # The schemas are cached.
    assert decoder.decode_many(values, headers=[*headers, [], []]) == result
    decoder.close()


@pytest.mark.parametrize("options", [None, {"schema.id.serializer": header_schema_id_serializer}])
def test_framing_without_registry(registry, options):
    values, headers = serialize_records(registry, options=options)
    _, rejects = RecordDecoder().decode_many(values, headers=iter(headers))
    assert [error.cause for error in rejects.values()] == ["schema_registry_framing"] * 2
    assert "--schema-registry URL" in str(rejects[0])


def test_schema_evolution(registry):
    first = make_avro_schema("Ticket", text="string", label="string")
    time_type = {"type": "long", "logicalType": "timestamp-millis"}
    second = make_avro_schema("Ticket", body="string", timestamp=time_type, label="string")
    second["fields"][0]["aliases"] = ["text"]
    values = []
    for schema, record in ((first, {"text": "a"}), (second, {"body": "b", "timestamp": 5000})):
        values += serialize_records(
            registry,
            lambda client, _, schema=schema: AvroSerializer(client, json.dumps(schema)),
            [record | {"label": "x"}],
        )[0]
    documents, _ = make_decoder(registry.url, text_field=None).decode_many(values)
    assert documents == [Document("a", "x"), Document("b", "x", time=5)]


def test_debezium_avro_update(registry):
    row = make_avro_schema("Row", text="string", label="string")
    schema = make_avro_schema("Envelope", before=["null", row], after=["null", "Row"], op="string")
    event = {"op": "u", "before": {"text": "a", "label": "x"}, "after": {"text": "a", "label": "y"}}
    [value], _ = serialize_records(
        registry, lambda client, _: AvroSerializer(client, json.dumps(schema)), [event]
    )
    document = make_decoder(registry.url, text_field=None).decode(value)
    assert document == Document("a", "y", previous_label="x")


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("make_serializer", SERIALIZER_FACTORIES)
def test_outage_is_retriable(registry, make_serializer, status):
    values, _ = serialize_records(registry, make_serializer)
    decoder = make_decoder(registry.url)
    registry.failure_status = status
    with pytest.raises(RetriableError, match=f"HTTP {status}"):
        decoder.decode_many(values)
    registry.failure_status = None
    assert decoder.decode_many(values) == (DOCUMENTS, {})


@pytest.mark.parametrize("is_listening", [False, True])
def test_unreachable_registry_is_retriable(is_listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        decoder = make_decoder(f"http://127.0.0.1:{server.getsockname()[1]}", {"timeout": "0.05"})
        with pytest.raises(RetriableError, match="Timeout" if is_listening else "refused"):
            decoder.decode(b"\0\0\0\0\1abc")


def test_empty_registry_is_retriable(registry):
    with pytest.raises(RetriableError, match="has no schemas"):
        make_decoder(registry.url).decode(b"\0\0\0\0\1abc")


@pytest.mark.parametrize("make_serializer", [make_avro_serializer, make_protobuf_serializer])
def test_missing_reference_is_fatal(registry, make_serializer):
    values, _ = serialize_records(registry, make_serializer)
    del registry.schemas[0]
    with pytest.raises(RegistryError, match="referenced schemas"):
        make_decoder(registry.url).decode_many(values)


def test_wrong_path_is_fatal(registry):
    values, _ = serialize_records(registry)
    with pytest.raises(RegistryError, match="HTTP 404; check the URL"):
        make_decoder(f"{registry.url}/api").decode_many(values)


def test_encrypted_fields_are_fatal(registry):
    values, _ = serialize_records(registry)
    rule = {"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}
    registry.schemas[-1]["ruleSet"] = {"domainRules": [rule]}
    with pytest.raises(RegistryError, match="encryption"):
        make_decoder(registry.url).decode_many(values)


def test_invalid_records_isolated(registry):
    [value, _], _ = serialize_records(registry)
    values = [value[:-4], b"\0\0\0\1\0abc", value[:5], None, value]
    documents, rejects = make_decoder(registry.url).decode_many(values, headers=[[]] * 5)
    assert documents == DOCUMENTS[:1]
    causes = [error.cause for error in rejects.values()]
    assert causes == ["bad_payload", "unknown_schema", "bad_payload", "empty"]


@pytest.mark.parametrize("make_serializer", SERIALIZER_FACTORIES)
def test_mutated_payloads(registry, make_serializer):
    [value, _], _ = serialize_records(registry, make_serializer)
    generator, values = random.Random(0), []
    for _ in range(1000):
        start = generator.randrange(5, len(value))
        insertion = generator.choice([generator.randbytes(2), b"\xfe" * 8 + b"\x7f", b""])
        values.append(value[:start] + insertion + value[start + generator.randrange(3) :])
    documents, rejects = make_decoder(registry.url).decode_many(values)
    assert len(documents) + len(rejects) == len(values)
    assert len(documents) > 10 < len(rejects)
    assert not any("pills" in str(error) for error in rejects.values())


SECRET = "s3/cr,et@"
BASIC = f"Basic {base64.b64encode(f'user:{SECRET}'.encode()).decode()}"
BEARER_OPTIONS = {
    "bearer.auth.credentials.source": "STATIC_TOKEN",
    "bearer.auth.token": SECRET,
    "bearer.auth.logical.cluster": "a",
    "bearer.auth.identity.pool.id": "b",
}


@pytest.mark.parametrize(
    ("user_info", "options", "authorization"),
    [
        (f"user:{SECRET}@", None, BASIC),
        ("", {"basic_auth_user_info": f"user:{SECRET}"}, BASIC),
        ("", {"basic": {"auth": {"user": {"info": f"user:{SECRET}"}}}}, BASIC),
        ("", BEARER_OPTIONS, f"Bearer {SECRET}"),
    ],
)
def test_credentials_used_and_hidden(registry, caplog, user_info, options, authorization):
    caplog.set_level(logging.DEBUG)
    values, _ = serialize_records(registry)
    url = registry.url.replace("//", f"//{user_info}")
    settings = RecordSettings(schema_registry=url, registry_option=options, **FIELDS)
    registry.authorization = "other"
    with pytest.raises(RegistryError, match="HTTP 401; check the credentials") as raised:
        RecordDecoder(settings).decode_many(values)
    registry.authorization = authorization
    assert RecordDecoder(settings).decode_many(values) == (DOCUMENTS, {})
    output = f"{settings} {vars(settings)} {caplog.text} {traceback.format_exception(raised.value)}"
    assert SECRET not in output
    assert authorization not in output
    with pytest.raises(TypeError, match="credentials"):
        pickle.dumps(settings)


def test_invalid_settings_omit_credentials():
    with pytest.raises(SettingError, match="http://") as raised:
        RecordSettings(schema_registry=f"user:{SECRET}@127.0.0.1")
    assert "user" not in str(raised.value)
    with pytest.raises(RegistryError, match=r"Unrecognized properties: pasword$"):
        make_decoder("http://127.0.0.1", {"pasword": SECRET})


def test_mutual_tls(registry, tmp_path):
    values, _ = serialize_records(registry)
    certificate, key = write_certificate(tmp_path)
    context = create_server_context(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    with FakeRegistry(context) as tls_registry:
        tls_registry.schemas = registry.schemas
        with pytest.raises(RegistryError, match=r"ssl\.ca\.location"):
            make_decoder(tls_registry.url).decode_many(values)
        options = {"ssl.ca.location": certificate}
        with pytest.raises(RetriableError):
            make_decoder(tls_registry.url, options).decode_many(values)
        options |= {"ssl.certificate.location": certificate, "ssl.key.location": key}
        assert make_decoder(tls_registry.url, options).decode_many(values) == (DOCUMENTS, {})


@pytest.mark.parametrize("ids_in_headers", [False, True])
@pytest.mark.parametrize("schema_format", SCHEMA_FORMATS)
@pytest.mark.parametrize(
    ("key", "expected"), [({"id": 300}, b"300"), ({"shop": "é", "id": 7}, '["é",7]'.encode())]
)
def test_keys_become_text(registry, schema_format, ids_in_headers, key, expected):
    client = SchemaRegistryClient({"url": registry.url})
    [message] = serialize_messages(
        client, schema_format, "tickets", [(key, {"text": "a"})], ids_in_headers=ids_in_headers
    )
    other_keys = [b"t-1", None, b"", (7).to_bytes(8), b"\1\2"]
    keys = make_decoder(registry.url).decode_keys(
        [message["key"], *other_keys], [message["headers"], *[[]] * len(other_keys)]
    )
    assert keys == [expected, *other_keys]


@pytest.mark.parametrize("make_serializer", [make_avro_serializer, make_protobuf_serializer])
def test_invalid_schema_is_fatal(registry, make_serializer):
    values, _ = serialize_records(registry, make_serializer)
    registry.schemas[-1]["schema"] = '{"type": "Undefined"}'
    with pytest.raises(RegistryError, match="of the Schema Registry is not"):
        make_decoder(registry.url).decode_many(values)


def test_unknown_schema_is_requested_once_per_batch(registry):
    serialize_records(registry)
    registry.request_count = 0
    _, rejects = make_decoder(registry.url).decode_many([b"\0\0\0\1\0abc"] * 100)
    assert (len(rejects), registry.request_count) == (100, 2)
