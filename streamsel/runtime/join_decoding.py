"""The decoder of a join's two inputs: the documents' topics and the label topic."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.documents import Document, Label
from streamsel.formats.attributes import get_max_time
from streamsel.formats.byte_arrays import encode_distinct
from streamsel.formats.decoder import VALUE_ID_HEADER, RecordDecoder, format_names
from streamsel.formats.settings import to_names
from streamsel.kafka.records import RecordTable
from streamsel.runtime.column_decoding import decode_rows
from streamsel.runtime.decoding import BatchDecoder, DecodedRecords
from streamsel.runtime.document_batches import (
    concatenate_documents,
    convert_to_columns,
    select_documents,
)
from streamsel.runtime.record_ids import read_ids, set_ids
from streamsel.runtime.settings import ServiceSettings
from streamsel.text.settings import TokenSettings

# Below this, grouping the labels costs more than decoding each.
_MIN_GROUPED_LABELS = 64


class _SplitRecords(NamedTuple):
    #: The documents, the labels and the tombstones, and the rows that they had in their batch.
    tables: list[RecordTable]
    rows: list[Ints]
    #: The result of `BatchDecoder.parse_records` for the documents.
    parsed: Any = None


class JoinDecoder(BatchDecoder):
    """Every document has an ``id``. One from the label topic has a label and no text."""

    _tokenizes = False  # The join's output is another sequence of texts.

    def __init__(
        self, settings: ServiceSettings, token_settings: TokenSettings, classes: Iterable[Label]
    ) -> None:
        super().__init__(settings, token_settings, classes)
        self._has_checked_labels = True  # The documents are expected to have none.
        self._label_decoder = RecordDecoder(settings, texts=False)
        self._label_topic, self._id_from = settings.label_topic, settings.id_from
        self._needs_one_label = settings.classifier and not settings.multi_label
        self._label_fields = to_names(settings.label_field) or ["label", "labels"]
        # A user's function may give equal values different results.
        self._groups_labels = settings.decoder is None

    def parse_records(self, records: RecordTable) -> Any:
        split = self._split_records(records)
        return split._replace(parsed=super().parse_records(split.tables[0]))

    def decode_records(self, records: RecordTable, parsed: Any = None) -> DecodedRecords:
        split = parsed or self._split_records(records)
        texts, labels, tombstones = split.tables
        parts = [
            super().decode_records(texts, split.parsed),
            self._decode_repeated_labels(labels) or self._decode_labels(labels),
            DecodedRecords([Document("") for _ in range(len(tombstones))], tombstones, []),
        ]
        documents = concatenate_documents([part.documents for part in parts])
        rows = np.concatenate(
            [
                rows[table.find_rows(part.origins)]
                for table, rows, part in zip(split.tables, split.rows, parts, strict=True)
            ]
        )
        order = rows.argsort(kind="stable")  # The records are in the order of their timestamps.
        decoded = DecodedRecords(
            select_documents(documents, order),
            records.select_rows(rows[order]),
            [reject for part in parts for reject in part.rejects],
        )
        ids, messages = read_ids(self._decoder, decoded.origins, decoded.documents, self._id_from)
        set_ids(decoded.documents, ids)
        return decoded.reject_documents("bad_id", messages)

    def close(self) -> None:
        super().close()
        self._label_decoder.close()

    def _split_records(self, records: RecordTable) -> _SplitRecords:
        is_label, is_null = records.flag_topic(self._label_topic), records.flag_tombstones()
        masks = ~is_label, is_label & ~is_null, is_label & is_null
        rows = list(map(np.flatnonzero, masks))
        return _SplitRecords(list(map(records.select_rows, rows)), rows)

    def _decode_repeated_labels(self, records: RecordTable) -> DecodedRecords | None:
        """Decode each distinct value once. Returns ``None`` unless all records are valid."""
        if len(records) < _MIN_GROUPED_LABELS or not self._groups_labels:
            return None
        times, schema_ids = records.get_times(), records.copy_header_values(VALUE_ID_HEADER)
        if (times > get_max_time()).any() or len(schema_ids.unique()) > 1:
            return None
        group_ids = encode_distinct(records.copy_values())[1]
        first_rows: Ints = np.unique(group_ids, return_index=True)[1]
        if 2 * len(first_rows) > len(records):
            return None
        distinct = self._decode_labels(records.select_rows(first_rows), uses_record_times=False)
        if len(distinct.documents) < len(first_rows):
            return None
        if not (groups := convert_to_columns(distinct.documents)):
            return None
        columns: Any = select_documents(groups, group_ids)
        np.copyto(columns.times, times, where=np.isnan(columns.times))
        return DecodedRecords(columns, records, [])

    def _decode_labels(
        self, records: RecordTable, uses_record_times: bool = True
    ) -> DecodedRecords:
        decoder = self._label_decoder
        documents, errors = (
            decode_rows(decoder, records)
            if uses_record_times
            else decoder.decode_many(
                records.get_values(), headers=records.select_headers(VALUE_ID_HEADER)
            )
        )
        for document in documents:
            document.label = self._decoder.normalize_labels(document.label)
        decoded = DecodedRecords.from_results(records, documents, errors)
        invalid = dict(self._find_invalid_labels(documents, decoded.origins))
        return decoded.reject_documents("bad_label", invalid)

    def _find_invalid_labels(
        self, documents: Sequence[Document], records: RecordTable
    ) -> Iterator[tuple[int, str]]:
        """A null label retracts, but a record with no label field must not."""
        expected = {name.casefold() for field in self._label_fields for name in field.split(".")}
        expected |= {"before", "__deleted"}  # Debezium's delete may have only the row's key.
        for index, document in enumerate(documents):
            if self._needs_one_label and type(document.label) is tuple and len(document.label) != 1:
                # Here and not by the classifier, so that a rebuilt join omits the label too.
                yield index, f"the record has {len(document.label)} labels; add --multi-label"
            if document.label is not None:
                continue
            record = records[index]
            names = self._label_decoder.get_field_names(record.value, record.headers)
            parts = {part for name in names for part in name.casefold().split(".")}
            if names and parts.isdisjoint(expected):
                yield (
                    index,
                    (
                        f"the record has no field {self._label_fields[0]!r}; its fields are "
                        f"{format_names(names)} (--label-field names another)"
                    ),
                )
