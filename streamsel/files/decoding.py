"""Convert a parsed file's records to batches of documents, and count or report the invalid ones."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from streamsel.documents import Document
from streamsel.files.parsers import COLUMN_BLOCK_SIZE, ParsedFile, RowBlock, Rows
from streamsel.formats.decoder import DecodeResult, RecordDecoder
from streamsel.formats.errors import FileFormatError, InvalidRecordError
from streamsel.formats.json_records import ParseResult

if TYPE_CHECKING:
    from streamsel.counting.document_columns import DocumentColumns

type TimePolicy = Literal["ignore", "read", "require"]

_BATCH_DOCUMENTS = 2048
_BATCH_CHARACTERS = 2**20
_MAX_BLOCK_REDUCTION = 32
_MAX_LOGGED_ROWS = 10
logger = logging.getLogger(__name__)


@dataclasses.dataclass
class ReadStatistics:
    """Counts of a file's rows by outcome."""

    skip_bad: bool
    document_count: int = 0
    unlabelled_count: int = 0
    empty_count: int = 0
    skipped_count: int = 0
    unchanged_count: int = 0

    def add_batch(self, batch: list[Document] | DocumentColumns) -> None:
        if isinstance(batch, list):
            self.document_count += len(batch)
            self.unlabelled_count += [document.label for document in batch].count(None)
            self.empty_count += [document.content for document in batch].count("")
        else:
            from streamsel.counting.document_columns import flag_labelled

            self.document_count += len(batch)
            self.unlabelled_count += len(batch) - int(flag_labelled(batch.labels).sum())
            self.empty_count += int((batch.texts.sizes == 0).sum())

    def reject_row(self, name: str, location: str, error: InvalidRecordError) -> None:
        if error.cause == "no_change":
            self.unchanged_count += 1
            return
        if not self.skip_bad:
            raise FileFormatError(f"{location}: {error}; --skip-bad skips such rows")
        self.skipped_count += 1
        if self.skipped_count <= _MAX_LOGGED_ROWS:
            logger.warning("%s: skipped %s: %s", name, location, error)

    def __str__(self) -> str:
        counts = {"documents": self.document_count, "unlabelled": self.unlabelled_count}
        counts |= {"with no text": self.empty_count, "skipped as bad": self.skipped_count}
        counts["change events with nothing to count"] = self.unchanged_count
        return ", ".join(
            f"{count:,} {description}" for description, count in counts.items() if count
        )


@dataclasses.dataclass
class BatchDecoder:
    """Decodes the file ``name``. A ``label`` overrides that of each record."""

    name: str
    label: bytes | None
    parsed_file: ParsedFile
    decoder: RecordDecoder
    times: TimePolicy
    statistics: ReadStatistics
    _batch_size = 64

    def iter_batches(self, allow_columns: bool) -> Iterator[list[Document] | DocumentColumns]:
        """Yield the valid documents in order."""
        self._set_block_size(block_size := COLUMN_BLOCK_SIZE * allow_columns)
        blocks: list[RowBlock] = []

        def iter_rows_before_block() -> Rows:
            for row in self.parsed_file.rows:
                if type(row[1]) is RowBlock:
                    blocks.append(row[1])
                    return
                yield row

        yield from self._decode_rows(iter_rows_before_block())
        while blocks:
            block = blocks.pop()
            if allow_columns and (columns := self._decode_block(block)):
                block_size = min(block_size + block_size // 8, COLUMN_BLOCK_SIZE)
                yield columns
            else:
                # With frequent irregular rows, smaller blocks leave fewer rows to the row parser.
                block_size = max(block_size // 2, COLUMN_BLOCK_SIZE // _MAX_BLOCK_REDUCTION)
                yield from self._decode_rows(block.rows)
            self._set_block_size(block_size * allow_columns)
            yield from self._decode_rows(iter_rows_before_block())

    def _set_block_size(self, size: int) -> None:
        if reader := self.parsed_file.block_reader:
            reader.raw_block_size = size

    def _decode_block(self, block: RowBlock) -> DocumentColumns | None:
        import numpy as np

        from streamsel.formats.arrow_columns import convert_groups, group_rows

        table = block.parse_table()
        rows = table and group_rows(table, self.decoder)
        columns = rows and convert_groups(rows, self.decoder, [self.label] * len(rows.first_rows))
        if columns and self.times == "require":
            return None if columns.times is None or np.isnan(columns.times).any() else columns
        return columns

    def _decode_rows(
        self, numbered_rows: Iterator[tuple[int | str, Any]]
    ) -> Iterator[list[Document]]:
        while rows := list(islice(numbered_rows, self._batch_size)):
            documents, rejects = self._decode_records([record for _, record in rows])
            for index in sorted(rejects):
                location = f"{self.parsed_file.unit} {rows[index][0]}"
                self.statistics.reject_row(self.name, location, rejects[index])
            if documents:
                character_count = sum([len(document.content) for document in documents])
                self._batch_size = min(
                    _BATCH_DOCUMENTS,
                    1 + len(documents) * _BATCH_CHARACTERS // (1 + character_count),
                )
                yield documents

    def _decode_records(self, records: Sequence[ParseResult]) -> DecodeResult:
        labels = None if self.label is None else [self.label] * len(records)
        documents, rejects = self.decoder.convert_records(records, labels=labels)
        if self.times == "require" and None in [document.time for document in documents]:
            reason, schema = "a duration requires each document's time", self.parsed_file.schema
            if not schema.names_by_role["time"]:
                raise FileFormatError(f"{reason}, but {schema.describe_missing_field('time')}")
            indices = [index for index in range(len(records)) if index not in rejects]
            for index, document in zip(indices, documents, strict=True):
                if document.time is None:
                    rejects[index] = InvalidRecordError(
                        "bad_time", f"{reason}, and this one has none"
                    )
            documents = [document for document in documents if document.time is not None]
        return documents, rejects
