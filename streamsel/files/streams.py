"""Open a path or standard input, and decompress it."""

import bz2
import contextlib
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import IO, Any

import chardet

from streamsel.formats.errors import FileFormatError

BLOCK_SIZE = 2**18
CORRUPTION_ERRORS = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    OSError,
)

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def is_rereadable(path: str) -> bool:
    """Return whether opening ``path`` again gives the same bytes."""
    is_descriptor = path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return path != "-" and not is_descriptor and (Path(path).is_file() or Path(path).is_dir())


def detect_encoding(data: bytes) -> str:
    """Return the most probable encoding of ``data``. ASCII may be the start of UTF-8."""
    encoding = chardet.detect(data, max_bytes=BLOCK_SIZE, compat_names=False)["encoding"]
    return "utf-8" if encoding is None or encoding == "ascii" else encoding


class InputStream:
    """The decompressed bytes of a file, or of standard input for ``-``."""

    head: bytes
    _bytes: IO[bytes]

    def __init__(self, path: str | Path, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._file: IO[bytes] = sys.stdin.buffer
        self._size = 0
        if path != "-":
            self._file = stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
            self._size = Path(path).stat().st_size
        self._set_source(self._file)
        for magic, decompress in _DECOMPRESSORS.items():
            if self.head.startswith(magic):
                self._set_source(stack.enter_context(decompress(self._bytes)))
        self.is_workbook = self.head.startswith(b"\xd0\xcf\x11\xe0")  # Excel 97.
        if self.head.startswith(b"PK\x03\x04"):
            file = self.open_seekable()
            archive = stack.enter_context(zipfile.ZipFile(file))
            self.is_workbook = not _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())
            file.seek(0)
            if self.is_workbook:
                self._bytes = file
            else:
                self._set_source(self._open_single_member(archive))

    def _set_source(self, source: Any) -> None:
        self._source = source
        reader = self._stack.enter_context(io.BufferedReader(source, BLOCK_SIZE))
        self._bytes = reader
        self.head = reader.peek(BLOCK_SIZE)

    def _open_single_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [
            name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
        ]
        if len(names) != 1:
            raise FileFormatError(
                f"the zip archive holds {len(names)} files; extract it, and pass the directory"
            )
        return self._stack.enter_context(archive.open(names[0]))

    @property
    def fraction_read(self) -> float | None:
        """The fraction of the file that has been read, or ``None`` if its size is unknown."""
        return self._file.tell() / self._size if self._size and self._file.seekable() else None

    def open_seekable(self) -> IO[bytes]:
        """Return a seekable file of the bytes. A stream is first copied to a temporary file."""
        if self._source is self._file and self._file.seekable():
            return self._bytes
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self._bytes, copy)
        return copy

    def open_bytes(self) -> IO[bytes]:
        """Return a file of the bytes, which may not be seekable."""
        return self._bytes
