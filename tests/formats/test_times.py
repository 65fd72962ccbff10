from datetime import UTC, date, datetime

import pytest

from streamsel.formats.errors import FileFormatError, InvalidRecordError
from streamsel.formats.times import infer_time_format, parse_time

NOON = datetime(2024, 3, 14, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-14T12:00:00Z",
        " 2024-03-14 12:00 ",
        "2024-03-14T17:30:00+0530",
        "2024-03-14 12:00:00 UTC",
        "2024/03/14 12:00",
        "20240314T120000Z",
        "Thu, 14 Mar 2024 07:00:00 -0500 (EST)",
        "Thu Mar 14 05:00:00 PDT 2024",
        "Thu Mar 14 12:00:00 +0000 2024",
        "March 14, 2024 2:00 PM GMT+2",
        "14/03/2024 12:00",
        "3/14/2024 12:00 PM",
        "14.03.2024 12:00",
        "14-Mar-2024 12:00",
        int(NOON),
        str(int(NOON)),
        NOON * 1e3,
        int(NOON) * 10**6,
        int(NOON) * 10**9,
        datetime.fromtimestamp(NOON, UTC),
    ],
)
def test_parse_time_equivalent_forms(value):
    assert parse_time(value) == NOON


@pytest.mark.parametrize(
    ("value", "time_format", "day"),
    [
        ("01/02/2024", "day-first", "2024-02-01"),
        ("01/02/2024", "month-first", "2024-01-02"),
        ("01/02/24", "day-first", "2024-02-01"),
        ("01.02.2024", None, "2024-02-01"),
        ("02/02/2024", None, "2024-02-02"),
        (20240201, "%Y%m%d", "2024-02-01"),
        ("45323", "excel", "2024-02-01"),
        (86_400_000, "milliseconds", "1970-01-02"),
        (date(2024, 2, 1), None, "2024-02-01"),
    ],
)
def test_parse_time_explicit_format(value, time_format, day):
    assert parse_time(value, time_format) == datetime.fromisoformat(f"{day}T00Z").timestamp()


@pytest.mark.parametrize(
    ("value", "time_format", "message"),
    [
        ("01/02/2024", None, "--time-format day-first"),
        ("13/02/24", None, "--time-format day-first"),
        ("13/02/2024", "month-first", "not a date"),
        ("12:30", None, "not a date"),
        ("March 14", None, "not a date"),
        ("March 2024", None, "not a date"),
        ("2024-02-30", None, "not a date"),
        ("2024-13-02", None, "not a date"),
        ("2024-03-14 12:00 IST", None, "zone IST"),
    ],
)
def test_parse_time_ambiguous_or_invalid(value, time_format, message):
    with pytest.raises(InvalidRecordError, match=message):
        parse_time(value, time_format)


def test_infer_time_format_day_order():
    assert infer_time_format(["01/02/2024", "01/13/2024"]) == "month-first"
    assert infer_time_format(["01/02/2024", "2024-01-13"]) is None


@pytest.mark.parametrize(("value", "flag"), [("45323.5", "excel"), (20240201, "%Y%m%d")])
def test_infer_time_format_ambiguous_number(value, flag):
    with pytest.raises(FileFormatError, match=f"--time-format {flag}"):
        infer_time_format([value])
