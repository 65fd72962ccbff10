"""The attributes of a document (roles), and the field names and flags that select them."""

import re
import shlex
from collections.abc import Collection, Sequence

# For each role: the standard names, which take precedence, and other common names.
KNOWN_NAMES = {
    "text": (
        "text tokens",
        "abstract body comment commenttext content contents description doc document email "
        "emailtext fulltext headline message messagetext msg post query question review "
        "reviewbody reviewtext selftext sentence sms subject summary title tweet tweettext "
        "utterance words",
    ),
    "label": (
        "label labels",
        "categories category cats class classes classindex classlabel classname intent "
        "isspam labelname labeltext polarity sentiment spam spamham tag tags target topic topics y",
    ),
    "time": (
        "timestamp",
        "created createdat createdutc date datetime eventtime published publishedat time ts",
    ),
    "weight": ("weight", "sampleweight"),
    "previous_label": ("previouslabel previouslabels", ""),
    "id": ("", ""),
}
_ROLES_BY_NAME = {
    name: role for role, names in KNOWN_NAMES.items() for name in " ".join(names).split()
}


def normalize_name(name: str) -> str:
    """Return a name without case, spaces or punctuation.

    >>> normalize_name(" Created_At")
    'createdat'
    """
    return re.sub(r"[\W_]+", "", name).casefold() or name


def find_roles(names: Collection[str]) -> set[str]:
    """Return the roles for which ``names`` contains a standard or common name."""
    return {_ROLES_BY_NAME[name] for name in _ROLES_BY_NAME.keys() & map(normalize_name, names)}


def format_flag(flag: str, value: str) -> str:
    """Return a flag with its value, quoted for a shell."""
    return f"--{flag} {shlex.quote(value)}"


def format_field_flags(role: str, names: Sequence[str]) -> str:
    """Return the flags that give ``role`` to the fields ``names``."""
    # A comma would split the flag's value, and names match without their punctuation.
    flag = f"{role.replace('_', '-')}-field"
    return " ".join(format_flag(flag, name.replace(",", "")) for name in names)
