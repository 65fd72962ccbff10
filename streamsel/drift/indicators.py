"""Measures the quality of the input, as counts per block of documents."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64, restore_array
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel.counting.batch import Batch
from streamsel.counting.deduplication import TokenHashes
from streamsel.drift.encodings import flag_encoded
from streamsel.text.analyzer import Prepared
from streamsel.text.column import TextColumn

BLOCK_SIZE = 50
#: The indicators. SAME_* count the documents that share a block's most frequent value.
EMPTY, ENCODED, SAME_LENGTH, SAME_TOKEN_COUNT, SAME_SHORT_TEXT, SAME_TEXT = range(6)
UNKNOWN_TERMS, UNLABELLED = 6, 7
N_INDICATORS = 8

# The columns of a document's features. _IS_ENCODED is -1 if the text was not inspected.
_FINGERPRINT, _LENGTH, _N_TOKENS, _IS_NEAR_COPY, _IS_UNKNOWN, _IS_ENCODED, _N_LABELS = range(7)
_N_FEATURES = 7
_LATE_LABEL = -1  # In the column _N_TOKENS.
_TERM_SLOTS, _MODE_SLOTS = 1 << 16, 256
# Known terms and near copies are judged on this many tokens from the start of a document.
_INSPECTED_TOKENS = 24
# A term is known if its slot has this count, plus this multiple of the mean count of a slot.
_MIN_KNOWN_COUNT, _KNOWN_LOAD_RATIO = 2, 3
# Hash collisions make a few tokens of any document look known.
_MAX_UNKNOWN_SHARE = 0.15
_UNKNOWN_WARM_UP, _HALVING_DOCUMENTS = 500, 1 << 15
# A near copy has this share of its tokens in the few documents before it.
_NEAR_COPY_SHARE, _NEAR_COPY_WINDOW = 0.7, 4
_MAX_SHORT_TOKENS = 3
# Encodings are searched for at the start of every 11th text: a prime, so as to match no period.
_ENCODING_STRIDE = 11


class IndicatorBlocks(NamedTuple):
    """Counts for consecutive blocks of `BLOCK_SIZE` documents. A column is an indicator."""

    hits: Ints
    trials: Ints
    #: The date of each block's first documents.
    times: Floats
    #: Block ``i`` has the labels ``class_ids[class_indptr[i]:class_indptr[i + 1]]``.
    class_indptr: Ints
    class_ids: Ints


class IndicatorCounter:
    """Cuts a stream into blocks. Its results do not depend on how the stream is batched."""

    def __init__(self) -> None:
        self._n_documents = 0
        # By hashed term: its count, and the number of its last document.
        self._term_counts = np.zeros(_TERM_SLOTS, np.float32)
        self._term_last_seen = np.zeros(_TERM_SLOTS, np.uint16)
        self._total_count = 0.0
        # The documents of the incomplete block.
        self._features = np.zeros((0, _N_FEATURES), np.int64)
        self._times: Floats = np.zeros(0)
        self._class_ids: Ints = np.zeros(0, np.int64)

    @property
    def n_pending(self) -> int:
        return len(self._features)

    @property
    def pending_class_ids(self) -> Ints:
        return self._class_ids

    def add_batch(
        self, batch: Batch, hashes: TokenHashes, contents: Sequence[Prepared], is_late: Array
    ) -> IndicatorBlocks:
        """Add documents, and return the blocks that they complete.

        Of the documents that ``is_late`` flags, only the labels are counted.
        """
        new, (indptr, class_ids) = np.empty((len(contents), _N_FEATURES), np.int64), batch.targets
        self._total_count = _extract_features(
            batch.tokens.indptr, *hashes, indptr, is_late, self._n_documents,
            self._term_counts, self._term_last_seen, self._total_count, new,
        )  # fmt: skip
        if isinstance(contents[0], str):
            texts: Sequence[Any] = contents
            new[:, _LENGTH] = (
                texts.count_characters()
                if isinstance(texts, TextColumn)
                else np.fromiter(map(len, texts), np.int64, len(texts))
            )
            rows = range(-self._n_documents % _ENCODING_STRIDE, len(texts), _ENCODING_STRIDE)
            new[rows.start :: rows.step, _IS_ENCODED] = flag_encoded(texts, rows)
        self._n_documents += len(contents)
        features = np.concatenate([self._features, new])
        times = np.concatenate([self._times, batch.times])
        class_ids = np.concatenate([self._class_ids, class_ids[indptr[0] : indptr[-1]]])
        hits, trials, block_times, class_indptr = _count_blocks(features, times)
        stop = len(hits) * BLOCK_SIZE
        self._features, self._times = features[stop:], times[stop:]
        self._class_ids = class_ids[class_indptr[-1] :]
        return IndicatorBlocks(hits, trials, block_times, class_indptr, class_ids)

    def retain_classes(self, is_retained: Array) -> None:
        """Renumber the retained classes from 0. A label of any other becomes -1."""
        new_ids = np.append(np.where(is_retained, is_retained.cumsum() - 1, -1), -1)
        self._class_ids = new_ids[self._class_ids]

    def to_state(self) -> dict[str, Any]:
        return {
            "documents": self._n_documents,
            "term_counts": self._term_counts.copy(),
            "term_last_seen": self._term_last_seen.copy(),
            "total_count": self._total_count,
            "features": self._features.copy(),
            "times": self._times.copy(),
            "class_ids": self._class_ids.copy(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> IndicatorCounter:
        counter, size = cls(), len(state["times"]) % BLOCK_SIZE
        counter._n_documents = int(state["documents"])
        counter._term_counts = restore_array(state["term_counts"], counter._term_counts)
        counter._term_last_seen = restore_array(state["term_last_seen"], counter._term_last_seen)
        counter._total_count = float(state["total_count"])
        counter._times = restore_array(state["times"], np.zeros(size))
        counter._features = state["features"].astype(np.int64).reshape(size, _N_FEATURES)
        counter._class_ids = state["class_ids"].astype(np.int64).ravel()
        n_labels = counter._features[:, _N_LABELS]
        if (n_labels < 0).any() or sum(n_labels.tolist()) != len(counter._class_ids):
            raise ValueError("class_ids: expected one for each label in features")
        return counter


@compile_kernel
def _extract_features(
    indptr: Ints, hashes: Array, fingerprints: Ints, class_indptr: Ints, is_late: Array,
    first_number: int, term_counts: Array, term_last_seen: Array, total_count: float,
    features: Ints,
) -> float:  # fmt: skip
    """Fill ``features``, count the documents' first tokens, and return the new ``total_count``."""
    for document in range(len(features)):
        number = first_number + document
        if number % _HALVING_DOCUMENTS == 0:
            term_counts *= np.float32(0.5)
            total_count *= 0.5
        min_count = np.float32(_MIN_KNOWN_COUNT + _KNOWN_LOAD_RATIO * total_count / _TERM_SLOTS)
        start, n_tokens = indptr[document], indptr[document + 1] - indptr[document]
        n_tokens = _LATE_LABEL if is_late[document] else n_tokens
        size, n_known, n_recent = min(max(n_tokens, 0), _INSPECTED_TOKENS), 0, 0
        now = number + _NEAR_COPY_WINDOW + 1
        for token in range(start, start + size):
            slot = as_index(as_int64(hashes[as_index(token)]) & _TERM_SLOTS - 1)
            n_known += term_counts[slot] >= min_count
            n_recent += (now - as_int64(term_last_seen[slot])) & 0xFFFF <= _NEAR_COPY_WINDOW
            term_counts[slot] += np.float32(1)
            term_last_seen[slot] = now
        total_count += size
        row = features[document]
        row[_FINGERPRINT], row[_N_TOKENS] = fingerprints[document], n_tokens
        row[_LENGTH] = row[_IS_ENCODED] = -1
        row[_IS_NEAR_COPY] = n_recent >= _NEAR_COPY_SHARE * size
        row[_IS_UNKNOWN] = (
            n_known <= _MAX_UNKNOWN_SHARE * size if number >= _UNKNOWN_WARM_UP else -1
        )
        row[_N_LABELS] = class_indptr[document + 1] - class_indptr[document]
    return total_count


@compile_inline
def _count_value(histograms: Array, hits: Ints, indicator: int, value: int) -> None:
    """Keep in ``hits`` the number of repeats of the most frequent value."""
    slot = as_index(value & _MODE_SLOTS - 1)
    hits[indicator] = max(hits[indicator], histograms[indicator, slot])
    histograms[indicator, slot] += 1


@compile_kernel
def _count_blocks(features: Ints, times: Floats) -> tuple[Ints, Ints, Floats, Ints]:
    """Return the first four fields of `IndicatorBlocks`, for the complete blocks."""
    n_blocks = len(features) // BLOCK_SIZE
    all_hits = np.zeros((n_blocks, N_INDICATORS), np.int64)
    all_trials = np.zeros((n_blocks, N_INDICATORS), np.int64)
    block_times, class_indptr = np.empty(n_blocks), np.zeros(n_blocks + 1, np.int64)
    histograms = np.empty((SAME_TEXT + 1, _MODE_SLOTS), np.uint8)
    for block in range(n_blocks):
        hits, trials, start = all_hits[block], all_trials[block], block * BLOCK_SIZE
        histograms[:] = 0
        class_indptr[block + 1] = class_indptr[block]
        for document in range(start, start + BLOCK_SIZE):
            row = features[document]
            class_indptr[block + 1] += row[_N_LABELS]
            hits[UNLABELLED] += row[_N_LABELS] == 0
            if row[_N_TOKENS] == _LATE_LABEL:
                continue
            trials[EMPTY] += 1
            hits[ENCODED] += row[_IS_ENCODED] > 0
            trials[ENCODED] += row[_IS_ENCODED] >= 0
            if row[_N_TOKENS] == 0:
                hits[EMPTY] += 1
                continue
            hits[UNKNOWN_TERMS] += row[_IS_UNKNOWN] > 0
            trials[UNKNOWN_TERMS] += row[_IS_UNKNOWN] >= 0
            _count_value(histograms, hits, SAME_TEXT, row[_FINGERPRINT])
            if row[_N_TOKENS] <= _MAX_SHORT_TOKENS:
                _count_value(histograms, hits, SAME_SHORT_TEXT, row[_FINGERPRINT])
            # The instances of a template have one length too, and are not truncated.
            if not row[_IS_NEAR_COPY]:
                _count_value(histograms, hits, SAME_TOKEN_COUNT, row[_N_TOKENS])
                trials[SAME_TOKEN_COUNT] += 1
                if row[_LENGTH] >= 0:
                    _count_value(histograms, hits, SAME_LENGTH, row[_LENGTH])
                    trials[SAME_LENGTH] += 1
        trials[SAME_TEXT] = trials[SAME_SHORT_TEXT] = trials[EMPTY]
        trials[UNLABELLED] = BLOCK_SIZE
        block_times[block] = _compute_median(times[start], times[start + 1], times[start + 2])
    return all_hits, all_trials, block_times, class_indptr


@compile_inline
def _compute_median(first: float, second: float, third: float) -> float:
    """Return the median of three dates, which ignores a wrong one, or any that is not NaN."""
    if np.isnan(first + second + third):
        return float(np.fmax(np.fmax(first, second), third))
    return max(min(first, second), min(max(first, second), third))
