"""Decode Kafka records into documents and rejects."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel.documents import Document, Label
from streamsel.formats.decoder import RecordDecoder, format_names
from streamsel.formats.errors import InvalidRecordError
from streamsel.kafka.decompression import MAX_RECORD_BYTES
from streamsel.kafka.records import Record, RecordTable
from streamsel.runtime.column_decoding import ColumnDecoder
from streamsel.runtime.document_batches import select_documents
from streamsel.runtime.limits import find_oversized_documents
from streamsel.runtime.settings import StreamSettings
from streamsel.text.analyzer import Analyzer
from streamsel.text.settings import TokenSettings

log = logging.getLogger(__name__)


class Reject(NamedTuple):
    record: Record
    cause: str
    message: str


class DecodedRecords(NamedTuple):
    documents: Sequence[Document]
    #: The record of each document.
    origins: RecordTable
    rejects: list[Reject]

    @classmethod
    def from_results(
        cls,
        records: RecordTable,
        documents: Sequence[Document],
        errors: Mapping[int, InvalidRecordError],
    ) -> DecodedRecords:
        """Pair the result of ``decode_many`` with its records."""
        rejects = [
            _create_reject(records[index], error.cause, str(error))
            for index, error in errors.items()
            if error.cause != "no_change"
        ]
        return cls(documents, records.drop_rows(errors), rejects)

    def reject_documents(self, cause: str, messages: dict[int, str]) -> DecodedRecords:
        """Return a copy without the documents whose indices ``messages`` has."""
        if not messages:
            return self
        rejects = [Reject(self.origins[index], cause, text) for index, text in messages.items()]
        rows = np.delete(np.arange(len(self.documents)), list(messages))
        documents = select_documents(self.documents, rows)
        return DecodedRecords(documents, self.origins.select_rows(rows), self.rejects + rejects)


class BatchDecoder:
    """``classes`` are the labels already counted, to which other spellings are mapped."""

    _tokenizes = True

    def __init__(
        self, settings: StreamSettings, token_settings: TokenSettings, classes: Iterable[Label] = ()
    ) -> None:
        self._decoder = RecordDecoder(settings)
        self._decoder.add_classes(classes)
        self._analyzer = Analyzer(token_settings)
        analyzer = self._analyzer if self._tokenizes else None
        self._columns = ColumnDecoder(self._decoder, analyzer, settings.label_from)
        self._has_checked_labels = False

    def parse_records(self, records: RecordTable) -> Any:
        return self._columns.parse_records(records)

    def decode_records(self, records: RecordTable, parsed: Any = None) -> DecodedRecords:
        results = self._columns.decode_records(records, parsed)
        decoded = DecodedRecords.from_results(records, *results)
        if decoded.documents and not self._has_checked_labels:
            self._warn_if_unlabelled(records, decoded.documents)
            self._has_checked_labels = True
        oversized = find_oversized_documents(decoded.documents, self._analyzer)
        return decoded.reject_documents("too_many_terms", oversized)

    def require_same_spelling(self, classes: Sequence[Label]) -> None:
        """Raise ``ValueError`` if another process has ``1`` for a class that is ``"1"`` here."""
        self._decoder.add_classes(classes)
        if any(self._decoder.normalize_labels(label) != label for label in classes):
            raise ValueError("the worker has another spelling of a numeric class")

    def close(self) -> None:
        self._decoder.close()

    def _warn_if_unlabelled(self, records: Sequence[Record], documents: Sequence[Document]) -> None:
        if all(document.label is None for document in documents):
            fields = [self._decoder.get_field_names(r.value, r.headers) for r in records[:100]]
            log.warning(
                "none of the first %d documents has a label, and only labelled ones select terms. "
                "Their fields are %s; --label-field or --label-from says where the label is",
                len(documents),
                format_names(dict.fromkeys(itertools.chain.from_iterable(fields))),
            )


def _create_reject(record: Record, cause: str, message: str) -> Reject:
    if record.discarded_bytes:
        message = f"the record has {record.discarded_bytes:,} bytes, over {MAX_RECORD_BYTES:,}"
        return Reject(record, "too_large", message)
    return Reject(record, cause, message)
