"""What a classifier predicted for labelled documents just before it learned them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.documents import Labels


class Outcome(NamedTuple):
    """The prediction for one document."""

    #: A label, a tuple of labels from a multi-label classifier, or ``None`` if no class was known.
    predicted: Labels
    #: The probability of the document's label, or NaN if its class was not known.
    probability: float


class Outcomes(NamedTuple):
    """The fields of `Outcome`, as columns."""

    predicted: list[Labels]
    probabilities: Floats

    @classmethod
    def allocate_arrays(cls, size: int) -> Outcomes:
        """Return the outcomes of documents that got no prediction."""
        return cls([None] * size, np.full(size, np.nan))

    @classmethod
    def concatenate_parts(cls, parts: Sequence[Outcomes]) -> Outcomes:
        if len(parts) == 1:
            return parts[0]
        predicted = list(itertools.chain.from_iterable(part.predicted for part in parts))
        return cls(predicted, np.concatenate([[], *(part.probabilities for part in parts)]))

    def write(self, start: int, outcomes: Outcomes) -> None:
        rows = slice(start, start + len(outcomes.predicted))
        self.predicted[rows], self.probabilities[rows] = outcomes

    def to_list(self) -> list[Outcome]:
        return list(map(Outcome, self.predicted, self.probabilities.tolist()))
