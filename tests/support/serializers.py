"""confluent-kafka's serializers, for schemas that are derived from an example record."""

import json

from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

SCHEMA_FORMATS = ("Avro", "Protobuf", "JSON Schema")


def infer_avro_schema(example, name):
    if not isinstance(example, dict):
        return {str: "string", int: "long"}[type(example)]
    fields = [
        {"name": key, "type": ["null", infer_avro_schema(value, f"{name}_{key}")], "default": None}
        for key, value in example.items()
    ]
    return {"type": "record", "name": name, "fields": fields}


def infer_protobuf_message(example, name):
    fields, nested_types = [], []
    for number, (key, value) in enumerate(example.items(), 1):
        if isinstance(value, dict):
            nested_types.append(infer_protobuf_message(value, key.title()))
            field_type = {"typeName": key.title()}
        else:
            field_type = {"type": {str: "TYPE_STRING", int: "TYPE_INT64"}[type(value)]}
        fields.append({"name": key, "number": number, **field_type})
    return {"name": name, "field": fields, "nestedType": nested_types}


def create_message_class(file, name):
    """Return the class of the message ``name`` in a file descriptor that is given as JSON."""
    pool = descriptor_pool.DescriptorPool()
    proto = descriptor_pb2.FileDescriptorProto(name="file.proto", syntax="proto3")
    pool.Add(json_format.ParseDict(file, proto))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def create_serializer(client, schema_format, example, name, options):
    if schema_format == "Avro":
        return AvroSerializer(client, json.dumps(infer_avro_schema(example, name)), conf=options)
    if schema_format == "JSON Schema":
        schema = {"title": name, "type": "object", "properties": {key: {} for key in example}}
        return JSONSerializer(json.dumps(schema), client, conf=options)
    message_class = create_message_class(
        {"messageType": [infer_protobuf_message(example, name)]}, name
    )
    serialize = ProtobufSerializer(message_class, client, options)
    return lambda record, context: serialize(message_class(**record), context)


def serialize_messages(client, schema_format, topic, pairs, *, example=None, ids_in_headers=False):
    """Yield the arguments of `KafkaProducer.send` for (key, value) ``pairs`` of dicts.

    The schemas are those of the first pair, or of ``example`` for the value.
    """
    options = {"schema.id.serializer": header_schema_id_serializer} if ids_in_headers else {}
    options["subject.name.strategy.type"] = "TOPIC"
    serialize_key = create_serializer(client, schema_format, pairs[0][0], "Key", options)
    serialize_value = create_serializer(
        client, schema_format, example or pairs[0][1], "Value", options
    )
    for key, value in pairs:
        headers = []
        yield {
            "key": serialize_key(key, SerializationContext(topic, MessageField.KEY, headers)),
            "value": serialize_value(
                value, SerializationContext(topic, MessageField.VALUE, headers)
            ),
            "headers": headers,
        }
