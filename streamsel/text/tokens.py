"""A batch of tokens as spans of one byte buffer, so that no token is a Python object."""

import array
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import load_word, store_word
from streamsel.documents import Term

#: Kernels read up to 64 bytes at a time, so a buffer extends this far past its last token.
PADDING = bytes(64)
#: Spans are 32-bit offsets.
MAX_BUFFER_BYTES = 2**32 - 1
#: The values of tokens that each count 1.
ONES: Floats = np.empty(0)
# No UTF-8 text starts with this byte, so ("a", "b") and '["a","b"]' stay two terms.
_NOT_TEXT = b"\xff"


def require_addressable(byte_count: int) -> None:
    if byte_count > MAX_BUFFER_BYTES:
        raise ValueError(f"terms may total {MAX_BUFFER_BYTES:,} bytes, got {byte_count:,}")


def encode_term(term: Term) -> bytes:
    """Return the bytes that a term is counted under."""
    if isinstance(term, str):
        return term.encode(errors="replace")  # A lone surrogate could not be stored.
    return _NOT_TEXT + msgspec.json.encode(_to_json_value(term))


def decode_term(encoded: bytes) -> Term:
    """Invert `encode_term`."""
    if encoded.startswith(_NOT_TEXT):
        return term_from_json(msgspec.json.decode(encoded[1:]))
    return encoded.decode()


def term_from_json(value: Any) -> Term:
    """Restore the tuples that JSON turned into arrays."""
    return tuple(map(term_from_json, value)) if isinstance(value, list) else value


def _to_json_value(term: Term) -> Any:
    if isinstance(term, np.generic):
        term = term.item()
    if isinstance(term, tuple):
        return [_to_json_value(part) for part in term]
    if term is None or isinstance(term, str | int | float):
        return term
    raise TypeError(f"a feature name must be text, a number or a tuple of these, not {term!r}")


def _encode_terms(terms: Iterable[Any]) -> list[bytes]:
    try:
        return list(map(str.encode, terms))
    except TypeError, UnicodeEncodeError:
        return list(map(encode_term, terms))


class Features(NamedTuple):
    """A validated and encoded copy of a document given as tokens or as a feature dict."""

    terms: list[bytes]
    values: array.array[float]

    @classmethod
    def from_tokens(cls, tokens: Sequence[Term]) -> Features:
        terms = _encode_terms(tokens)
        return cls(terms, array.array("d", [1.0]) * len(terms))

    @classmethod
    def from_mapping(cls, features: Mapping[Any, Any]) -> Features:
        """Keep the features that are present: 0, ``None`` and NaN are absences."""
        try:
            values = array.array("d", features.values())
            if min(values, default=1) > 0 and sum(values) < _MAX_VALUE:
                terms = _encode_terms(features)
                if len(terms) == len(values):  # Else another thread has changed the mapping.
                    return cls(terms, values)
        except TypeError, OverflowError:
            pass
        magnitudes = {
            name: size for name, value in features.items() if (size := _get_magnitude(name, value))
        }
        return cls(_encode_terms(magnitudes), array.array("d", magnitudes.values()))


_MAX_VALUE = 1e100


def _get_magnitude(name: Term, value: Any) -> float:
    try:
        if value is None or value != value:
            return 0.0
        if abs(value) < _MAX_VALUE:
            return math.fabs(value)
    except TypeError:
        raise TypeError(
            f"feature {name!r} is a {type(value).__name__}, not a number; "
            "pass a text by itself, or put a River extractor in front"
        ) from None
    raise ValueError(f"feature {name!r} must be finite and below {_MAX_VALUE:g}, not {value!r}")


class Tokens(NamedTuple):
    """The tokens of some documents.

    Token ``j`` is ``data[spans[j, 0]:spans[j, 1]]``, and document ``i`` has the tokens from
    ``indptr[i]`` up to ``indptr[i + 1]``. A plain list of terms is one document.
    """

    data: Array
    spans: Array
    indptr: Ints
    values: Floats = ONES

    @classmethod
    def from_terms(cls, terms: Sequence[Term]) -> Tokens:
        return cls.from_features([Features.from_tokens(terms)])

    @classmethod
    def from_features(cls, documents: Sequence[Features]) -> Tokens:
        terms = list(itertools.chain.from_iterable([terms for terms, _ in documents]))
        data = bytearray().join([*terms, PADDING])
        require_addressable(len(data))
        return cls(
            np.frombuffer(data, np.uint8),
            compute_spans(np.fromiter(map(len, terms), np.uint32, len(terms))),
            np.array([0, *itertools.accumulate([len(terms) for terms, _ in documents])]),
            np.frombuffer(bytearray().join([values for _, values in documents])),
        )

    @property
    def n_documents(self) -> int:
        return len(self.indptr) - 1

    def slice_documents(self, start: int, stop: int) -> Tokens:
        """Return consecutive documents, which share this buffer."""
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Tokens(self.data, self.spans[entries], indptr - indptr[0], self.values[entries])

    def select_tokens(self, indices: Ints) -> Tokens:
        """Return the tokens at ``indices`` as a list of terms that shares this buffer."""
        return Tokens(self.data, self.spans.take(indices, axis=0), np.array([0, len(indices)]))

    def copy_tokens(self, indices: Ints) -> Tokens:
        """Copy the tokens at ``indices`` into a contiguous list of terms."""
        source_spans = self.spans.take(indices, axis=0)
        lengths = source_spans[:, 1] - source_spans[:, 0]
        require_addressable(size := int(lengths.sum()) + len(PADDING))
        data, spans = np.empty(size, np.uint8), compute_spans(lengths)
        _copy_spans(self.data, source_spans, data)
        return Tokens(data, spans, np.array([0, len(spans)]))

    def copy_document(self, index: int) -> Tokens:
        """Copy one document."""
        start, stop = self.indptr[index : index + 2]
        return self.copy_tokens(np.arange(start, stop))._replace(
            values=self.values[start:stop].copy()
        )

    def filter_tokens(self, keep: Array) -> Tokens:
        """Return the tokens for which ``keep`` is true."""
        kept = np.flatnonzero(keep)
        return Tokens(self.data, self.spans.take(kept, axis=0), kept.searchsorted(self.indptr))

    def get_term_bytes(self) -> list[bytes]:
        data = self.data.tobytes()
        edges = iter(self.spans.ravel().tolist())
        return [data[start:end] for start, end in zip(edges, edges, strict=True)]

    def decode_terms(self) -> list[Term]:
        if (data := self.data.tobytes()).isascii():  # Then one call decodes all terms.
            text, edges = data.decode(), iter(self.spans.ravel().tolist())
            return [text[start : next(edges)] for start in edges]
        is_text = (self.data[self.spans[:, 0]] != _NOT_TEXT[0]).all()
        return list(map(bytes.decode if is_text else decode_term, self.get_term_bytes()))

    def to_state(self) -> dict[str, Any]:
        """Return the stored form of a contiguous list of terms."""
        end = self.spans[-1, 1] if len(self.spans) else 0
        return {"utf8": self.data[:end].copy(), "lengths": self.spans[:, 1] - self.spans[:, 0]}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Tokens:
        data = np.frombuffer(bytearray(state["utf8"]) + PADDING, np.uint8)
        require_addressable(len(data))
        lengths = state["lengths"].astype(np.uint32)
        if lengths.ndim != 1:
            raise ValueError(f"stored term lengths: expected 1 dimension, got {lengths.ndim}")
        if lengths.sum(dtype=np.int64) != len(data) - len(PADDING):
            raise ValueError(
                f"stored terms: expected {lengths.sum()} bytes, got {len(state['utf8'])}"
            )
        return cls(data, compute_spans(lengths), np.array([0, len(lengths)]))


def compute_spans(lengths: Array) -> Array:
    """Return the spans of contiguous tokens with these ``lengths``."""
    spans = np.empty((len(lengths), 2), np.uint32)
    lengths.cumsum(out=spans[:, 1])
    np.subtract(spans[:, 1], lengths, out=spans[:, 0])
    return spans


@compile_inline
def get_span(spans: Array, token: int) -> tuple[int, int]:
    """Return a token's start and length."""
    edges = load_word(spans, 2 * token)
    start = edges & 0xFFFFFFFF
    return start, (edges >> 32 & 0xFFFFFFFF) - start


@compile_inline
def copy_span(data: Array, start: int, length: int, out: Array, out_start: int) -> None:
    """Copy in 16-byte blocks, so up to 16 bytes past the span are overwritten too."""
    offset = 0
    while True:
        store_word(out, out_start + offset, load_word(data, start + offset))
        store_word(out, out_start + offset + 8, load_word(data, start + offset + 8))
        offset += 16
        if offset >= length:
            return


@compile_kernel
def _copy_spans(data: Array, spans: Array, out: Array) -> None:
    size = 0
    for token in range(len(spans)):
        start, length = get_span(spans, token)
        copy_span(data, start, length, out, size)
        size += length
    for position in range(size, len(out)):
        out[position] = 0
