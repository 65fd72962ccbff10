"""The selection rules: which counted terms go into a vocabulary."""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.count_table import ALL_TERMS, CountTable
from streamsel.documents import Label, Term
from streamsel.selection.aggregation import rank_round_robin, score_terms
from streamsel.selection.gathering import gather_tables
from streamsel.selection.ordering import round_scores, select_top
from streamsel.selection.scores import Score, resolve_scores
from streamsel.selection.significance import compute_p_values, find_discoveries
from streamsel.selection.tables import Tables, complete_table
from streamsel.settings import DEFAULT_K, Settings
from streamsel.text.normalization import normalize_text
from streamsel.text.tokens import Tokens

_FIRST_COLUMN_WEIGHTS = np.array([1.0, 0.0])


def normalize_term(term: Term) -> Term:
    return normalize_text(term) if isinstance(term, str) else term


def get_term_variants(terms: Collection[Term] | None) -> list[Term]:
    """Return ``terms`` verbatim (for feature dicts), followed by their normalized forms."""
    verbatim = sorted(terms or (), key=repr)
    return [*verbatim, *map(normalize_term, verbatim)]


def flag_eligible_terms(
    counts: CountTable, settings: Settings, ids: Ints | slice = ALL_TERMS
) -> Array:
    """Return a mask of the term ``ids`` that pass ``min_df``."""
    if settings.min_df == "distinct":
        return counts.flag_common_terms(ids)
    counts.allocate_new_rows()
    return counts.rows["documents"][ids] >= settings.min_documents


def flag_eligible_classes(counts: CountTable, settings: Settings) -> Array:
    """Return a mask of the class ids whose labels may be output."""
    return counts.flag_common_classes() | (settings.min_df != "distinct")


class Candidates(NamedTuple):
    """Rows of a `Selection` in rank order, of which ``size`` are to be selected."""

    rows: Ints
    scores: Floats
    size: int


class Selection:
    """The eligible terms and their tables, for all classes or for the class ``label``.

    The counts are read once and shared by all scores.
    """

    def __init__(
        self, counts: CountTable, unit: float, settings: Settings, label: Label | None = None
    ) -> None:
        self.counts, self.unit, self.settings = counts, unit, settings
        eligible = flag_eligible_terms(counts, settings)
        forced = self._find_forced_ids()
        eligible[forced] = True
        if settings.never_keep:
            excluded_ids = counts.terms.find_ids(
                Tokens.from_terms(get_term_variants(settings.never_keep))
            )
            eligible[excluded_ids[excluded_ids >= 0]] = False
        #: The term id of each row.
        self.ids = np.flatnonzero(eligible)
        self.terms = counts.terms.terms.select_tokens(self.ids)
        self.forced = np.zeros(len(self.ids), np.bool_)
        self.forced[self.ids.searchsorted(forced[eligible[forced]])] = True
        with_values = any(score.name == "chi2_tf" for score in resolve_scores(settings))
        self.class_mask = flag_eligible_classes(counts, settings)
        self.tables = gather_tables(counts, self.ids, unit, self.class_mask, with_values)
        self._scored = self.tables
        self._column = None if label is None else _get_class_column(self.tables, label)
        if self._column is not None:
            self._scored = self.tables.to_one_vs_rest(self._column)

    def _find_forced_ids(self) -> Ints:
        if not self.settings.always_keep:
            return np.empty(0, np.int64)
        found = self.counts.terms.find_ids(
            Tokens.from_terms(get_term_variants(self.settings.always_keep))
        )
        verbatim, normalized = found.reshape(2, -1)
        return np.where(self.counts.rows["documents"][verbatim] > 0, verbatim, normalized)

    @functools.cached_property
    def p_values(self) -> Floats:
        documents = self.counts.rows["documents"][self.ids]
        return compute_p_values(self._scored, self.counts.effective_size, documents)

    @property
    def size(self) -> int:
        """The maximum number of terms to select."""
        settings = self.settings
        if settings.percentile is not None:
            return min(
                math.ceil(settings.percentile * len(self.ids) / 100),
                settings.k or settings.max_terms // 2 + 1,
            )
        return settings.k or (settings.max_terms // 2 + 1 if settings.has_test else DEFAULT_K)

    def compute_scores(self, score: Score, depth: int) -> tuple[Floats, Floats]:
        """Return each row's score, and a key that orders the best ``depth`` rows."""
        if self._column is not None:
            scores = score_terms(self._scored, score, _FIRST_COLUMN_WEIGHTS)
        elif self.settings.aggregate == "round_robin" and score.per_class:
            return rank_round_robin(self.tables, score, self.terms, depth)
        else:
            scores = score_terms(self.tables, score, self.settings.aggregate)
        return scores, scores

    def apply_thresholds(self, scores: Floats) -> dict[str, Array]:
        """Return a mask of the passing rows for each configured threshold."""
        settings, passed = self.settings, {}
        if settings.min_score is not None:
            passed["min_score"] = round_scores(scores) >= settings.min_score
        if settings.p_value is not None:
            passed["p_value"] = self.p_values <= settings.p_value
        if settings.fdr is not None:
            passed["fdr"] = find_discoveries(self.p_values, settings.fdr)
        if self._column is not None:
            t = self._scored
            class_counts = t.sum_by_row(t.a * (t.columns == 0))
            a, b, c, d = complete_table(class_counts, t.df, t.class_totals[0], t.total)
            passed["label"] = (a * d > b * c * (1 + 1e-12)) & t.is_nonconstant(t.df)
        return passed

    def rank_candidates(self, score: Score, margin: int = 0) -> Candidates:
        """Rank the terms to select, and ``margin`` more."""
        size = self.size
        scores, keys = self.compute_scores(
            score, len(self.ids) if self.settings.has_test else size + margin
        )
        masks = self.apply_thresholds(scores)
        if masks or self.settings.always_keep:
            forced = np.flatnonzero(self.forced)
            size = max(size, len(forced))
            unforced = np.flatnonzero(np.logical_and.reduce([~self.forced, *masks.values()]))
            unforced_count = size + margin - len(forced)
            rows = np.append(
                forced,
                unforced[
                    select_top(keys[unforced], self.terms.select_tokens(unforced), unforced_count)
                ],
            )
            rows = rows[select_top(keys[rows], self.terms.select_tokens(rows), len(rows))]
        else:
            rows = select_top(keys, self.terms, size + margin)
        return Candidates(rows, round_scores(scores[rows]), size)

    def apply_margin(
        self, candidates: Candidates, previous_terms: Tokens | None, margin: int
    ) -> Candidates:
        """Select ``candidates.size`` rows, with a bonus of ``margin`` ranks for previous terms."""
        rows, scores, size = candidates
        if len(rows) <= size:
            return candidates
        adjusted_ranks = np.arange(len(rows), dtype=float)
        if previous_terms is not None:
            # Evicted terms have the id -1, which indexes the extra element.
            selected = np.zeros(len(self.counts.rows) + 1, np.bool_)
            selected[self.counts.terms.find_ids(previous_terms)] = True
            adjusted_ranks[selected[self.ids[rows]]] -= margin + 0.5
        adjusted_ranks[self.forced[rows]] = -np.inf
        chosen = np.sort(adjusted_ranks.argpartition(size - 1)[:size])
        return Candidates(rows[chosen], scores[chosen], size)


def _get_class_column(tables: Tables, label: Label) -> int:
    if label not in tables.classes:
        known = ", ".join(map(repr, tables.classes[:20])) or "none yet"
        ellipsis = ", ..." * (len(tables.classes) > 20)
        raise ValueError(f"no document has the label {label!r}; the classes are {known}{ellipsis}")
    return tables.classes.index(label)
