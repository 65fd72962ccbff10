"""Selectors and followers."""

from typing import Any

from streamsel.serialization.format1.engine import upgrade_engine
from streamsel.serialization.format1.vocabulary import upgrade_tokenizer


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stores all of its settings. Add newer ones here, with format 1's behaviour."""
    # Format 1 does not record whether its default min_df was given explicitly.
    return {**settings, "min_df": None if settings["min_df"] == 2 else settings["min_df"]}


def upgrade_selector(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": 2,
        "settings": upgrade_settings(state["settings"]),
        "tokenizer": upgrade_tokenizer(state["tokenizer"]),
        "on": None,
        "engine": upgrade_engine(state["engine"]),
    }


def upgrade_follower(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stores the credentials among the settings."""
    return {**state, "omitted_secrets": []}
