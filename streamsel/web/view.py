"""JSON summaries of a selector's counts for the dashboard."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamsel.documents import Label, Term
from streamsel.engine import CountsCopy
from streamsel.selection.explanation import Explainer, Explanation
from streamsel.selection.ordering import select_top
from streamsel.selection.rules import Selection, flag_eligible_terms
from streamsel.selection.scores import chi2
from streamsel.text.analyzer import Analyzer
from streamsel.text.tokens import Tokens
from streamsel.web.redaction import Redactor, iter_report_terms

MAX_QUERY_TERMS = 10
_SCORES = ("chi2", "ece", "ig")
_RANKING_SIZE, _TERMS_PER_CLASS, _EXPLAINED_CLASSES = 15, 10, 5


class CountsView:
    """Read-only queries on a `CountsCopy`. They do not need the selector's lock.

    With ``is_live``, an explanation also says if the published vocabulary differs from the exact
    ranking.
    """

    def __init__(self, counts: CountsCopy, is_live: bool = True) -> None:
        self._is_live = is_live
        self._counts, self._settings, self._ranker = counts, counts.settings, counts.ranker
        self._vocabulary, self.n_cells = counts.vocabulary, counts.n_cells

    @functools.cached_property
    def _explainer(self) -> Explainer:
        vocabulary = self._vocabulary if self._is_live else None
        return Explainer(self._counts.counter, self._settings, vocabulary, self._ranker.analyzer)

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The totals, the three rankings and the top terms of each class."""
        counts, vocabulary = self._counts.counter.counts, self._vocabulary
        half_life = self._settings.half_life
        return {
            "documents": counts.documents,
            "terms": len(counts.terms),
            "half_life": None if half_life is None else str(half_life),
            "horizon_changes": msgspec.to_builtins(self._counts.horizon_changes),
            "min_df": self._settings.min_df,
            "vocabulary": vocabulary and {"version": vocabulary.version, "size": len(vocabulary)},
            "rankings": {score: self._rank_terms(score) for score in _SCORES if vocabulary},
            "classes": self._summarize_classes(),
        }

    @functools.cached_property
    def labels(self) -> frozenset[Label]:
        """The classes that the page may name."""
        return frozenset(each["label"] for each in self.summary["classes"])

    def _rank_terms(self, score: str) -> list[dict[str, Any]]:
        ranking = self._ranker.rank(
            self._counts.counter,
            score=score,
            k=_RANKING_SIZE,
            percentile=None,
            min_score=None,
            always_keep=None,
        )
        rows = zip(ranking.terms, ranking.scores.tolist(), ranking.labels, strict=True)
        return [{"term": term, "score": value, "label": label} for term, value, label in rows]

    def _summarize_classes(self) -> list[dict[str, Any]]:
        """List the classes by descending size, in one pass (`rank` needs one pass per class)."""
        selection = Selection(
            self._counts.counter.counts, self._counts.counter.clock.unit, self._settings
        )
        tables = selection.tables
        cells = np.flatnonzero(
            (tables.compute_correlations() > 0) & tables.is_nonconstant(tables.df)[tables.rows]
        )
        cells = cells[tables.columns[cells].astype(np.uint16).argsort(kind="stable")]
        cells_by_class = np.split(
            cells, tables.columns[cells].searchsorted(np.arange(1, len(tables.classes)))
        )
        scores, classes = tables.map_cells(chi2), []
        for column in np.argsort(-tables.class_totals, kind="stable"):
            class_cells = cells_by_class[column]
            terms = selection.terms.select_tokens(tables.rows[class_cells])
            top_terms = terms.copy_tokens(
                select_top(scores[class_cells], terms, _TERMS_PER_CLASS)
            ).decode_terms()
            share = float(tables.shares[column])
            classes.append({"label": tables.classes[column], "share": share, "terms": top_terms})
        return classes

    def redact_report(self, report: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return a monitor's report without the terms and labels that are too rare to display."""
        if self._settings.min_df != "distinct":
            return report
        counts, terms = self._counts.counter.counts, list(set(iter_report_terms(report)))
        # The appended element is the flag of the id -1, a term without counts.
        flags = np.append(flag_eligible_terms(counts, self._settings), False)
        is_eligible = flags[counts.terms.find_ids(Tokens.from_terms(terms))]
        eligible = set(itertools.compress(terms, is_eligible))
        return Redactor(eligible, self.labels).redact_report(report)

    def get_top_terms(self, size: int) -> list[Term]:
        return self._explainer.get_top_terms(size)

    def explain_terms(self, terms: Sequence[Term]) -> list[dict[str, Any]]:
        return list(map(_serialize_explanation, self._explainer.explain(terms, _EXPLAINED_CLASSES)))

    def search_terms(self, query: str, analyzer: Analyzer) -> list[tuple[Term, dict[str, Any]]]:
        """Explain the term that ``query`` spells, or else the terms that it is tokenized into."""
        for explanation in self.explain_terms(_list_literal_terms(query)):
            if "classes" in explanation:
                return [(explanation["term"], explanation)]
        terms = analyzer.parse_query(query)[:MAX_QUERY_TERMS] or [query]
        return list(zip(terms, self.explain_terms(terms), strict=True))


def _list_literal_terms(query: str) -> list[Term]:
    """Return the terms that display as ``query``. River's extractors make tuples and numbers."""
    words = query.split()
    terms: list[Term] = [" ".join(words), tuple(words)]
    with contextlib.suppress(msgspec.DecodeError):
        terms.append(msgspec.json.decode(query, type=int | float))
    return terms


def _serialize_explanation(explanation: Explanation) -> dict[str, Any]:
    """Round to the displayed precision, so that more explanations fit in a report."""
    if not explanation.classes:  # Omit the term: it may be in never_keep.
        return {"selected": explanation.selected, "reason": explanation.reason}
    classes = sorted(explanation.classes, key=lambda each: each.expected.a - each.observed.a)
    return {
        **vars(explanation),
        "df": round(explanation.df, 1),
        "p_value": float(f"{explanation.p_value:.2g}"),
        "scores": {name: float(f"{value:.4g}") for name, value in explanation.scores.items()},
        "classes": [
            [label, *(round(cell, 1) for cell in (expected.a, *observed))]
            for label, observed, expected in classes
            if observed.a
        ],
    }
