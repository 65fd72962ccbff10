"""Read a stream's text as lines, or as blocks of UTF-8 that need no object per line."""

import codecs
import io
import logging
from collections.abc import Callable, Iterator
from itertools import filterfalse
from typing import IO, NamedTuple

from streamsel.files.streams import BLOCK_SIZE, detect_encoding
from streamsel.formats.errors import FileFormatError
from streamsel.formats.json_records import MAX_RECORD_BYTES

#: For kernels that read 64 bytes at a time, from one byte ahead.
LOOKAHEAD = 65
logger = logging.getLogger(__name__)


class RawBlock(NamedTuple):
    """Complete rows of a file, in valid UTF-8. Each line ends with a line feed."""

    data: bytes
    first_line: int
    line_count: int

    def split_lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]


class TextReader:
    """The text of ``file``, with universal newlines.

    Undecodable bytes raise `FileFormatError`; with ``replace_invalid`` they are replaced.
    """

    def __init__(self, file: IO[bytes], encoding: str, replace_invalid: bool) -> None:
        #: The number of the next line.
        self.line_number = 1
        #: The size in bytes at which `read_raw_block` cuts blocks. With 0, it returns none.
        self.raw_block_size = 0
        self._encoding, self._replace_invalid = encoding, replace_invalid
        # Latin-1 maps each byte to itself, so UTF-8 gets universal newlines without being decoded.
        self._is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        decoder = codecs.getincrementaldecoder("latin-1" if self._is_utf8 else encoding)
        self._file_decoder = io.IncrementalNewlineDecoder(decoder("surrogateescape"), True)
        self._file, self._is_at_end = file, False
        self._decoder = codecs.getincrementaldecoder("utf-8")(
            "surrogateescape" if self._is_utf8 else "surrogatepass"
        )
        self._buffer, self._held_back = bytearray(), b""
        self._fill_buffer(BLOCK_SIZE)
        while self._buffer.startswith(codecs.BOM_UTF8):
            del self._buffer[: len(codecs.BOM_UTF8)]

    def _fill_buffer(self, size: int) -> None:
        while len(self._buffer) < size and not self._is_at_end:
            data = self._file.read(BLOCK_SIZE)
            self._is_at_end = not data
            # The decoder's flag is set while it holds back a carriage return.
            if not self._is_utf8 or b"\r" in data or self._file_decoder.getstate()[1]:
                text = self._file_decoder.decode(data, self._is_at_end)
                data = text.encode("latin-1" if self._is_utf8 else "utf-8", "surrogatepass")
            self._buffer += self._remove_byte_order_marks(data)

    def _remove_byte_order_marks(self, data: bytes) -> bytes:
        """Remove those that start a line, as concatenated files have."""
        data, self._held_back = self._held_back + data, b""
        if codecs.BOM_UTF8[:1] in data:  # The search for one byte is many times faster.
            data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
        if not self._is_at_end and (end := data.rfind(b"\n", -len(codecs.BOM_UTF8))) >= 0:
            data, self._held_back = data[:end], data[end:]
        return data

    def peek_head(self) -> str:
        """Return the first block of text, without consuming it."""
        head = self.read_text()
        self._buffer[:0] = head.encode() + self._decoder.getstate()[0]
        self._decoder.reset()
        self.line_number = 1
        return head

    def read_text(self, min_size: int = BLOCK_SIZE) -> str:
        """Return ``min_size`` bytes of text, and up to `BLOCK_SIZE` more to complete a line."""
        self._fill_buffer(max_size := min_size + BLOCK_SIZE)
        end = self._buffer.find(b"\n", min_size, max_size) + 1 or max_size
        text = self._decoder.decode(self._buffer[:end], final=end > len(self._buffer))
        del self._buffer[:end]
        try:
            text.isascii() or text.encode()
        except UnicodeEncodeError as error:
            text = self._replace_undecodable(text, error.start)
        self.line_number += text.count("\n")
        return text

    def _replace_undecodable(self, text: str, index: int) -> str:
        encoding = self._encoding
        message = f"line {self.line_number + text.count('\n', 0, index)} is not {encoding} text"
        if not self._replace_invalid:
            sample = "\n".join(filterfalse(str.isascii, text.split("\n")))
            detected = detect_encoding(sample.encode(encoding, "surrogateescape"))
            hint = "" if detected == encoding else f"--encoding {detected}, or "
            raise FileFormatError(
                f"{message}; add {hint}--skip-bad to replace the undecodable bytes"
            ) from None
        logger.warning("%s; undecodable bytes in its block were replaced", message)
        return text.encode(errors="replace").decode()

    def read_lines(self, min_size: int | None = None) -> list[str]:
        """Return the lines in about ``min_size`` bytes, without newlines; ``[]`` at the end."""
        if min_size is None:
            min_size = min(self.raw_block_size or BLOCK_SIZE, BLOCK_SIZE)
        lines = self.read_text(min_size).split("\n")
        while lines[-1]:
            line_number = self.line_number
            text = self.read_text(0) or "\n"
            lines[-1:] = (lines[-1] + text).split("\n")
            if len(lines[-1 - text.endswith("\n")]) > MAX_RECORD_BYTES:
                raise FileFormatError(
                    f"line {line_number} is over {MAX_RECORD_BYTES >> 20} MiB long"
                )
        return lines[:-1]

    def iter_lines(self, min_size: int | None = None) -> Iterator[str]:
        """Yield the remaining lines. With a ``min_size`` of 0, none is read in advance."""
        while lines := self.read_lines(min_size):
            yield from lines

    def read_raw_block(self, find_end: Callable[[bytearray, int], int]) -> RawBlock | None:
        """Return the next bytes up to ``find_end``, if there are any and they are valid UTF-8.

        ``find_end`` takes a buffer and the maximum end, and may read `LOOKAHEAD` bytes past that.
        """
        self._fill_buffer(self.raw_block_size)
        size = min(self.raw_block_size, len(self._buffer) - LOOKAHEAD)
        if size <= self.raw_block_size // 4:  # Less text does not repay the import of pyarrow.
            return None
        import numpy as np

        from streamsel.formats.arrow_columns import is_valid_utf8

        data = bytes(memoryview(self._buffer)[: find_end(self._buffer, size)])
        if not is_valid_utf8(data):
            return None
        # Several times faster than bytes.count.
        line_count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        block = RawBlock(data, self.line_number, line_count)
        self.line_number += line_count
        del self._buffer[: len(data)]
        return block if data else None
