"""The scores. Logarithms are base 2, and a table with an empty margin scores 0."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel._numba.compilation import compile_kernel, make_jitable
from streamsel.errors import SettingError
from streamsel.reentrancy import guard_score_function
from streamsel.selection.logarithm import log1p
from streamsel.selection.tables import Formula, Tables
from streamsel.settings import ScoreFunction, Settings, get_function_name

# Sums of logarithms leave an error of about 1e-16 bits where the true value is 0.
_ROUNDING_ERROR_BITS = 1e-15
_MIN_PROBABILITY = 1e-300


@dataclasses.dataclass(frozen=True)
class Score:
    """A whole-table score, a per-class one, or (with ``if_absent`` 0) the product of the two.

    ``if_absent`` returns the value of ``per_class`` where A = 0, as a non-negative factor per term
    and one per class, so that those cells are not visited. With it, ``per_class`` is compiled and
    needs `make_jitable`.
    """

    name: str
    whole_table: Callable[[Tables], Floats] | None = None
    per_class: Formula | None = None
    if_absent: Callable[[Tables], tuple[Floats, Floats]] | None = None
    single_label: bool = False
    #: The default. A signed score takes the maximum, since its classes would cancel in a mean.
    aggregate: str = "mean"

    @property
    def dense(self) -> bool:
        """Whether the cost is proportional to terms times classes, not to the non-zero cells."""
        return self.per_class is not None and self.if_absent is None


@make_jitable
def chi2(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Pearson's chi-square of a 2x2 table, without Yates' correction."""
    present, absent = a + b, c + d
    return (present + absent) * (a * d - b * c) ** 2 / (present * absent * (a + c) * (b + d))


def _get_chi2_absent_factors(t: Tables) -> tuple[Floats, Floats]:
    return t.total * t.df / (t.total - t.df), t.class_totals / (t.total - t.class_totals)


@make_jitable
def _compute_presence_nats(a: float, b: float, c: float, d: float) -> float:
    """A cell's part of N times the mutual information, in a form that is exact near 0."""
    return a * log1p((a * d - b * c) / ((a + b) * (a + c)))


@make_jitable
def _compute_absence_nats(a: float, b: float, c: float, d: float) -> float:
    return _compute_presence_nats(c, d, a, b)


@compile_kernel
def _convert_to_bits(nats: Floats, absent_totals: Floats, df: Floats, total: float) -> None:
    """Add the contribution of the classes that lack the term, and convert to bits per document."""
    for row in range(len(nats)):
        share = df[row] / total
        bits = (nats[row] - absent_totals[row] * log1p(-share)) / (total * math.log(2))
        nats[row] = bits if abs(bits) > _ROUNDING_ERROR_BITS * share else 0.0


def _sum_presence_nats(t: Tables) -> Floats:
    if "presence" not in t.cache:
        t.cache["presence"] = t.sum_cells(_compute_presence_nats)
    return t.cache["presence"]


def ece(t: Tables) -> Floats:
    """Expected cross entropy: the contribution of the term's presence to the information gain."""
    scores = _sum_presence_nats(t).copy()
    _convert_to_bits(scores, np.zeros(len(scores)), t.df, t.total)
    return scores


def ig(t: Tables) -> Floats:
    """Information gain, H(Y) - H(Y|T)."""
    scores = t.sum_cells(_compute_absence_nats)
    scores += _sum_presence_nats(t)
    _convert_to_bits(
        scores,
        t.sum_absent_classes(t.class_totals * t.is_nonconstant(t.class_totals)),
        t.df,
        t.total,
    )
    return scores


@make_jitable
def compute_concentration_dispersion(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a / (a + b) * a / (a + c)


def _get_zero_absent_factors(t: Tables) -> tuple[Floats, Floats]:
    return np.zeros(len(t.df)), np.zeros(len(t.classes))


def _compute_pearson(t: Tables, observed: Floats, margins: Floats) -> Floats:
    """Sum (O - E)**2 / E over the classes, where E is a term's margin times the class share."""
    shares = t.shares * t.is_nonconstant(t.class_totals)
    expected = margins[t.rows] * shares[t.columns]
    cell_terms = np.where(expected > 0, (observed - expected) ** 2 / expected, 0.0)
    return t.sum_by_row(cell_terms) + margins * t.sum_absent_classes(shares)


def chi2_tf(t: Tables) -> Floats:
    """Chi-square on summed values, as in ``sklearn.feature_selection.chi2``."""
    return _compute_pearson(t, t.values, t.sums)


def cramers_v(t: Tables) -> Floats:
    return np.sqrt(_compute_pearson(t, t.a, t.df) / (t.total - t.df))


def _compute_entropy(*shares: Any) -> Any:
    return -sum(share * np.log2(np.maximum(share, _MIN_PROBABILITY)) for share in shares)


def _compute_presence_entropy(t: Tables) -> Any:
    return _compute_entropy(t.df / t.total, 1 - t.df / t.total)


def gain_ratio(t: Tables) -> Floats:
    return np.divide(ig(t), _compute_presence_entropy(t))  # type: ignore[no-any-return]


def symmetrical_uncertainty(t: Tables) -> Floats:
    entropy_sum = _compute_presence_entropy(t) + _compute_entropy(t.shares).sum()
    return np.divide(2 * ig(t), entropy_sum)  # type: ignore[no-any-return]


def df(t: Tables) -> Floats:
    return t.df


def bns(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Bi-normal separation (Forman, 2003), with rates kept 0.0005 away from 0 and 1."""
    from scipy.special import ndtri  # Slow to import, and only this score needs it.

    true_positive_rate, false_positive_rate = (
        np.clip(rate, 0.0005, 0.9995) for rate in (a / (a + c), b / (b + d))
    )
    return np.abs(ndtri(true_positive_rate) - ndtri(false_positive_rate))


def odds_ratio(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The log odds ratio, with half a document added to each cell."""
    return np.log2((a + 0.5) * (d + 0.5) / ((b + 0.5) * (c + 0.5)))


SCORES = {
    score.name: score
    for score in (
        Score("chi2", None, chi2, _get_chi2_absent_factors),
        Score("ece", ece),
        Score("ig", ig),
        Score("cd_ece", ece, compute_concentration_dispersion, _get_zero_absent_factors),
        Score("x2_ig", ig, compute_concentration_dispersion, _get_zero_absent_factors),
        Score("chi2_tf", chi2_tf),
        Score("bns", per_class=bns),
        Score("odds_ratio", per_class=odds_ratio, aggregate="max"),
        Score("gain_ratio", gain_ratio, single_label=True),
        Score("symmetrical_uncertainty", symmetrical_uncertainty, single_label=True),
        Score("cramers_v", cramers_v, single_label=True),
        Score("df", df),
    )
}
#: These use values or ignore the classes, so a term in every document can score above 0.
SCORES_OF_CONSTANT_TERMS = ("chi2_tf", "df")


def find_score(score: str | ScoreFunction) -> Score:
    """Look a score up by name, or wrap a user's function of arrays A, B, C and D."""
    if callable(score):
        _validate_score_function(score)
        return Score(
            get_function_name(score), per_class=guard_score_function(score), aggregate="max"
        )
    if not isinstance(score, str) or score not in SCORES:
        raise SettingError("score", f"a function or one of {', '.join(SCORES)}", score)
    return SCORES[score]


def resolve_scores(settings: Settings) -> list[Score]:
    requested: Any = settings.score
    scores = list(
        map(find_score, requested if isinstance(requested, list | tuple) else [requested])
    )
    if not scores:
        raise SettingError("score", "at least one score", requested)
    return list({score.name: score for score in scores}.values())


def _validate_score_function(function: ScoreFunction) -> None:
    """Call ``function`` on sample tables, so that it fails at construction and not mid-stream."""
    cells = np.arange(1.0, 25.0).reshape(4, 3, 2)
    expected = "a function of NumPy arrays A, B, C and D that returns one value for each cell"
    try:
        shape = np.shape(function(*cells))
    except (TypeError, ValueError) as error:
        raise SettingError("score", expected, function) from error
    if shape != cells[0].shape:
        raise SettingError("score", expected, function)


def require_label_support(score: Score, multi_label: bool) -> None:
    if score.single_label and multi_label:
        raise ValueError(
            f"{score.name} has no meaning for documents with several labels or none; "
            "use chi2, ece or ig"
        )
