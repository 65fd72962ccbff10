"""Decode a batch of records: regular JSON into columns, with no Python object per record."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamsel.documents import Document
from streamsel.formats.byte_arrays import ByteArray
from streamsel.formats.decoder import KEY_ID_HEADER, VALUE_ID_HEADER, DecodeResult, RecordDecoder
from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.json_records import parse_records
from streamsel.kafka.records import RecordTable
from streamsel.runtime.document_batches import concatenate_documents
from streamsel.runtime.record_ids import decode_keys
from streamsel.text.analyzer import Analyzer

if TYPE_CHECKING:
    from streamsel.formats.arrow_columns import GroupedRows

# Below this, the fixed cost of pyarrow's calls exceeds what they save.
_MIN_RECORDS = 128
_MAX_VALUE_BYTES = 2**20
_SAMPLE_SIZE = 256
# The number of parts into which records are split if one of them is irregular.
_PART_COUNT = 4
# After a failure, this many batches at most are not tried, so irregular topics pay little.
_MAX_SKIPPED_BATCHES = 63

#: The documents of the valid records, and the errors of the others by index.
type BatchResult = tuple[Sequence[Document], dict[int, InvalidRecordError]]


class ParsedPart(NamedTuple):
    """Consecutive records. Without ``rows``, they have to be decoded one by one."""

    records: RecordTable
    rows: GroupedRows | None


class ColumnDecoder:
    """Gives the results of ``decoder``, which reads the records near an irregular one.

    With an ``analyzer``, the texts are tokenized too. ``label_from`` is the setting of that name.
    """

    def __init__(
        self, decoder: RecordDecoder, analyzer: Analyzer | None, label_from: str = "value"
    ) -> None:
        self._decoder, self._analyzer = decoder, analyzer
        self._label_location, _, self._label_header = label_from.partition(":")
        self._schema: Any = None
        self._skipped_count = self._remaining_skips = 0

    def parse_records(self, records: RecordTable) -> list[ParsedPart] | None:
        """Do the work that needs no order. Calls may overlap, as the state affects only speed."""
        if len(records) < _MIN_RECORDS:
            return None
        if self._remaining_skips > 0:
            self._remaining_skips -= 1
            return None
        if not (schema := self._schema or self._infer_schema(records)):
            return [ParsedPart(records, None)]
        self._schema = schema
        return list(self._parse_parts(records, schema))

    def decode_records(self, records: RecordTable, parts: list[ParsedPart] | None) -> BatchResult:
        """Finish the result of `parse_records`, in the order of the stream."""
        if not parts:
            return self._decode_rows(records)
        errors: dict[int, InvalidRecordError] = {}
        batches, start, row_decoded_count = [], 0, 0
        for documents, part_errors in self._decode_parts(parts):
            batches.append(documents)
            errors |= {start + index: error for index, error in part_errors.items()}
            start += (size := len(documents) + len(part_errors))
            row_decoded_count += size * isinstance(documents, list)
        if 2 * row_decoded_count > len(records):
            self._schema, self._remaining_skips = None, self._skipped_count
            self._skipped_count = min(2 * self._skipped_count + 1, _MAX_SKIPPED_BATCHES)
            return list(itertools.chain.from_iterable(batches)), errors
        self._skipped_count = 0
        return concatenate_documents(batches), errors

    def _parse_parts(self, records: RecordTable, schema: Any) -> Iterator[ParsedPart]:
        if rows := self._group_records(records, schema):
            if self._analyzer:
                rows = rows._replace(texts=self._analyzer.tokenize_ahead(rows.texts))
            yield ParsedPart(records, rows)
        else:
            yield from self._split_records(records, schema)

    def _split_records(self, records: RecordTable, schema: Any) -> Iterator[ParsedPart]:
        size = -(-len(records) // _PART_COUNT)
        if size < _MIN_RECORDS or schema is None:
            yield ParsedPart(records, None)
            return
        for start in range(0, len(records), size):
            yield from self._parse_parts(records[start : start + size], schema)

    def _decode_parts(self, parts: Iterable[ParsedPart]) -> Iterator[BatchResult]:
        from streamsel.formats.arrow_columns import convert_groups

        for records, rows in parts:
            if rows is None:
                yield self._decode_rows(records)
                continue
            labels = self._read_labels(records.select_rows(rows.first_rows))
            if columns := convert_groups(rows, self._decoder, labels, records.get_times()):
                yield columns, {}
            else:
                yield from self._decode_parts(self._split_records(records, self._schema))

    def _decode_rows(self, records: RecordTable) -> DecodeResult:
        return decode_rows(self._decoder, records, self._read_labels(records))

    def _read_labels(self, records: RecordTable) -> list[bytes | None] | None:
        if self._label_location == "header":
            return records.get_header_values(self._label_header)
        return decode_keys(self._decoder, records) if self._label_location == "key" else None

    def _get_label_columns(self, records: RecordTable) -> list[ByteArray]:
        """Return all that `_read_labels` depends on."""
        if self._label_location == "key":
            return [records.copy_keys(), records.copy_header_values(KEY_ID_HEADER)]
        is_header = self._label_location == "header"
        return [records.copy_header_values(self._label_header)] if is_header else []

    def _infer_schema(self, records: RecordTable) -> Any:
        from streamsel.formats.arrow_json import infer_json_schema

        sample = records[:: max(len(records) // _SAMPLE_SIZE, 1)]
        if (payloads := self._strip_schema_ids(sample)) is None:
            return None
        parsed = [each for each in parse_records(payloads.get_values()) if isinstance(each, dict)]
        schema = infer_json_schema(parsed)
        return schema if schema and self._decoder.find_plain_fields(schema.names) else None

    def _group_records(self, records: RecordTable, schema: Any) -> GroupedRows | None:
        from streamsel.formats import arrow_columns, arrow_json

        if (payloads := self._strip_schema_ids(records)) is None:
            return None
        if (sizes := payloads.value_sizes).min() < 1 or sizes.max() > _MAX_VALUE_BYTES:
            return None
        lines, ends = payloads.join_values()
        if not arrow_columns.is_valid_utf8(lines):
            return None
        if not (table := arrow_json.parse_json_lines(lines, ends, schema)):
            return None
        table, labels = table._replace(is_validated=True), self._get_label_columns(records)
        return arrow_columns.group_rows(table, self._decoder, labels, skips_blank_rows=False)

    def _strip_schema_ids(self, records: RecordTable) -> RecordTable | None:
        """Return the records with only JSON as their values, or ``None`` if one may have other."""
        if self._decoder.parses_json:
            return records
        if not (known_ids := self._decoder.get_json_schema_ids()):
            return None
        header_ids = set(records.copy_header_values(VALUE_ID_HEADER).unique().to_pylist())
        if any(header_ids):
            return records if header_ids <= known_ids else None
        first_value = records[0].value or b""
        size = max(len(id) for id in known_ids if first_value.startswith(id))
        prefixes, payloads = records.split_values(size)
        return payloads if known_ids.issuperset(prefixes.unique().to_pylist()) else None


def decode_rows(
    decoder: RecordDecoder, records: RecordTable, labels: list[bytes | None] | None = None
) -> DecodeResult:
    """Decode the records one by one."""
    seconds = records.get_times()
    times = np.where(np.isnan(seconds), None, seconds).tolist()  # type: ignore[call-overload]
    headers = records.select_headers(VALUE_ID_HEADER)
    return decoder.decode_many(records.get_values(), times, labels, headers)
