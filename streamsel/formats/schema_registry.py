"""Parse Avro, Protobuf and JSON Schema records whose schemas are in a Confluent Schema Registry.

Each record is read with the schema that it was written with, so schemas may evolve freely.
confluent-kafka resolves a schema once. Its deserializers repeat that work for every record, so
payloads go directly to the libraries that they call: fastavro and protobuf.
"""

import collections
import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

from streamsel.errors import RetriableError
from streamsel.formats.columns import normalize_path
from streamsel.formats.errors import InvalidRecordError, RegistryError
from streamsel.formats.json_records import (
    MAX_RECORD_BYTES,
    ParseResult,
    parse_json,
    parse_records,
    validate_records,
)
from streamsel.formats.settings import RecordSettings

try:
    import fastavro
    from confluent_kafka.schema_registry import Schema
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from confluent_kafka.schema_registry.serde import SchemaId

    from streamsel.formats.protobuf_records import ProtobufParser
    from streamsel.formats.registry_client import RegistryClient
except ImportError as import_error:
    raise ImportError(
        "--schema-registry requires the registry extra: pip install 'streamsel[registry]'"
    ) from import_error

#: Parses payloads of one schema, and raises if any of them is invalid.
type _PayloadParser = Callable[[list[bytes]], list[Any]]

# The length of the prefix by its first byte: 0 precedes a 4-byte id, and 1 a 16-byte GUID.
_PREFIX_LENGTHS = {0: 5, 1: 17}
_MAX_CACHED_SCHEMAS = 1000


class RegistryParser:
    """Parse the values and keys of records. Values without a schema id are plain JSON."""

    def __init__(self, settings: RecordSettings) -> None:
        #: The prefixes seen so far that precede JSON. It is replaced, as other threads read it.
        self.json_prefixes = frozenset([b""])
        self._client = RegistryClient(settings)
        self._optional_paths = [
            tuple(normalize_path(name).casefold().split("."))
            for requested, standard_names in (
                (settings.weight_field, ["weight"]),
                (settings.time_field, ["timestamp"]),
                (settings.previous_label_field, ["previous_label", "previous_labels"]),
            )
            for name in (standard_names if requested is None else [requested])
        ]
        self._get_parser = functools.lru_cache(_MAX_CACHED_SCHEMAS)(self._create_parser)

    def close(self) -> None:
        self._client.close()

    def parse_values(self, values: Sequence[bytes | None]) -> list[ParseResult]:
        """Return each value's record, or an `InvalidRecordError` if the value is at fault."""

        def parse_group(prefix: bytes, group: list[Any]) -> list[ParseResult]:
            if not prefix:
                return parse_records(group)
            return validate_records(self._parse_framed(prefix, group), group)

        return _map_by_prefix(parse_group, values)

    def parse_keys(self, keys: Sequence[bytes | None]) -> list[Any]:
        """Return each key's value, or ``None`` unless it matches a schema of the registry."""

        def parse_group(prefix: bytes, group: list[Any]) -> list[Any]:
            items = self._parse_framed(prefix, group) if prefix else [None] * len(group)
            return [None if type(item) is InvalidRecordError else item for item in items]

        return _map_by_prefix(parse_group, keys)

    def _parse_framed(self, prefix: bytes, values: list[bytes]) -> list[Any]:
        try:
            parse_payloads = self._get_parser(prefix)
        except InvalidRecordError as error:
            return [InvalidRecordError(*error.args)] * len(values)
        start = len(prefix)
        return _isolate_errors(parse_payloads, [value[start:] for value in values])

    def _create_parser(self, prefix: bytes) -> _PayloadParser:
        if len(prefix) < _PREFIX_LENGTHS[prefix[0]]:
            raise InvalidRecordError("bad_payload", "the record ends within its schema id")
        schema_id = SchemaId("AVRO")
        schema_id.from_bytes(io.BytesIO(prefix))
        schema, name = self._client.fetch_schema(schema_id), schema_id.guid or schema_id.id
        if (rules := schema.rule_set) and any(
            str(rule.type).startswith("ENCRYPT")
            for rule in [*(rules.domain_rules or ()), *(rules.encoding_rules or ())]
        ):
            raise RegistryError(
                f"schema {name} has encryption rules, which --schema-registry does not apply; "
                "decrypt the records with --decoder"
            )
        if schema.schema_type == "JSON":
            if len(self.json_prefixes) < _MAX_CACHED_SCHEMAS:
                self.json_prefixes |= {prefix}
            # Producers validate. The fields that a document needs are validated by the decoder.
            return lambda payloads: list(map(parse_json, payloads))
        try:
            if schema.schema_type != "PROTOBUF":
                return self._create_avro_parser(schema)
            # The client's cache ignores the requested format.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            schema = self._client.fetch_schema(schema_id, "serialized")
            return ProtobufParser(self._client, schema, self._optional_paths).parse_payloads
        except RetriableError, RegistryError:
            raise
        except Exception as error:
            # No record is at fault, so a dead letter for each would lose the whole topic.
            expected = "a descriptor" if schema.schema_type == "PROTOBUF" else "valid Avro"
            raise RegistryError(
                f"schema {name} of the Schema Registry is not {expected} ({type(error).__name__})"
            ) from None

    def _create_avro_parser(self, schema: Schema) -> _PayloadParser:
        resolver: Any = AvroDeserializer(self._client)
        # Parsed once more, as fastavro would otherwise parse it for every record.
        parsed_schema = fastavro.parse_schema(resolver._get_parsed_schema(schema))
        fields = parsed_schema.get("fields", ()) if isinstance(parsed_schema, dict) else ()
        aliases = {alias: field["name"] for field in fields for alias in field.get("aliases", ())}

        def parse_payloads(payloads: list[bytes]) -> list[Any]:
            read: Any = fastavro.schemaless_reader
            records = [read(io.BytesIO(payload), parsed_schema) for payload in payloads]
            for alias, name in aliases.items():
                for record in records:
                    record.setdefault(alias, record[name])
            return records

        return parse_payloads


def _map_by_prefix[T](
    function: Callable[[bytes, list[Any]], list[T]], values: Sequence[bytes | None]
) -> list[T]:
    """Call ``function`` once for the values of each schema id, and return the results in order.

    Values that have no id, or are too large to parse, have the prefix ``b""``.
    """
    prefixes = [
        value[: _PREFIX_LENGTHS.get(value[0], 0)]
        if value and len(value) <= MAX_RECORD_BYTES
        else b""
        for value in values
    ]
    if len(set(prefixes)) == 1:
        return function(prefixes[0], list(values))
    groups = collections.defaultdict(list)
    for prefix, value in zip(prefixes, values, strict=True):
        groups[prefix].append(value)
    results = {prefix: iter(function(prefix, group)) for prefix, group in groups.items()}
    return [next(results[prefix]) for prefix in prefixes]


def _isolate_errors(parse_payloads: _PayloadParser, payloads: list[bytes]) -> list[Any]:
    """Return the parsed payloads, with an `InvalidRecordError` for each invalid one."""
    try:
        return parse_payloads(payloads)
    except Exception as error:
        if len(payloads) == 1:
            # The exception's message may contain the record's text.
            message = f"the record does not match its schema ({type(error).__name__})"
            return [InvalidRecordError("bad_payload", message)]
    return [_isolate_errors(parse_payloads, [payload])[0] for payload in payloads]
