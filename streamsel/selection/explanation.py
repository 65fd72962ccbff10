"""The scores, contingency tables and selection status of single terms."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.counting.counter import TermCounter
from streamsel.documents import Label, Term
from streamsel.selection.aggregation import score_terms
from streamsel.selection.gathering import gather_tables
from streamsel.selection.ordering import round_scores, select_top
from streamsel.selection.rules import Selection, get_term_variants, normalize_term
from streamsel.selection.scores import SCORES, resolve_scores
from streamsel.selection.significance import compute_p_values
from streamsel.selection.tables import Tables, complete_table
from streamsel.selection.vocabulary import Vocabulary
from streamsel.settings import MIN_DISTINCT_DOCUMENTS, Settings
from streamsel.text.analyzer import Analyzer
from streamsel.text.tokens import Tokens


class Table(NamedTuple):
    """The documents with the term (a, b) and without (c, d), in the class (a, c) and not (b, d)."""

    a: float
    b: float
    c: float
    d: float


class ClassTables(NamedTuple):
    """One class's observed table, and the expected table if term and class are independent."""

    label: Label
    observed: Table
    expected: Table


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Why a term is selected or not."""

    term: Term
    selected: bool
    reason: str
    #: The rank by the selector's score, from 1, among the ``eligible`` terms.
    rank: int | None = None
    eligible: int = 0
    df: float = 0.0
    p_value: float | None = None
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    classes: list[ClassTables] = dataclasses.field(default_factory=list)


def _find_term_id(counter: TermCounter, term: Term) -> int:
    """Return the id of ``term`` if it is counted, else that of its normalized form, or -1."""
    counter.counts.allocate_new_rows()
    ids = counter.counts.terms.find_ids(Tokens.from_terms([term, normalize_term(term)])).tolist()
    counted = [i for i in ids if i >= 0 and counter.counts.rows["documents"][i] > 0]
    return int(counted[0] if counted else ids[1])


def _compute_class_tables(t: Tables, row: int, limit: int | None) -> list[ClassTables]:
    in_row = t.rows == row
    a = np.bincount(t.columns[in_row], t.a[in_row], len(t.classes)).astype(float)
    expected_a = t.df[row] * t.shares
    kept = np.sort(np.argsort(expected_a - a, kind="stable")[:limit])
    observed, expected = (
        np.transpose(complete_table(cell[kept], t.df[row], t.class_totals[kept], t.total)).tolist()
        for cell in (a, expected_a)
    )
    return [
        ClassTables(t.classes[column], Table(*cells), Table(*expected_cells))
        for column, cells, expected_cells in zip(kept.tolist(), observed, expected, strict=True)
    ]


def get_table(counter: TermCounter, term: Term, label: Label) -> Table:
    """Return one term's table against one class, which need not have been seen."""
    counts, term_id, class_id = (
        counter.counts,
        _find_term_id(counter, term),
        counter.counts.classes.ids.get(label),
    )
    a = 0.0 if term_id < 0 or class_id is None else counts.get_cell_weight(term_id, class_id)
    df = 0.0 if term_id < 0 else counts.rows[term_id]["weight"]
    size = 0.0 if class_id is None else counts.class_totals[class_id]
    return Table(
        *(
            float(cell / counter.clock.unit)
            for cell in complete_table(a, df, size, counts.totals[0])
        )
    )


class Explainer:
    """Ranks the counts once to explain many terms. ``counter`` must not change while in use."""

    def __init__(
        self,
        counter: TermCounter,
        settings: Settings,
        current: Vocabulary | None,
        analyzer: Analyzer | None = None,
    ) -> None:
        self._analyzer = analyzer
        self._counter, self._settings, self._current = counter, settings, current
        self._excluded_terms = set(get_term_variants(settings.never_keep))
        configured_scores = resolve_scores(settings)
        self._score = configured_scores[0]
        self._all_scores = [
            score
            for score in {**SCORES, **{score.name: score for score in configured_scores}}.values()
            if not (score.single_label and counter.counts.multi_label)
        ]
        self._selection = selection = Selection(counter.counts, counter.clock.unit, settings)
        self._values, keys = selection.compute_scores(self._score, len(selection.ids))
        self._order = select_top(keys, selection.terms, len(selection.ids))
        self._ranks = self._order.argsort() + 1
        self._threshold_masks = selection.apply_thresholds(self._values)
        self._selected = set(selection.rank_candidates(self._score).rows.tolist())

    def get_top_terms(self, size: int) -> list[Term]:
        """Return the top ``size`` eligible terms, selected or not."""
        return self._selection.terms.copy_tokens(self._order[:size]).decode_terms()

    def explain(self, terms: Sequence[Term], n_classes: int | None = None) -> list[Explanation]:
        """Explain ``terms``. ``n_classes`` limits each to its most strongly associated classes."""
        found = [self._resolve_term(term) for term in terms]
        ids = np.unique(np.array([result for result in found if isinstance(result, int)], np.int64))
        explained = dict(zip(ids.tolist(), self._explain_counted(ids, n_classes), strict=True))
        return [explained[result] if isinstance(result, int) else result for result in found]

    def _resolve_term(self, term: Term, can_parse: bool = True) -> int | Explanation:
        """Return the id of ``term``, or an explanation if it is excluded or has no counts."""
        counts = self._counter.counts
        if {term, normalize_term(term)} & self._excluded_terms:
            return Explanation(term, False, "it is in never_keep")
        term_id, is_private = (
            _find_term_id(self._counter, term),
            self._settings.min_df == "distinct",
        )
        # A rare term gets the result of an unseen one, so that a query reveals neither.
        if is_private and term_id not in self._selection.ids:
            term_id = -1
        if term_id < 0 or not counts.rows[term_id]["documents"]:
            parsed = (
                self._analyzer.parse_query(term) if self._analyzer and isinstance(term, str) else []
            )
            if len(parsed) > 1:
                listed = ", ".join(map(repr, parsed))
                return Explanation(
                    term,
                    False,
                    f"it is not one term, but {listed}; a phrase is a term only with ngrams",
                )
            if parsed and parsed[0] != term and can_parse:
                return self._resolve_term(parsed[0], can_parse=False)
        if term_id < 0 and is_private:
            reason = f"it is in fewer than {MIN_DISTINCT_DOCUMENTS} documents, not counting copies"
            return Explanation(term, False, reason)
        if term_id < 0:
            evicted = ", or it was evicted" if counts.evictions else ""
            return Explanation(term, False, f"no labelled document had this term{evicted}")
        if counts.rows["documents"][term_id] < 1 and term_id not in self._selection.ids:
            return Explanation(normalize_term(term), False, "no labelled document has this term")
        return term_id

    def _explain_counted(self, ids: Ints, n_classes: int | None) -> Iterator[Explanation]:
        counts, eligible = self._counter.counts, self._selection.ids
        t = gather_tables(counts, ids, self._counter.clock.unit, self._selection.class_mask)
        documents = counts.rows["documents"][ids]
        aggregate = "max" if self._settings.aggregate == "round_robin" else self._settings.aggregate
        values = {score.name: score_terms(t, score, aggregate) for score in self._all_scores}
        rows, is_eligible = eligible.searchsorted(ids), np.isin(ids, eligible)
        values[self._score.name][is_eligible] = self._values[rows[is_eligible]]
        scores = {name: round_scores(column).tolist() for name, column in values.items()}
        p = compute_p_values(t, counts.effective_size, documents)
        for i, term in enumerate(counts.terms.terms.copy_tokens(ids).decode_terms()):
            row = int(rows[i]) if is_eligible[i] else None
            yield Explanation(
                term,
                row in self._selected,
                self._describe_status(term, row, documents[i]),
                None if row is None else int(self._ranks[row]),
                len(eligible),
                float(t.df[i]),
                float(p[i]),
                {name: column[i] for name, column in scores.items()},
                _compute_class_tables(t, i, n_classes),
            )

    def _describe_status(self, term: Term, row: int | None, documents: float) -> str:
        settings, selection, current = self._settings, self._selection, self._current
        if row is None:
            min_df = settings.min_documents
            reason = f"it is in too few documents: {documents:g}, and min_df is {min_df}"
        elif selection.forced[row]:
            reason = "it is in always_keep"
        elif failed := [rule for rule, passed in self._threshold_masks.items() if not passed[row]]:
            reason = f"it does not pass {failed[0]}={getattr(settings, failed[0]):g}"
        else:
            rank, name = self._ranks[row], self._score.name
            reason = f"it ranks {rank:,} by {name}, and the top {selection.size:,} are selected"
        if current is not None and (term in current) != (row in self._selected):
            state = "still has" if term in current else "does not have"
            reason += f"; the vocabulary {state} it, by the margin or until the next rescoring"
        return reason
