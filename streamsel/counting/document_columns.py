"""A batch of documents that has no Python object per document."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.classes import LabelColumn
from streamsel.documents import Document
from streamsel.text.column import TextColumn


class DocumentColumns(Sequence[Document]):
    """Documents, none of them a correction. A missing time is NaN; indexing creates objects."""

    def __init__(
        self,
        texts: TextColumn,
        labels: LabelColumn,
        weights: Floats | None = None,
        times: Floats | None = None,
        ids: Sequence[str | None] | None = None,
        is_late: Array | None = None,
    ) -> None:
        self.texts, self.labels, self.weights, self.times = texts, labels, weights, times
        self.ids, self.is_late = ids, is_late

    def __len__(self) -> int:
        return len(self.texts)

    @overload
    def __getitem__(self, index: int) -> Document: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Document]: ...
    def __getitem__(self, index: int | slice) -> Document | Sequence[Document]:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return next(iter(self[rows : rows + 1]))
        if rows.step != 1:
            return list(self)[index]
        columns = self.texts, self.labels, self.weights, self.times, self.ids, self.is_late
        sliced: list[Any] = [None if column is None else column[index] for column in columns]
        return DocumentColumns(*sliced)

    def __iter__(self) -> Iterator[Document]:
        missing = itertools.repeat(None)
        weights = itertools.repeat(1.0) if self.weights is None else self.weights.tolist()
        times = () if self.times is None else self.times.tolist()
        known_times = [None if math.isnan(time) else time for time in times] or missing
        is_late = itertools.repeat(False) if self.is_late is None else self.is_late.tolist()
        columns = weights, known_times, missing, self.ids or missing, missing, is_late
        return map(Document, self.texts, self.labels, *columns)


def split_documents(documents: Sequence[Document]) -> tuple[Any, Any, Any, Any]:
    """Return the contents, labels, weights and times, as ``learn_many`` takes them."""
    if isinstance(documents, DocumentColumns):
        return documents.texts, documents.labels, documents.weights, documents.times
    return (
        [document.content for document in documents],
        [document.label for document in documents],
        [document.weight for document in documents],
        [document.time for document in documents],
    )


def find_corrections(documents: Sequence[Document]) -> list[int]:
    """Return the indices of the documents that have a previous label."""
    if isinstance(documents, DocumentColumns):
        return []
    return [i for i, document in enumerate(documents) if document.previous_label is not None]


def split_at_corrections(documents: Sequence[Document]) -> list[tuple[slice, Document | None]]:
    """Return runs of rows to learn, each with the document to revert after it, if any.

    A correction's new label starts the next run, where `flag_late_labels` flags it.
    """
    runs: list[tuple[slice, Document | None]] = []
    start = 0
    for stop in find_corrections(documents):
        new = documents[stop]
        content = new.content if new.previous_content is None else new.previous_content
        old = Document(content, new.previous_label, new.weight, new.time)
        runs.append((slice(start, stop), old))
        start = stop + (new.label is None)  # A retraction has no new label.
    return [*runs, (slice(start, len(documents)), None)]


def flag_late_labels(documents: Sequence[Document]) -> Array:
    """Return a mask of the documents whose text came earlier in the stream."""
    if isinstance(documents, DocumentColumns):
        is_late = documents.is_late
        return np.zeros(len(documents), np.bool_) if is_late is None else is_late
    return np.array([d.is_late_label or d.previous_label is not None for d in documents], np.bool_)


def flag_labelled(labels: Sequence[Any]) -> Array:
    """Return a mask of the labels that are not ``None``."""
    if isinstance(labels, LabelColumn):
        return flag_labelled(labels.values)[labels.indices]
    if None not in labels:
        return np.ones(len(labels), np.bool_)
    return np.array([label is not None for label in labels])


def compress_column[T](column: Sequence[T], mask: Array) -> Sequence[T]:
    """Return the items that ``mask`` flags. Texts and labels stay in their columnar form."""
    if mask.all():
        return column
    if isinstance(column, TextColumn | LabelColumn):
        return column.select_rows(np.flatnonzero(mask))
    return list(itertools.compress(column, mask.tolist()))
