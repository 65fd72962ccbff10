"""Parse timestamps into epoch seconds."""

import functools
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import Annotated, Any

import dateutil.parser
import msgspec

from streamsel.formats.errors import FileFormatError, InvalidRecordError, format_excerpt

_MIN_EPOCH_SECONDS = datetime.min.replace(tzinfo=UTC).timestamp() - 86_400  # Year 1, in any zone.
# In seconds this is after the year 9999; in the next smaller unit it is in 1979.
_MAX_EPOCH_SECONDS = 3e11
_EPOCH_SECONDS_LIST = list[Annotated[float, msgspec.Meta(ge=0, le=_MAX_EPOCH_SECONDS)]]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXCEL_DAYS_TO_1970 = 25_569
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./ -])(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
# The zone names of RFC 5322. Other abbreviations, such as IST, are ambiguous.
_ZONE_HOURS = {"UT": 0, "UTC": 0, "GMT": 0, "Z": 0, "EDT": -4, "EST": -5, "CDT": -5, "CST": -6}
_ZONE_HOURS |= {"MDT": -6, "MST": -7, "PDT": -7, "PST": -8}


def parse_time(value: object, time_format: str | None = None) -> float:
    """Return a time as epoch seconds. A time with no zone is in UTC.

    >>> [parse_time(t) for t in (1e9, 1e12, "2001-09-09T01:46:40Z", "9 Sep 2001 03:46:40 +0200")]
    [1000000000.0, 1000000000.0, 1000000000.0, 1000000000.0]
    """
    try:
        if isinstance(value, str):
            return _parse_text(value.strip(), time_format)
        if isinstance(value, int | float) and not isinstance(value, bool):
            if time_format and "%" in time_format:
                return _parse_text(str(value), time_format)
            return _parse_number(float(value), time_format)
        if isinstance(value, datetime):
            return _to_epoch_seconds(value)
        if isinstance(value, date):
            return datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp()
    except InvalidRecordError:
        raise
    except ValueError, ArithmeticError, re.error:
        pass
    expected = f"in the format {time_format}" if time_format else "(--time-format gives a pattern)"
    raise InvalidRecordError(
        "bad_time", f"{format_excerpt(value)} is not a date and time {expected}"
    )


def resembles_time(value: object) -> bool:
    """Return whether ``value`` is a date, or a number of epoch seconds after the year 2000."""
    if isinstance(value, str) and _NUMERIC_DATE.match(value) and len(value) < 30:
        return True
    try:
        return parse_time(value) > 946_684_800 or not _NUMBER.fullmatch(str(value))
    except InvalidRecordError:
        return False


def parse_uniform_times(values: list[Any]) -> list[float]:
    """Parse values that are all epoch seconds or all zoned ISO 8601; otherwise return ``[]``."""
    try:
        if values and isinstance(values[0], str):
            datetimes = list(map(datetime.fromisoformat, values))
            return [(value - _EPOCH).total_seconds() for value in datetimes]
        seconds: list[float] = msgspec.convert(values, _EPOCH_SECONDS_LIST)
        return seconds
    except ValueError, TypeError:
        return []


def infer_time_format(values: Iterable[object]) -> str | None:
    """Return the order of day and month, if the sampled ``values`` determine it.

    >>> infer_time_format(["01/02/2024", "13/02/2024"])
    'day-first'
    """
    texts = [text for value in values if value is not None and (text := str(value).strip())]
    numbers = [float(text) for text in texts if _NUMBER.fullmatch(text)]
    for low, high, time_format in ((25_569, 73_000, "excel"), (1900_01_01, 2100_00_00, "%Y%m%d")):
        if numbers and low <= min(numbers) and max(numbers) < high:
            raise FileFormatError(
                f"times such as {format_excerpt(texts[0])} may be dates or seconds; "
                f"add --time-format {time_format} or --time-format seconds"
            )
    dates = [match for text in texts if (match := _NUMERIC_DATE.search(text[:100]))]
    orders = {_infer_day_order(match) for match in dates if len(match[4]) == 4} - {None}
    return orders.pop() if len(orders) == 1 else None


def _to_epoch_seconds(value: datetime) -> float:
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


def _parse_number(number: float, time_format: str | None) -> float:
    if time_format == "excel":
        number = round((number - _EXCEL_DAYS_TO_1970) * 86_400, 3)
    elif time_format == "milliseconds":
        number /= 1000
    elif time_format != "seconds":
        while _MAX_EPOCH_SECONDS < number < 1e19:  # Milli-, micro- or nanoseconds.
            number /= 1000
    if not number >= _MIN_EPOCH_SECONDS:
        raise ValueError
    return number


def _parse_text(text: str, time_format: str | None) -> float:
    if len(text) > 100:
        raise ValueError
    if time_format and "%" in time_format:
        return _to_epoch_seconds(datetime.strptime(text, time_format))  # noqa: DTZ007
    if text[4:5] != "-" and _NUMBER.fullmatch(text):
        return _parse_number(float(text), time_format)
    try:
        return _to_epoch_seconds(datetime.fromisoformat(text))
    except ValueError:
        return _parse_free_form(text, time_format)


@functools.lru_cache(maxsize=1024)
def _parse_free_form(text: str, time_format: str | None) -> float:
    # dateutil swaps day and month if the month is over 12, so convert the date to ISO order first.
    text = _NUMERIC_DATE.sub(lambda match: _format_iso_date(match, time_format), text, count=1)
    try:
        return _to_epoch_seconds(datetime.fromisoformat(text))
    except ValueError:
        pass
    # dateutil inverts the sign of GMT+2, as POSIX does. It also completes a partial date from
    # `default`, which parsing with two defaults detects.
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)", "", text)
    parsed, reparsed = (
        dateutil.parser.parse(text, default=default, tzinfos=_get_utc_offset)
        for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
    )
    if parsed != reparsed:
        raise ValueError
    return _to_epoch_seconds(parsed)


def _get_utc_offset(name: str | None, offset: int | None) -> int:
    if offset is not None or name is None:
        return offset or 0
    if name not in _ZONE_HOURS:
        raise InvalidRecordError(
            "bad_time", f"the zone {name} is ambiguous; write its offset, as in +05:30"
        )
    return _ZONE_HOURS[name] * 3600


def _infer_day_order(match: re.Match[str]) -> str | None:
    if int(match[3]) > 12:
        return "month-first"
    return "day-first" if int(match[1]) > 12 or match[2] == "." else None


def _format_iso_date(match: re.Match[str], time_format: str | None) -> str:
    first, second, year = int(match[1]), int(match[3]), int(match[4])
    order = time_format if time_format in ("day-first", "month-first") else None
    if (
        len(match[4]) == 2
    ):  # Any of the three numbers may be the year, so the order is not inferred.
        year += 1900 if year >= 69 else 2000
    elif order is None:
        order = "day-first" if first == second else _infer_day_order(match)
    if order is None:
        raise InvalidRecordError(
            "bad_time",
            f"the date {match[0]!r} is ambiguous; "
            "add --time-format day-first or --time-format month-first",
        )
    day, month = (first, second) if order == "day-first" else (second, first)
    return date(year, month, day).isoformat()
