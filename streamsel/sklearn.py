"""For scikit-learn: the scores, for ``SelectKBest`` and its relatives, and two text estimators.

scikit-learn's own ``chi2`` sums values and ignores absences: it is `chi2_tf` here.

Examples
--------
>>> from sklearn.feature_extraction.text import CountVectorizer
>>> from sklearn.feature_selection import SelectKBest
>>> from streamsel.sklearn import ig
>>> words = CountVectorizer()
>>> X = words.fit_transform(["the cheap pills", "the cheap loan", "the loan", "the pills"])
>>> best = SelectKBest(ig, k=1).fit(X, ["spam", "spam", "ham", "ham"])
>>> best.get_feature_names_out(words.get_feature_names_out()).tolist()
['cheap']
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_X_y

from streamsel._numba.arrays import Floats
from streamsel.errors import SettingError
from streamsel.estimators.sklearn_text import TextClassifier, TextVectorizer
from streamsel.selection.aggregation import score_terms
from streamsel.selection.ordering import round_scores
from streamsel.selection.scores import find_score
from streamsel.selection.significance import compute_p_values
from streamsel.selection.tables import Tables
from streamsel.settings import ScoreFunction

__all__ = [
    "ScoreFunc", "TextClassifier", "TextVectorizer", "bns", "cd_ece", "chi2", "chi2_tf",
    "cramers_v", "df", "ece", "gain_ratio", "ig", "odds_ratio", "symmetrical_uncertainty", "x2_ig",
]  # fmt: skip


@dataclasses.dataclass(frozen=True)
class ScoreFunc:
    """A ``score_func``: called with ``X`` and ``y``, it scores each column of ``X``.

    Parameters
    ----------
    score
        A score's name, or a function of arrays A, B, C and D.
    aggregate
        How per-class scores are combined: ``max``, ``mean`` or ``weighted``. The default is
        as for `streamsel.Selector`.
    p_values
        Also return p-values for the terms' presence, as ``SelectFpr`` and ``SelectFdr`` need.
    """

    score: str | ScoreFunction = "chi2"
    aggregate: str | None = None
    p_values: bool = False

    def __post_init__(self) -> None:
        find_score(self.score)
        if self.aggregate not in (None, "max", "mean", "weighted"):
            raise SettingError("aggregate", "one of max, mean, weighted", self.aggregate)

    def __call__(self, X: Any, y: Any) -> Floats | tuple[Floats, Floats]:
        """``X`` is sparse or dense, and ``y`` a column of labels or a 0/1 indicator matrix."""
        tables = _build_tables(
            *check_X_y(X, y, accept_sparse="csr", dtype=float, multi_output=True)
        )
        scores = round_scores(score_terms(tables, find_score(self.score), self.aggregate))
        return (
            (scores, compute_p_values(tables, tables.total, tables.df)) if self.p_values else scores
        )


def _build_tables(X: Any, y: Any) -> Tables:
    if y.ndim == 1 or y.shape[1] == 1:
        classes = np.unique(y, return_inverse=True)[1].ravel()
        y = (np.ones(len(classes)), (np.arange(len(classes)), classes))
    indicator = (sparse.csc_array(y) != 0).astype(float)
    indicator = indicator[:, indicator.sum(axis=0) > 0]
    values = abs(sparse.csr_array(X))
    present = (values != 0).astype(float)
    a, sums = (
        sparse.csr_array(matrix.T @ indicator).sorted_indices() for matrix in (present, values)
    )
    indptr, columns = a.indptr.astype(np.int32), a.indices.astype(np.int32)
    sizes = indicator.sum(axis=0)
    return Tables(
        float(X.shape[0]), range(len(sizes)), sizes, present.sum(axis=0), values.sum(axis=0),
        indptr, columns, a.data, sums.data, multi_label=bool((indicator.sum(axis=1) != 1).any()),
    )  # fmt: skip


bns = ScoreFunc("bns")
cd_ece = ScoreFunc("cd_ece")
chi2 = ScoreFunc("chi2")
chi2_tf = ScoreFunc("chi2_tf")
cramers_v = ScoreFunc("cramers_v")
df = ScoreFunc("df")
ece = ScoreFunc("ece")
gain_ratio = ScoreFunc("gain_ratio")
ig = ScoreFunc("ig")
odds_ratio = ScoreFunc("odds_ratio")
symmetrical_uncertainty = ScoreFunc("symmetrical_uncertainty")
x2_ig = ScoreFunc("x2_ig")
