"""A bounded list of the vocabulary's versions, each compared with the previous one."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np

from streamsel.documents import Label, Term
from streamsel.drift.disclosure import Disclosure
from streamsel.drift.window import WindowMatrices
from streamsel.selection.vocabulary import Vocabulary
from streamsel.text.term_table import TermTable
from streamsel.text.tokens import term_from_json

MAX_ENTRIES = 300
#: Coverage and class shares are measured on this many of the latest documents.
SAMPLE_DOCUMENTS = 300
_MAX_CHANGED_TERMS, _MAX_LEADING_TERMS, _MAX_CLASSES = 10, 30, 20
_TERM_LISTS = ("entered", "left", "rose", "fell", "changed_class", "leading")


class HistoryEntry(msgspec.Struct):
    """A vocabulary after ``document`` documents. The field names are public JSON keys."""

    version: int
    document: int
    time: float | None
    size: int
    memory: float
    #: The share of recent documents that have a selected term.
    coverage: float | None
    class_shares: list[tuple[Label, float]]
    leading: list[Any]
    overlap: float | None = None
    rank_biased_overlap: float | None = None
    new_classes: list[Label] = []
    n_entered: int = 0
    n_left: int = 0
    entered: list[Any] = []
    left: list[Any] = []
    rose: list[Any] = []
    fell: list[Any] = []
    changed_class: list[Any] = []


class History:
    """Entries, oldest first. Past `MAX_ENTRIES`, every second one of the older half is dropped."""

    def __init__(self) -> None:
        self.entries: list[HistoryEntry] = []
        self._last_vocabulary: Vocabulary | None = None

    def add_entry(
        self,
        vocabulary: Vocabulary,
        document: int,
        time: float | None,
        traffic: WindowMatrices,
        labelled: WindowMatrices,
        disclosure: Disclosure,
    ) -> None:
        entry = HistoryEntry(
            vocabulary.version,
            document,
            time,
            len(vocabulary),
            vocabulary.total,
            _compute_coverage(traffic, vocabulary),
            _compute_class_shares(labelled, disclosure),
            list(vocabulary.terms[:_MAX_LEADING_TERMS]),
        )
        if self._last_vocabulary is not None:
            diff = vocabulary.diff(self._last_vocabulary)
            entry.overlap, entry.rank_biased_overlap = diff.overlap, diff.rank_biased_overlap
            entry.n_entered, entry.n_left = len(diff.entered), len(diff.left)
            entry.entered = diff.entered[:_MAX_CHANGED_TERMS]
            # The previous vocabulary may have been selected under a lower min_df.
            entry.left = disclosure.filter_counted_terms(diff.left)[:_MAX_CHANGED_TERMS]
            entry.new_classes = diff.new_classes[:_MAX_CLASSES]
            entry.rose, entry.fell, entry.changed_class = (
                [change[0] for change in changes[:_MAX_CHANGED_TERMS]]
                for changes in (diff.rose, diff.fell, diff.changed_class)
            )
        self._last_vocabulary = vocabulary
        self.entries.append(entry)
        if len(self.entries) > MAX_ENTRIES:
            del self.entries[1 : MAX_ENTRIES // 2 : 2]

    def to_list(self, hidden: Collection[Term] = ()) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = msgspec.to_builtins(self.entries)
        for entry in entries if hidden else ():
            for name in _TERM_LISTS:
                entry[name] = [term for term in entry[name] if term_from_json(term) not in hidden]
        return entries

    def to_state(self) -> dict[str, Any]:
        last = self._last_vocabulary and np.frombuffer(self._last_vocabulary.to_json(), np.uint8)
        return {"entries": self.to_list(), "last": last}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> History:
        history = cls()
        history.entries = msgspec.convert(state["entries"], list[HistoryEntry])
        for entry in history.entries:
            for name in _TERM_LISTS:
                setattr(entry, name, list(map(term_from_json, getattr(entry, name))))
        if state["last"] is not None:
            history._last_vocabulary = Vocabulary.from_json(state["last"].tobytes())
        return history


def _compute_coverage(traffic: WindowMatrices, vocabulary: Vocabulary) -> float | None:
    """Return the share of documents with a selected term. A worker's sums do not tell."""
    if not len(traffic.weights) or (traffic.weights > 1).any():
        return None
    is_selected = TermTable(vocabulary.tokens).find_ids(traffic.terms) >= 0
    return float((traffic.presence @ is_selected.astype(float) > 0).mean())


def _compute_class_shares(
    labelled: WindowMatrices, disclosure: Disclosure
) -> list[tuple[Label, float]]:
    """Return the largest classes among the latest documents, with their shares."""
    rows = labelled.get_last_rows(labelled.find_rows(-1), SAMPLE_DOCUMENTS)
    weights, labels = labelled.weights[rows], disclosure.labels
    sizes = labelled.classes[rows].T @ weights * disclosure.flag_counted_classes()
    largest = np.argsort(-sizes, kind="stable")[:_MAX_CLASSES].tolist()
    return [(labels[i], float(sizes[i] / weights.sum())) for i in largest if sizes[i]]
