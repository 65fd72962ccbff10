"""Convert Protobuf payloads to records, given only the writer's schema."""

import functools
import io
import operator
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import empty_pb2, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor

type FieldPaths = Sequence[tuple[str, ...]]

_MAX_CACHED_MESSAGE_TYPES = 1000


class ProtobufParser:
    """Parses the payloads of one ``schema``, which start with the indexes of their message type.

    ``optional_paths`` are the case-folded paths of fields whose proto3 default means missing, as a
    weight or a time of 0 does.
    """

    def __init__(
        self, client: SchemaRegistryClient, schema: Schema, optional_paths: FieldPaths
    ) -> None:
        # ProtobufDeserializer requires a message class. Its private methods derive one from the
        # writer's schema, with imports resolved, so that users need no generated code.
        resolver: Any = ProtobufDeserializer(empty_pb2.Empty, schema_registry_client=client)
        file_proto, pool = resolver._get_parsed_schema(schema)
        file = pool.FindFileByName(file_proto.name)

        @functools.lru_cache(_MAX_CACHED_MESSAGE_TYPES)
        def get_message_class(indexes: tuple[int, ...]) -> Any:
            descriptor = resolver._get_message_desc(pool, file, list(indexes))
            return message_factory.GetMessageClass(descriptor)

        self._get_message_class, self._optional_paths = get_message_class, optional_paths

    def parse_payloads(self, payloads: list[bytes]) -> list[Any]:
        """Return each payload's record, or raise if one is invalid."""
        stream = io.BytesIO(payloads[0])
        indexes = tuple(SchemaId._read_index_array(stream))
        prefix = payloads[0][: (start := stream.tell())]
        if not all(map(bytes.startswith, payloads, repeat(prefix))):  # Several message types.
            return [self.parse_payloads([payload])[0] for payload in payloads]
        parse_message = self._get_message_class(indexes).FromString
        messages = [parse_message(payload[start:]) for payload in payloads]
        return convert_messages(messages, self._optional_paths)


def convert_messages(messages: list[Any], optional_paths: FieldPaths = ()) -> list[Any]:
    """Return messages of one type in Protobuf's JSON mapping, with ``None`` for unset fields.

    This converts a field of all messages at once, which is several times faster than
    ``MessageToDict``. Bytes stay bytes, and 64-bit integers stay integers, as they do in Avro.
    """
    if not messages:
        return []
    descriptor = messages[0].DESCRIPTOR
    if descriptor.full_name.startswith("google.protobuf."):  # Times, wrappers, Struct and Any.
        options = {"preserving_proto_field_name": True, "unquote_int64_if_possible": True}
        pool = descriptor.file.pool
        return [json_format.MessageToDict(m, descriptor_pool=pool, **options) for m in messages]
    records: list[dict[str, Any]] = [{} for _ in messages]
    for field in descriptor.fields:
        name = field.name
        paths = [path[1:] for path in optional_paths if path[:1] == (name.casefold(),)]
        for record, value in zip(records, _read_column(messages, field, paths), strict=True):
            record[name] = value
    return records


def _read_column(messages: list[Any], field: Any, paths: FieldPaths) -> list[Any]:
    values = list(map(operator.attrgetter(field.name), messages))
    if field.is_repeated:
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        if is_map:
            field = field.message_type.fields_by_name["value"]
        flat_values = [item for each in values for item in (each.values() if is_map else each)]
        items = iter(_convert_values(flat_values, field, ()))
        if is_map:
            values = [{str(key): next(items) for key in each} for each in values]
        else:
            values = [[next(items) for _ in range(len(each))] for each in values]
        return [value or None for value in values] if () in paths else values
    if field.has_presence:
        is_set = list(map(operator.methodcaller("HasField", field.name), messages))
    elif () in paths:
        is_set = list(map(bool, values))
    else:
        return _convert_values(values, field, paths)
    set_values = [value for value, flag in zip(values, is_set, strict=True) if flag]
    items = iter(_convert_values(set_values, field, paths))
    return [next(items) if flag else None for flag in is_set]


def _convert_values(values: list[Any], field: Any, paths: FieldPaths) -> list[Any]:
    if field.message_type:
        return convert_messages(values, paths)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return list(map(names.get, values, values))
    if field.type == FieldDescriptor.TYPE_FLOAT:
        return [float(str(value)) for value in np.array(values, np.float32)]  # 0.9, not 0.8999.
    return values
