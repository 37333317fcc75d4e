"""The decision loop of one agent step, without the calls to the agent's model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, assert_never

from jevact_dsl.conversation import Conversation, Turn, reply_like, with_feedback
from jevact_dsl.gate.checks import CHECKS, JUDGE_FAILED
from jevact_dsl.gate.decision import Decision
from jevact_dsl.gate.proposal import Moment
from jevact_dsl.gate.runner import Runner

Outcome = Literal["passed", "revised", "refused", "released"]


@dataclass(frozen=True, slots=True)
class Propose:
    """Ask the agent's model for a proposal."""

    feedback: str | None = None
    """For this proposal alone. The first has none."""


@dataclass(frozen=True, slots=True)
class Deliver:
    """Hand on the last proposal as it is."""

    outcome: Literal["passed", "revised", "released"]


@dataclass(frozen=True, slots=True)
class Refuse:
    """Drop the last proposal, and give this text in its place."""

    text: str
    outcome: Literal["refused"] = "refused"


Move = Propose | Deliver | Refuse
"""What the loop's caller must do next. Match on it with `assert_never`, so that a new move cannot let a call out."""


@dataclass(frozen=True, slots=True)
class Step:
    """How one step of the agent ended."""

    message: Any
    """What to append to the history: the proposal that got through, or the refusal in the proposal's format."""
    decisions: list[Decision]
    outcome: Outcome


class Loop:
    """Until `done`, give `messages` to the agent's model and its proposal to `review`."""

    def __init__(self, runner: Runner, history: Sequence[Any], now: Moment, context: Any) -> None:
        self._runner, self._now, self._context = runner, now, context
        self._history, self._earlier = runner.begin_step(history, now)
        self._blocks: Counter[str] = Counter()
        self._proposal: Any = None
        self.decisions: list[Decision] = []
        self.move: Move = Propose()

    @property
    def done(self) -> bool:
        return not isinstance(self.move, Propose)

    @property
    def outcome(self) -> Outcome | None:
        return None if isinstance(self.move, Propose) else self.move.outcome

    @property
    def feedback(self) -> str | None:
        return self.move.feedback if isinstance(self.move, Propose) else None

    @property
    def messages(self) -> list[Any]:
        return list(self._history) if self.feedback is None else with_feedback(self._history, self.feedback)

    @property
    def step(self) -> Step:
        match self.move:
            case Propose():
                raise RuntimeError("the loop is not done: no proposal has got through yet")
            case Deliver(outcome):
                return Step(self._proposal, self.decisions, outcome)
            case Refuse(text, outcome):
                return Step(reply_like(self._proposal, text), self.decisions, outcome)
            case _:
                assert_never(self.move)

    def review(self, proposal: Any) -> Decision:
        conversation = self._read(proposal)
        decision = self._decide_blindly(conversation)
        if decision is None:
            decision = self._runner.decide(conversation, self._now, self._context, with_opinion=not self._was_advised)
        return self._follow(decision, proposal, conversation.turns[-1])

    async def areview(self, proposal: Any) -> Decision:
        conversation = self._read(proposal)
        decision = self._decide_blindly(conversation)
        if decision is None:
            decision = await self._runner.adecide(
                conversation, self._now, self._context, with_opinion=not self._was_advised
            )
        return self._follow(decision, proposal, conversation.turns[-1])

    @property
    def _was_advised(self) -> bool:
        """Advice is given once in a step. After it, proposals are judged by the rules alone."""
        return any(decision.advice for decision in self.decisions)

    def _read(self, proposal: Any) -> Conversation:
        if self.done:
            raise RuntimeError("the loop is done; start another for the next step")
        return self._runner.read_proposal(self._history, self._earlier, proposal)

    def _decide_blindly(self, conversation: Conversation) -> Decision | None:
        runner = self._runner
        if not runner.arm.is_blind:
            return None
        return runner.in_shadow(runner.arm.decide_blindly(conversation.turns[-1], runner.policy, bool(self._blocks)))

    def _follow(self, decision: Decision, proposal: Any, turn: Turn) -> Decision:
        move = self._move_after(decision, turn)
        if isinstance(move, Propose):
            decision = replace(decision, feedback=move.feedback)
        outcome = None if isinstance(move, Propose) else move.outcome
        # If the decision cannot be logged, the loop must not be left ready to deliver.
        self._runner.log(decision, attempt=len(self.decisions) + 1, outcome=outcome)
        self.move, self._proposal = move, proposal
        self.decisions.append(decision)
        return decision

    def _move_after(self, decision: Decision, turn: Turn) -> Move:
        match decision.verdict:
            case "allow":
                if decision.advice:
                    return Propose(decision.advice)
                return Deliver("revised" if self.decisions else "passed")
            case "block":
                return self._move_after_a_block(decision, turn)
            case _:
                assert_never(decision.verdict)

    def _move_after_a_block(self, decision: Decision, turn: Turn) -> Move:
        policy, check = self._runner.policy, CHECKS[decision.check]
        if any((violation.rule, violation.by) == (JUDGE_FAILED, "gate") for violation in decision.violations):
            return Refuse(policy.spec.refusal)
        self._blocks[check.budget] += 1
        blocks = self._blocks[check.budget]
        if blocks <= getattr(policy.spec.budgets, check.budget):
            return Propose(check.feedback(decision.violations, turn, policy, again=blocks > 1))
        if check.when_budget_is_spent(policy) == "release" or self._runner.arm.is_blind:
            return Deliver("released")
        return Refuse(policy.spec.refusal)
