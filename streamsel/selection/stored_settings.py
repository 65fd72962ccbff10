"""Conversion of `Settings` to and from JSON values, for saved state."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from streamsel.documents import Term
from streamsel.selection.scores import SCORES
from streamsel.settings import Settings, get_function_name
from streamsel.text.tokens import term_from_json


def settings_to_json(settings: Settings) -> dict[str, Any]:
    return {
        "k": settings.k,
        "score": _encode_score(settings.score),
        "aggregate": settings.aggregate,
        "half_life": _encode_span(settings.half_life),
        "min_df": settings.min_df,
        "max_terms": settings.max_terms,
        "percentile": settings.percentile,
        "min_score": settings.min_score,
        "p_value": settings.p_value,
        "fdr": settings.fdr,
        "always_keep": _encode_term_list(settings.always_keep),
        "never_keep": _encode_term_list(settings.never_keep),
        "rescore_every": _encode_span(settings.rescore_every),
        "margin": settings.margin,
        "deduplicate": settings.deduplicate,
    }


def settings_from_json(stored: Mapping[str, Any], score: Any = None) -> Settings:
    """Invert `settings_to_json`. State never contains code, so ``score`` supplies a function."""
    names = stored["score"] if isinstance(stored["score"], list) else [stored["score"]]
    custom_names = [name for name in names if name not in SCORES]
    if custom_names and score is None:
        raise ValueError(
            f"this selector used its own score function, {custom_names[0]}: pass score="
        )
    return Settings(
        k=stored["k"],
        score=score if custom_names else stored["score"],
        aggregate=stored["aggregate"],
        half_life=stored["half_life"],
        min_df=stored["min_df"],
        max_terms=stored["max_terms"],
        percentile=stored["percentile"],
        min_score=stored["min_score"],
        p_value=stored["p_value"],
        fdr=stored["fdr"],
        always_keep=_decode_term_list(stored["always_keep"]),
        never_keep=_decode_term_list(stored["never_keep"]),
        rescore_every=stored["rescore_every"],
        margin=stored["margin"],
        deduplicate=stored["deduplicate"],
    )


def _encode_score(score: Any) -> Any:
    if isinstance(score, list | tuple):
        return list(map(_encode_score, score))
    return get_function_name(score) if callable(score) else score


def _encode_span(span: Any) -> Any:
    return f"{span.total_seconds():f}s" if isinstance(span, timedelta) else span


def _encode_term_list(terms: Collection[Term] | None) -> list[Term] | None:
    return sorted(terms or (), key=repr) or None


def _decode_term_list(terms: list[Any] | None) -> list[Term] | None:
    return terms and list(map(term_from_json, terms))
