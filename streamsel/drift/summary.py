"""Mergeable statistics of a range of documents, from which another process raises the alarms."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsel._numba.arrays import Array, Ints
from streamsel._numba.compilation import compile_kernel
from streamsel.counting.batch import Batch, convert_labels, convert_times
from streamsel.counting.classes import ClassIndex, as_tuple
from streamsel.counting.deduplication import DuplicateFilter, TokenHashes
from streamsel.counting.document_columns import split_documents
from streamsel.documents import Document, Label, Labels
from streamsel.drift.indicators import BLOCK_SIZE, N_INDICATORS, IndicatorBlocks, IndicatorCounter
from streamsel.drift.label_agreement import AgreementTest, check_near_duplicate, is_repetitive
from streamsel.drift.window import WindowMatrices, build_matrix, load_matrix
from streamsel.text.analyzer import Analyzer, Prepared
from streamsel.text.term_table import TermTable

DUPLICATE_WINDOW = 1000
# Terms are counted per interval. Adjacent intervals merge until there are at most this many.
_MAX_INTERVALS, _MIN_INTERVAL_SIZE = 16, 2 * BLOCK_SIZE
_MIN_COMPACTED_ENTRIES = 1_000_000
# A row's key is the offset of its first document times this, plus the index of its labels.
_KEY_BASE = 1 << 24


class StreamSummarizer:
    """Summarizes one partition. Keep it between summaries, since it remembers recent terms."""

    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._indicators = IndicatorCounter()
        self._duplicates = DuplicateFilter(DUPLICATE_WINDOW)
        self._near_duplicates = AgreementTest.allocate_arrays()
        self._classes = ClassIndex()
        self._start_summary()

    def _start_summary(self) -> None:
        self._n_documents = self._n_labelled = 0
        self._block_offset = -self._indicators.n_pending
        self._blocks: list[IndicatorBlocks] = []
        self._terms = TermTable()
        self._label_sets: dict[Labels, int] = {}
        # Each part has its rows' keys, weights and term counts.
        self._parts: list[tuple[Ints, Array, Any]] = []
        self._free_entries = _MIN_COMPACTED_ENTRIES

    def add_documents(self, documents: Sequence[Document]) -> None:
        """Add documents, labelled or not."""
        contents, labels, _, times = split_documents(documents)
        contents, times = self._analyzer.prepare_many(contents), convert_times(times, len(labels))
        labels = list(convert_labels(labels)[0])
        targets = self._classes.encode_labels([() if label is None else label for label in labels])
        start = 0
        for tokens in self._analyzer.iter_token_chunks(contents):
            rows = slice(start, start := start + tokens.n_documents)
            chunk_targets = targets.slice_documents(rows.start, rows.stop)
            batch = Batch(tokens, chunk_targets, np.ones(tokens.n_documents), times[rows])
            self._add_batch(batch, contents[rows], labels[rows])

    def _add_batch(self, batch: Batch, contents: Sequence[Prepared], labels: Sequence[Any]) -> None:
        hashes = TokenHashes.from_tokens(batch.tokens)
        self._blocks.append(
            self._indicators.add_batch(batch, hashes, contents, np.zeros(len(labels), np.bool_))
        )
        is_tested = ~self._duplicates.flag_duplicates(hashes.documents, batch.targets)
        _flag_unique(self._near_duplicates, batch.tokens.indptr, hashes.tokens, is_tested)
        for label in dict.fromkeys(labels):
            self._label_sets.setdefault(label, len(self._label_sets))
        keys = np.fromiter(map(self._label_sets.__getitem__, labels), np.int64, len(labels))
        keys += (self._n_documents + np.arange(len(labels))) * _KEY_BASE
        self._n_documents += len(labels)
        self._n_labelled += len(labels) - labels.count(None)
        if not len(rows := np.flatnonzero(is_tested)):
            return
        bags = self._terms.intern_tokens(batch.select_documents(rows).tokens)
        ids = bags.ids[: bags.indptr[-1]]
        presence = build_matrix(np.diff(bags.indptr), ids, np.ones(len(ids)), len(self._terms))
        self._parts.append(self._sum_rows(keys[rows], np.ones(len(rows)), presence))
        self._free_entries -= self._parts[-1][2].nnz
        if self._free_entries < 0:
            self._parts = [self._merge_parts()]
            self._free_entries = max(self._parts[0][2].nnz, _MIN_COMPACTED_ENTRIES)

    @property
    def _interval_size(self) -> int:
        ratio = self._n_documents / (_MAX_INTERVALS * _MIN_INTERVAL_SIZE)
        return _MIN_INTERVAL_SIZE << math.ceil(math.log2(max(ratio, 1)))

    def _sum_rows(self, keys: Ints, weights: Array, counts: Any) -> tuple[Ints, Array, Any]:
        """Add the rows that have the same interval and labels."""
        keys = keys - keys // _KEY_BASE % self._interval_size * _KEY_BASE
        keys, groups = np.unique(keys, return_inverse=True)
        ones = np.ones(len(groups))
        membership = build_matrix(ones.astype(np.int64), groups, ones, len(keys)).T.tocsr()
        return keys, membership @ weights, membership @ counts

    def _merge_parts(self) -> tuple[Ints, Array, Any]:
        empty = np.zeros(0, np.int64), np.zeros(0), sparse.csr_array((0, 0))
        keys, weights, matrices = zip(empty, *self._parts, strict=True)
        for matrix in matrices:
            matrix.resize(matrix.shape[0], len(self._terms))
        counts = sparse.vstack(matrices, "csr")
        return self._sum_rows(np.concatenate(keys), np.concatenate(weights), counts)

    def take_summary(self) -> dict[str, Any]:
        """Return the statistics since the previous call, as JSON values and arrays."""
        keys, weights, counts = self._merge_parts()
        label_sets = [() if labels is None else as_tuple(labels) for labels in self._label_sets]
        indptr, ids = self._classes.encode_labels([label_sets[i] for i in keys % _KEY_BASE])
        classes = build_matrix(np.diff(indptr), ids, np.ones(len(ids)), len(self._classes))
        blocks = _concatenate_blocks(self._blocks)
        offsets = keys // _KEY_BASE
        block_indices = np.minimum((offsets - self._block_offset) // BLOCK_SIZE, len(blocks.times))
        times = np.append(blocks.times, np.nan)[block_indices]
        rows = WindowMatrices(
            offsets, np.diff(counts.indptr), times, weights, counts, classes, self._terms.terms
        )
        summary = {
            "documents": self._n_documents,
            "labelled": self._n_labelled,
            "classes": self._classes.labels,
            "rows": rows.to_state(),
            "block_offset": self._block_offset,
            "block_hits": blocks.hits.astype(np.uint8),
            "block_trials": blocks.trials.astype(np.uint8),
            "block_times": blocks.times,
            "block_classes": [blocks.class_indptr, blocks.class_ids.astype(np.int32)],
        }
        # Keep only the classes of the incomplete block, so that stray labels do not accumulate.
        is_pending = np.isin(np.arange(len(self._classes)), self._indicators.pending_class_ids)
        self._indicators.retain_classes(is_pending)
        self._classes = ClassIndex(itertools.compress(self._classes.labels, is_pending))
        self._start_summary()
        return summary


class StreamSummary(NamedTuple):
    """A result of `StreamSummarizer.take_summary`, with the reader's class ids."""

    n_documents: int
    n_labelled: int
    #: Their ``numbers`` are offsets from the summary's first document.
    rows: WindowMatrices
    #: The offset of the first of ``blocks``, which may have begun in the previous summary.
    block_offset: int
    blocks: IndicatorBlocks

    @classmethod
    def from_state(cls, state: Mapping[str, Any], class_ids: Mapping[Label, int]) -> StreamSummary:
        """Validate a summary. Labels that are not in ``class_ids`` are dropped."""
        ids = np.array([class_ids.get(label, -1) for label in state["classes"]], np.int64)
        rows = WindowMatrices.from_state(state["rows"], len(ids))
        is_known = ids >= 0
        mapping = build_matrix(is_known, ids[is_known], np.ones(is_known.sum()), len(class_ids))
        times = state["block_times"].astype(float).ravel()
        hits, trials = (
            state[key].astype(np.int64).reshape(len(times), N_INDICATORS)
            for key in ("block_hits", "block_trials")
        )
        labels = load_matrix(state["block_classes"], None, (len(times), len(ids)))
        return cls(
            int(state["documents"]),
            int(state["labelled"]),
            rows._replace(classes=rows.classes @ mapping),
            int(state["block_offset"]),
            IndicatorBlocks(
                hits, trials, times, labels.indptr.astype(np.int64), ids[labels.indices]
            ),
        )

    def iter_intervals(self) -> Iterator[tuple[int, WindowMatrices]]:
        """Yield the offset at which each interval ends, and its rows."""
        offsets = np.unique(self.rows.numbers).tolist()
        for start, stop in itertools.pairwise([*offsets, self.n_documents]):
            yield stop, self.rows.select_rows(np.flatnonzero(self.rows.numbers == start))


def _concatenate_blocks(parts: Sequence[IndicatorBlocks]) -> IndicatorBlocks:
    counts, ids = np.zeros((0, N_INDICATORS), np.int64), np.zeros(0, np.int64)
    columns = [(counts, counts, np.zeros(0), ids, ids)]
    for hits, trials, times, indptr, class_ids in parts:
        columns.append((hits, trials, times, np.diff(indptr), class_ids[: indptr[-1]]))
    hits, trials, times, lengths, class_ids = map(np.concatenate, zip(*columns, strict=True))
    return IndicatorBlocks(hits, trials, times, np.append(0, lengths.cumsum()), class_ids)


@compile_kernel
def _flag_unique(test: AgreementTest, indptr: Ints, hashes: Array, is_tested: Array) -> None:
    """Clear ``is_tested`` for near duplicates. In a repetitive stream, set it for duplicates."""
    for document in range(len(is_tested)):
        tokens = range(indptr[document], indptr[document + 1])
        is_unique = not check_near_duplicate(test, hashes, tokens)
        is_tested[document] = is_unique and (is_tested[document] or is_repetitive(test))
