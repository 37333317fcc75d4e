"""The write check: each call that may change something must meet its tool's rules."""

from collections.abc import Iterator, Sequence
from typing import Literal

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.checks.base import CheckResults, Subject
from jevact_dsl.gate.checks.ruled import RuledCheck
from jevact_dsl.gate.checks.rules import AppliedRules, enforced_in
from jevact_dsl.gate.decision import Violation
from jevact_dsl.gate.feedback import describe_block, way_on
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.judging.requests import Answers
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Scope
from jevact_dsl.language import UNREQUESTED_ACTION, Policy, nearest, shorten

_RESEND = "If you are sure that the call is right, you may send it again."


class WriteCheck(RuledCheck):
    """Checks the calls of write tools, and blocks those of tools that the policy does not list."""

    name = "write"
    title = "writes"

    @staticmethod
    def gates(policy: Policy, turn: Turn) -> Sequence[Subject]:
        return [call for call in turn.calls if _is_a_write(call, policy) or _is_unlisted(call, policy)]

    @staticmethod
    def setting_that_gates_text(policy: Policy) -> str | None:
        return None

    @staticmethod
    def when_budget_is_spent(policy: Policy) -> Literal["refuse", "release"]:
        return policy.spec.on_exhausted

    @staticmethod
    def enforced_questions(policy: Policy, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
        for tool, rules in policy.writes.items():
            yield from enforced_in(rules, tool, cutoffs)
        # The writes that this question is put to may be yet to arrive.
        if policy.spec.generic.unrequested_action and policy.needs_tools:
            yield UNREQUESTED_ACTION, "all"

    @staticmethod
    def feedback(violations: Sequence[Violation], turn: Turn, policy: Policy, *, again: bool = False) -> str:
        text = f"{describe_block(violations, turn)}\n{way_on(again=again)}"
        return f"{text} {_RESEND}" if policy.spec.on_exhausted == "release" and not again else text

    def __init__(self, proposal: Proposal, subjects: Sequence[Subject]) -> None:
        policy = proposal.policy
        self._unlisted = [call for call in subjects if call and _is_unlisted(call, policy)]
        calls = [call for call in proposal.turn.calls if _is_a_write(call, policy)]
        writes = [AppliedRules(proposal, policy.writes[call.name], call) for call in calls]
        self._apply(proposal, [write for write in writes if not write.counts_as_a_read])

    @property
    def is_exempt(self) -> bool:
        return not (self._judged or self._unlisted)

    @property
    def _is_blocked_by_code(self) -> bool:
        return bool(self._unlisted) or super()._is_blocked_by_code

    def conclude(self, answers: Answers, results: CheckResults) -> None:
        for call in self._unlisted:
            why = _why_unlisted(call.name, self._proposal.policy)
            results.violations.append(Violation("unlisted", call.name, call.index, "gate", why))
        super().conclude(answers, results)


def _is_a_write(call: ToolCall, policy: Policy) -> bool:
    return call.name in policy.writes and call.name in policy.tools


def _is_unlisted(call: ToolCall, policy: Policy) -> bool:
    """`unlisted: allow` is for tools that have no rules, so it does not cover one that would escape its own."""
    return call.name in policy.misnamed or (policy.spec.unlisted == "block" and not policy.lists(call.name))


def _why_unlisted(tool: str, policy: Policy) -> str:
    shown = shorten(repr(tool), 80)
    if tool in policy.misnamed:
        return (
            f"The tool {shown} looks like the policy's {policy.misnamed[tool]!r} under another name, and would escape "
            "its rules. The policy's author must use the tool's name wherever it is meant, or list it under `reads` "
            "or `writes` if it is another tool."
        )
    if tool in policy.tools:
        return (
            f"The policy does not name the tool {shown}. "
            "Its author must list it under `reads`, `writes` or `handoff.tools`."
        )
    unknown = f"The policy does not know the tool {shown}."
    match = nearest(tool, policy.tools)
    return f"{unknown} Did you mean {match}?" if match else unknown
