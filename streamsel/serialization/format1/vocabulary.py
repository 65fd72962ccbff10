"""Tokenizer settings and vocabularies."""

from typing import Any

# Format 1 omits the settings that have these values.
_TOKENIZER_DEFAULTS: dict[str, Any] = {"ngrams": 1, "stop_words": [], "mask": [], "split": None}


def upgrade_tokenizer(state: dict[str, Any]) -> dict[str, Any]:
    return {**_TOKENIZER_DEFAULTS, "char_ngrams": None, "punctuation": False, **state}


def upgrade_vocabulary(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, "format": 2, "tokenizer": upgrade_tokenizer(state["tokenizer"])}
