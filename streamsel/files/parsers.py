"""Detect a file's format, and parse JSON, line-based and Parquet files into numbered records."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, count, islice
from typing import IO, TYPE_CHECKING, Any

from streamsel.files.schema import SAMPLE_SIZE, InferredSchema
from streamsel.files.streams import BLOCK_SIZE, InputStream
from streamsel.files.text_reader import RawBlock, TextReader
from streamsel.formats.attributes import ANSWER_FIELD
from streamsel.formats.errors import FileFormatError, InvalidRecordError
from streamsel.formats.json_records import (
    MAX_RECORD_BYTES,
    ParseResult,
    Record,
    make_depth_error,
    parse_records,
    validate_record,
)
from streamsel.formats.settings import Fields

if TYPE_CHECKING:
    from streamsel.formats.arrow_columns import ArrowTable

#: Pairs of a line number and the record that starts there, its parse error, or a block of records.
type Rows = Iterator[tuple[int | str, ParseResult | RowBlock]]

#: The maximum: larger blocks have less overhead, but one irregular row makes its whole block slow.
COLUMN_BLOCK_SIZE = 2**21
_MAX_PARQUET_BLOCK_ROWS = 2**15

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
# A label, then an importance weight or a tag, then a namespace; or a label and a named namespace.
_VW_LINE = re.compile(r"[-+]?\d[\d.,]*(?:(?: [\d.]+| '\S*)+ ?\||(?: [\d.]+)* \w*\|\S)")
_VW_NAMESPACE = re.compile(r"\|\S*")
_VW_FEATURE_VALUE = re.compile(r":[-+\d.e]+(?!\S)")
_TREC_LINE = re.compile(r"[A-Z]+:\w+ ")
_VALUE_SEPARATOR = re.compile(r"[\s,]*")


@dataclasses.dataclass
class RowBlock:
    """Consecutive records, to be read either as an Arrow table or, if that fails, as ``rows``."""

    rows: Rows
    parse_table: Callable[[], ArrowTable | None]


@dataclasses.dataclass
class ParsedFile:
    """An open file's records, and the schema inferred from the first of them."""

    rows: Rows
    schema: InferredSchema
    unit: str = "line"
    description: str = ""
    stream: InputStream | None = None
    #: Set for the formats that can yield a `RowBlock`, once its ``raw_block_size`` is set.
    block_reader: TextReader | None = None


def detect_format(head: str) -> str:
    """Return the text format of a file that starts with ``head``. ``table`` is CSV or TSV."""
    # Leading comments are ignored for detection, although the parser may reject them.
    head = re.sub(r"\A\s*((#|//|```).*\n\s*)*+", "", head)
    first = head.partition("\n")[0].rstrip()
    is_array = re.match(r'\[\s*([{\]]|\[\s*["\d-]|"[^\t\n]*(\n|$))', head)
    if is_array or first in ("{", "["):
        return "json"
    if re.match(r"""\{\s*["'}]""", first):
        # A first line that fills the block, or that ends inside a container, starts one object.
        is_line = len(first.encode()) < BLOCK_SIZE - 1 and not first.endswith(("[", "{", ","))
        return "jsonl" if is_line else "json"
    if re.match(r"(%.*\n\s*)*+@relation\s", head, re.IGNORECASE):
        return "arff"
    lines = [line for line in head.split("\n")[:100] if line.strip()]
    for name, pattern in (("vw", _VW_LINE), ("label-first", _TREC_LINE)):
        if lines and all(map(pattern.match, lines[:-1] or lines)):
            return name
    # A table may have fastText's labels in a column: __label__spam,cheap pills
    is_fasttext = re.search(r'(^|\s)__label__[^\s,;"]+(\s|$)', first)
    return "fasttext" if is_fasttext else "table"


def infer_schema(rows: Rows, fields: Fields) -> ParsedFile:
    """Infer the schema from the first `SAMPLE_SIZE` rows, without consuming them."""
    first = list(islice(rows, SAMPLE_SIZE))
    sample = [record for _, record in first if isinstance(record, dict)]
    return ParsedFile(chain(first, rows), InferredSchema(sample, fields))


def read_json_lines(reader: TextReader) -> Rows:
    """Parse one JSON object per line, and yield blocks too if ``reader`` cuts any."""
    sample: list[Record] = []

    @functools.cache
    def get_arrow_schema() -> Any:
        from streamsel.formats.arrow_json import infer_json_schema

        return infer_json_schema(sample)

    def parse_table(block: RawBlock) -> ArrowTable | None:
        import numpy as np

        from streamsel.formats.arrow_json import parse_json_lines

        data, schema = np.frombuffer(block.data, np.uint8), get_arrow_schema()
        return parse_json_lines(data, np.flatnonzero(data == ord("\n")), schema) if schema else None

    def parse_rows(block: RawBlock) -> Rows:
        yield from _parse_json_lines(block.split_lines(), block.first_line)

    while True:
        first_line = reader.line_number
        if block := reader.read_raw_block(lambda data, size: data.rfind(b"\n", 0, size) + 1):
            yield first_line, RowBlock(parse_rows(block), functools.partial(parse_table, block))
        elif lines := reader.read_lines():
            rows = list(_parse_json_lines(lines, first_line))
            sample = sample or [record for _, record in rows if isinstance(record, dict)]
            yield from rows
        else:
            return


def _parse_json_lines(lines: list[str], first_line: int) -> Rows:
    stripped_lines = list(map(str.strip, lines))
    line_numbers = compress(count(first_line), stripped_lines)
    return zip(line_numbers, parse_records(list(filter(None, stripped_lines))), strict=True)


def read_json_values(blocks: Iterator[str]) -> Iterator[tuple[int | str, Any]]:
    """Parse the items of an array, or concatenated objects, incrementally."""
    decode = json.JSONDecoder().raw_decode
    text, start, line, in_array, is_first = next(blocks, ""), 0, 1, False, True
    if re.match(r'\s*\[ *".*\]\s*\n\[', text):  # One array per line, each of which is a row.
        text, blocks = f"[{text}", chain(blocks, ["]"])
    while True:
        end = _VALUE_SEPARATOR.match(text, start).end()  # type: ignore[union-attr]
        value: object = ...
        if text[end : end + 1] == ("]" if in_array else "["):
            in_array, value_end = not in_array, end + 1
        else:
            try:
                value, value_end = decode(text, end)
            except RecursionError:
                raise FileFormatError(f"line {line}: {make_depth_error()}") from None
            except ValueError as error:
                # The value either continues in the next block or is invalid. The first object
                # may hold the whole data set, so it has no size limit.
                size = len(text) - start
                is_truncated = (
                    "Unterminated" in str(error) or len(text) - getattr(error, "pos", 0) < 20
                )
                may_continue = size <= MAX_RECORD_BYTES or (is_first and is_truncated)
                # Doubling the text keeps the repeated parsing linear.
                if may_continue and (more := "".join(islice(blocks, 1 + size // BLOCK_SIZE))):
                    text, start = text[start:] + more, 0
                    continue
                if end == len(text) and not in_array:
                    return
                line += text.count("\n", start, getattr(error, "pos", end))
                raise FileFormatError(
                    f"line {line}: {_describe_json_error(error, text, end)}"
                ) from None
        line += text.count("\n", start, end)
        if value is not ...:
            yield line, value if type(value) is list else validate_record(value, value_end - end)
        is_first = False
        line += text.count("\n", end, value_end)
        start = value_end


def _describe_json_error(error: ValueError, text: str, start: int) -> str:
    if start == len(text):
        return "the file ends inside the JSON array"
    is_too_long = len(text) - start > MAX_RECORD_BYTES
    limit = f", or the record is over {MAX_RECORD_BYTES >> 20} MiB" if is_too_long else ""
    return f"not valid JSON ({getattr(error, 'msg', error)}){limit}"


def read_fasttext(lines: Iterable[str]) -> Rows:
    """Read lines in which each word that starts with ``__label__`` is a label."""
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            # Searching only as far as the last label is several times faster.
            end = line.find(" ", line.rfind("__label__")) + 1 or len(line)
            pieces = _FASTTEXT_LABEL.split(line[:end])
            labels = pieces[1::2]
            text = ("".join(pieces[::2]) + line[end:]).strip()
            yield (
                line_number,
                {"text": text, "label": labels[0] if len(labels) == 1 else labels or None},
            )


def read_label_first(lines: Iterable[str]) -> Rows:
    """Read lines whose first word is the label, as in the TREC question data."""
    for line_number, line in enumerate(lines, 1):
        if words := line.split(maxsplit=1):
            yield line_number, {"text": "".join(words[1:]).strip(), "label": words[0]}


def read_vowpal_wabbit(lines: Iterable[str]) -> Rows:
    """Read lines of ``label [weight] [tag]|namespace features``; the features are the text."""
    for line_number, line in enumerate(lines, 1):
        prefix, bar, features = line.partition("|")
        if not bar:
            if line.strip():
                yield line_number, InvalidRecordError("bad_row", "the line has no '|'")
            continue
        # A tag starts with an apostrophe, or has no space before the bar.
        words = [word for word in prefix.split(" ")[:-1] if word and not word.startswith("'")]
        label, weight, *_ = *words, None, None
        text = _VW_FEATURE_VALUE.sub("", _VW_NAMESPACE.sub("", bar + features))
        labels = label.split(",") if label and "," in label else label
        yield line_number, {"text": " ".join(text.split()), "label": labels, "weight": weight}


def read_parquet(file: IO[bytes], fields: Fields) -> ParsedFile:
    """Read the columns of a Parquet file that the schema maps to document attributes."""
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    sample = [
        row for batch in islice(table.iter_batches(SAMPLE_SIZE), 1) for row in _convert_batch(batch)
    ]
    empty_table = pyarrow.Table.from_batches([], table.schema_arrow)  # empty_table imports pandas.
    schema = InferredSchema(sample, fields, empty_table.flatten().flatten().flatten().column_names)
    paths = [f"{name}." for name in (*schema.used_names, ANSWER_FIELD)]
    used_columns = [
        name
        for name in empty_table.column_names
        if any(path.startswith(f"{name}.") for path in paths)
    ]
    row_size = sum(len(str(row.get(name))) for row in sample for name in used_columns) // max(
        len(sample), 1
    )
    batch_size = min(1 + COLUMN_BLOCK_SIZE // (1 + row_size), _MAX_PARQUET_BLOCK_ROWS)
    batches = table.iter_batches(batch_size, columns=used_columns, use_threads=False)
    return ParsedFile(_iter_parquet_blocks(batches), schema, "row")


def _iter_parquet_blocks(batches: Iterable[Any]) -> Rows:
    def parse_rows(batch: Any, first_row: int) -> Rows:
        yield from enumerate(_convert_batch(batch), first_row)

    def parse_table(batch: Any) -> ArrowTable:
        from streamsel.files import arrow
        from streamsel.formats.arrow_columns import ArrowTable

        batch = arrow.replace_string_views(batch)
        return ArrowTable(batch, lambda rows: _convert_batch(arrow.take_rows(batch, rows)))

    first_row = 1
    for batch in batches:
        yield (
            first_row,
            RowBlock(parse_rows(batch, first_row), functools.partial(parse_table, batch)),
        )
        first_row += len(batch)


def _convert_batch(batch: Any) -> list[Record]:
    import pyarrow

    for index, field in enumerate(batch.schema):
        if pyarrow.types.is_timestamp(field.type):  # Python's datetime has no nanoseconds.
            microseconds = batch.column(index).cast(pyarrow.timestamp("us"), safe=False)
            batch = batch.set_column(index, field.name, microseconds)
    records: list[Record] = batch.to_pylist(maps_as_pydicts="lossy")
    return records
