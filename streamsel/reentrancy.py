"""Prevent a user's function from changing the state whose indices its caller holds."""

import contextvars
import functools
from typing import Any

from streamsel.settings import ScoreFunction

_IS_SCORING = contextvars.ContextVar("is_scoring", default=False)
_RUNNING_SPLIT = contextvars.ContextVar[object]("running_split", default=None)
#: A context manager for the call of a tokenizer's ``split`` function.
mark_splitting = _RUNNING_SPLIT.set


def guard_score_function(function: ScoreFunction) -> ScoreFunction:
    """Return ``function``, wrapped so that `require_not_scoring` raises inside it."""

    @functools.wraps(function)
    def call_guarded(*cells: Any) -> Any:
        with _IS_SCORING.set(True):
            return function(*cells)

    return call_guarded


def require_not_scoring() -> None:
    if _IS_SCORING.get():
        raise RuntimeError("a score function must not change a selector")


def require_not_splitting(split: object) -> None:
    if _RUNNING_SPLIT.get() is split:
        raise RuntimeError("a split function must not call the classifier that it tokenizes for")
