"""The reply check: any text that would reach the user must meet the policy's rules on replies."""

from collections.abc import Iterator, Sequence
from typing import Literal

from jevact_dsl.conversation import Turn
from jevact_dsl.gate.checks.base import Subject
from jevact_dsl.gate.checks.ruled import RuledCheck
from jevact_dsl.gate.checks.rules import AppliedRules, enforced_in
from jevact_dsl.gate.decision import Violation
from jevact_dsl.gate.feedback import describe_block
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Scope
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language import REPLY, Policy

_WAYS_ON = "Make any call that must come first, or write a reply that keeps to the policy."


class ReplyCheck(RuledCheck):
    """Checks the agent's text, whether or not calls come with it."""

    name = "reply"
    title = "replies"

    @staticmethod
    def gates(policy: Policy, turn: Turn) -> Sequence[Subject]:
        # A message with nothing in it ends the turn too, which a rule such as "after X, do Y" must see.
        return [None] if policy.replies and (turn.text.strip() or not turn.calls) else []

    @staticmethod
    def setting_that_gates_text(policy: Policy) -> str | None:
        return "replies" if policy.replies else None

    @staticmethod
    def when_budget_is_spent(policy: Policy) -> Literal["refuse", "release"]:
        return "refuse"

    @staticmethod
    def enforced_questions(policy: Policy, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
        if policy.replies:
            yield from enforced_in(policy.replies, REPLY, cutoffs)

    @staticmethod
    def feedback(violations: Sequence[Violation], turn: Turn, policy: Policy, *, again: bool = False) -> str:
        return f"{describe_block(violations, turn)}\n{_WAYS_ON}"

    def __init__(self, proposal: Proposal, subjects: Sequence[Subject]) -> None:
        assert proposal.policy.replies is not None
        self._apply(proposal, [AppliedRules(proposal, proposal.policy.replies, None, tuned_as=REPLY)])

    def described(self) -> Proposed:
        """The judge sees the calls too, since "I am refunding it now" is true beside one."""
        calls, facts = self._proposal.turn.calls, self._shown[0].facts_line()
        return Proposed(self._proposal.turn.text, calls, [facts])
