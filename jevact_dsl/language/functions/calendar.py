"""Functions of dates, times and durations."""

from datetime import date, datetime, timedelta

from jevact_dsl.language.functions.arithmetic import TICK, divide, scale
from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import Value
from jevact_dsl.language.times import to_day, to_time
from jevact_dsl.language.typecheck.types import DATE, DURATION, NUMBER, TIME


def _date(frame: Frame, value: Value) -> date:
    return to_day(value, frame.situation.zone)


def _time(frame: Frame, value: Value) -> datetime:
    return to_time(value, frame.situation.zone)


def _unit(name: str) -> Function:
    unit = timedelta(**{name: 1})
    overloads = [
        Overload("number", DURATION, lambda _, count: scale(unit, count)),
        Overload("duration", NUMBER, lambda _, duration: divide(duration // TICK, unit // TICK)),
    ]
    return Function(
        name, f"{name}(n), {name}(duration)", f"a duration of n {name}; a duration's length in them", overloads
    )


FUNCTIONS = [
    Function(
        "date",
        "date(x)",
        "the date that a text spells, or a time's day in the policy's zone",
        [Overload("str|date|time", DATE, _date)],
    ),
    Function(
        "time",
        "time(x), time(date, '14:30')",
        "the time that a text or a Unix timestamp spells, or a date's midnight; a clock time on a date",
        [
            Overload("str|date|time|number", TIME, _time),
            Overload("str|date str", TIME, lambda frame, day, clock: _time(frame, f"{_date(frame, day)} {clock}")),
        ],
    ),
    Function(
        "weekday",
        "weekday(x)",
        "the day of the week of a date or time, from 0 for Monday to 6 for Sunday",
        [Overload("date|time", NUMBER, lambda frame, value: _date(frame, value).weekday())],
    ),
    _unit("hours"),
    _unit("days"),
]

UNRESERVED = [_unit("minutes")]
