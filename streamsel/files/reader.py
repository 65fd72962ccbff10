"""Read the documents of a file in any supported format, in batches and in constant memory."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from streamsel.documents import Document
from streamsel.files import delimited, directories, parsers
from streamsel.files.decoding import BatchDecoder, ReadStatistics, TimePolicy
from streamsel.files.layouts import read_json_layout
from streamsel.files.parsers import ParsedFile, infer_schema
from streamsel.files.roles import find_roles, normalize_name
from streamsel.files.settings import FileSettings
from streamsel.files.spreadsheets import read_workbook
from streamsel.files.streams import CORRUPTION_ERRORS, InputStream, detect_encoding
from streamsel.files.tables import read_table
from streamsel.files.text_reader import TextReader
from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.errors import FileFormatError
from streamsel.formats.settings import to_names

if TYPE_CHECKING:
    from streamsel.counting.document_columns import DocumentColumns

logger = logging.getLogger(__name__)


def read_documents(
    path: str | Path,
    settings: FileSettings | None = None,
    *,
    times: TimePolicy = "read",
    need_labels: bool = False,
    progress: Callable[[int, float | None], None] | None = None,
) -> Generator[list[Document]]:
    """Yield the documents of a file, a directory, or standard input for ``-``, in batches.

    The detected format, the inferred fields and the document counts are logged.

    Parameters
    ----------
    path
        A plain or compressed file in a format of `FileSettings.input_format`, or a directory of
        such files or of class directories.
    settings
        Field names and format options that override detection.
    times
        Whether timestamps are ignored, read if present, or required.
    need_labels
        Whether a file with no labelled document is an error.
    progress
        Called after each batch with the document count, and the fraction read if it is known.

    Raises
    ------
    FileFormatError
        With the file's name, the line and the cause.
    """
    batches = _read_batches(path, settings, times, need_labels, progress, allow_columns=False)
    return cast("Generator[list[Document]]", batches)


def read_columns(
    path: str | Path,
    settings: FileSettings | None = None,
    *,
    times: TimePolicy = "read",
    need_labels: bool = False,
    progress: Callable[[int, float | None], None] | None = None,
) -> Generator[list[Document] | DocumentColumns]:
    """Like `read_documents`, but yield regular CSV, JSON Lines and Parquet rows as columns."""
    return _read_batches(path, settings, times, need_labels, progress, allow_columns=True)


def _read_batches(
    path: str | Path,
    settings: FileSettings | None,
    times: TimePolicy,
    need_labels: bool,
    progress: Callable[[int, float | None], None] | None,
    allow_columns: bool,
) -> Generator[list[Document] | DocumentColumns]:
    settings = settings or FileSettings()
    if times == "ignore":
        settings = dataclasses.replace(settings, time_field="")
    name = "standard input" if path == "-" else str(path)
    statistics = ReadStatistics(settings.skip_bad)
    decoders: dict[str, RecordDecoder] = {}  # Parts with equal fields share class names.
    with _prefix_errors(name):
        parts = _list_parts(path, name, settings)
    for index, part in enumerate(parts):
        with _prefix_errors(part.name), contextlib.ExitStack() as stack:
            parsed_file = part.open_file(stack)
            schema = parsed_file.schema
            if need_labels and part.label is None and schema.lacks_labels:
                raise FileFormatError(part.label_hint or schema.describe_missing_field("label"))
            if is_new := (key := repr(schema.fields)) not in decoders:
                decoders[key] = RecordDecoder(schema.fields, null_is_empty=True)
            decoder = BatchDecoder(
                part.name, part.label, parsed_file, decoders[key], times, statistics
            )
            for batch in decoder.iter_batches(allow_columns):
                if is_new:
                    logger.info("%s: %s; %s", part.name, parsed_file.description, schema)
                    is_new = False
                statistics.add_batch(batch)
                yield batch
                if progress:
                    fraction = parsed_file.stream.fraction_read if parsed_file.stream else None
                    progress(
                        statistics.document_count, fraction and (index + fraction) / len(parts)
                    )
    if not statistics.document_count:
        raise FileFormatError(f"{name}: it holds no documents")
    if need_labels and statistics.unlabelled_count == statistics.document_count:
        raise FileFormatError(
            f"{name}: {part.label_hint or schema.describe_missing_field('label')}"
        )
    logger.info("%s: %s", name, statistics)


@contextlib.contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Convert read errors to `FileFormatError`, with the file's ``name`` in the message."""
    try:
        yield
    except FileFormatError as error:
        raise FileFormatError(f"{name}: {error}") from None
    except (*CORRUPTION_ERRORS, ValueError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise FileFormatError(f"{name}: the file is corrupt or truncated ({error})") from error


@dataclasses.dataclass
class _InputPart:
    """A file, or a directory of class directories. ``label`` is from a partition directory."""

    name: str
    open_file: Callable[[contextlib.ExitStack], ParsedFile]
    label: bytes | None = None
    label_hint: str | None = None


def _list_parts(path: str | Path, name: str, settings: FileSettings) -> list[_InputPart]:
    if path == "-" or not (directory := Path(path)).is_dir():
        return [_InputPart(name, functools.partial(_parse_file, path, settings))]
    paths, has_class_directories = directories.list_files(directory)
    if has_class_directories:
        return [
            _InputPart(
                name, lambda _: directories.read_class_directories(directory, paths, settings)
            )
        ]
    label_keys = [normalize_name(key) for key in to_names(settings.label_field) or ["label"]]
    parts = []
    for part_path in paths:
        values = directories.get_partition_values(part_path, directory)
        label = values.get(label_keys[0])
        part_settings = settings if label is None else dataclasses.replace(settings, label_field="")
        part = _InputPart(str(part_path), functools.partial(_parse_file, part_path, part_settings))
        part.label = None if label is None else os.fsencode(label)
        if keys := [key for key in values if find_roles([key]) == {"label"}]:
            part.label_hint = f"found no label in the file; add --label-field {keys[0]}"
        parts.append(part)
    return parts


def _parse_file(
    path: str | Path, settings: FileSettings, stack: contextlib.ExitStack
) -> ParsedFile:
    stream, input_format = InputStream(path, stack), settings.input_format
    if input_format == "parquet" or (input_format is None and stream.head.startswith(b"PAR1")):
        description, parsed_file = "Parquet", parsers.read_parquet(stream.open_seekable(), settings)
    elif input_format == "xlsx" or stream.is_workbook:
        description, parsed_file = "workbook", read_workbook(stream.open_seekable(), settings)
    elif input_format is None and (binary_format := _describe_avro(stream.head)):
        raise FileFormatError(f"the file is {binary_format}; export its records as JSON Lines")
    else:
        # JSON is UTF-8 by definition: one corrupt byte must not change the detected encoding.
        is_json = stream.head.lstrip().startswith((b'{"', b"{\n", b"[{", b"[\n"))
        encoding = settings.encoding or ("utf-8" if is_json else detect_encoding(stream.head))
        reader = TextReader(stream.open_bytes(), encoding, replace_invalid=settings.skip_bad)
        format_name, parsed_file = _parse_text(reader, settings)
        description = f"{format_name} in {encoding}"
    return dataclasses.replace(parsed_file, description=description, stream=stream)


def _describe_avro(head: bytes) -> str | None:
    if head.startswith(b"Obj\x01"):
        return "an Avro container, which streamsel does not read"
    # A magic byte of 0 and a small schema id. In UTF-32, the next character starts with zeros too.
    if head.startswith(b"\0\0") and head[4:6] != b"\0\0":
        return "a Schema Registry record, which `consume --schema-registry URL` reads from a topic"
    return None


def _parse_text(reader: TextReader, settings: FileSettings) -> tuple[str, ParsedFile]:
    """Return the name of the text's format, and its records."""
    head, lines = reader.peek_head(), reader.iter_lines()
    match settings.input_format or parsers.detect_format(head):
        case "jsonl":
            parsed_file = read_json_layout(parsers.read_json_lines(reader), settings)
            parsed_file.block_reader = reader if parsed_file.unit == "line" else None
            return "JSON Lines", parsed_file
        case "json":
            values = parsers.read_json_values(iter(reader.read_text, ""))
            return "JSON", read_json_layout(values, settings)
        case "fasttext":
            return "fastText", infer_schema(parsers.read_fasttext(lines), settings)
        case "vw":
            return "Vowpal Wabbit", infer_schema(parsers.read_vowpal_wabbit(lines), settings)
        case "label-first":
            return "label-first lines", infer_schema(parsers.read_label_first(lines), settings)
        case "arff":
            with_header = dataclasses.replace(settings, header=True)
            return "ARFF", read_table(delimited.split_arff(lines), ",", with_header)
        case other:
            candidates = {"tsv": "\t", "csv": ",;|"}.get(other, delimited.DELIMITERS)
            quote = '"' if settings.quote_char is None else settings.quote_char
            delimiter = delimited.detect_delimiter(head, candidates, quote)
            if settings.quote_char is None:
                delimited.reject_single_quotes(head, delimiter)
            table = read_table(delimited.split_table(reader, delimiter, quote), delimiter, settings)
            table.block_reader = reader
            return "TSV" if delimiter == "\t" else "CSV", table
