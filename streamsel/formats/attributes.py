"""Read and validate the labels, times, weights, ids and tokens of a batch of records."""

import functools
import math
import time
import uuid
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from streamsel.documents import MAX_SECONDS_AHEAD, MAX_WEIGHT, Content, Labels
from streamsel.formats.columns import RecordColumns, clear_values, fill_missing, normalize_path
from streamsel.formats.errors import InvalidRecordError, format_excerpt
from streamsel.formats.labels import LabelNormalizer, is_blank
from streamsel.formats.settings import Fields, to_names
from streamsel.formats.times import parse_time, parse_uniform_times

MAX_TOKENS = 1_000_000
MAX_TOKEN_LENGTH = 1000
MAX_ID_LENGTH = 1000
#: The field in which Prodigy records whether the annotator accepted the label.
ANSWER_FIELD = "answer"


def read_label_values(
    batch: RecordColumns, fields: Fields, normalizer: LabelNormalizer
) -> list[Any]:
    """Return each record's label value, or ``None`` if the annotation was rejected."""
    names = to_names(fields.label_field)
    if len(names) > 1:
        columns = [batch.get_column(name) or [None] * len(batch.records) for name in names]
        combine_columns = functools.partial(normalizer.combine_one_hot, names)
        values = list(map(combine_columns, zip(*columns, strict=True)))
    else:
        name = None if fields.label_field is None else "".join(names)
        values = batch.get_column(name, "label", "labels")
    path = normalize_path(names[0].casefold()).split(".") if names else [""]
    if path != [ANSWER_FIELD]:
        values = clear_values(values, batch.get_column(ANSWER_FIELD), ("reject", "ignore"))
    if path[0] == "annotations":  # Label Studio.
        flags = batch.get_column(".".join([*path[:2], "was_cancelled"]))
        values = clear_values(values, flags, (True,))
    return values


def normalize_label_values(
    batch: RecordColumns, values: list[Any], normalizer: LabelNormalizer
) -> Iterable[Labels]:
    """Return the labels of ``values``, which is empty if no record has the field."""
    if not values:
        return repeat(None)
    try:
        return list(map(normalizer.cache.__getitem__, values))
    except KeyError, TypeError:
        return batch.convert_values(normalizer.normalize_labels, values)


def get_max_time() -> float:
    """Return the latest time that a record may have now."""
    return time.time() + MAX_SECONDS_AHEAD


def read_times(
    batch: RecordColumns, fields: Fields, default_times: Iterable[float | None] | None
) -> Iterable[float | None]:
    """Return each record's time in epoch seconds, or else its default."""
    time_format = fields.time_format
    max_time = get_max_time()

    def parse_optional_time(value: object) -> float | None:
        return None if is_blank(value) else parse_time(value, time_format)

    def reject_future_time(timestamp: float | None) -> None:
        if timestamp is not None and timestamp > max_time:
            raise InvalidRecordError(
                "future_time", "the time is more than a day ahead of the clock"
            )

    values = batch.get_column(fields.time_field, "timestamp")
    times: list[Any] = [] if time_format else parse_uniform_times(values)
    times = times or batch.convert_values(parse_optional_time, values)
    if default_times is not None:
        times = fill_missing(times, default_times) if times else list(default_times)
    if max(filter(None, times), default=0) > max_time:
        batch.convert_values(reject_future_time, times)
    return times or repeat(None)


def read_weights(batch: RecordColumns, fields: Fields) -> Iterable[float]:
    """Return each record's weight, which is 1 by default."""
    values = batch.get_column(fields.weight_field, "weight")
    return batch.convert_values(_parse_weight, values) or repeat(1.0)


def read_ids(batch: RecordColumns, fields: Fields) -> Iterable[str | None]:
    """Return each record's id as a string, if ``fields`` names an id field."""
    return batch.convert_values(_parse_id, batch.get_column(fields.id_field)) or repeat(None)


def _parse_id(value: object) -> str | None:
    if is_blank(value):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str | uuid.UUID) or (type(value) is int and value.bit_length() <= 128):
        text = str(value)
        if len(text) <= MAX_ID_LENGTH:
            return text.encode(errors="backslashreplace").decode()
    raise InvalidRecordError(
        "bad_id", f"an id must be an integer or a string of up to {MAX_ID_LENGTH:,} characters"
    )


def validate_tokens(tokens: Sequence[Any]) -> Content:
    """Return ``tokens`` if they are strings within the limits, or raise."""
    if len(tokens) > MAX_TOKENS:
        raise InvalidRecordError("too_large", f"the document has over {MAX_TOKENS:,} tokens")
    if not set(map(type, tokens)) <= {str}:
        raise InvalidRecordError("bad_text", "a token is not a string")
    if max(map(len, tokens), default=0) > MAX_TOKEN_LENGTH:
        raise InvalidRecordError(
            "too_large", f"a token is over {MAX_TOKEN_LENGTH:,} characters long"
        )
    return tokens


def _parse_weight(value: Any) -> float:
    if not isinstance(value, float) and is_blank(value):
        return 1.0
    try:
        weight = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        weight = math.nan
    if not 0 <= weight <= MAX_WEIGHT:
        raise InvalidRecordError(
            "bad_weight",
            f"the weight must be a number from 0 to {MAX_WEIGHT:g}, not {format_excerpt(value)} "
            "(--weight-field '' ignores the field)",
        )
    return weight
