"""Pickles contain `to_state` results and one loader, so no internal name is part of the format."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from streamsel.errors import UnsupportedFormatError
from streamsel.serialization.migrations import FORMAT, upgrade_state

# By kind of state: the name of the class in the top-level package.
_CLASS_NAMES = {
    "classifier": "Classifier",
    "follower": "Follower",
    "model_follower": "ModelFollower",
    "monitor": "DriftMonitor",
    "multi_label_classifier": "MultiLabelClassifier",
    "pruned": "Pruned",
    "selector": "Selector",
    "tokenizer": "Tokenizer",
    "vocabulary": "Vocabulary",
}


def load_pickled(
    kind: str,
    stored_format: int,
    state: Mapping[str, Any],
    arguments: Mapping[str, Any],
    subclass: type | None = None,
) -> Any:
    """Create an object from its pickled state. Pickles name this function: never move it."""
    upgraded = {**upgrade_state(kind, stored_format, state), "format": FORMAT}
    instance = _get_class(kind).from_state(upgraded, **arguments)
    if subclass is not None:
        # Like pickle, do not call a subclass's constructor, whose parameters are unknown.
        object.__setattr__(instance, "__class__", subclass)
    return instance


def reduce_to_state(
    instance: Any,
    kind: str,
    arguments: Mapping[str, Any] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> tuple[Any, ...]:
    """Return the value of ``instance.__reduce__``.

    ``arguments`` are the keyword arguments of ``from_state`` that are not data: user functions,
    and other estimators, whose identity pickle preserves. ``attributes`` are set after loading,
    so they may refer back to ``instance``, as a callback can.
    """
    cls = _get_class(kind)
    subclass = () if type(instance) is cls else (type(instance),)
    attributes = {**get_user_attributes(instance), **(attributes or {})}
    loader_arguments = (kind, FORMAT, instance.to_state(), dict(arguments or {}), *subclass)
    return load_pickled, loader_arguments, attributes or None


def get_kind(cls: type) -> str:
    """Return the kind of state of a public class, or of a subclass of one."""
    names = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("streamsel.")}
    return next(kind for kind, name in _CLASS_NAMES.items() if name in names)


def get_public_class(cls: type) -> Any:
    """Return ``cls``, or the public class from which it derives."""
    return _get_class(get_kind(cls))


def _get_class(kind: str) -> Any:
    if kind not in _CLASS_NAMES:
        raise UnsupportedFormatError(f"unknown kind of state {kind!r}: upgrade streamsel")
    return getattr(importlib.import_module("streamsel"), _CLASS_NAMES[kind])


def get_user_attributes(instance: Any) -> dict[str, Any]:
    """Return the attributes that a subclass or the caller added to a public class's."""
    cls = get_public_class(type(instance))
    declared = {*dir(cls), *inspect.signature(cls).parameters}
    for base in cls.__mro__:
        declared.update(vars(base).get("__static_attributes__", ()))
    return {name: value for name, value in vars(instance).items() if name not in declared}
