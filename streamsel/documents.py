"""The document type and its limits."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec

type Label = str | int | float | bool
#: One class, several (a tuple, which may be empty), or ``None`` for an unlabelled document.
type Labels = Label | tuple[Label, ...] | None
#: A string, or a feature name from another extractor, such as a number or a tuple of words.
type Term = Hashable
#: Raw text, tokens, or a mapping from term to value.
type Content = str | Sequence[Term] | Mapping[Any, Any]

#: Spans are 32-bit, and folding and n-grams lengthen a text.
MAX_CHARACTERS = 2**24
MAX_CLASSES = 10_000
#: In a large stream, a class with less weight than this is a stray.
MAX_STRAY_WEIGHT = 10
MAX_WEIGHT = 1e12
MAX_SECONDS_AHEAD = 86_400


class Document(msgspec.Struct, gc=False):
    """One document, as read from a file or a topic.

    ``time`` is in epoch seconds. A ``previous_label`` makes it a correction: the document is
    subtracted from those classes before it is counted in the new ones. ``is_late_label`` means
    that its text was learned earlier without a label, so a drift monitor tests only the label.
    """

    content: Content
    label: Labels = None
    weight: float = 1.0
    time: float | None = None
    previous_label: Labels = None
    id: str | None = None
    previous_content: Content | None = None
    is_late_label: bool = False


def is_same_label(label: Labels, other: Labels) -> bool:
    """Return whether two documents have the same classes, in any order."""
    if isinstance(label, tuple) and isinstance(other, tuple):
        return set(label) == set(other)
    return label == other
