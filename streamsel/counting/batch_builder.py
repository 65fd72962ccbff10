"""Tokenizes validated documents into batches, notifies observers and drops duplicates."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.batch import Batch
from streamsel.counting.classes import ClassIndex, Targets
from streamsel.counting.deduplication import DuplicateFilter, TokenHashes
from streamsel.counting.document_columns import compress_column, flag_labelled
from streamsel.text.analyzer import Analyzer, Prepared
from streamsel.threads import run_meanwhile

# Starting a thread takes as long as observing about a hundred short documents.
_MIN_OVERLAPPED_DOCUMENTS = 500


class Observer(Protocol):
    """Receives every document that an engine is given. An unlabelled one is in no class."""

    @property
    def max_batch_size(self) -> int:
        """The maximum number of documents in the next batch."""

    def observe_batch(
        self, batch: Batch, is_labelled: Array, is_late: Array, contents: Sequence[Prepared], /
    ) -> Iterator[None]:
        """Process a batch, of which ``contents`` are the untokenized documents.

        ``is_late`` flags the labels of texts that were observed before. Up to its first ``yield``,
        it may run on another thread while the batch is counted, so it must not read the counts.
        """

    def apply_class_eviction(self, retained: Array, /) -> None:
        """Renumber the classes: those in the mask ``retained`` have consecutive ids now."""

    def run_callbacks(self) -> None:
        """Run the user's callbacks, after all batches of a call have been counted."""


class BatchBuilder:
    """Builds the batches of one stream."""

    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self.observers: list[Observer] = []
        self.duplicates: DuplicateFilter | None = None

    def set_duplicate_window(self, window: int | None) -> None:
        if window != (self.duplicates and self.duplicates.window):
            self.duplicates = DuplicateFilter(window) if window else None

    def iter_batches(
        self,
        classes: ClassIndex,
        contents: Sequence[Prepared],
        labels: Sequence[Any],
        weights: Floats,
        times: Floats,
        is_late: Array | None = None,
    ) -> Generator[Batch]:
        """Yield the batches to count. A label may be missing only if there is an observer."""
        if self.observers:
            yield from self._iter_observed(classes, contents, labels, weights, times, is_late)
            return
        targets = classes.encode_labels(labels)
        for _, batch in self._iter_chunks(contents, targets, weights, times, 0, len(contents)):
            yield self._drop_duplicates(batch)

    def _iter_observed(
        self,
        classes: ClassIndex,
        contents: Sequence[Prepared],
        labels: Sequence[Any],
        weights: Floats,
        times: Floats,
        is_late: Array | None,
    ) -> Generator[Batch]:
        labelled = flag_labelled(labels)
        indptr, ids = classes.encode_labels(compress_column(labels, labelled))
        targets = Targets(
            indptr if labelled.all() else indptr[np.append(0, labelled.cumsum())], ids
        )
        start, is_late = 0, np.zeros(len(labels), np.bool_) if is_late is None else is_late
        while start < len(contents):
            stop = start + min(observer.max_batch_size for observer in self.observers)
            for rows, batch in self._iter_chunks(contents, targets, weights, times, start, stop):
                arguments = batch, labelled[rows], is_late[rows], contents[rows]
                steps = [observer.observe_batch(*arguments) for observer in self.observers]
                with run_meanwhile(steps, len(batch.weights) >= _MIN_OVERLAPPED_DOCUMENTS):
                    yield self._drop_duplicates(batch.select_documents(labelled[rows].nonzero()[0]))
            start = stop
        for observer in self.observers:
            observer.run_callbacks()

    def _iter_chunks(
        self,
        contents: Sequence[Prepared],
        targets: Targets,
        weights: Floats,
        times: Floats,
        start: int,
        stop: int,
    ) -> Iterator[tuple[slice, Batch]]:
        for tokens in self._analyzer.iter_token_chunks(contents[start:stop]):
            rows = slice(start, start := start + tokens.n_documents)
            chunk_targets = targets.slice_documents(rows.start, rows.stop)
            yield rows, Batch(tokens, chunk_targets, weights[rows], times[rows])

    def _drop_duplicates(self, batch: Batch) -> Batch:
        if not self.duplicates:
            return batch
        is_duplicate = self.duplicates.flag_duplicates(
            TokenHashes.from_tokens(batch.tokens).documents, batch.targets
        )
        return batch.select_documents((~is_duplicate).nonzero()[0])
