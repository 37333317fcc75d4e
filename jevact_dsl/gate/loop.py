"""The decision loop of one agent step, without the calls to the agent's model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, assert_never

from jevact_dsl.conversation import Conversation, reply_like, with_feedback
from jevact_dsl.gate.checks import CHECKS, JUDGE_FAILED, STORE_FAILED, Check
from jevact_dsl.gate.decision import Attempt, Decision, Hold
from jevact_dsl.gate.notices import notice_for
from jevact_dsl.gate.proposal import CheckOptions
from jevact_dsl.gate.runner import Checked, Runner

Outcome = Literal["passed", "revised", "refused", "released", "held"]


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


@dataclass(frozen=True, slots=True)
class Wait:
    """The last proposal needs a person's approval. Give this text in its place, or pause until they decide."""

    text: str
    holds: tuple[Hold, ...]
    outcome: Literal["held"] = "held"


Move = Propose | Deliver | Refuse | Wait
"""What the loop's caller must do next. Match on it with `assert_never`, so that a new move cannot let a call out."""


@dataclass(frozen=True, slots=True)
class Step:
    """How one step of the agent ended."""

    message: Any
    """What to append to the history: the proposal that got through, or the policy's text in the proposal's format."""
    decisions: list[Decision]
    outcome: Outcome
    held: Any = None
    """The proposal that waits for approval."""
    holds: tuple[Hold, ...] = ()


class Loop:
    """Until `done`, give `messages` to the agent's model and its proposal to `review`."""

    def __init__(self, runner: Runner, history: Sequence[Any], options: CheckOptions) -> None:
        self._runner, self._options = runner, options
        options.retries_on_advice = True
        self._history, self.earlier = runner.begin_step(history, options.now)
        """`earlier` is the history as turns."""
        self._blocks: Counter[str] = Counter()
        self._proposal: Any = None
        self.decisions: list[Decision] = []
        self.move: Move = Propose()
        self.is_resumed = False
        """Whether the first proposal is one that a person has seen, which gets no advice."""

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
            case Wait(text, holds, outcome):
                return Step(reply_like(self._proposal, text), self.decisions, outcome, self._proposal, holds)
            case _:
                assert_never(self.move)

    def review(self, proposal: Any) -> Decision:
        conversation, options = self._read(proposal), self._next_options()
        checked = self._decide_blindly(conversation) or self._runner.decide(conversation, options)
        return self._follow(checked, proposal)

    async def areview(self, proposal: Any) -> Decision:
        conversation, options = self._read(proposal), self._next_options()
        checked = self._decide_blindly(conversation) or await self._runner.adecide(conversation, options)
        return self._follow(checked, proposal)

    def _read(self, proposal: Any) -> Conversation:
        if self.done:
            raise RuntimeError("the loop is done; start another for the next step")
        return self._runner.read_proposal(self._history, self.earlier, proposal)

    def _next_options(self) -> CheckOptions:
        """Advice is given once in a step. After it, proposals are judged by the rules alone."""
        policy = self._runner.policy
        was_seen = self.is_resumed and not self.decisions
        self._options.resumes_a_pause = self.is_resumed
        self._options.may_advise = not (was_seen or any(decision.advice for decision in self.decisions))
        self._options.releasable = frozenset(
            name
            for name, kind in CHECKS.items()
            if self._is_spent(kind) and kind.when_budget_is_spent(policy) == "release"
        )
        return self._options

    def _is_spent(self, kind: type[Check]) -> bool:
        budget: int = getattr(self._runner.policy.spec.budgets, kind.budget)
        return self._blocks[kind.budget] >= budget

    def _decide_blindly(self, conversation: Conversation) -> Checked | None:
        runner = self._runner
        if not runner.arm.is_blind:
            return None
        decision = runner.arm.decide_blindly(conversation.turns[-1], runner.policy, bool(self._blocks))
        proposal = runner.proposal(conversation, conversation, self._options)
        return Checked(runner.in_shadow(decision), proposal, is_released=self._is_spent(CHECKS["write"]))

    def _follow(self, checked: Checked, proposal: Any) -> Decision:
        move = self._move_after(checked)
        if isinstance(move, Propose):
            checked = replace(checked, decision=replace(checked.decision, feedback=move.feedback))
        outcome = None if isinstance(move, Propose) else move.outcome
        step_id = self.decisions[0].id if self.decisions else None
        # If the decision cannot be logged, the loop must not be left ready to deliver.
        decision = self._runner.report(checked, Attempt(step_id, len(self.decisions) + 1, outcome))
        self.move, self._proposal = move, proposal
        self.decisions.append(decision)
        return decision

    def _move_after(self, checked: Checked) -> Move:
        decision = checked.decision
        match decision.verdict:
            case "allow":
                if decision.advice:
                    return Propose(decision.advice)
                return Deliver("revised" if self.decisions else "passed")
            case "hold":
                return Wait(notice_for(decision.holds[0], checked.proposal), tuple(decision.holds))
            case "block":
                return self._move_after_a_block(checked)
            case _:
                assert_never(decision.verdict)

    def _move_after_a_block(self, checked: Checked) -> Move:
        decision, policy = checked.decision, self._runner.policy
        check = CHECKS[decision.check]
        if checked.is_released:
            return Deliver("released")
        has_failed = any(v.by == "gate" and v.rule in (JUDGE_FAILED, STORE_FAILED) for v in decision.violations)
        if has_failed or self._is_spent(check):
            return Refuse(notice_for(decision.violations[0], checked.proposal))
        self._blocks[check.budget] += 1
        again = self._blocks[check.budget] > 1
        return Propose(check.feedback(decision.violations, checked.proposal.turn, policy, again=again))
