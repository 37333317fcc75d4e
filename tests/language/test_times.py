from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl.language.times import to_date, to_time
from tests.support.shop import looked_up, outcome

ZONES = st.sampled_from(["America/Los_Angeles", "America/St_Johns", "UTC", "Asia/Kathmandu", "Pacific/Kiritimati"])
MOMENTS = st.datetimes(datetime(2000, 1, 1), datetime(2090, 1, 1), timezones=ZONES.map(ZoneInfo))
DAYS = st.dates(date(2000, 1, 1), date(2090, 1, 1))


@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2024-05-15 15:00:00 +0000 UTC", "15:00"),
        ("2024-05-15 15:00:00.000000001 +0200 CEST m=+0.000123401", "13:00"),
        ("2024-05-15 15:00:00 +0800 CST", "07:00"),
        ("2024-05-15 15:00:00 -0300 -03", "18:00"),
        ("Wed May 15 2024 15:00:00 GMT+0200 (Central European Summer Time)", "13:00"),
        ("Wed May 15 2024 15:00:00 GMT+0800 (中国标准时间)", "07:00"),
        ("Wed May 15 2024 15:00:00 GMT-0300 (GMT-03:00)", "18:00"),
        ("Wed, 15 May 2024 15:00:00 -0400 (EDT)", "19:00"),
        ("Wed May 15 15:00:00 UTC 2024", "15:00"),
        ("Wed May 15 15:00:00 -0400 2024", "19:00"),
        ("2024-05-15T09:00-10:00", "19:00"),
        ("2024-05-15 09:00:00-10:00", "19:00"),
        ("2024-05-15 09:00:00-10", "19:00"),
        ("2024-05-15 09:00 -1000", "19:00"),
        ("2024-05-15 15:00-05:00", "20:00"),
        ("2024-05-15 09:00 UTC-10:00", "19:00"),
        ("May 15, 2024 3pm UTC-4", "19:00"),
        ("May 15, 2024 3pm GMT+2", "13:00"),
        ("May 15th, 2024 at 3:30 p.m. EST", "20:30"),
        ("May 15, 2024 - 3pm", "15:00"),
        ("15-May-2024 15:00", "15:00"),
        ("5/15/2024, 3:00:00 PM", "15:00"),
        ("15.05.2024 15:00", "15:00"),
        ("20240515T150000Z", "15:00"),
        ("20240515150000", "15:00"),
        ("2024-05-15T15:00+02:00[Europe/Paris]", "13:00"),
    ],
)
def test_one_moment_is_read(text, in_utc):
    assert to_time(text, UTC) == datetime.fromisoformat(f"2024-05-15T{in_utc}Z")


@pytest.mark.parametrize(
    "text",
    [
        *("2024-05-15 15:00-16:00", "2024-05-15 09:00-10:00", "2024-05-15 22:00-06:00", "2024-05-15 10-12"),
        *("2024-05-15T15:00-16:00", "2024-05-15T09:00-10:30", "2024-05-15 0900-1000", "2024-05-15 9:00-5:00"),
        *("2024-05-15 09:00:00-10:00:00", "2024-05-15 09:00 - 10:00", "2024-05-15 15:00/16:00"),
        *("2024-05-15/2024-05-20", "2024-05-15/20", "2024-05-15 - 2024-05-20", "20240515-20240520", "2024-W20"),
        *("May 15-20, 2024", "15-20 May 2024", "May 15 and 20, 2024", "May 15/16 2024", "May 15 - June 2, 2024"),
        *("May 15, 2024 3-4pm", "May 15, 2024 10am-11am", "May 15, 2024 9:00-10:00 EST", "May 15 to 20, 2024"),
        *("09:00-10:00 May 15, 2024", "2024-05-15 09:00-10:00 Europe/Paris", "2024-05-15 09:00\u201310:00"),
    ],
)
def test_a_range_is_neither_a_date_nor_a_time(text):
    assert outcome("known(date(args.due)) or known(time(args.due))", due=text) is False


@given(DAYS, st.integers(1, 12), st.sampled_from(["-", " - ", "/", "\u2013", " to ", ".."]), st.integers(0, 23))
def test_no_range_is_read(day, length, mark, hour):
    last = day + timedelta(days=length)
    for text in (
        f"{day}{mark}{last}",
        f"{day:%B} {day.day}{mark}{last.day}, {day.year}",
        f"{day.day}{mark}{last.day} {day:%b %Y}",
        f"{day} {hour:02}:00{mark}{(hour + length) % 24:02}:00",
    ):
        with pytest.raises(ValueError, match="it "):
            to_time(text, UTC)


@given(MOMENTS.map(lambda moment: moment.replace(microsecond=0)))
def test_the_default_strings_of_go_javascript_and_python(moment):
    for text in (f"{moment:%Y-%m-%d %H:%M:%S %z %Z}", f"{moment:%a %b %d %Y %H:%M:%S GMT%z} (Some Time)", str(moment)):
        assert to_time(text, UTC) == moment.astimezone(UTC)


@given(DAYS, ZONES)
def test_a_date_sent_as_its_midnight_is_that_date_in_any_zone(day, zone):
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
    elsewhere = midnight.replace(tzinfo=timezone(timedelta(hours=9)))
    for sent in (f"{day}T00:00:00.000Z", f"{day} 00:00:00 +0000 UTC", midnight.timestamp() * 1000, str(elsewhere)):
        assert to_date(sent, ZoneInfo(zone)) == day


def test_a_time_at_midnight_still_falls_on_the_day_of_the_zone():
    records = "records:\n  order: {from: get_order, shape: {due: date, placed: time, sent: date}}\n"
    history = looked_up(due="2025-03-10T00:00:00Z", placed="2025-03-10T00:00:00Z", sent="2025-03-10T01:00:00Z")
    expression = "order().due == '2025-03-10' and date(order().placed) == '2025-03-09'"
    assert outcome(expression, *history, top="timezone: America/New_York", records=records) is True
    assert outcome("order().sent == '2025-03-09'", *history, top="timezone: America/New_York", records=records) is True
