"""What every kind of check declares and does. A check lists its questions, then concludes from the answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.checks.conditions import Condition
from jevact_dsl.gate.checks.quotas import Claim
from jevact_dsl.gate.decision import CheckName, Explanation, Hold, UnknownRule, Violation
from jevact_dsl.gate.judging.cutoffs import Cutoffs, Distribution
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Scope
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language import Policy

JUDGE_FAILED = "judge"
"""The rule that a violation names when the judge gave no answer. It is the gate that blocks then, not the judge."""
STORE_FAILED = "store"
"""The same for a store that cannot be used."""
STORE_FAILED_NOTE = "The store could not be used: "
"""Opens a decision's note of that, which is there even if nothing was blocked."""

Subject = ToolCall | None
"""A part of a proposal: one of its calls, or None for its text."""


@dataclass(slots=True)
class CheckResults:
    """What the checks of one proposal have found so far."""

    violations: list[Violation] = field(default_factory=list)
    shadow: list[Violation] = field(default_factory=list)
    advised: list[Violation] = field(default_factory=list)
    unknown: list[UnknownRule] = field(default_factory=list)
    answers: dict[str, float | Distribution] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    explanation: list[Explanation] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    waived: list[Violation] = field(default_factory=list)
    """Those of a check whose budget is spent, and which then releases the proposal."""
    held: list[Violation] = field(default_factory=list)
    """The failures that a person's approval would lift."""
    claims: list[Claim] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    """Those whose rules were applied."""
    needs_the_store: bool = False
    """Whether the proposal must be blocked if the gate has a store and cannot use it."""
    holds: list[Hold] = field(default_factory=list)
    new_holds: list[Hold] = field(default_factory=list)
    reservations: dict[int, str] = field(default_factory=dict)

    def add_unasked(self, rule: str, questions: Iterable[str], tool: str | None, call: int | None) -> None:
        self.unknown.append(UnknownRule.for_unasked(rule, questions, tool, call))

    def add_answer(self, id: str, answer: Distribution) -> None:
        self.answers[id] = answer["yes"] if answer.keys() == {"no", "yes"} else answer

    def add_judge_failures(self, subjects: Iterable[Subject]) -> None:
        for tool, index in dict.fromkeys((call.name, call.index) if call else (None, None) for call in subjects):
            self.violations.append(Violation(JUDGE_FAILED, tool, index, "gate", "The call could not be checked."))


class Check(ABC):
    """The class declares a kind of check, and an instance is that check of one proposal."""

    name: ClassVar[CheckName]
    title: ClassVar[str]
    """What replay calls the proposals that it checks."""
    budget: ClassVar[Literal["write", "handoff"]]
    """Which of the policy's `budgets` its blocks spend."""
    on_judge_failure: ClassVar[Literal["block", "allow"]]
    """The same goes for the store. Such a block is never revised or released: the step is refused at once."""

    @staticmethod
    @abstractmethod
    def gates(policy: Policy, turn: Turn) -> Sequence[Subject]:
        """The parts of a turn that this kind of check looks at."""

    @staticmethod
    @abstractmethod
    def setting_that_gates_text(policy: Policy) -> str | None:
        """The key of the policy that makes it look at text, if one is set. Text cannot be streamed then."""

    @staticmethod
    @abstractmethod
    def when_budget_is_spent(policy: Policy) -> Literal["refuse", "release"]:
        """What becomes of a proposal that is still blocked after its last revision."""

    @staticmethod
    @abstractmethod
    def enforced_questions(policy: Policy, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
        """Each question whose answer could block, with what a judge must read to answer it."""

    @staticmethod
    @abstractmethod
    def feedback(violations: Sequence[Violation], turn: Turn, policy: Policy, *, again: bool = False) -> str:
        """What the agent is told. `again` says that this budget was already drawn on in this step."""

    @abstractmethod
    def __init__(self, proposal: Proposal, subjects: Sequence[Subject]) -> None: ...

    @property
    @abstractmethod
    def is_exempt(self) -> bool:
        """Whether the history or the arguments leave nothing to check after all."""

    @abstractmethod
    def questions(self) -> Sequence[JudgeQuestion]:
        """The questions that could change the verdict, once code has decided all that it can."""

    @abstractmethod
    def calls_let_through(self) -> Sequence[ToolCall]:
        """The calls that are open to a second opinion: none, if code blocks the proposal."""

    @abstractmethod
    def described(self) -> Proposed:
        """What the judge is told of the proposal."""

    @abstractmethod
    def conclude(self, answers: Answers, results: CheckResults) -> None:
        """Adds its violations, and whatever else the decision should list."""
