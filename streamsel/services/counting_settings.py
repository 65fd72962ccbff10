"""The settings that workers and the aggregator must share for their counts to be added."""

from datetime import timedelta
from typing import Any

from streamsel.errors import SettingError
from streamsel.estimators.selector import Selector
from streamsel.settings import parse_span
from streamsel.text.analyzer import Analyzer


def get_counting_settings(selector: Selector) -> dict[str, Any]:
    """Return them as JSON values. Raises `SettingError` for a setting that depends on order."""
    half_life = selector.settings.half_life
    span = None if half_life is None or half_life == "auto" else parse_span("half_life", half_life)
    if half_life is not None and not isinstance(span, timedelta):
        raise SettingError("half_life", "none or a duration (6h) when workers count", half_life)
    if selector.settings.deduplicate:
        raise SettingError("deduplicate", "off when workers count", selector.settings.deduplicate)
    return {
        "tokenizer": Analyzer(selector.token_settings).to_state(),
        "half_life_seconds": span.total_seconds() if isinstance(span, timedelta) else None,
    }
