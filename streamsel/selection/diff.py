"""The difference between two vocabularies."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from streamsel.documents import Label, Term

if TYPE_CHECKING:
    from streamsel.selection.vocabulary import Vocabulary

#: The parameter p of rank-biased overlap: the first 100 ranks have about 85% of the weight.
PERSISTENCE = 0.99


@dataclasses.dataclass(frozen=True)
class Diff:
    """The change from an old vocabulary to a new one. Ranks count from 1."""

    #: Terms that only the new vocabulary has, best first.
    entered: list[Term]
    #: Terms that only the old vocabulary has, best first.
    left: list[Term]
    #: (term, old rank, new rank), by the ratio of the ranks, largest move first.
    rose: list[tuple[Term, int, int]]
    fell: list[tuple[Term, int, int]]
    #: (term, old class, new class), best first.
    changed_class: list[tuple[Term, Label | None, Label | None]]
    new_classes: list[Label]
    #: The size of the intersection, divided by the size of the larger vocabulary.
    overlap: float
    #: Extrapolated rank-biased overlap (Webber, Moffat and Zobel, 2010), at the shorter length.
    rank_biased_overlap: float


def compare_vocabularies(new: Vocabulary, old: Vocabulary) -> Diff:
    terms, old_ranks, new_ranks = new.terms, old.ranks, new.ranks
    old_labels, new_labels = old.labels, new.labels
    previous_ranks = np.array([old_ranks.get(term, -1) for term in terms], np.int64)
    ranks_after = np.flatnonzero(previous_ranks >= 0)
    ranks_before = previous_ranks[ranks_after]
    order = np.argsort((ranks_after + 1) / (ranks_before + 1), kind="stable")
    pairs = zip(ranks_before[order].tolist(), ranks_after[order].tolist(), strict=True)
    moves = [(terms[new_rank], old_rank + 1, new_rank + 1) for old_rank, new_rank in pairs]

    depth = min(len(new), len(old))
    intersection_sizes = np.bincount(np.maximum(ranks_before, ranks_after), minlength=depth)[
        :depth
    ].cumsum()
    agreement = intersection_sizes / np.arange(1, depth + 1)
    weights = (1 - PERSISTENCE) * PERSISTENCE ** np.arange(depth)
    weights[-1:] += PERSISTENCE**depth
    size = max(len(new), len(old))
    old_classes = set(old.tables.classes)
    return Diff(
        entered=[term for term in terms if term not in old_ranks],
        left=[term for term in old.terms if term not in new_ranks],
        rose=[move for move in moves if move[2] < move[1]],
        fell=[move for move in reversed(moves) if move[2] > move[1]],
        changed_class=[
            (terms[new_rank], old_labels[old_rank], new_labels[new_rank])
            for old_rank, new_rank in zip(ranks_before.tolist(), ranks_after.tolist(), strict=True)
            if old_labels[old_rank] != new_labels[new_rank]
        ],
        new_classes=[label for label in new.tables.classes if label not in old_classes],
        overlap=len(ranks_after) / size if size else 1.0,
        rank_biased_overlap=min(float(agreement @ weights), 1.0) if size else 1.0,
    )
