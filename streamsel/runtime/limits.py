"""Limits on what one document can add to the counts: its cells, and its weight."""

import operator
from collections.abc import Sequence

import msgspec
import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.counting.document_columns import DocumentColumns, flag_labelled
from streamsel.documents import Document, Labels
from streamsel.text.analyzer import Analyzer
from streamsel.text.term_table import TermTable

#: The most distinct terms times labels of one document.
MAX_CELLS = 1_000_000
#: A weight above this many times the mean weight is an outlier.
MAX_WEIGHT_RATIO = 1000
# Above what normalisation and n-grams make of a character, so shorter texts need no check.
_MAX_TERMS_PER_CHARACTER = 32
_INITIAL_WEIGHT_COUNT = 100
_get_content, _get_label = operator.attrgetter("content"), operator.attrgetter("label")

#: The number, the sum, the lowest and the highest of some weights.
type WeightSummary = tuple[int, float, float, float]


def find_oversized_documents(documents: Sequence[Document], analyzer: Analyzer) -> dict[int, str]:
    """Return a message for each document with more than `MAX_CELLS` cells, by index."""
    safe_length = MAX_CELLS // _MAX_TERMS_PER_CHARACTER
    if isinstance(documents, DocumentColumns):
        lengths, labels = documents.texts.sizes, documents.labels.values
    else:
        lengths = np.fromiter(map(len, map(_get_content, documents)), np.int64, len(documents))
        labels = list(map(_get_label, documents))
    max_label_count = max(map(_count_labels, set(labels)), default=0)
    messages = {}
    for index in np.flatnonzero(lengths * max_label_count > safe_length).tolist():
        label_count = _count_labels(documents[index].label)
        if lengths[index] * label_count <= safe_length:
            continue
        try:
            tokens = analyzer.tokenize_documents([analyzer.prepare_one(documents[index].content)])
        except ValueError:  # The selector refuses it, with its own message.
            continue
        (table := TermTable()).intern_tokens(tokens)
        if len(table) * label_count > MAX_CELLS:
            messages[index] = (
                f"{len(table):,} distinct terms times {label_count:,} labels is over the limit "
                f"of {MAX_CELLS:,}"
            )
    return messages


def _count_labels(labels: Labels) -> int:
    return len(labels) if type(labels) is tuple else 1


def get_weights(documents: Sequence[Document]) -> Floats:
    """Return each document's weight, or 0 for one that changes no count."""
    if isinstance(documents, DocumentColumns):
        weights = 1.0 if documents.weights is None else documents.weights
        return np.where(flag_labelled(documents.labels), weights, 0.0)
    return np.array(
        [0 if d.label is None and d.previous_label is None else d.weight for d in documents], float
    )


class WeightHistory(msgspec.Struct):
    """The positive weights accepted so far. The field names are stored keys."""

    count: int = 0
    total: float = 0.0
    #: The first weights, accepted or not. Their mean could be that of an outlier.
    initial: list[float] = []

    def is_undecidable(self, weights: Floats) -> bool:
        """Whether ``weights`` has the stream's only weight so far, and it may be an outlier."""
        if self.initial:
            return False
        return bool(np.count_nonzero(weights) == 1 and weights.max() > MAX_WEIGHT_RATIO)

    def add_weights(self, weights: Floats, max_weight: float | None) -> dict[int, str]:
        """Add all but the outliers, and return a message for each of those, by index."""
        if not (summary := summarize_weights(weights)):
            return {}
        if self.has_no_outlier(summary, max_weight):
            self.add_summary(summary)
            return {}
        reference, positive = 0.0, weights[weights > 0].tolist()
        if self.count < _INITIAL_WEIGHT_COUNT:
            known = sorted([*self.initial, *positive])
            reference = known[9 * (len(known) - 1) // 10]
            self.initial = [*self.initial, *positive][:_INITIAL_WEIGHT_COUNT]
        messages = {}
        for index, weight in enumerate(weights.tolist()):
            typical = self.total / self.count if self.count >= _INITIAL_WEIGHT_COUNT else reference
            if max_weight and weight > max_weight:
                messages[index] = f"weight {weight:g} is over --max-weight {max_weight:g}"
            elif not max_weight and weight > MAX_WEIGHT_RATIO * typical:
                messages[index] = (
                    f"weight {weight:g} is over {MAX_WEIGHT_RATIO} times the typical weight "
                    f"{typical:g}; --max-weight allows it"
                )
            elif weight > 0:
                self.count, self.total = self.count + 1, self.total + weight
        return messages

    def has_no_outlier(self, summary: WeightSummary, max_weight: float | None) -> bool:
        """Whether the summary alone shows that each weight passes, in any order."""
        count, _, lowest, highest = summary
        if max_weight:
            return highest <= max_weight
        if self.count >= _INITIAL_WEIGHT_COUNT:
            lowest_mean = min(
                self.total / self.count, (self.total + count * lowest) / (self.count + count)
            )
            return highest <= MAX_WEIGHT_RATIO * lowest_mean
        return highest <= MAX_WEIGHT_RATIO * min([lowest, *self.initial])

    def add_summary(self, summary: WeightSummary) -> None:
        count, total, _, _ = summary
        self.initial += [total / count] * min(count, _INITIAL_WEIGHT_COUNT - len(self.initial))
        self.count, self.total = self.count + count, self.total + total


def summarize_weights(
    weights: Floats, previous: WeightSummary | None = None
) -> WeightSummary | None:
    """Add the positive ``weights`` to a summary."""
    if not len(positive := weights[weights > 0]):
        return previous
    count, total, lowest, highest = previous or (0, 0.0, np.inf, 0.0)
    lowest, highest = float(positive.min(initial=lowest)), float(positive.max(initial=highest))
    return count + len(positive), total + float(positive.sum()), lowest, highest
