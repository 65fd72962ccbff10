"""The selector's settings, declared once for Python, flags, the environment and TOML."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any, Literal

from streamsel.documents import Term
from streamsel.errors import SettingError

type ScoreFunction = Callable[[Any, Any, Any, Any], Any]
#: A number of documents (``1000``, ``"1000docs"``) or a duration (``"6h"``, a ``timedelta``).
type Span = float | str | timedelta

AGGREGATES = ("max", "mean", "weighted", "round_robin")
DEFAULT_K = 2000
DEFAULT_MIN_DF = 2
#: The threshold of ``min_df="distinct"``. The stored signatures cannot express another.
MIN_DISTINCT_DOCUMENTS = 5
_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def declare_setting[T](default: T, description: str) -> T:
    """Declare a dataclass field, with the sentence that ``--help`` shows for it."""
    return dataclasses.field(default=default, metadata={"help": description})


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name under which a user's function is reported and stored."""
    return str(getattr(function, "__name__", type(function).__name__))


def parse_span(name: str, span: Span) -> float | timedelta:
    """Return a span as a number of documents or as a ``timedelta``.

    >>> parse_span("half_life", "500docs"), parse_span("half_life", "1.5h")
    (500.0, datetime.timedelta(seconds=5400))
    """
    parsed: object = span
    if isinstance(span, str) and (match := re.fullmatch(r"(\d*\.?\d+) *([a-z]+)", span.lower())):
        amount, unit = float(match[1]), match[2]
        if unit == "docs":
            parsed = amount
        elif unit in _SECONDS and amount * _SECONDS[unit] < timedelta.max.total_seconds():
            parsed = timedelta(seconds=amount * _SECONDS[unit])
    if isinstance(parsed, timedelta) and parsed > timedelta(0):
        return parsed
    if isinstance(parsed, numbers.Real) and not isinstance(parsed, bool):
        documents = float(parsed)
        if 0 < documents < math.inf:
            return documents
    raise SettingError(name, "a positive number of documents (1000docs) or duration (6h)", span)


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Raise `SettingError` unless ``value`` is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise SettingError(name, f"a whole number of {minimum} or more", value)


def require_between(name: str, value: object, low: float, high: float) -> None:
    """Raise `SettingError` unless ``low < value <= high``."""
    if not isinstance(value, numbers.Real) or not low < float(value) <= high:
        raise SettingError(name, f"a number above {low:g} and at most {high:g}", value)


def require_collection(name: str, value: object) -> None:
    if value is not None and (isinstance(value, str) or not isinstance(value, Collection)):
        raise SettingError(name, "a list or set", value)


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a selector counts and selects."""

    k: int | None = declare_setting(
        None, f"The most terms to select: {DEFAULT_K}, unless another selection rule is given."
    )
    score: str | ScoreFunction | Sequence[str | ScoreFunction] = declare_setting(
        "chi2",
        "chi2, ece, ig, cd_ece, x2_ig, chi2_tf (scikit-learn's chi2), bns, odds_ratio, "
        "gain_ratio, symmetrical_uncertainty, cramers_v or df.",
    )
    aggregate: str | None = declare_setting(
        None,
        "How per-class scores become one ranking: max, mean, weighted or round_robin. "
        "By default mean, but max for odds_ratio and your own function.",
    )
    half_life: Span | None = declare_setting(
        "auto", "How fast old counts decay: auto, none, documents (1000docs) or a duration (6h)."
    )
    min_df: int | Literal["distinct"] | None = declare_setting(
        None,
        "Select only terms found in at least this many documents; or distinct, for terms and "
        f"labels found in {MIN_DISTINCT_DOCUMENTS} distinct documents. By default distinct in a "
        f"service or a dashboard, and {DEFAULT_MIN_DF} elsewhere.",
    )
    max_terms: int = declare_setting(500_000, "The most terms to keep counts for.")
    percentile: float | None = declare_setting(
        None, "Select this percentage of the eligible terms."
    )
    min_score: float | None = declare_setting(None, "Select only terms that score at least this.")
    p_value: float | None = declare_setting(
        None, "Select only terms that are significant at this level."
    )
    fdr: float | None = declare_setting(
        None, "Select only terms that pass this false-discovery rate."
    )
    always_keep: Collection[Term] | None = declare_setting(
        None, "Terms to select whatever they score."
    )
    never_keep: Collection[Term] | None = declare_setting(
        None, "Terms to leave out of every output."
    )
    rescore_every: Span | None = declare_setting(
        None, "Documents (500docs) or event time (10m) between rescorings; by default it adapts."
    )
    margin: float = declare_setting(
        0.75, "A new term must lead a selected one by this share of k ranks to replace it."
    )
    deduplicate: int | None = declare_setting(
        None, "Skip a document whose terms and label were counted within this many documents."
    )

    @property
    def has_test(self) -> bool:
        """Whether terms must pass a test, in addition to ranking high enough."""
        return (self.min_score, self.p_value, self.fdr) != (None, None, None)

    @property
    def fixed_half_life(self) -> float | timedelta | None:
        """The half-life of the long-run counts, which is ``None`` under ``"auto"`` too."""
        if self.half_life is None or self.half_life == "auto":
            return None
        return parse_span("half_life", self.half_life)

    @property
    def min_documents(self) -> int:
        """The number of documents that `min_df` requires of a term."""
        if self.min_df == "distinct":
            return MIN_DISTINCT_DOCUMENTS
        return self.min_df or DEFAULT_MIN_DF

    def apply_privacy_default(self) -> Settings:
        """Return the settings for output that leaves the process. An explicit `min_df` stays."""
        return dataclasses.replace(self, min_df="distinct") if self.min_df is None else self

    def __post_init__(self) -> None:
        if self.deduplicate is not None:
            require_count("deduplicate", self.deduplicate)
            require_between("deduplicate", self.deduplicate, 0, 1e6)
        if self.k is not None:
            require_count("k", self.k)
        if self.min_df not in (None, "distinct"):
            require_count("min_df", self.min_df)
        require_count("max_terms", self.max_terms)
        if self.aggregate not in (None, *AGGREGATES):
            raise SettingError("aggregate", f"one of {', '.join(AGGREGATES)}", self.aggregate)
        if self.half_life is not None and self.half_life != "auto":
            parse_span("half_life", self.half_life)
        if self.rescore_every is not None:
            parse_span("rescore_every", self.rescore_every)
        for name, low, high in (
            ("percentile", 0, 100),
            ("min_score", -math.inf, math.inf),
            ("p_value", 0, 1),
            ("fdr", 0, 1),
        ):
            if getattr(self, name) is not None:
                require_between(name, getattr(self, name), low, high)
        if not isinstance(self.margin, numbers.Real) or not 0 <= self.margin <= 1:
            raise SettingError("margin", "a number from 0 to 1", self.margin)
        require_collection("always_keep", self.always_keep)
        require_collection("never_keep", self.never_keep)
        if both := set(self.always_keep or ()) & set(self.never_keep or ()):
            raise ValueError(f"always_keep and never_keep both contain {sorted(both, key=repr)}")
