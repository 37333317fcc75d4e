"""The decision loop of one agent step, without the calls to the agent's model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from jevact_dsl.conversation import Conversation, Turn, feedback_message, reply_like
from jevact_dsl.gate.decision import Decision
from jevact_dsl.gate.feedback import write_feedback
from jevact_dsl.gate.inputs import Moment
from jevact_dsl.gate.routing import Deciding
from jevact_dsl.gate.write_check import JUDGE_FAILED

if TYPE_CHECKING:
    from jevact_dsl.gate.checking import Checking

Outcome = Literal["passed", "revised", "refused", "released"]


@dataclass(frozen=True, slots=True)
class Step:
    message: Any
    """What to append to the history: the proposal that got through, or the refusal in the proposal's format."""
    decisions: list[Decision]
    outcome: Outcome


class Loop:
    """Until `done`, give `messages` to the agent's model and its proposal to `review`."""

    def __init__(self, checking: "Checking", history: Sequence[Any], now: Moment, context: Any) -> None:
        self._checking, self._now, self._context = checking, now, context
        self._history, self._earlier = checking.begin_step(history, now)
        self._blocks: Counter[str] = Counter()
        self._proposal: Any = None
        self.decisions: list[Decision] = []
        self.feedback: str | None = None
        """For the next proposal alone."""
        self.outcome: Outcome | None = None

    @property
    def done(self) -> bool:
        return self.outcome is not None

    @property
    def messages(self) -> list[Any]:
        return [*self._history, *([] if self.feedback is None else [feedback_message(self.feedback)])]

    @property
    def refusal(self) -> str | None:
        return self._checking.policy.spec.refusal if self.outcome == "refused" else None

    @property
    def step(self) -> Step:
        if self.outcome is None:
            raise RuntimeError("the loop is not done: no proposal has got through yet")
        message = self._proposal if self.refusal is None else reply_like(self._proposal, self.refusal)
        return Step(message, self.decisions, self.outcome)

    def review(self, proposal: Any) -> Decision:
        return self._checking.run(self._deciding(proposal))

    async def areview(self, proposal: Any) -> Decision:
        return await self._checking.arun(self._deciding(proposal))

    def _deciding(self, proposal: Any) -> Deciding:
        if self.done:
            raise RuntimeError("the loop is done; start another for the next step")
        checking = self._checking
        conversation = checking.read_proposal(self._history, self._earlier, proposal)
        decision = yield from self._decide(conversation)
        decision = self._follow(checking.in_shadow(decision), conversation.turns[-1])
        self._proposal = proposal
        self.decisions.append(decision)
        self.feedback = None if self.done else decision.feedback
        checking.log(decision, attempt=len(self.decisions), outcome=self.outcome)
        return decision

    def _decide(self, conversation: Conversation) -> Deciding:
        checking = self._checking
        if checking.arm.is_blind:
            return checking.arm.decide_blindly(conversation.turns[-1], checking.policy, bool(self._blocks))
        return (yield from checking.decide(conversation, self._now, self._context))

    def _follow(self, decision: Decision, proposal: Turn) -> Decision:
        """Sets the outcome, if this decision ends the step."""
        policy = self._checking.policy
        if decision.allowed:
            self.outcome = "revised" if self._blocks else "passed"
            return decision
        kind = "write" if decision.check == "write" else "handoff"
        self._blocks[kind] += 1
        releases = kind == "handoff" or policy.spec.on_exhausted == "release" or self._checking.arm.is_blind
        if any((violation.rule, violation.by) == (JUDGE_FAILED, "gate") for violation in decision.violations):
            self.outcome = "refused"
        elif self._blocks[kind] > getattr(policy.spec.budgets, kind):
            self.outcome = "released" if releases else "refused"
        elif kind == "write" and self._blocks[kind] > 1:
            return replace(
                decision, feedback=write_feedback("write", decision.violations, proposal, policy, again=True)
            )
        return decision
