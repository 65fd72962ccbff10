"""Convert the string of a flag or variable, or a TOML value, to a setting's type."""

import pkgutil
import re
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from streamsel.errors import SettingError

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# These are regular expressions, which may contain commas.
_UNSPLIT_SETTINGS = {"mask"}


def _flatten_union(annotation: Any) -> list[Any]:
    if isinstance(annotation, typing.TypeAliasType):  # typing.get_args does not unwrap these.
        return _flatten_union(annotation.__value__)
    if isinstance(annotation, types.UnionType):
        return [member for inner in typing.get_args(annotation) for member in _flatten_union(inner)]
    return [annotation]


class OptionType:
    """The members of a type annotation that the command line can express."""

    def __init__(self, annotation: Any) -> None:
        members = _flatten_union(annotation)
        self._arguments = {
            typing.get_origin(member) or member: typing.get_args(member) for member in members
        }
        if self._arguments.get(Sequence) == (int,):
            self._arguments[int] = ()

    def accepts_type(self, *candidates: object) -> bool:
        return any(candidate in self._arguments for candidate in candidates)

    @property
    def is_list(self) -> bool:
        return self.accepts_type(Collection, Sequence, list, tuple)

    @property
    def is_mapping(self) -> bool:
        return self.accepts_type(Mapping, dict)

    @property
    def metavar(self) -> str:
        if self.accepts_type(Literal):
            return "N|" * self.accepts_type(int) + "|".join(self._arguments[Literal])
        names = {
            Mapping: "KEY=VALUE",
            dict: "KEY=VALUE",
            Collection: "WORD,...|@FILE",
            timedelta: "SPAN",
            Path: "PATH",
            str: "TEXT",
            Callable: "MODULE:NAME",
            float: "NUMBER",
            int: "N",
        }
        return next(
            (name for candidate, name in names.items() if self.accepts_type(candidate)), "TEXT"
        )

    def convert_value(self, name: str, value: Any) -> Any:
        """Convert ``value``. For a list setting, a string is split at commas and a list is not."""
        if self.accepts_type(type(None)) and not self.is_list and str(value).lower() == "none":
            return None
        if not self.is_list:
            return self._convert_scalar(name, value)
        items = value if isinstance(value, list) else self.split_items(name, str(value))
        if self.accepts_type(Collection):
            return tuple(word for item in items for word in _expand_word_file(name, str(item)))
        return tuple(self._convert_scalar(name, str(item)) for item in items)

    @staticmethod
    def split_items(name: str, text: str) -> list[str]:
        # An empty field name disables the field, so it is an item too.
        if name in _UNSPLIT_SETTINGS or (name == "label_field" and not text):
            return [text]
        return [item.strip() for item in text.split(",") if item.strip()]

    def _convert_scalar(self, name: str, value: Any) -> Any:
        if isinstance(value, list | dict):
            raise SettingError(name, "a single value", value)
        text = str(value)
        if self.accepts_type(Callable) and (":" in text or not self.accepts_type(str)):
            return _import_function(name, text)
        if self.accepts_type(timedelta) and re.fullmatch(r"[-+\d.]+", text):
            raise SettingError(name, "given with a unit, such as 1000docs or 6h", value)
        if text in self._arguments.get(Literal, ()):
            return text
        if self.accepts_type(Literal) and not self.accepts_type(int):
            raise SettingError(name, f"one of {', '.join(self._arguments[Literal])}", value)
        if self.accepts_type(Path):
            return Path(text).expanduser()
        if self.accepts_type(str) or not self.accepts_type(bool, int, float):
            return text
        try:
            if self.accepts_type(bool):
                return _BOOLEANS[text.lower()]
            return float(text) if self.accepts_type(float) else int(text)
        except KeyError, ValueError:
            expected = {"N": "a whole number", "NUMBER": "a number"}.get(
                self.metavar.split("|")[0], "true or false"
            )
            raise SettingError(name, expected, value) from None


def _expand_word_file(name: str, item: str) -> list[str]:
    if not item.startswith("@"):
        return [item]
    try:
        lines = Path(item[1:]).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise SettingError(name, f"words, or @ and a UTF-8 file ({error})", item) from None
    return [line.strip() for line in lines if line.strip()]


def _import_function(name: str, text: str) -> object:
    # The installed command, unlike `python -m`, does not look in the working directory.
    if "" not in sys.path:
        sys.path.append("")
    try:
        function = pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(name, f"a function named as module:name ({error})", text) from None
    if not callable(function):
        raise SettingError(name, "a function named as module:name", text)
    return function
