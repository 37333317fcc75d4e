"""The clock and the context that a caller gives with a check."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.language.conversion import Origin, converter
from jevact_dsl.language.display import shorten
from jevact_dsl.language.policy import Policy
from jevact_dsl.language.times import to_time
from jevact_dsl.language.values import Unknown, Value

Moment = datetime | str | float | None

_ORIGIN = Origin("the context", own=True)


def read_now(now: Moment, zone: tzinfo) -> datetime:
    try:
        return datetime.now(UTC) if now is None else to_time(now, zone)
    except ValueError as error:
        raise InputError(f"`now` is {shorten(repr(now), 60)}, but {error}; write it like 2025-01-31T14:30") from None


class ContextReader:
    def __init__(self, policy: Policy) -> None:
        shapes = policy.spec.context
        self._convert = converter(policy.context, policy.zone) if shapes else None
        # A null where the user's id should be is an application's slip, unless the shape provides for it.
        self._never_null = [
            name
            for name, shape in shapes.items()
            if not (isinstance(shape, str) and {"any", "null"} & {word.strip() for word in shape.split("|")})
        ]

    def read(self, context: Any) -> tuple[Value, str | None]:
        """The context as rules see it, and what is wrong with it."""
        if self._convert is None:
            return None, None
        value = self._convert({} if context is None else context, _ORIGIN)
        problems = [unknown.why for unknown in _unknowns(value)]
        if type(value) is dict:
            problems += [f"`{name}` in the context is null" for name in self._never_null if value.get(name, 0) is None]
        problem = f"The application did not supply the context that the policy needs: {'; '.join(problems[:3])}."
        return value, problem if problems else None


def _unknowns(value: Value) -> Iterator[Unknown]:
    if type(value) is Unknown:
        yield value
    elif type(value) in (tuple, dict):
        for inner in value.values() if type(value) is dict else value:
            yield from _unknowns(inner)
