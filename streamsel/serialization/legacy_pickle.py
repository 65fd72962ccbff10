"""Read format-1 pickles, which name internal classes and their attributes.

Placeholders capture the attributes of classes that no longer exist. The functions here turn them
into format-1 state, which `migrations` upgrades like any other. The attribute and field names
below are those of format 1, and never change.
"""

import pkgutil
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from streamsel.serialization.format1.selector import upgrade_settings
from streamsel.serialization.format1.vocabulary import upgrade_tokenizer
from streamsel.serialization.migrations import State
from streamsel.serialization.pickling import get_kind, load_pickled


class _CapturedObject:
    """Keeps the constructor arguments and the state that pickle passes."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: State) -> None:
        self.state = state


class _VocabularyPlaceholder:
    @staticmethod
    def from_json(data: bytes, split: Any) -> Any:
        return pkgutil.resolve_name("streamsel:Vocabulary").from_json(data, split)


def _create_tuple_placeholder(target: str, field_names: str) -> type:
    """Return a placeholder for a class that was pickled as its positional arguments."""

    class TuplePlaceholder:
        def __new__(cls, *values: Any) -> Any:
            fields = dict(zip(field_names.split(), values, strict=True))
            return pkgutil.resolve_name(f"streamsel.{target}")(**fields)

    return TuplePlaceholder


def _create_dataclass_placeholder(target: str, upgrade: Callable[[State], State] = dict) -> type:
    """Return a placeholder for a class that was pickled as a dict of its fields."""

    class DataclassPlaceholder:
        def __setstate__(self, fields: State) -> None:
            instance = pkgutil.resolve_name(f"streamsel.{target}")(**upgrade(fields))
            vars(self).update(vars(instance))
            self.__class__ = type(instance)

    return DataclassPlaceholder


#: By the class path in a format-1 pickle.
PLACEHOLDERS: dict[str, type] = {
    "streamsel.core.counting.classes.Classes": _CapturedObject,
    "streamsel.core.engine.Engine": _CapturedObject,
    "streamsel.core.model.model.Model": _CapturedObject,
    "streamsel.core.text.analyzer.Analyzer": _CapturedObject,
    "streamsel.estimators.subscription.Held": _CapturedObject,
    "streamsel.core.ranking.vocabulary.Vocabulary": _VocabularyPlaceholder,
    "streamsel.core.documents.Document": _create_tuple_placeholder(
        "documents:Document", "content label weight time previous_label"
    ),
    "streamsel.core.drift.alarms.Alarm": _create_tuple_placeholder(
        "drift.alarms:Alarm", "number document time since kind classes evidence"
    ),
    "streamsel.core.drift.alarms.Evidence": _create_tuple_placeholder(
        "drift.alarms:Evidence", "term label before documents_before after documents_after"
    ),
    "streamsel.core.explanation.ClassTables": _create_tuple_placeholder(
        "selection.explanation:ClassTables", "label observed expected"
    ),
    "streamsel.core.explanation.Table": _create_tuple_placeholder(
        "selection.explanation:Table", "a b c d"
    ),
    "streamsel.core.ranking.vocabulary.RankedTerm": _create_tuple_placeholder(
        "selection.vocabulary:RankedTerm", "term score label df counts"
    ),
    "streamsel.core.explanation.Explanation": _create_dataclass_placeholder(
        "selection.explanation:Explanation"
    ),
    "streamsel.core.ranking.diff.Diff": _create_dataclass_placeholder("selection.diff:Diff"),
    "streamsel.core.settings.Settings": _create_dataclass_placeholder(
        "settings:Settings", upgrade_settings
    ),
    "streamsel.core.settings.TokenSettings": _create_dataclass_placeholder(
        "text.settings:TokenSettings", upgrade_tokenizer
    ),
}


def load_legacy_estimator(cls: type, pickled: Any) -> tuple[Any, State]:
    """Return the estimator of a format-1 pickle, and the attributes that remain to be set on it."""
    kind = get_kind(cls)
    if kind == "monitor":
        state, selector, on_alarm, noticed, noticed_at = pickled
        state = {**state, "noticed": noticed, "noticed_at": noticed_at}
        return load_pickled(kind, 1, state, {"selector": selector}), {"on_alarm": on_alarm}
    attributes = dict(pickled)
    state, arguments = _EXTRACTORS[kind](attributes)
    return load_pickled(kind, 1, state, arguments), attributes


# Each extractor removes format 1's attributes from its argument, and returns the state and the
# keyword arguments of ``from_state``.


def _extract_selector(attributes: State) -> tuple[State, State]:
    engine = dict(attributes.pop("engine").state)
    settings, token_settings, _ = map(engine.pop, ("settings", "tokens", "format"))
    # The engine has the settings that were in effect, whatever was assigned to the attributes.
    for name in (*settings, "tokenizer"):
        del attributes[name]
    term_lists = {
        name: sorted(settings[name] or (), key=repr) or None
        for name in ("always_keep", "never_keep")
    }
    state = {
        "settings": {name: _encode_setting(value) for name, value in settings.items()} | term_lists,
        "tokenizer": _encode_token_settings(token_settings),
        "engine": engine,
    }
    return state, {**upgrade_settings(settings), "split": token_settings["split"]}


def _extract_tokenizer(attributes: State) -> tuple[State, State]:
    for name in ("ngrams", "stop_words", "mask", "split"):
        del attributes[name]
    settings = vars(*attributes.pop("_analyzer").arguments)
    return _encode_token_settings(settings), {"split": settings["split"]}


def _extract_follower(attributes: State) -> tuple[State, State]:
    names = ("bootstrap_servers", "topic", "path", "url", "score", "version", "kafka")
    subscription = attributes.pop("_held").state
    vocabulary = subscription["vocabulary"]
    state = {
        "settings": {name: attributes.pop(name) for name in names},
        "vocabulary": None if vocabulary is None else vocabulary.to_dict(),
        "published": subscription["published"],
        "versions": subscription["versions"],
    }
    return state, {"split": attributes.pop("split")}


def _extract_pruned(attributes: State) -> tuple[State, State]:
    arguments = {name: attributes.pop(name) for name in ("selector", "classifier")}
    return {"vocabulary_version": attributes.pop("_version")}, arguments


def _extract_classifier(attributes: State) -> tuple[State, State]:
    names = ("selector", "_stand_in", "_model", "_vocabulary", "_last")
    selector, fallback_selector, model, _, _ = map(attributes.pop, names)
    state = {
        "format": 1,
        "fallback_selector": None if fallback_selector is None else fallback_selector.to_state(),
        "model": _extract_model(model.state),
    }
    return state, {"selector": selector}


def _extract_model(attributes: State) -> State:
    names = (
        "version", "labels", "terms", "age", "refresh_at", "_age_at_start", "_total", "_rows",
        "_cells", "_classes", "_mix", "_free_cells", "_former_ids",
    )  # fmt: skip
    previous, (token_settings,) = attributes["_former"], attributes["_analyzer"].arguments
    return {
        **{name.removeprefix("_"): attributes[name] for name in names},
        "tokenizer": _encode_token_settings(vars(token_settings)),
        "former": None if previous is None else _extract_model(previous.state),
    }


_EXTRACTORS: dict[str, Callable[[State], tuple[State, State]]] = {
    "classifier": _extract_classifier,
    "follower": _extract_follower,
    "pruned": _extract_pruned,
    "selector": _extract_selector,
    "tokenizer": _extract_tokenizer,
}


def _encode_token_settings(settings: Mapping[str, Any]) -> State:
    return {
        "ngrams": int(settings["ngrams"]),
        "stop_words": sorted(settings["stop_words"] or ()),
        "mask": list(settings["mask"] or ()),
        "split": _encode_setting(settings["split"]),
    }


def _encode_setting(value: Any) -> Any:
    """Return a setting as format 1 wrote it to a file."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, list | tuple):
        return list(map(_encode_setting, value))
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
