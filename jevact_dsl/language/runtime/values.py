"""The values of expressions: those of JSON, with exact numbers, times, tuples for lists, and unknown."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

Value: TypeAlias = Any

# Our own context: the thread's belongs to the application.
EXACT = Context(prec=60, rounding=ROUND_HALF_UP, Emax=300, Emin=-300)
_REASONS_KEPT = 3


class Cause(IntEnum):
    """Why a value is unknown, from the mildest to the gravest."""

    LEFT_OUT = 1
    """A sound result does not have the field. This alone passes under `on_unknown: allow`."""
    ABSENT = 2
    """There is no such record or entry, or an operation has no result. `known` and `coalesce` can ask about it."""
    UNREADABLE = 3
    """The evidence is stale, damaged or lost. No expression can turn this into a known value."""


class Seen(NamedTuple):
    """The known elements of a list that may have others."""

    elements: tuple[Value, ...]
    ends_rightly: bool
    """Whether none of the others could be the last."""


class Unknown:
    """A value that cannot be told, with the reasons that the agent is given."""

    __slots__ = ("cause", "reasons", "seen")

    def __init__(self, *reasons: str, cause: Cause = Cause.ABSENT, seen: Seen | None = None) -> None:
        self.reasons = reasons
        self.cause = cause
        self.seen = seen
        """For a list that is known in part."""

    @property
    def why(self) -> str:
        return "; ".join(self.reasons)

    def with_seen(self, elements: Iterable[Value], *, ends_rightly: bool) -> "Unknown":
        """A list that has these elements and, for this reason, perhaps others."""
        return Unknown(*self.reasons, cause=self.cause, seen=Seen(tuple(elements), ends_rightly))

    @staticmethod
    def of(unknowns: "Iterable[Unknown]") -> "Unknown":
        ordered = sorted(unknowns, key=lambda unknown: -unknown.cause)
        reasons = dict.fromkeys(reason for unknown in ordered for reason in unknown.reasons)
        return Unknown(*list(reasons)[:_REASONS_KEPT], cause=ordered[0].cause)


class NoResult(Exception):
    """Raised by an operation that has no result for its operands. The evaluator turns it into unknown."""


class MissingField(NoResult):
    """An object that no shape describes does not have the field that was read."""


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
    if Unknown in set(map(type, values)):
        raise Undecided(Unknown.of(value for value in values if type(value) is Unknown))
    return values
