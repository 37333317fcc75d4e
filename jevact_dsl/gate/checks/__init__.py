"""The kinds of check. `CHECKS` is the one table of what is gated; docs/architecture.md says how to add to it."""

from collections.abc import Iterator

from jevact_dsl.conversation import Turn
from jevact_dsl.gate.checks.base import JUDGE_FAILED, STORE_FAILED, Check, CheckResults
from jevact_dsl.gate.checks.end_of_turn import EndOfTurnCheck
from jevact_dsl.gate.checks.handoff import HandoffCheck
from jevact_dsl.gate.checks.read import ReadCheck
from jevact_dsl.gate.checks.reply import ReplyCheck
from jevact_dsl.gate.checks.write import WriteCheck
from jevact_dsl.gate.decision import CheckName
from jevact_dsl.gate.proposal import Only, Proposal, is_covered
from jevact_dsl.language import Policy

__all__ = ["CHECKS", "JUDGE_FAILED", "STORE_FAILED", "Check", "CheckResults", "checks_for", "may_be_gated"]

CHECKS: dict[CheckName, type[Check]] = {
    kind.name: kind for kind in (WriteCheck, ReadCheck, ReplyCheck, HandoffCheck, EndOfTurnCheck)
}
"""In the order in which they run. The first that blocks ends the check."""


def checks_for(proposal: Proposal) -> Iterator[Check]:
    policy, turn, only = proposal.policy, proposal.turn, proposal.options.only
    for kind in CHECKS.values():
        subjects = kind.gates(policy, turn)
        if only is not None:
            subjects = [part for part in subjects if is_covered(part, only)]
        if subjects and not (check := kind(proposal, subjects)).is_exempt:
            yield check


def may_be_gated(policy: Policy, turn: Turn, only: Only = None) -> bool:
    """False for a call or a text that no check applies to, whatever came before it."""
    return any(is_covered(part, only) for kind in CHECKS.values() for part in kind.gates(policy, turn))
