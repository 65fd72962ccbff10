"""Convert Kafka values and file rows to documents."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any

from streamsel.documents import Content, Document, Label, Labels
from streamsel.formats import attributes, envelopes
from streamsel.formats.columns import (
    ABSENT,
    RecordColumns,
    ValueColumns,
    fill_missing,
    find_field,
    normalize_path,
)
from streamsel.formats.custom_parser import call_parser
from streamsel.formats.errors import InvalidRecordError, format_excerpt
from streamsel.formats.json_records import (
    ParseResult,
    Record,
    flatten_record,
    make_framing_error,
    parse_records,
)
from streamsel.formats.keys import convert_keys
from streamsel.formats.labels import LabelNormalizer, is_missing
from streamsel.formats.settings import Fields, RecordSettings, to_names

if TYPE_CHECKING:
    from streamsel.formats.schema_registry import RegistryParser

type Headers = Iterable[tuple[str, bytes | None]]
type DecodeResult = tuple[list[Document], dict[int, InvalidRecordError]]

#: The headers in which newer serializers put a schema id.
KEY_ID_HEADER, VALUE_ID_HEADER = "__key_schema_id", "__value_schema_id"


class RecordDecoder:
    """Convert records to documents, and report invalid ones as `InvalidRecordError`.

    A record's result is independent of the other records, so a replay gives the same counts. The
    exception is the name of a class that is spelled in several ways: see `add_classes`.

    Parameters
    ----------
    fields
        The field names. `RecordSettings` also select a decoder function or a Schema Registry.
    times
        Whether to parse and validate timestamps.
    texts
        Whether records have a text. If not, as on a topic of labels, each content is ``""``.
    parse
        A function from a record's bytes to a dict, which replaces the JSON parser.
    null_is_empty
        Whether a null text is read as ``""``, as in an exported table, instead of being rejected.
    reverts
        Whether the caller reverts the previous row of a Debezium update, and so requires it.

    Examples
    --------
    >>> values = [b"{", b'{"Text": "pills", "label": " spam"}']
    >>> documents, rejects = RecordDecoder().decode_many(values)
    >>> documents[0].content, documents[0].label, rejects[0].cause
    ('pills', 'spam', 'not_json')
    """

    def __init__(
        self,
        fields: Fields | None = None,
        *,
        times: bool = True,
        texts: bool = True,
        parse: Callable[[bytes], object] | None = None,
        null_is_empty: bool = False,
        reverts: bool = True,
    ) -> None:
        self._fields = fields or Fields()
        self._uses_times = times
        self._uses_texts = texts
        self._null_is_empty = null_is_empty
        self._reverts = reverts
        self._label_normalizer = LabelNormalizer(self._fields)
        self._registry: RegistryParser | None = None
        parse = parse or (fields.decoder if isinstance(fields, RecordSettings) else None)
        self._parse: Callable[[bytes], object] | None = (
            functools.partial(call_parser, parse) if parse else None
        )
        if isinstance(fields, RecordSettings) and fields.schema_registry:
            from streamsel.formats import schema_registry

            self._registry = schema_registry.RegistryParser(fields)

    def close(self) -> None:
        """Close the connections to the Schema Registry, if there is one."""
        if self._registry:
            self._registry.close()

    def add_classes(self, classes: Iterable[Label]) -> None:
        """Map ``1``, ``1.0`` and ``"1"`` to the one in ``classes``. Call it before decoding."""
        self._label_normalizer.add_classes(classes)

    def normalize_labels(self, value: object) -> Labels:
        """Return the labels of a record with ``value`` in its label field."""
        return self._label_normalizer.normalize_labels(value)

    def decode(
        self, data: bytes | None, time: float | None = None, label: bytes | None = None
    ) -> Document:
        """Decode one record, or raise `InvalidRecordError`. Prefer `decode_many` for speed."""
        documents, rejects = self.decode_many([data], [time], [label])
        if rejects:
            raise rejects[0]
        return documents[0]

    def decode_many(
        self,
        values: Iterable[bytes | None],
        times: Iterable[float | None] | None = None,
        labels: Iterable[bytes | None] | None = None,
        headers: Iterable[Headers] | None = None,
    ) -> DecodeResult:
        """Return the valid records' documents in order, and the invalid ones' errors by index.

        ``times``, in epoch seconds, are the defaults for records without a timestamp. ``labels``,
        from keys or headers, override the records' labels unless they are ``None``. ``headers``
        are iterated only if they may hold a schema id.

        Raises
        ------
        RetriableError
            If the registry, or a system that the decoder function uses, is unavailable.
        RegistryError
            If the registry refuses the request.
        """
        records = self._parse_values(values, headers)
        documents, rejects = self.convert_records(records, times, labels)
        if rejects and headers is not None and self.parses_json:
            for index, pairs in enumerate(headers):
                if (
                    index in rejects
                    and rejects[index].cause == "not_json"
                    and dict(pairs).get(VALUE_ID_HEADER)
                ):
                    rejects[index] = make_framing_error()
        return documents, rejects

    def decode_keys(
        self, keys: Sequence[bytes | None], headers: Iterable[Headers] | None = None
    ) -> list[bytes | None]:
        """Return the keys, with those of a Schema Registry or Kafka Connect converted to text."""
        if not self._registry:
            return convert_keys(keys, [None] * len(keys))
        framed_keys = _prepend_schema_ids(keys, headers, KEY_ID_HEADER)
        return convert_keys(keys, self._registry.parse_keys(framed_keys))

    def convert_records(
        self,
        records: Sequence[ParseResult],
        times: Iterable[float | None] | None = None,
        labels: Iterable[bytes | None] | None = None,
    ) -> DecodeResult:
        """Return the result of `decode_many` for records that are already parsed."""
        batch = RecordColumns(records)
        previous_versions = {}
        if envelopes.may_contain_envelopes(batch.keys_by_folded_name):
            pairs = [
                envelopes.unwrap_record(record, not self._uses_texts, self._reverts)
                for record in records
            ]
            batch = RecordColumns([current for current, _ in pairs])
            previous_versions = {index: pair[1] for index, pair in enumerate(pairs) if pair[1]}
        documents = self._read_documents(batch, times, labels)
        if previous_versions:
            self._apply_updates(batch, documents, previous_versions)
        if batch.rejects:
            documents = [item for index, item in enumerate(documents) if index not in batch.rejects]
        return documents, dict(sorted(batch.rejects.items()))

    @property
    def parses_json(self) -> bool:
        """Whether values are plain JSON, with no decoder function or Schema Registry."""
        return not (self._parse or self._registry)

    def get_json_schema_ids(self) -> frozenset[bytes]:
        """Return the schema ids, as they precede a value, that are known to mean JSON."""
        return self._registry.json_prefixes if self._registry else frozenset()

    def find_plain_fields(self, keys: Sequence[str]) -> tuple[str, list[str], list[str]] | None:
        """Return the key of the text, the keys that decide labels, and those of `read_row_fields`.

        Returns ``None`` unless the text is the value of exactly one key, whatever the record.
        """
        fields, keys_by_name = self._fields, {key.casefold(): key for key in keys}
        if len(keys_by_name) < len(keys) or envelopes.may_contain_envelopes(keys_by_name):
            return None

        def find_keys(names: Iterable[str]) -> list[str]:
            paths = [f"{normalize_path(name)}.".casefold() for name in names]
            return [
                key
                for name, key in keys_by_name.items()
                if any(path.startswith(f"{normalize_path(name)}.") for path in paths)
            ]

        def get_names(names: Any, *standard_names: str) -> list[str]:
            return list(standard_names if names is None else to_names(names))

        if len(text_keys := find_keys(to_names(fields.text_field) or ["text", "tokens"])) != 1:
            return None
        label_keys = find_keys(
            [
                attributes.ANSWER_FIELD,
                *get_names(fields.label_field, "label", "labels"),
                *get_names(fields.previous_label_field, "previous_label", "previous_labels"),
            ]
        )
        row_names = get_names(fields.weight_field, "weight") + get_names(fields.id_field)
        row_names += get_names(fields.time_field, "timestamp")
        row_keys = find_keys(row_names)
        if any(normalize_path(name) != name or "." in name for name in row_names):
            return text_keys[0], label_keys + row_keys, []
        return text_keys[0], label_keys, row_keys

    def read_row_fields(
        self, columns: Mapping[str, list[Any]], row_count: int
    ) -> tuple[Sequence[float], Sequence[float | None], Sequence[str | None]] | None:
        """Return the weights, times and ids in ``columns``, or ``None`` if one is invalid."""
        batch, fields = ValueColumns(columns), self._fields
        weights = list(islice(attributes.read_weights(batch, fields), row_count))
        times = attributes.read_times(batch, fields, None) if self._uses_times else repeat(None)
        ids = list(islice(attributes.read_ids(batch, fields), row_count))
        return None if batch.rejects else (weights, list(islice(times, row_count)), ids)

    def get_field_names(self, data: bytes | None, headers: Headers = ()) -> list[str]:
        """Return a record's dotted field names, or ``[]`` if it cannot be parsed."""
        [record] = self._parse_values([data], [headers])
        return [] if isinstance(record, InvalidRecordError) else list(flatten_record(record))

    def _parse_values(
        self, values: Iterable[bytes | None], headers: Iterable[Headers] | None
    ) -> list[ParseResult]:
        if not self._registry:
            return parse_records(list(values), self._parse)
        return self._registry.parse_values(_prepend_schema_ids(values, headers, VALUE_ID_HEADER))

    def _read_documents(
        self,
        batch: RecordColumns,
        times: Iterable[float | None] | None = None,
        labels: Iterable[bytes | None] | None = None,
    ) -> list[Document]:
        fields, normalizer = self._fields, self._label_normalizer
        label_values = attributes.read_label_values(batch, fields, normalizer)
        if not self._uses_texts:
            label_values = envelopes.clear_deleted_labels(batch, label_values)
        if labels is not None:
            label_values = fill_missing(labels, label_values or repeat(None))
        previous_values = batch.get_column(
            fields.previous_label_field, "previous_label", "previous_labels"
        )
        return list(
            map(
                Document,
                self._read_contents(batch) if self._uses_texts else [""] * len(batch.records),
                attributes.normalize_label_values(batch, label_values, normalizer),
                attributes.read_weights(batch, fields),
                attributes.read_times(batch, fields, times) if self._uses_times else repeat(None),
                attributes.normalize_label_values(batch, previous_values, normalizer),
                attributes.read_ids(batch, fields),
            )
        )

    def _apply_updates(
        self, batch: RecordColumns, documents: list[Document], versions: dict[int, Record]
    ) -> None:
        """Turn the documents of updates into corrections of their previous ``versions``."""
        previous_batch = RecordColumns(list(versions.values()))
        previous_documents = self._read_documents(previous_batch)
        for previous_index, index in enumerate(versions):
            try:
                if previous_index not in previous_batch.rejects:
                    envelopes.make_correction(documents[index], previous_documents[previous_index])
                elif self._reverts and previous_batch.rejects[previous_index].cause == "no_text":
                    envelopes.require_full_row(versions[index], batch.records[index])
                # Otherwise the previous row was rejected, so its update is a new document.
            except InvalidRecordError as error:
                batch.rejects.setdefault(index, error.with_traceback(None))

    def _read_contents(self, batch: RecordColumns) -> list[Content]:
        names: Sequence[str | None] = to_names(self._fields.text_field) or [None]
        columns = [column for name in names if (column := batch.get_column(name, "text", "tokens"))]
        if len(columns) == 1 and set(map(type, columns[0])) == {str}:
            return columns[0]

        def join_content(row: tuple[Any, ...]) -> Content:
            record, *values = row
            parts = [value for value in values if not is_missing(value)]
            if len(parts) == 1 and isinstance(parts[0], list | tuple):
                return attributes.validate_tokens(parts[0])
            if not all(isinstance(part, str) for part in parts):
                raise InvalidRecordError(
                    "bad_text", "the text is neither a string nor a list of strings"
                )
            if parts:
                return "\n".join(parts)
            expected_names = to_names(self._fields.text_field) or ["text", "tokens"]
            if self._null_is_empty and any(
                find_field(record, name) is not ABSENT for name in expected_names
            ):
                return ""
            raise InvalidRecordError(
                "no_text",
                f"the record has no text in {expected_names[0]!r}; its fields are "
                f"{format_names(flatten_record(record))} (select one with --text-field)",
            )

        return batch.convert_values(join_content, list(zip(batch.records, *columns, strict=True)))


def format_names(names: Iterable[str], max_count: int = 20) -> str:
    """Return up to ``max_count`` quoted names, separated by commas."""
    names = list(names)
    return (
        ", ".join([*map(format_excerpt, names[:max_count]), *["..."] * (len(names) > max_count)])
        or "none"
    )


def _prepend_schema_ids(
    values: Iterable[bytes | None], headers: Iterable[Headers] | None, name: str
) -> list[bytes | None]:
    """Return ``values`` with the id in the header ``name`` as a prefix, which is encoded alike."""
    if headers is None:
        return list(values)
    return [
        (dict(pairs).get(name) or b"") + value if pairs and value is not None else value
        for value, pairs in zip(values, headers, strict=True)
    ]
