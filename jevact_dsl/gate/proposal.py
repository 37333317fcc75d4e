"""A proposal, with the clock and the context that the caller gives for judging it."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from enum import Enum
from typing import Any, Literal
from uuid import UUID

from jevact_dsl import limits
from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.judge import Scope
from jevact_dsl.language import Origin, Policy, Situation, Unknown, Value, converter, shorten, to_time

Moment = datetime | str | float | None
Only = int | Literal["text"] | None
"""The one part of a proposal to judge: a call by its position, or the text. None is all of it."""

_ORIGIN = Origin("the context", own=True)


@dataclass(frozen=True, slots=True)
class Proposal:
    """The agent's last turn, with everything that its checks need. The part that a judge is told is a `Proposed`."""

    policy: Policy
    situation: Situation
    cutoffs: Cutoffs
    scopes: frozenset[Scope]
    """What the judge can read."""
    reviewer_scopes: frozenset[Scope] | None
    """What the engine that gives the second opinion can read. None if no opinion is wanted on this proposal."""
    context_problem: str | None = None
    only_judged_rules: bool = False
    only: Only = None
    ask_everything: bool = False
    """Whether to ask even the questions that cannot change the verdict, as tuning needs."""
    explain: bool = False

    @property
    def turn(self) -> Turn:
        return self.situation.conversation.turns[-1]


def is_covered(call: ToolCall | None, only: Only) -> bool:
    """Whether this call, or the text, is among what is being judged."""
    return only is None or only == ("text" if call is None else call.index)


def read_now(now: Moment, zone: tzinfo) -> datetime:
    try:
        return datetime.now(UTC) if now is None else to_time(now, zone)
    except ValueError as error:
        raise InputError(f"`now` is {shorten(repr(now), 60)}, but {error}; write it like 2025-01-31T14:30") from None


class ContextReader:
    """Converts the application's facts to the shape that the policy declares."""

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
