"""Normalize and validate the label values of records."""

import functools
import logging
import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

from streamsel.documents import MAX_CLASSES, Label, Labels
from streamsel.formats.errors import InvalidRecordError, format_excerpt
from streamsel.formats.literals import format_numbers, parse_literal
from streamsel.formats.settings import Fields

MAX_LABELS = 1000
MAX_LABEL_LENGTH = 256

_SURROGATE = re.compile("[\ud800-\udfff]")
# "01" and "1.10" are excluded: as codes or versions they differ from "1" and "1.1".
_NUMBER = re.compile(
    r"([-+]?(?:0|[1-9]\d{0,17}))(?:\.0+|(\.\d*[1-9]|\.\d+[eE][-+]\d\d))?", re.ASCII
)
_JOINED_NUMBERS = re.compile(r"\d+(?:([,;|]) ?\d+)++")
_MISSING_VALUE_MARKERS = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_INDICATORS: dict[object, bool] = {
    **dict.fromkeys([0, "0", "0.0", "0.", "false", "no"], False),
    **dict.fromkeys([1, "1", "1.0", "1.", "true", "yes"], True),
}
logger = logging.getLogger(__name__)


def parse_indicator(value: object) -> bool | None:
    """Return a 0/1 or true/false value as a bool, and any other value as ``None``."""
    if isinstance(value, str):
        return _INDICATORS.get(value.strip().lower())
    return _INDICATORS.get(value) if isinstance(value, int | float) else None


def is_probability(value: Any) -> bool:
    """Return whether ``value`` is a number from 0 to 1, or the string of 0 or 1."""
    if isinstance(value, str):
        return value.strip() in ("0", "1")
    return isinstance(value, int | float) and 0 <= value <= 1


def split_labels(text: str, separator: str | None) -> Any:
    """Return the list or dict of labels in ``text``, or ``text`` if it is a single label."""
    if (value := parse_literal(text)) is not text or not separator:
        return value
    stripped = text.strip()
    if stripped[:1] + stripped[-1:] in ("[]", "{}"):  # A list or SQL array without quotes.
        return stripped[1:-1].split(separator)
    return text.split(separator) if separator in text else text


class LabelNormalizer:
    """Convert label values to labels, and warn when two differ only in case or Unicode form.

    Equal numbers, such as ``1``, ``1.0`` and ``"1"``, are one class, named by the first one seen.
    """

    def __init__(self, fields: Fields | None = None) -> None:
        fields = fields or Fields()
        self._separator = fields.label_separator
        self._list_format = fields.label_lists
        values: Any = fields.unlabelled_value
        values = values if isinstance(values, list | tuple) else [] if values is None else [values]
        self._unlabelled = {_get_class_key(str(value).strip()) for value in values}
        #: Results by input string. Numbers are not cached, because 1, 1.0 and True are equal keys.
        self.cache: dict[object, Labels] = {None: None}
        self._numeric_classes: dict[object, Label | None] = dict.fromkeys(self._unlabelled)
        self._variants: dict[str, list[str]] = {}
        self._normalize_text_cached = functools.lru_cache(MAX_CLASSES)(self._normalize_text)

    def add_classes(self, classes: Iterable[Label]) -> None:
        """Make existing ``classes`` the names of their numbers. Call it before normalizing."""
        for label in classes:
            key = _get_class_key(label) if isinstance(label, str) else label
            if not isinstance(key, str | bool):
                self._numeric_classes.setdefault(key, label)

    def normalize_labels(self, value: object) -> Labels:
        """Return one label, a tuple of them, or ``None`` for a blank.

        >>> list(map(LabelNormalizer().normalize_labels, [[" a ", 3], "3.0", [0, 0, 1], " "]))
        [('a', 3), 3, (2,), None]
        """
        if type(value) is int and value in self._numeric_classes:
            return self._numeric_classes[value]
        if isinstance(value, (list, tuple)):  # Faster than a union, which is built on each call.
            if self._is_indicator_vector(value):
                value = list(compress(range(len(value)), _parse_indicators(value)))
            return self._normalize_list(value)
        if isinstance(value, dict):
            return self._normalize_list(list(compress(value, _parse_indicators(value.values()))))
        if not isinstance(value, str | bytes):
            return self._normalize_scalar(value)
        if value in self.cache:
            return self.cache[value]
        text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
        if self._separator is None and (match := _JOINED_NUMBERS.fullmatch(text.strip())):
            raise InvalidRecordError(
                "bad_label",
                f"the label {format_excerpt(text)} may be a list; add --label-separator "
                f"'{match[1]}' to split it, or --label-separator '' not to",
            )
        items = split_labels(text, self._separator)
        if isinstance(items, list) and not self._is_indicator_vector(items):
            items = format_numbers(items)
        label = self._normalize_scalar(text) if items is text else self.normalize_labels(items)
        if len(self.cache) < MAX_CLASSES and len(value) <= MAX_LABEL_LENGTH:
            self.cache[value] = label
        return label

    def combine_one_hot(
        self, names: Sequence[str], values: Sequence[object]
    ) -> dict[str, object] | None:
        """Return one-hot columns as one label value, which is ``None`` if all are missing."""
        present = {
            name: value
            for name, value in zip(names, values, strict=True)
            if not is_blank(value)
            and not (self._unlabelled and _get_class_key(str(value).strip()) in self._unlabelled)
        }
        return present or None

    def _is_indicator_vector(self, values: Sequence[Any]) -> bool:
        if self._list_format:
            return self._list_format == "indicators"
        if len(values) < 2 or not all(map(is_probability, values)):
            return False
        numbers = list(map(float, values))
        if numbers == [0, 1]:  # Common in data sets that list class ids in ascending order.
            return False
        if not set(numbers) <= {0, 1}:
            raise InvalidRecordError(
                "bad_label",
                "the labels look like probabilities, which cannot be counted; "
                "if they are class names, add --label-lists classes",
            )
        if len(values) == 2:
            raise InvalidRecordError(
                "bad_label",
                f"the labels {list(values)} are ambiguous; "
                "add --label-lists indicators or --label-lists classes",
            )
        return True

    def _normalize_list(self, values: Sequence[object]) -> Labels:
        if len(values) > MAX_LABELS:
            raise InvalidRecordError("bad_label", f"the document has over {MAX_LABELS:,} labels")
        labels: dict[Any, None] = dict.fromkeys(map(self._normalize_scalar, values))
        if None in labels:
            del labels[None]
            if self._unlabelled and not labels:
                return None
        return tuple(labels)

    def _normalize_scalar(self, value: object) -> Label | None:
        if isinstance(value, str):
            return self._normalize_text_cached(value)
        if is_missing(value):
            return None
        if isinstance(value, bool):
            return value
        if isinstance(value, int | float) and abs(value) < 2**63:
            return self._get_numeric_class(value, value)
        raise InvalidRecordError(
            "bad_label",
            f"a label must be a string, a number or a boolean, not {format_excerpt(value)}",
        )

    def _normalize_text(self, value: str) -> Label | None:
        if len(value) > MAX_LABEL_LENGTH:
            raise InvalidRecordError(
                "bad_label", f"a label is over {MAX_LABEL_LENGTH} characters long"
            )
        if not value.isascii() and _SURROGATE.search(value):
            raise InvalidRecordError("bad_label", "a label is not valid Unicode")
        label = unicodedata.normalize("NFC", value.strip())
        key = _get_class_key(label)
        if not label or key in self._unlabelled:
            return None
        if not isinstance(key, str):
            return self._get_numeric_class(key, label)
        if len(self._variants) < MAX_CLASSES:
            self._warn_of_variant(label)
        return label

    def _get_numeric_class(self, number: float, label: Label) -> Label | None:
        classes = self._numeric_classes
        if number not in classes and len(classes) < MAX_CLASSES:
            classes[number] = label
            if number in (-1, 0) and None not in (classes.get(-1), classes.get(0)):
                logger.warning(
                    "the label -1 counts as a class; if it means unlabelled, "
                    "add --unlabelled-value=-1"
                )
        return classes.get(number, label)

    def _warn_of_variant(self, label: str) -> None:
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        variants = self._variants.setdefault(key, [])
        if label in variants or len(variants) > 3:
            return
        if variants:
            is_case_variant = label.casefold() == variants[0].casefold()
            difference = "letter case" if is_case_variant else "punctuation or Unicode form"
            message = "the labels %r and %r differ only in %s, and count as two classes"
            logger.warning(message, variants[0], label, difference)
        elif key in _MISSING_VALUE_MARKERS:
            message = "the label %r counts as a class; if it means unlabelled, add %s"
            logger.warning(message, label, f"--unlabelled-value {shlex.quote(label)}")
        variants.append(label)


def is_missing(value: object) -> bool:
    """Return whether ``value`` is ``None`` or NaN, which pandas writes for a missing value."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_blank(value: object) -> bool:
    """Return whether ``value`` is missing or only whitespace."""
    return not value.strip() if isinstance(value, str) else is_missing(value)


def _get_class_key(label: str) -> str | float:
    """Return the number that ``label`` spells, or else ``label``."""
    if not (match := _NUMBER.fullmatch(label)):
        return label
    return float(label) if match[2] else int(match[1])


def _parse_indicators(values: Iterable[object]) -> list[bool | None]:
    # Parquet stores the keys that an object lacks as nulls.
    indicators = [False if value is None else parse_indicator(value) for value in values]
    if None in indicators:
        raise InvalidRecordError("bad_label", "the value for each class must be 0 or 1")
    return indicators
