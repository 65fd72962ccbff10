"""Write docs/api.md from the docstrings: ``python scripts/api.py``."""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import streamsel
from streamsel.drift.alarms import Alarm, Evidence
from streamsel.estimators.selector_base import BaseSelector
from streamsel.selection.diff import Diff
from streamsel.selection.explanation import Explanation
from streamsel.selection.vocabulary import RankedTerm
from streamsel.sklearn import ScoreFunc, TextClassifier, TextVectorizer

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
SKLEARN_TYPES = (ScoreFunc, TextClassifier, TextVectorizer)
RESULT_TYPES = (RankedTerm, Explanation, Diff, Alarm, Evidence)
#: Documented for other modules of the package, and not part of the public API.
INTERNAL_MEMBERS = {*vars(BaseSelector), "apply_vocabulary"} - {
    "settings",
    "token_settings",
    "class_evictions",
    "horizon_start",
    "horizon_changes",
    "clone",
    "lock",
}


def format_signature(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    unannotated = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(unannotated)}"


def convert_docstring(docstring: str) -> str:
    """Convert a NumPy-style docstring to Markdown, without its Examples section."""
    text = docstring.partition("\nExamples\n---")[0].replace("``", "`")
    text = re.sub(r"(?m)^(\w+)\n-+$", r"**\1**\n", text)
    entry = r"(?m)^(\w[\w, ]*)\n((?:    .*\n?)+)"
    return re.sub(entry, lambda m: f"- `{m[1]}`: {' '.join(m[2].split())}\n", text).strip()


def format_members(cls: type) -> Iterator[str]:
    """Yield a list item for each documented member, except those inherited from River."""
    package_bases = [base for base in cls.__mro__ if base.__module__.startswith("streamsel")]
    for name in dict.fromkeys(name for base in package_bases for name in vars(base)):
        if name in INTERNAL_MEMBERS:
            continue
        member = getattr(cls, name)
        is_value = isinstance(member, property | functools.cached_property)
        if name[0] != "_" and (is_value or callable(member)) and (doc := inspect.getdoc(member)):
            heading = name if is_value else format_signature(name, member)
            yield f"- `{heading}`: {' '.join(convert_docstring(doc).split())}"


def render_page() -> str:
    classes = [getattr(streamsel, name) for name in streamsel.__all__]
    parts = ["# API reference", "`python scripts/api.py` writes this page from the docstrings."]
    for cls in (*classes, *SKLEARN_TYPES, *RESULT_TYPES):
        prefix = "streamsel.sklearn." * (cls in SKLEARN_TYPES)
        parts.append(f"## {prefix}{cls.__name__}")
        if cls in RESULT_TYPES:
            parts.append(f"Fields: {', '.join(f'`{name}`' for name in cls.__annotations__)}.")
        elif cls is not streamsel.Vocabulary:
            parts.append(f"`{format_signature(cls.__name__, cls)}`")
        parts.append(convert_docstring(inspect.cleandoc(cls.__doc__)))
        if member_list := "\n".join(format_members(cls)):
            parts += ["**Members**", member_list]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
