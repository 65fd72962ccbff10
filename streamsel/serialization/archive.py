"""The stored form of state: a zip archive of JSON and NumPy arrays, with no pickle in it."""

import functools
import io
import math
import os
import struct
import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamsel.errors import CorruptStateError
from streamsel.serialization.atomic_write import write_atomically as write_atomically
from streamsel.serialization.migrations import FORMAT, upgrade_state
from streamsel.serialization.snapshots import iter_readable_snapshots, list_snapshots

_INDEX_NAME = "state.json"
_ARRAY_KEY = "$array"
# An empty array has no data that limits its other dimensions.
_MAX_EMPTY_ARRAY_EXTENT = 2**20
# What zipfile, NumPy and msgspec raise on bytes that were truncated or overwritten.
_DECODING_ERRORS = (
    zipfile.BadZipFile, EOFError, KeyError, OSError, OverflowError, RuntimeError,
    TypeError, ValueError, msgspec.MsgspecError, struct.error,
)  # fmt: skip


class _ArchiveIndex(msgspec.Struct):
    format: int
    kind: str
    state: dict[str, Any]


def pack_archive(kind: str, state: Mapping[str, Any]) -> bytes:
    """Serialise a nested dict of JSON values and arrays."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def write_array(array: Any) -> Any:
            if isinstance(array, np.generic):
                return array.item()
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            return {_ARRAY_KEY: name}

        index = msgspec.json.encode(_ArchiveIndex(FORMAT, kind, dict(state)), enc_hook=write_array)
        archive.writestr(zipfile.ZipInfo(_INDEX_NAME), index)
    return buffer.getvalue()


def unpack_archive(kind: str, data: bytes) -> dict[str, Any]:
    """Return the upgraded state in an archive, after verifying each member's checksum."""

    def resolve_arrays(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolve_arrays, value))
        if not isinstance(value, dict):
            return value
        if value.keys() == {_ARRAY_KEY}:
            # Removing the member prevents a small index from allocating one array many times.
            return _decode_array(archive.read(members.pop(value[_ARRAY_KEY])))
        return {key: resolve_arrays(inner) for key, inner in value.items()}

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = _get_members(archive, len(data))
            index = msgspec.json.decode(archive.read(members.pop(_INDEX_NAME)), type=_ArchiveIndex)
            state = resolve_arrays(index.state)
    except _DECODING_ERRORS as error:
        raise CorruptStateError(f"damaged, or not a saved {kind} ({error})") from error
    if index.kind != kind:
        raise CorruptStateError(f"this is a saved {index.kind}, not a {kind}")
    return upgrade_state(f"{kind}_archive", index.format, state)


def _get_members(archive: zipfile.ZipFile, archive_size: int) -> dict[str, zipfile.ZipInfo]:
    """Return the members by name, if reading all of them takes at most ``archive_size`` bytes."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("a member is compressed, and streamsel writes none that is")
    if sum(max(member.file_size, member.compress_size) for member in members) > archive_size:
        raise ValueError(f"the members' sizes exceed the archive's {archive_size} bytes")
    return {member.filename: member for member in members}


def _decode_array(data: bytes) -> np.ndarray:
    """Decode an .npy file. ``np.load`` alone would allocate whatever size the header states."""
    stream = io.BytesIO(data)
    if (version := np.lib.format.read_magic(stream)) != (1, 0):
        raise ValueError(f"expected .npy version (1, 0), got {version}")
    try:
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    except (IndexError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"invalid .npy header: {error!r}") from None
    data_size = len(data) - stream.tell()
    extent = math.prod(filter(None, shape))
    is_consistent = min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize == data_size
    if not is_consistent or extent > max(data_size, _MAX_EMPTY_ARRAY_EXTENT):
        raise ValueError(f"an array of shape {shape} and type {dtype} has {data_size} bytes")
    # frombuffer rejects object types. Its result needs writable, aligned memory.
    buffer = bytearray(memoryview(data)[stream.tell() :])
    return np.frombuffer(buffer, dtype).reshape(shape, order="F" if is_fortran_order else "C")


def read_archive(kind: str, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file, or the newest readable snapshot of a state directory."""
    path = Path(path)
    if not path.is_dir():
        try:
            return unpack_archive(kind, path.read_bytes())
        except CorruptStateError as error:
            raise CorruptStateError(f"{path}: {error}") from None
    read_snapshot = functools.partial(read_archive, kind)
    for _, state in iter_readable_snapshots(list_snapshots(path), read_snapshot):
        return state
    raise FileNotFoundError(f"{path} contains no readable snapshot")
