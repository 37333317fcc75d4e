"""Reading dates and times. A time is kept in UTC, so that differences are right across a change of clocks."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache

# RFC 5322's names, and a few more that have one meaning.
_ZONE_HOURS = {"UTC": 0, "UT": 0, "GMT": 0, "Z": 0, "z": 0, "WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_NAMED_ZONE = re.compile(r"\s*\[?([A-Z][a-z]+(?:/[A-Za-z_+-]+)+)\]?$")
_LONGEST = 120
# Go writes "+0200 CEST" and perhaps a reading of its monotonic clock, JavaScript "GMT+0200 (the zone in words)".
_NAME_AFTER_THE_OFFSET = re.compile(
    r"([+-]\d{4}) (?:(?:[A-Za-z]{3,5}|[+-]\d{2,4})(?: m=[+-][\d.]+)?|\(\D+\)|\(GMT.+\))$"
)
# Python takes any character for the T, which would make 20:00 of the end of "2024-05-15/20". A bare week is a range.
_ISO_START = re.compile(r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d)(?:[Tt _]|$)")
_CLOCK = re.compile(
    r"""(?:(?<![\d.])\d\d?(?:[:h]\d\d(?::\d\d(?:[.,]\d+)?)?|(?:\.\d\d)?(?=\s*[ap]\.?m\b))|(?<=\dT)\d{4,6})
    (?:\s*[ap]\.?m\b\.?)?(?:\s*(?:\+\d\d?|-\d\d|(?<=\s)-\d(?!\S))(?::?\d\d)?(?![\d:]|\s*[ap]\.?m\b))?""",
    re.IGNORECASE | re.VERBOSE,
)
_CLOCK_MINUS_CLOCK = re.compile(r"(?<!\S)(\d\d?)(?::?(\d\d))?\s*-(\d\d)(?::?(\d\d))?(?![\d:/-])")
_OFFSET_WITH_SECONDS = re.compile(r":\d\d\s*-\d\d:\d\d:\d\d")
_MONTH = re.compile(r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_RANGE = "it is a range, or has more parts than one date and time"
# Smaller numbers are more likely a date such as 20240515 than a moment before March 1973.
_EARLIEST_TIMESTAMP = 100_000_000
# From 1979 to 2286. As seconds these lie past the year 9999, whose last second is a common way to say "never".
_MILLISECONDS = 3 * 10**11, 10**13
# Ten digits that also spell a date and an hour, such as 2024051514, are left out.
_TIMESTAMP = re.compile(r"(?!(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d$)\d{10}(\d{3})?(\.\d+)?")


def to_time(value: object, zone: tzinfo) -> datetime:
    """Raises ValueError with the cause. A value that names no zone is in `zone`."""
    try:
        if isinstance(value, str):
            value = _parse(value.strip())
        elif isinstance(value, int | float | Decimal) and value >= _EARLIEST_TIMESTAMP:
            value = _from_timestamp(float(value))
        elif isinstance(value, date) and not isinstance(value, datetime):
            value = datetime.combine(value, time())
        if not isinstance(value, datetime):
            raise ValueError("it is not a date or time")
        moment = (value if value.tzinfo else value.replace(tzinfo=zone)).astimezone(UTC)
        moment.astimezone(zone)
    except (ArithmeticError, OSError) as error:
        raise ValueError("it is out of range") from error
    return datetime.combine(moment.date(), moment.timetz())  # A plain datetime, even from a subclass.


def to_date(value: object, zone: tzinfo) -> date:
    """A value that is declared to be a date. Many systems send one as its midnight, in UTC or in their own zone."""
    if type(value) is date:
        return value
    written = _parse(value.strip()) if isinstance(value, str) else value
    moment = written if isinstance(written, datetime) else to_time(written, zone)
    return moment.date() if moment.tzinfo is None or moment.time() == time() else to_day(moment, zone)


def to_day(value: object, zone: tzinfo) -> date:
    """The day in `zone` on which a moment falls."""
    if type(value) is date:
        return value
    if isinstance(value, str) and (parsed := _parse(value.strip())).tzinfo is None:
        return parsed.date()
    return to_time(value, zone).astimezone(zone).date()


def _from_timestamp(number: float) -> datetime:
    least, most = _MILLISECONDS
    return datetime.fromtimestamp(number / 1000 if least <= number < most else number, UTC)


@lru_cache(maxsize=4096)
def _parse_short(text: str) -> datetime:
    if _TIMESTAMP.fullmatch(text):
        return _from_timestamp(float(text))
    text = _NAME_AFTER_THE_OFFSET.sub(r"\1", text)
    if _could_be_hours_from_and_to(text) or _OFFSET_WITH_SECONDS.search(text):
        raise ValueError(_RANGE)
    if _ISO_START.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if named := _NAMED_ZONE.search(text):
        moment = _parse_short(text[: named.start()])
        return moment if moment.tzinfo else moment.replace(tzinfo=find_zone(named[1]))
    if not re.search(r"\d{4}", text):
        raise ValueError("it has no four-digit year")
    return _parse_free_form(text)


def _parse(text: str) -> datetime:
    if len(text) > _LONGEST:
        raise ValueError("it is not a date or time")
    moment = _parse_short(text)
    if isinstance(moment.tzinfo, timezone) and not _is_some_zones(moment.tzinfo.utcoffset(None)):
        raise ValueError(_RANGE)
    return moment


def _could_be_hours_from_and_to(text: str) -> bool:
    """The end of "09:00-10:00" also spells an offset. Programs that mean an offset write seconds, or a T."""
    found = _CLOCK_MINUS_CLOCK.search(text)
    if not found or (found[2] and found[4] and found[0].count(":") == 1):
        return False
    start, end = (int(hours) * 60 + int(minutes or 0) for hours, minutes in (found.group(1, 2), found.group(3, 4)))
    return (end - start) % (24 * 60) <= 12 * 60


def _is_some_zones(offset: timedelta) -> bool:
    """Whether clocks anywhere are this far from UTC. If not, the "offset" is the end of a range of hours."""
    hours = offset / timedelta(hours=1)
    return 0 <= hours <= 14 or hours in (-2.5, -3.5, -4.5, -9.5) or (hours.is_integer() and -12 <= hours < 0)


def _parse_free_form(text: str) -> datetime:
    from dateutil import parser  # Slow to import, and ISO 8601 is the usual case.

    # dateutil reads "UTC+2" the POSIX way, as two hours behind.
    text = re.sub(r"(?:UTC|GMT)\s*(?=[+-]\d)", " ", text)
    # dateutil finds some use for a number too many: "May 15-20, 2024" becomes 2020, or gets a time of day.
    day = _CLOCK.sub(" ", text, count=1)
    numbers = re.findall(r"\d+", day)
    if len(numbers) + len(_MONTH.findall(day)) > 3 or (len(numbers) > 1 and max(map(len, numbers)) > 4):
        raise ValueError(_RANGE)
    year_first = bool(re.match(r"\d{4}", text))
    # Two readings agree only if the text leaves nothing to a default, nor to the order of day and month.
    try:
        first = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone_for)
        second = parser.parse(text, default=datetime(2004, 3, 2), tzinfos=_zone_for, dayfirst=not year_first)
    except (ValueError, ArithmeticError) as error:
        raise ValueError("it is not a date or time in a known form and zone") from error
    if first != second:
        raise ValueError("it is incomplete, or its day and month could be either way round")
    return first


def _zone_for(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is not None and name not in _ZONE_HOURS:
        raise ValueError(name)
    return None if name is None else timezone(timedelta(hours=_ZONE_HOURS[name]))


def find_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError) as error:
        raise ValueError(f"{name!r} is not an IANA time zone") from error
