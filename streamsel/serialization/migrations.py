"""Upgrade stored state, as plain dicts, one format at a time."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from streamsel.errors import CorruptStateError, UnsupportedFormatError
from streamsel.serialization.format1 import classifier, monitor, selector, service, vocabulary

#: The format that this release writes.
FORMAT = 2

type State = dict[str, Any]

# By source format, then by kind of state: the function that returns the next format.
_MIGRATIONS: dict[int, dict[str, Callable[[State], State]]] = {
    1: {
        "classifier": classifier.upgrade_classifier,
        "delta_archive": service.upgrade_delta,
        "follower": selector.upgrade_follower,
        "monitor": monitor.upgrade_monitor,
        "pruned": dict,
        "selector": selector.upgrade_selector,
        "selector_archive": service.upgrade_snapshot,
        "tokenizer": vocabulary.upgrade_tokenizer,
        "vocabulary": vocabulary.upgrade_vocabulary,
    },
}


def upgrade_state(kind: str, stored_format: int, state: Mapping[str, Any]) -> State:
    """Return ``state`` in the current format. The argument is not modified."""
    if stored_format not in range(1, FORMAT + 1):
        raise UnsupportedFormatError(
            f"the state is in format {stored_format}, and this release reads formats 1 to "
            f"{FORMAT}: upgrade streamsel"
        )
    upgraded = dict(state)
    try:
        for source_format in range(stored_format, FORMAT):
            upgraded = _MIGRATIONS[source_format][kind](upgraded)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise CorruptStateError(f"not a {kind} in format {stored_format} ({error!r})") from error
    return upgraded


@contextlib.contextmanager
def read_state(kind: str, state: Mapping[str, Any]) -> Iterator[State]:
    """Upgrade a ``to_state`` result, and report its missing or mistyped values as corruption."""
    try:
        # Format 1 has no format key in the state of a selector.
        yield upgrade_state(kind, state.get("format", 1), state)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise CorruptStateError(f"not the state of a {kind} ({error!r})") from error
