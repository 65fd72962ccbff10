"""Statistics of the fields in a file's first records, from which their roles are guessed."""

from collections.abc import Iterator, Sequence
from typing import Any

from streamsel.files.roles import find_roles
from streamsel.formats.columns import ABSENT, find_field
from streamsel.formats.envelopes import get_row
from streamsel.formats.json_records import Record
from streamsel.formats.labels import is_blank, is_probability, parse_indicator
from streamsel.formats.times import resembles_time

# Where Label Studio and Prodigy store the chosen labels.
_ANNOTATION_NAMES = ("choices", "accept")
_MAX_ONE_HOT_FLAGS = 100


class FieldSample:
    """The non-empty ``values`` of each field in ``sample``, by dotted name."""

    def __init__(self, sample: Sequence[Record], columns: Sequence[str]) -> None:
        self._records = [record | get_row(record) for record in sample]
        self.values: dict[str, list[Any]] = {name: [] for name in columns}
        # Fields inside lists are suggested but never inferred, as the other items would be lost.
        self._item_values: dict[str, list[Any]] = {}
        for record in sample:
            for name, value, is_in_list in _iter_fields(get_row(record)):
                if value is not None and value != "":
                    values = self._item_values if is_in_list else self.values
                    values.setdefault(name, []).append(value)
        for name in columns:
            if self.values.get(name.rpartition(".")[0]) and not self.values[name]:
                del self.values[name]  # A Parquet struct that is read as a whole.

    def find_values(self, name: str) -> list[Any]:
        """Return the non-blank values at the path ``name``."""
        values = (find_field(record, name) for record in self._records)
        return [value for value in values if value is not ABSENT and not is_blank(value)]

    def _get_values(self, name: str) -> list[Any]:
        return self.values.get(name) or self._item_values.get(name, [])

    def estimate_word_count(self, name: str) -> float:
        """Return the approximate mean word count of a field's values; 0 for numbers."""
        values = self._get_values(name)
        prefixes = [value[:200] for value in values if isinstance(value, str)]
        # A character of a script without spaces is three bytes, and about half a word.
        word_count = sum(
            max(len(text.split()), len(text.encode(errors="replace")) / 8)
            for text in prefixes
            if any(map(str.isalpha, text))
        )
        item_count = sum(len(value) for value in values if isinstance(value, list))
        return (word_count + item_count) / max(len(values), 1)

    def holds_times(self, name: str) -> bool:
        """Return whether a field's first values are all timestamps."""
        values = self.values[name][:5]
        return bool(values) and all(map(resembles_time, values))

    def has_few_values(self, name: str) -> bool:
        """Return whether a field's values repeat as often as labels do."""
        values = self.values[name]
        max_count = len(values) - 1 if len(values) < 20 else len(values) // 2
        return len(set(map(str, values))) <= max_count

    def guess_one_hot(self, candidates: list[str]) -> list[str]:
        """Return the fields that hold only 0 and 1, if there are several and no better label."""
        names = [
            name
            for name in candidates
            if (values := self.values[name]) and None not in map(parse_indicator, values)
        ]
        # Two flags beside a column of class names are more likely metadata.
        guess = self.guess_label(candidates)
        is_one_hot = len(names) > 2 or (len(names) == 2 and set(guess) <= set(names))
        has_annotation = any(name.rpartition(".")[2] in _ANNOTATION_NAMES for name in guess)
        return (
            names if is_one_hot and not has_annotation and len(names) <= _MAX_ONE_HOT_FLAGS else []
        )

    def guess_label(self, candidates: list[str]) -> list[str]:
        """Return the candidate with the fewest distinct values, if they repeat and are short."""
        if len(self.values) < 2:
            return []
        sort_keys, max_count = {}, max(map(len, self.values.values()))
        # Unless the text field is already known, it is the one with the most words.
        has_text = any(map(self.estimate_word_count, self.values.keys() - candidates))
        longest_name = None if has_text else max(self.values, key=self.estimate_word_count)
        for name in (*candidates, *self._item_values):
            values, word_count = self._get_values(name), self.estimate_word_count(name)
            distinct_count = len(set(map(str, values)))
            is_nested = any(type(value) is list and dict in map(type, value) for value in values)
            if name == longest_name or is_nested or find_roles([name]) - {"label", "text"}:
                continue
            if values and word_count < 6 and (distinct_count < len(values) or len(values) < 20):
                sort_keys[name] = (
                    name.rpartition(".")[2] not in _ANNOTATION_NAMES,
                    2 * len(values) < max_count,
                    2 * distinct_count > len(values),
                    distinct_count == 1,  # A file sorted by label may start with one class only.
                    distinct_count,
                    word_count,
                    name,
                )
        return sorted(sort_keys, key=sort_keys.__getitem__)[:1]


def _iter_fields(
    record: Record, prefix: str = "", is_in_list: bool = False
) -> Iterator[tuple[str, Any, bool]]:
    """Yield each leaf's path, its value, and whether it is inside the first item of a list."""
    for key, value in record.items():
        name = prefix + key
        if not isinstance(value, dict | list) or prefix.count(".") > 8:
            yield name, value, is_in_list
        elif isinstance(value, list):
            yield name, value, is_in_list
            if value and isinstance(value[0], dict):
                yield from _iter_fields(value[0], f"{name}.0.", True)
        elif "label" in find_roles([key]) and all(
            item is None or is_probability(item) for item in value.values()
        ):
            yield name, value, is_in_list
        else:
            yield from _iter_fields(value, f"{name}.", is_in_list)
