"""What the gate says of a proposal."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from jevact_dsl.judge import State
from jevact_dsl.language import Trace

if TYPE_CHECKING:
    from jevact_dsl.gate.checks.conditions import Condition

Verdict = Literal["allow", "block", "hold"]
CheckName = Literal["write", "read", "reply", "handoff", "end_of_turn", "none"]
RuleOutcome = Literal["passed", "failed", "advised", "unknown", "not asked", "open", "settled", "not needed"]

_NOT_ANSWERED = "this engine does not answer "


class _Keyed:
    """Lets an entry be read like its JSON: `violation["rule"]`."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        try:
            return getattr(self, key)
        except AttributeError:
            raise KeyError(key) from None


@dataclass(frozen=True, slots=True)
class Violation(_Keyed):
    """A rule that a call, or a text, does not meet."""

    rule: str
    tool: str | None
    call: int | None
    """The call's position in the proposal; None for its text."""
    by: Literal["code", "judge", "gate"]
    message: str
    questions: tuple[str, ...] = ()
    """The questions whose answers failed the rule."""


@dataclass(frozen=True, slots=True)
class Hold(_Keyed):
    """A call that waits for a person's approval, with the reason."""

    id: str
    rule: str
    tool: str
    call: int
    """The call's position in the proposal."""
    arguments: dict[str, Any]
    message: str
    conversation_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, slots=True)
class UnknownRule(_Keyed):
    """A rule that passed only because something is not known."""

    rule: str
    why: str
    tool: str | None
    call: int | None
    unasked: bool = False
    """Whether what is missing is an answer that this judge does not give, rather than a value."""

    @classmethod
    def for_unasked(cls, rule: str, questions: Iterable[str], tool: str | None, call: int | None) -> "UnknownRule":
        return cls(rule, _NOT_ANSWERED + ", ".join(questions), tool, call, unasked=True)

    @property
    def unasked_questions(self) -> list[str]:
        return self.why.removeprefix(_NOT_ANSWERED).split(", ") if self.unasked else []


@dataclass(frozen=True)
class Explanation:
    """How one rule, or one step of a checklist, came out."""

    rule: str
    tool: str | None
    call: int | None
    outcome: RuleOutcome
    tracer: Callable[[], Trace] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def trace(self) -> Trace | None:
        return self.tracer() if self.tracer else None

    def to_dict(self) -> dict[str, Any]:
        trace = self.trace and asdict(self.trace)
        return {"rule": self.rule, "tool": self.tool, "call": self.call, "outcome": self.outcome, "trace": trace}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "trace": self.trace, "tracer": None}


@dataclass(frozen=True, slots=True)
class Decision:
    """The verdict on one proposal, with its reasons. docs/gate.md describes each attribute."""

    verdict: Verdict
    check: CheckName
    violations: list[Violation] = field(default_factory=list)
    unknown: list[UnknownRule] = field(default_factory=list)
    answers: Mapping[str, float | Mapping[str, float]] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    feedback: str | None = None
    usage: Mapping[str, Any] = field(default_factory=dict)
    shadow: list[Violation] = field(default_factory=list)
    """Violations that are logged and do not block."""
    notes: list[str] = field(default_factory=list)
    judge_error: str | None = None
    advice: str | None = None
    """For an allowed proposal that the second opinion flagged: the feedback for one voluntary retry."""
    advised: list[Violation] = field(default_factory=list)
    """The calls that it flagged."""
    holds: list[Hold] = field(default_factory=list)
    id: str | None = field(default=None, compare=False)
    """That of its audit record and saved proposal, if the gate keeps either."""
    reservations: Mapping[int, str] = field(default_factory=dict, repr=False, compare=False)
    """For each call that counts towards a quota, by its position: what `Store.give_back` takes."""
    explanation: list[Explanation] = field(default_factory=list, repr=False)
    states: list[State] = field(default_factory=list, repr=False)
    conditions: "list[Condition]" = field(default_factory=list, repr=False, compare=False)
    """The rules that code left waiting for answers, which tuning decides again under other settings."""

    @property
    def allowed(self) -> bool:
        return self.verdict == "allow"

    def __bool__(self) -> bool:
        """So that `if gate.check(...)` cannot let a block through."""
        return self.allowed

    def to_dict(self) -> dict[str, Any]:
        def entries(found: list[Any]) -> list[dict[str, Any]]:
            return [{k: list(v) if isinstance(v, tuple) else v for k, v in asdict(entry).items()} for entry in found]

        return {
            **({"id": self.id} if self.id else {}),
            "verdict": self.verdict,
            "check": self.check,
            "violations": entries(self.violations),
            "unknown": entries(self.unknown),
            "answers": dict(self.answers),
            "facts": dict(self.facts),
            "feedback": self.feedback,
            "usage": dict(self.usage),
            "shadow": entries(self.shadow),
            "notes": list(self.notes),
            "judge_error": self.judge_error,
            "advice": self.advice,
            "advised": entries(self.advised),
            "holds": entries(self.holds),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy leaves out the conditions, which hold compiled code."""
        return Decision, tuple(getattr(self, name) for name in self.__slots__ if name != "conditions")


class Attempt(NamedTuple):
    """Where a decision stands in a step of the decision loop."""

    step_id: str | None
    """The id of the step's first decision. None for that one itself."""
    number: int
    outcome: str | None
