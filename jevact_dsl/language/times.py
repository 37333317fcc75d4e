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
_LONGEST = 80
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
    return _parse_short(text)


def _parse_free_form(text: str) -> datetime:
    from dateutil import parser  # Slow to import, and ISO 8601 is the usual case.

    # dateutil reads "UTC+2" the POSIX way, as two hours behind.
    text = re.sub(r"(?:UTC|GMT)\s*(?=[+-]\d)", " ", text)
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
