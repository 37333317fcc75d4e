"""The clock and the context that a caller gives with a check."""

from collections.abc import Iterator, Mapping, Set
from datetime import UTC, datetime, tzinfo
from enum import Enum
from typing import Any
from uuid import UUID

from jevact_dsl import limits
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
        self._shape = policy.spec.context
        self._convert = converter(policy.context, policy.zone) if self._shape else None

    def read(self, context: Any) -> tuple[Value, str | None]:
        """The context as rules see it, and what is wrong with it."""
        if self._convert is None:
            return None, None
        value = self._convert({} if context is None else _as_data(context, limits.NESTING), _ORIGIN)
        problems = list(dict.fromkeys(_problems(value, self._shape, "")))
        problem = f"The application did not supply the context that the policy needs: {'; '.join(problems[:3])}."
        return value, problem if problems else None


def _as_data(given: Any, depth: int) -> Any:
    """Python's usual spellings of JSON's values."""
    if depth and isinstance(given, Mapping):
        return {key: _as_data(inner, depth - 1) for key, inner in given.items()}
    if depth and isinstance(given, list | tuple | Set):
        return [_as_data(inner, depth - 1) for inner in given]
    return str(given) if isinstance(given, UUID) else given.value if isinstance(given, Enum) else given


def _problems(value: Value, shape: Any, path: str) -> Iterator[str]:
    if type(value) is Unknown:
        yield value.why
    elif type(value) is dict:
        fields = shape if isinstance(shape, dict) else {"*": "any"}
        for name, inner in value.items():
            yield from _problems(inner, fields.get(name, fields.get("*")), f"{path}.{name}".lstrip("."))
    elif type(value) is tuple:
        for inner in value:
            yield from _problems(inner, shape[0] if isinstance(shape, list) else "any", f"{path}[]")
    # A null where the user's id should be is an application's slip, unless the shape provides for it.
    elif value is None and not (isinstance(shape, str) and {"any", "null"} & set(map(str.strip, shape.split("|")))):
        yield f"`{path}` in the context is null"
