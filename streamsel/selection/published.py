"""The JSON schema of a published vocabulary."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from streamsel.documents import Label
from streamsel.selection.tables import Tables

type _Weight = Annotated[float, msgspec.Meta(ge=0)]
type _Index = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class PublishedTerm(msgspec.Struct, gc=False):
    term: Any
    score: float
    label: Label | None
    df: _Weight
    counts: Sequence[tuple[_Index, _Weight]]


class PublishedVocabulary(msgspec.Struct, omit_defaults=True):
    format: int
    series: str
    version: _Index
    score: str
    documents: _Index
    tokenizer: dict[str, Any]
    total: _Weight
    classes: list[tuple[Label, _Weight]]
    terms: list[PublishedTerm]
    label: Label | None = None
    change_count: _Index = 0

    def to_tables(self) -> Tables:
        cells = [cell for entry in self.terms for cell in entry.counts]
        columns = np.array([column for column, _ in cells], np.int64)
        if (columns >= len(self.classes)).any():
            raise ValueError(f"a class index exceeds the {len(self.classes)} listed classes")
        indptr = np.cumsum([0, *(len(entry.counts) for entry in self.terms)], dtype=np.int32)
        df, a = np.array([entry.df for entry in self.terms]), np.array([a for _, a in cells])
        labels, sizes = [label for label, _ in self.classes], [size for _, size in self.classes]
        return Tables(
            self.total, labels, np.array(sizes), df, df, indptr, columns.astype(np.int32), a, a
        )
