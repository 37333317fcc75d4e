"""What the checks of one proposal share. A check says what it would ask, then draws its conclusion: it does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.conditions import Condition
from jevact_dsl.gate.decision import CheckName, Explanation, UnknownRule, Violation
from jevact_dsl.gate.weighing import Distribution, Weighing
from jevact_dsl.judge import Question, Scope
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language.frame import Situation
from jevact_dsl.language.policy import Policy

Only = int | Literal["text"] | None
Answers = Mapping[str, Distribution]
"""By id. One that was asked and is missing means that the judge failed."""


@dataclass(frozen=True, slots=True)
class Case:
    policy: Policy
    situation: Situation
    weighing: Weighing
    scopes: frozenset[Scope]
    """What the judge can read."""
    context_problem: str | None = None
    only: Only = None
    ask_everything: bool = False
    explain: bool = False
    only_judged_rules: bool = False

    @property
    def proposal(self) -> Turn:
        return self.situation.conversation.turns[-1]

    def covers(self, call: ToolCall | None) -> bool:
        """Whether this call, or the text, is being judged."""
        return self.only is None or self.only == ("text" if call is None else call.index)


class Ask(NamedTuple):
    id: str
    question: Question
    scope: Scope = "all"
    call: ToolCall | None = None
    sources: tuple[str, ...] = ()
    """The passages of the prose that it rests on."""
    enforced: bool = True
    """False if the verdict does not need its answer."""


@dataclass(slots=True)
class Findings:
    violations: list[Violation] = field(default_factory=list)
    shadow: list[Violation] = field(default_factory=list)
    unknown: list[UnknownRule] = field(default_factory=list)
    answers: dict[str, float | Distribution] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    explanation: list[Explanation] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)

    def unasked(self, rule: str, questions: Iterable[str], tool: str | None, call: int | None) -> None:
        why = f"this engine does not answer {', '.join(questions)}"
        self.unknown.append(UnknownRule(rule, why, tool, call, unasked=True))

    def answered(self, id: str, answer: Distribution) -> None:
        self.answers[id] = answer["yes"] if answer.keys() == {"no", "yes"} else answer


class Check(Protocol):
    name: CheckName

    def asks(self) -> Sequence[Ask]:
        """The questions that could change the verdict, in whatever scope."""

    def proposed(self) -> Proposed: ...

    def conclude(self, answers: Answers, findings: Findings) -> None: ...
