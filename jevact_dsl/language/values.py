"""Values at run time: JSON's, with exact numbers, times, tuples for lists, and unknown."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple, TypeAlias

Value: TypeAlias = Any

# Our own context: the thread's belongs to the application.
EXACT = Context(prec=60, rounding=ROUND_HALF_UP, Emax=300, Emin=-300)
_REASONS_KEPT = 3


class Unknown:
    __slots__ = ("own", "reasons")

    def __init__(self, *reasons: str, own: bool = False) -> None:
        self.reasons = reasons
        self.own = own
        """Whether the agent brought this about, in which case it blocks under either `on_unknown`."""

    @property
    def why(self) -> str:
        return "; ".join(self.reasons)

    @staticmethod
    def of(unknowns: "Iterable[Unknown]") -> "Unknown":
        ordered = sorted(unknowns, key=lambda unknown: not unknown.own)
        reasons = dict.fromkeys(reason for unknown in ordered for reason in unknown.reasons)
        return Unknown(*list(reasons)[:_REASONS_KEPT], own=ordered[0].own)


class Failure(Exception):
    """An operation that has no result for these values. The evaluator turns it into unknown."""

    def __init__(self, reason: str, *, operand: int | None = None, inside: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.operand = operand
        """Which operand is to blame, if it is one."""
        self.inside = inside
        """Whether an element of that operand is, rather than its length."""


class Undecided(Exception):
    """Carries an unknown that an operation met inside a list or record."""

    def __init__(self, unknown: Unknown) -> None:
        super().__init__(unknown.why)
        self.unknown = unknown


class Choice(NamedTuple):
    """A choice question that has not been compared with anything yet."""

    asked: Any
    options: tuple[str, ...]


KINDS: dict[type, str] = {
    type(None): "null",
    bool: "bool",
    int: "number",
    Decimal: "number",
    str: "str",
    date: "date",
    datetime: "time",
    timedelta: "duration",
    tuple: "list",
    dict: "map",
    Choice: "choice",
    Unknown: "unknown",
}


def kind_of(value: Value) -> str:
    return KINDS.get(type(value), "answer")


def all_known(values: tuple[Value, ...]) -> tuple[Value, ...]:
    if unknowns := [value for value in values if type(value) is Unknown]:
        raise Undecided(Unknown.of(unknowns))
    return values
