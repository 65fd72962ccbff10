"""The terms of many documents as compressed sparse rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel.documents import Term
from streamsel.text.analyzer import Analyzer
from streamsel.text.term_table import TermBags, TermTable
from streamsel.text.tokens import Tokens


class SparseRows(NamedTuple):
    """Row ``i`` has the entries from ``indptr[i]`` to ``indptr[i + 1]``."""

    indptr: Ints
    #: Indices of ``terms``.
    columns: Ints
    values: Array
    terms: Sequence[Term]

    @classmethod
    def from_dicts(cls, rows: Sequence[dict[Term, Any]]) -> SparseRows:
        terms = list(itertools.chain.from_iterable(rows))
        indices = dict(zip(dict.fromkeys(terms), itertools.count()))
        values = list(itertools.chain.from_iterable(map(dict.values, rows)))
        return cls(
            np.cumsum([0, *map(len, rows)]),
            np.fromiter(map(indices.__getitem__, terms), np.int64, len(terms)),
            np.array(values or np.zeros(0, int)),
            list(indices),
        )

    def to_dicts(self) -> list[dict[Term, Any]]:
        terms = map(self.terms.__getitem__, self.columns.tolist())
        cells = zip(terms, self.values.tolist(), strict=True)
        return [dict(itertools.islice(cells, size)) for size in np.diff(self.indptr).tolist()]


def count_known_terms(
    analyzer: Analyzer, table: TermTable, terms: Sequence[Term], texts: Sequence[str]
) -> SparseRows:
    """Count, in one or more texts, the terms of ``table``, which decode to ``terms``."""
    return SparseRows(*_count_bags(analyzer, texts, table.find_bags), terms)


def count_all_terms(analyzer: Analyzer, texts: Sequence[str]) -> SparseRows:
    """Count the terms of one or more texts."""
    table = TermTable()
    entries = _count_bags(analyzer, texts, table.intern_tokens)
    return SparseRows(*entries, table.terms.decode_terms())


def _count_bags(
    analyzer: Analyzer, texts: Sequence[str], get_bags: Callable[[Tokens], TermBags]
) -> tuple[Ints, Ints, Ints]:
    all_bags = map(get_bags, analyzer.iter_token_chunks(analyzer.prepare_many(texts)))
    parts = [(np.diff(p), ids[: p[-1]], counts[: p[-1]]) for p, ids, counts in all_bags]
    lengths, ids, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    return np.append(0, lengths.cumsum()), ids.astype(np.int64), counts.astype(np.int64)
