"""The read check: a look-up must meet its tool's rules, if the policy gives it any."""

from collections.abc import Iterator, Sequence
from typing import Literal

from jevact_dsl.conversation import Turn
from jevact_dsl.gate.checks.base import Subject
from jevact_dsl.gate.checks.ruled import RuledCheck
from jevact_dsl.gate.checks.rules import AppliedRules, enforced_in
from jevact_dsl.gate.decision import Violation
from jevact_dsl.gate.feedback import describe_block, way_on
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Scope
from jevact_dsl.language import Policy


class ReadCheck(RuledCheck):
    """Checks the calls of those reads that have rules."""

    name = "read"
    title = "reads"

    @staticmethod
    def gates(policy: Policy, turn: Turn) -> Sequence[Subject]:
        return [call for call in turn.calls if call.name in policy.read_rules and call.name in policy.tools]

    @staticmethod
    def setting_that_gates_text(policy: Policy) -> str | None:
        return None

    @staticmethod
    def when_budget_is_spent(policy: Policy) -> Literal["refuse", "release"]:
        return "refuse"

    @staticmethod
    def enforced_questions(policy: Policy, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
        for tool, rules in policy.read_rules.items():
            yield from enforced_in(rules, tool, cutoffs)

    @staticmethod
    def feedback(violations: Sequence[Violation], turn: Turn, policy: Policy, *, again: bool = False) -> str:
        return f"{describe_block(violations, turn)}\n{way_on(again=again)}"

    def __init__(self, proposal: Proposal, subjects: Sequence[Subject]) -> None:
        rules, calls = proposal.policy.read_rules, self.gates(proposal.policy, proposal.turn)
        self._apply(proposal, [AppliedRules(proposal, rules[call.name], call) for call in calls if call])
