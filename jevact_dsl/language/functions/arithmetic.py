"""Numbers, exactly, and sums with dates and times."""

import operator
from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from jevact_dsl.language.functions.comparison import check_comparable, identity
from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.runtime.conversion import to_number
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import EXACT, NoResult, Value
from jevact_dsl.language.typecheck.types import DATE, DURATION, NUMBER, STR, TIME, Type, join_loosely, list_of

Number = int | Decimal
TICK = timedelta(microseconds=1)


def _plain(takes: str, gives: Type, run: Callable[..., Any]) -> Overload:
    return Overload(takes, gives, lambda _, *operands: run(*operands))


def divide(left: Number, right: Number) -> Decimal:
    if not right:
        raise NoResult("division by zero")
    return EXACT.divide(left, right)


def _floor_divide(left: Number, right: Number) -> Decimal:
    return divide(left, right).to_integral_value(ROUND_FLOOR)


def _remainder(left: Number, right: Number) -> Decimal:
    return EXACT.subtract(left, EXACT.multiply(right, _floor_divide(left, right)))


def scale(duration: timedelta, factor: Number) -> timedelta:
    return TICK * round(EXACT.multiply(duration // TICK, factor))


def _shift_date(day: date, by: timedelta) -> date:
    if by % timedelta(days=1):
        raise NoResult("a date moves by whole days only; use time(x) for hours")
    return day + by


def _round(number: Number, places: Number = 0) -> Decimal:
    return EXACT.quantize(number, EXACT.scaleb(1, -int(places)))


def _join_text(frame: Frame, left: str, right: str) -> str:
    frame.spend_on(left)
    frame.spend_on(right)
    return left + right


def _join_lists(frame: Frame, left: tuple[Value, ...], right: tuple[Value, ...]) -> Value:
    frame.spend(len(left) + len(right))
    return left + right


def _joined_type(left: Type, right: Type) -> Type:
    elements = [side.inner for side in (left, right) if side.items != ()]
    return list_of(join_loosely(*elements))


def _without(frame: Frame, left: tuple[Value, ...], right: tuple[Value, ...]) -> Value:
    unwanted = set(identity(frame, right)[1])
    return tuple(value for value, key in zip(left, identity(frame, left)[1], strict=True) if key not in unwanted)


def _without_type(left: Type, right: Type) -> Type:
    check_comparable(left.inner, right.inner)
    return replace(left, items=None)


OPERATORS = [
    Function(
        "+",
        "a + b",
        "adds numbers, joins texts or lists, and moves a date or time by a duration",
        [
            _plain("number number", NUMBER, EXACT.add),
            Overload("str str", STR, _join_text),
            Overload("list list", _joined_type, _join_lists),
            _plain("date duration", DATE, _shift_date),
            _plain("time duration", TIME, operator.add),
            _plain("duration time", TIME, operator.add),
            _plain("duration duration", DURATION, operator.add),
        ],
    ),
    Function(
        "-",
        "a - b",
        "subtracts numbers, dates, times or durations, and removes one list's elements from another",
        [
            _plain("number number", NUMBER, EXACT.subtract),
            Overload("list list", _without_type, _without),
            _plain("date duration", DATE, lambda day, by: _shift_date(day, -by)),
            _plain("time duration", TIME, operator.sub),
            *(_plain(f"{kind} {kind}", DURATION, operator.sub) for kind in ("date", "time", "duration")),
        ],
    ),
    Function(
        "*",
        "a * b",
        "multiplies a number or a duration by a number",
        [
            _plain("number number", NUMBER, EXACT.multiply),
            _plain("duration number", DURATION, scale),
            _plain("number duration", DURATION, lambda factor, duration: scale(duration, factor)),
        ],
    ),
    Function(
        "/",
        "a / b",
        "divides numbers or durations",
        [
            _plain("number number", NUMBER, divide),
            _plain("duration duration", NUMBER, lambda left, right: divide(left // TICK, right // TICK)),
            _plain("duration number", DURATION, lambda duration, by: scale(duration, divide(1, by))),
        ],
    ),
    Function("//", "a // b", "divides numbers and rounds down", [_plain("number number", NUMBER, _floor_divide)]),
    Function("%", "a % b", "gives the remainder of `a // b`", [_plain("number number", NUMBER, _remainder)]),
    Function(
        "negative",
        "-a",
        "changes the sign of a number or a duration",
        [_plain("number", NUMBER, EXACT.minus), _plain("duration", DURATION, operator.neg)],
    ),
]

FUNCTIONS = [
    Function(
        "abs",
        "abs(x)",
        "a number or duration without its sign",
        [_plain("number", NUMBER, EXACT.abs), _plain("duration", DURATION, abs)],
    ),
    Function(
        "round",
        "round(x), round(x, places)",
        "a number rounded, with halves away from zero",
        [_plain("number", NUMBER, _round), _plain("number number", NUMBER, _round)],
    ),
    Function("number", "number(x)", "the number that a text spells", [_plain("str|number", NUMBER, to_number)]),
]
