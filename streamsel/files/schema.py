"""Infer which field holds which attribute of a document (its role) from the first records."""

import dataclasses
import logging
from collections.abc import Sequence
from itertools import islice

from streamsel.files.label_forms import infer_list_format, reject_joined_labels
from streamsel.files.roles import KNOWN_NAMES, format_field_flags, format_flag, normalize_name
from streamsel.files.sample import FieldSample
from streamsel.formats.columns import normalize_path
from streamsel.formats.decoder import format_names
from streamsel.formats.errors import FileFormatError
from streamsel.formats.json_records import Record
from streamsel.formats.settings import Fields, to_names
from streamsel.formats.times import infer_time_format

SAMPLE_SIZE = 1000

logger = logging.getLogger(__name__)


class InferredSchema:
    """The field names for each role: from ``settings``, or else inferred from ``sample``.

    ``columns`` is the complete list of field names, for formats that have a fixed one.
    """

    def __init__(
        self, sample: Sequence[Record], settings: Fields, columns: Sequence[str] = ()
    ) -> None:
        self._columns = columns
        self._sample = FieldSample(sample, columns)
        self._values = self._sample.values
        self._names_by_key = {normalize_name(name): name for name in reversed(self._values)}
        self.names_by_role: dict[str, list[str]] = {}
        for role in KNOWN_NAMES:
            if (names := getattr(settings, f"{role}_field")) is not None:
                self.names_by_role[role] = self._resolve_names(role, to_names(names))
        if settings.infers_id and "id" in self._names_by_key:
            self.names_by_role.setdefault("id", [self._names_by_key["id"]])
        self._infer_remaining_roles(may_infer_label=settings.label_field is None)
        self.fields = self._build_fields(settings)

    def __str__(self) -> str:
        used = [
            f"{role} from {format_names(self.names_by_role[role])}"
            for role in KNOWN_NAMES
            if self.names_by_role[role]
        ]
        used += ["labels are indicator vectors"] * (self.fields.label_lists == "indicators")
        return "; ".join(
            used + [f"not read: {format_names(self._unused_names)}"] * bool(self._unused_names)
        )

    @property
    def lacks_labels(self) -> bool:
        """Whether the columns are fixed and none of them is the label."""
        return bool(self._columns) and not self.names_by_role["label"]

    @property
    def used_names(self) -> set[str]:
        """The names of the fields that have a role."""
        return {name for names in self.names_by_role.values() for name in names}

    def describe_missing_field(self, role: str) -> str:
        """Return an error message for a ``role`` without a field, with the flag that sets it."""
        message = f"found no {role} among the fields {format_names(self._values)}"
        if role == "label" and list(self._columns) == ["1"]:
            return f"{message}; if each line starts with its label, add --input-format label-first"
        if role == "label":
            guess = self._sample.guess_one_hot(self._unused_names) or self._sample.guess_label(
                self._unused_names
            )
        else:
            guess = list(islice(filter(self._sample.holds_times, self._unused_names), 1))
        if guess:
            return f"{message}; name it, as in {format_field_flags(role, guess)}"
        return f"{message}; name it with --{role}-field"

    @property
    def _unused_names(self) -> list[str]:
        used_names = self.used_names
        return [name for name in self._values if name not in used_names]

    def _resolve_names(self, role: str, names: list[str]) -> list[str]:
        # The command line splits a name at its commas.
        joined_name = self._names_by_key.get(normalize_name("".join(names)), "")
        if "," in joined_name:
            return [joined_name]
        return [self._resolve_name(role, name) for name in names]

    def _resolve_name(self, role: str, name: str) -> str:
        if name in self._values:
            return name
        if candidate := self._names_by_key.get(normalize_name(name)):
            return candidate
        if name.isdecimal() and 0 < int(name) <= len(self._columns):
            return self._columns[int(name) - 1]
        if self._sample.find_values(path := normalize_path(name)):
            return path
        message = f"no field {name!r} for the {role}; the fields are {format_names(self._values)}"
        if self._columns:
            raise FileFormatError(f"the file has {message}")
        logger.warning("the first records have %s", message)
        return name

    def _infer_remaining_roles(self, may_infer_label: bool) -> None:
        roles = self.names_by_role
        for role in KNOWN_NAMES:
            if role not in roles:
                roles[role] = self._match_known_names(role)
        # Roles are inferred from values only if there are two fields.
        has_two_fields = sum(map(bool, self._values.values())) <= 2
        if roles["text"] or not self._values:
            if has_two_fields and self._columns and may_infer_label and not roles["label"]:
                roles["label"] = list(
                    filter(
                        self._sample.has_few_values, self._sample.guess_label(self._unused_names)
                    )
                )
            return
        for name, values in self._values.items():
            if values and isinstance(values[0], list) and dict in map(type, values[0]):
                raise FileFormatError(
                    f"the documents seem to be a list inside the field {name!r}; "
                    f"add {format_flag('records-field', name)}, or name the text with --text-field"
                )
        label = roles["label"] or (
            self._sample.guess_label(self._unused_names) if may_infer_label else []
        )
        candidates = [
            name
            for name in self._unused_names
            if name not in label
            and self._sample.estimate_word_count(name)
            and not self._sample.holds_times(name)
        ]
        if has_two_fields and len(candidates) == 1:
            roles.update(text=candidates, label=label)
            return
        texts = [name for name in candidates if self._sample.estimate_word_count(name) >= 3]
        flags = format_field_flags("text", texts[:5] or candidates[:1])
        if not roles["label"]:
            one_hot_names = self._sample.guess_one_hot(self._unused_names)
            flags += f" {format_field_flags('label', one_hot_names or label)}"
        raise FileFormatError(
            f"cannot infer which of the fields {format_names(self._values)} holds the text; "
            f"name it, as in {flags.strip() or '--text-field NAME'}"
        )

    def _match_known_names(self, role: str) -> list[str]:
        standard, common = (names.split() for names in KNOWN_NAMES[role])
        matches = [name for name in self._unused_names if normalize_name(name) in standard]
        if matches and not self._columns and all(map(_is_standard, matches)):
            return matches  # The decoder chooses between these for each record.
        if not matches:
            # A nested field is matched by the last component of its path.
            leaf_names = {
                name: normalize_name(name.rpartition(".")[2]) for name in self._unused_names
            }
            matches = [
                name for name, leaf_name in leaf_names.items() if leaf_name in standard + common
            ]
            if role == "text":
                matches = [
                    name
                    for name in matches
                    if self._sample.estimate_word_count(name) or not self._values[name]
                ]
            if role == "weight":
                matches = [name for name in matches if "." not in name]
        if len(matches) < 2:
            return matches
        if {normalize_name(name) for name in matches} == set(standard):
            return sorted(matches, key=lambda name: standard.index(normalize_name(name)))[:1]
        if role == "time" and sorted(map(normalize_name, matches)) == ["date", "time"]:
            raise FileFormatError(
                "the date and the time of day are in two fields; "
                f"add {format_field_flags('time', sorted(matches, key=normalize_name)[:1])} "
                "to use the date alone"
            )
        alternatives = " or ".join(format_field_flags(role, [name]) for name in matches[:5])
        join_hint = (
            f", or {format_field_flags(role, matches)} to join them" if role == "text" else ""
        )
        raise FileFormatError(f"several fields may hold the {role}; add {alternatives}{join_hint}")

    def _build_fields(self, settings: Fields) -> Fields:
        def select_names(role: str) -> list[str] | None:
            names = self.names_by_role[role]
            is_unconstrained = getattr(settings, f"{role}_field") is None and not self._columns
            # A later record may have a standard field, or use its other standard name.
            return None if is_unconstrained and all(map(_is_standard, names)) else names

        def select_name(role: str) -> str | None:
            return None if (names := select_names(role)) is None else "".join(names[:1])

        times = [
            value for name in self.names_by_role["time"] for value in self._sample.find_values(name)
        ]
        label_lists = settings.label_lists
        if len(select_names("label") or ()) < 2:
            for name in self.names_by_role["label"]:
                labels = self._sample.find_values(name)
                if settings.label_separator is None:
                    reject_joined_labels(name, labels)
                label_lists = label_lists or infer_list_format(labels, settings.label_separator)
        return dataclasses.replace(
            settings,
            text_field=select_names("text"),
            label_field=select_names("label"),
            time_field=select_name("time"),
            weight_field=select_name("weight"),
            previous_label_field=select_name("previous_label"),
            id_field=select_name("id"),
            time_format=settings.time_format or infer_time_format(times),
            label_lists=label_lists,
        )


def _is_standard(name: str) -> bool:
    standard = "text tokens label labels timestamp weight previous_label previous_labels"
    return name.casefold() in standard.split()
