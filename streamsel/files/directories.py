"""Directories of part files, and directories with one subdirectory of texts per class."""

import dataclasses
import functools
import logging
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

from streamsel.files.parsers import ParsedFile, Rows, infer_schema
from streamsel.files.roles import normalize_name
from streamsel.files.settings import FileSettings
from streamsel.files.streams import BLOCK_SIZE, detect_encoding
from streamsel.formats.decoder import format_names
from streamsel.formats.errors import FileFormatError, InvalidRecordError
from streamsel.formats.json_records import MAX_RECORD_BYTES, ParseResult
from streamsel.serialization.snapshots import list_snapshots

_PART_NAME = re.compile(
    r"^part-\d|\.(parquet|[ct]sv|jsonl?|ndjson|xlsx?|ods|arff|vw)(\.(gz|bz2|xz|zst|zip))?$", re.I
)
_METADATA_NAMES = ("_success", "_metadata", "_common_metadata", "thumbs.db", "desktop.ini")
_METADATA_PREFIXES = (".", "~$", "__macosx", "_temporary", "_started_", "_committed_")
logger = logging.getLogger(__name__)


def list_files(directory: Path) -> tuple[list[Path], bool]:
    """Return the files to read, and whether each is one text in the directory of its class."""
    if list_snapshots(directory):
        raise FileFormatError("this is a state directory, not a directory of documents")
    if (directory / "_delta_log").is_dir():
        raise FileFormatError("a Delta table also holds deleted rows; export it as Parquet first")
    paths = sorted(
        (
            path
            for path in directory.rglob("*", recurse_symlinks=True)
            if path.is_file() and not any(map(_is_metadata, path.relative_to(directory).parts))
        ),
        key=lambda path: re.sub(r"\d+", lambda match: match[0].zfill(20), str(path)),
    )
    parts = [path for path in paths if _PART_NAME.search(path.name)]
    texts = [
        path for path in paths if path.parent != directory and not _PART_NAME.search(path.name)
    ]
    has_class_directories = len(texts) > len(parts)
    selected = texts if has_class_directories else parts or paths
    if skipped := sorted(set(paths) - set(selected)):
        names = format_names(str(path.relative_to(directory)) for path in skipped)
        logger.warning("%s: %d files are not read: %s", directory, len(skipped), names)
    return selected, has_class_directories


def get_partition_values(path: Path, directory: Path) -> dict[str, str]:
    """Return the values in Hive-style directory names, such as ``label=spam``, by field name."""
    pairs = [name.split("=", 1) for name in path.parent.relative_to(directory).parts if "=" in name]
    return {
        normalize_name(unquote(key)): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for key, value in pairs
    }


def read_class_directories(
    directory: Path, paths: list[Path], settings: FileSettings
) -> ParsedFile:
    """Read each of ``paths`` as one document, labelled with the name of its directory."""
    paths_by_class: dict[Path, list[Path]] = {}
    for path in paths:
        if path.parent.parent != directory:
            raise FileFormatError(
                "class directories must be directly inside the given directory; "
                f"pass {shlex.quote(str(path.parent.parent))} instead"
            )
        paths_by_class.setdefault(path.parent, []).append(path)
    # A stream sorted by class would look like drift, so each class is spread over all of it.
    positions = {
        path: (index + 0.5) / len(members)
        for members in paths_by_class.values()
        for index, path in enumerate(members)
    }

    @functools.cache
    def get_legacy_encoding() -> str:
        # One text is too short for detection, so it uses all the files that are not UTF-8.
        sample = bytearray()
        for path in paths:
            if (
                len(sample) < BLOCK_SIZE
                and _decode_text(data := _read_bytes(path), "utf-8") is None
            ):
                sample += data
        return detect_encoding(bytes(sample))

    def read_record(path: Path) -> ParseResult:
        if len(data := _read_bytes(path)) > MAX_RECORD_BYTES:
            return InvalidRecordError("too_large", f"it is over {MAX_RECORD_BYTES >> 20} MiB")
        encoding = settings.encoding or "utf-8"
        if (text := _decode_text(data, encoding)) is None and not settings.encoding:
            text = _decode_text(data, encoding := get_legacy_encoding())
        if text is None or "\0" in text:
            return InvalidRecordError("bad_text", f"it is not {encoding} text")
        return {"text": text.removeprefix("\ufeff").strip(), "label": path.parent.name}

    ordered_paths = sorted(positions, key=positions.__getitem__)
    rows: Rows = ((str(path.relative_to(directory)), read_record(path)) for path in ordered_paths)
    parsed_file = infer_schema(rows, settings)
    return dataclasses.replace(parsed_file, unit="file", description="class directories")


def _is_metadata(name: str) -> bool:
    return name.lower() in _METADATA_NAMES or name.lower().startswith(_METADATA_PREFIXES)


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_RECORD_BYTES) + 1)


def _decode_text(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeError:
        return None
