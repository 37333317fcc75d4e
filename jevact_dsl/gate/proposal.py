"""A proposal, with the clock and the context that the caller gives for judging it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from enum import Enum
from typing import Any, Literal
from uuid import UUID

from jevact_dsl import limits
from jevact_dsl.conversation import Conversation, ToolCall, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.decision import CheckName, Hold
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.judge import Scope
from jevact_dsl.language import Origin, Policy, Situation, Unknown, Value, converter, shorten, to_time

Moment = datetime | str | float | None
Only = int | Literal["text"] | None
"""The one part of a proposal to judge: a call by its position, or the text. None is all of it."""

_ORIGIN = Origin("the context", own=True)


@dataclass(slots=True)
class CheckOptions:
    """What the caller gives for one check, besides the messages."""

    now: Moment = None
    context: Any = None
    conversation_id: str | None = None
    approved: Iterable[str | Hold] = ()
    resumes_a_pause: bool = False
    """Whether this is the very call that a person was shown, so that a `Hold` serves whatever became of the history."""
    traceparent: str | None = None
    only: Only = None
    ask_everything: bool = False
    """Whether to ask even the questions that cannot change the verdict, as tuning needs."""
    explain: bool = False
    may_advise: bool = True
    retries_on_advice: bool = False
    """Whether a proposal that gets advice is discarded, as in the loop."""
    releasable: frozenset[CheckName] = frozenset()
    """The checks whose budget is spent, and which let a proposal out although they block it."""

    def __post_init__(self) -> None:
        self.conversation_id = read_conversation_id(self.conversation_id)
        self.approved = () if self.approved == () else _read_approved(self.approved)


@dataclass(slots=True)
class Proposal:
    """The agent's last turn, with everything that its checks need. The part that a judge is told is a `Proposed`."""

    policy: Policy
    situation: Situation
    cutoffs: Cutoffs
    scopes: frozenset[Scope]
    """What the judge can read."""
    reviewer_scopes: frozenset[Scope] | None
    """What the engine that gives the second opinion can read. None if no opinion is wanted on this proposal."""
    for_the_judge: Conversation
    options: CheckOptions
    context_problems: Mapping[str, Sequence[str]]
    """By the context's field."""
    only_judged_rules: bool
    shadow: bool

    @property
    def turn(self) -> Turn:
        return self.situation.conversation.turns[-1]

    def context_lacks(self, fields: Set[str]) -> str | None:
        """What is wrong with these fields of the context."""
        if not self.context_problems:
            return None
        found = dict.fromkeys(p for name, problems in self.context_problems.items() if name in fields for p in problems)
        if not found:
            return None
        return f"The application did not supply the context that the policy needs: {'; '.join(list(found)[:3])}."


def is_covered(call: ToolCall | None, only: Only) -> bool:
    """Whether this call, or the text, is among what is being judged."""
    return only is None or only == ("text" if call is None else call.index)


def read_now(now: Moment, zone: tzinfo) -> datetime:
    try:
        return datetime.now(UTC) if now is None else to_time(now, zone)
    except ValueError as error:
        raise InputError(f"`now` is {shorten(repr(now), 60)}, but {error}; write it like 2025-01-31T14:30") from None


def read_conversation_id(given: object) -> str | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, str | int | UUID):
        raise InputError(f"`conversation_id` is a text, not {type(given).__name__}")
    name = str(given)
    # An empty one is some missing value, and would give every user the same memory.
    if not name.strip() or not name.isprintable() or len(name) > limits.CONVERSATION_ID_CHARACTERS:
        most = limits.CONVERSATION_ID_CHARACTERS
        raise InputError(f"`conversation_id` must have 1 to {most} printable characters, or be None")
    return name


def _read_approved(given: Iterable[str | Hold] | None) -> Sequence[str | Hold]:
    approved = (given,) if isinstance(given, str | Hold) else given or ()
    if isinstance(approved, Iterable) and not isinstance(approved, Mapping):
        approved = tuple(approved)
        if all(isinstance(entry, str | Hold) for entry in approved):
            return approved
    raise InputError("`approved` is a list of the ids of holds")


class ContextReader:
    """Converts the application's facts to the shape that the policy declares."""

    def __init__(self, policy: Policy) -> None:
        self._shape = policy.spec.context
        self._convert = converter(policy.context, policy.zone) if self._shape else None

    def read(self, context: Any) -> tuple[Value, dict[str, list[str]]]:
        """The context as rules see it, and what is wrong with each of its fields."""
        if self._convert is None:
            return None, {}
        value = self._convert({} if context is None else as_data(context, limits.NESTING), _ORIGIN)
        if type(value) is not dict:
            return value, {name: list(_problems(value, self._shape, "")) for name in self._shape}
        problems: dict[str, list[str]] = {}
        for name, inner in value.items():
            declared = name if name in self._shape else "*"
            for problem in _problems(inner, self._shape.get(declared), name):
                problems.setdefault(declared, []).append(problem)
        return value, problems


def as_data(given: Any, depth: int) -> Any:
    """Python's usual spellings of JSON's values."""
    if depth and isinstance(given, Mapping):
        return {key: as_data(inner, depth - 1) for key, inner in given.items()}
    if depth and isinstance(given, list | tuple | Set):
        return [as_data(inner, depth - 1) for inner in given]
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
