"""A column of texts that stays in Arrow's buffers, so that no text is a Python object."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index
from streamsel._numba.compilation import compile_kernel
from streamsel.text.characters import END_OF_TEXT
from streamsel.text.tokens import Tokens


class CachedTokens(NamedTuple):
    """The tokens of consecutive texts, in chunks, and the state of the analyzer that made them."""

    analyzer_state: dict[str, Any]
    chunks: list[Tokens]

    def slice_documents(self, start: int, stop: int) -> CachedTokens:
        chunks = []
        for chunk in self.chunks:
            if max(start, 0) < min(stop, chunk.n_documents):
                chunks.append(chunk.slice_documents(max(start, 0), stop))
            start, stop = start - chunk.n_documents, stop - chunk.n_documents
        return CachedTokens(self.analyzer_state, chunks)


class TokenizedList(list[Any]):
    """Prepared documents with their tokens, which a slice retains."""

    def __init__(self, documents: Sequence[Any], tokens: CachedTokens) -> None:
        super().__init__(documents)
        self.tokens = tokens

    def __getitem__(self, index: Any) -> Any:
        rows, items = range(len(self))[index], super().__getitem__(index)
        if isinstance(rows, int) or rows.step != 1:
            return items
        return TokenizedList(items, self.tokens.slice_documents(rows.start, rows.stop))


class TextColumn(Sequence[str]):
    """A pyarrow chunked array of valid texts, of which ``sizes`` are the lengths in bytes."""

    def __init__(self, array: Any, sizes: Ints, tokens: CachedTokens | None = None) -> None:
        self.array, self.sizes, self.tokens = array, sizes, tokens

    @classmethod
    def from_arrow(cls, array: Any, is_validated: bool = False) -> TextColumn | None:
        """Wrap a pyarrow array, without a copy. Returns ``None`` unless all its values are text."""
        import pyarrow as pa

        is_text = array.type in (pa.string(), pa.large_string(), pa.string_view())
        if not is_text or array.null_count or not len(array):
            return None
        array = array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
        try:
            array.validate(full=not is_validated)  # The kernels rely on valid UTF-8.
        except pa.ArrowInvalid:
            return None
        sizes = [_get_sizes(chunk) for chunk in array.chunks if len(chunk)]
        return cls(array, np.concatenate(sizes, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return str(self.array[rows].as_py())
        if rows.step != 1:
            return self.select_rows(np.arange(rows.start, rows.stop, rows.step))
        if len(rows) == len(self):
            return self
        tokens = self.tokens and self.tokens.slice_documents(rows.start, rows.stop)
        return TextColumn(self.array.slice(rows.start, len(rows)), self.sizes[index], tokens)

    def __iter__(self) -> Iterator[str]:
        yield from self.array.to_pylist()

    def select_rows(self, rows: Ints) -> TextColumn:
        """Copy the texts at ``rows``."""
        import pyarrow as pa

        array = _to_large_strings(self.array).take(wrap_integers(rows))
        return TextColumn(pa.chunked_array([array]), self.sizes[rows])

    def count_characters(self) -> Array:
        """Return each text's ``len``."""
        counts = np.empty(len(self), np.int64)
        _count_characters(*self.get_buffers(), counts)
        return counts

    def get_buffers(self) -> tuple[Array, Ints]:
        """Return the UTF-8 bytes, and the offsets between which each text is."""
        return get_string_buffers(self.array)

    def join_texts(self, tail: bytes) -> tuple[bytearray, bool]:
        """Return the terminated texts followed by ``tail``, and whether the texts are ASCII."""
        data, offsets = self.get_buffers()
        size = int(offsets[-1] - offsets[0]) + len(self)
        joined = bytearray(size + len(tail))
        joined[size:] = tail
        return joined, _join_texts(data, offsets, np.frombuffer(joined, np.uint8))


def get_string_buffers(column: Any) -> tuple[Array, Ints]:
    """Return the bytes and the offsets of a pyarrow chunked array of strings."""
    array = _to_large_strings(column)
    data, offsets = (
        np.frombuffer(array.buffers()[2] or b"", np.uint8),
        _get_offsets(array, np.int64),
    )
    # Numba would compile the kernels again for writable arrays.
    data.flags.writeable = offsets.flags.writeable = False
    return data, offsets


def _to_large_strings(column: Any) -> Any:
    import pyarrow as pa

    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return array if array.type == pa.large_string() else array.cast(pa.large_string())


def wrap_integers(values: Ints) -> Any:
    """Return a pyarrow array of ``values``. ``pyarrow.array`` would import pandas."""
    import pyarrow as pa

    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])


def _get_offsets(array: Any, dtype: type) -> Array:
    offsets: Array = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + 1)
    return offsets[array.offset :]


def _get_sizes(array: Any) -> Array:
    import pyarrow as pa

    if array.type == pa.string_view():  # A view is four 32-bit integers, and starts with its size.
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * (array.offset + len(array)))
        return views[4 * array.offset :: 4]
    return np.diff(_get_offsets(array, np.int32 if array.type == pa.string() else np.int64))


@compile_kernel
def _count_characters(data: Array, offsets: Ints, counts: Ints) -> None:
    for text in range(len(counts)):
        count = np.int32(0)
        for position in range(offsets[text], offsets[text + 1]):
            count = np.int32(count + (np.int8(data[as_index(position)]) >= -64))
        counts[text] = count


@compile_kernel
def _join_texts(data: Array, offsets: Ints, out: Array) -> bool:
    all_bits = np.uint8(0)
    for text in range(len(offsets) - 1):
        shift = text - offsets[0]
        for position in range(offsets[text], offsets[text + 1]):
            out[as_index(position + shift)] = data[as_index(position)]
        out[as_index(offsets[text + 1] + shift)] = END_OF_TEXT
    for position in range(offsets[0], offsets[-1]):
        all_bits = np.uint8(all_bits | data[as_index(position)])
    return bool(all_bits < 0x80)
