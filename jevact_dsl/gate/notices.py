"""What the user is told in place of a proposal that was refused or held."""

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.decision import Hold, Violation
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.language import REPLY, Frame


def notice_for(failure: Violation | Hold, proposal: Proposal) -> str:
    policy, situation = proposal.policy, proposal.situation
    call = None if failure.call is None else proposal.turn.calls[failure.call]
    reason = _authors_reason(failure, call, proposal)
    notice, hold_id = (policy.holding, failure.id) if isinstance(failure, Hold) else (policy.refusal, "")
    return notice.fill(situation, tool=failure.tool, rule=failure.rule, reason=reason, hold_id=hold_id, call=call)


def _authors_reason(failure: Violation | Hold, call: ToolCall | None, proposal: Proposal) -> str | None:
    """The gate's own messages are for the agent and the operator, and may quote the policy or name a host."""
    rules = proposal.policy.rules_by_tool.get(failure.tool or REPLY)
    if rules is None:
        return None
    templates = [quota.message for quota in rules.quotas if quota.name == failure.rule]
    for rule in rules.rules:
        if rule.name == failure.rule:
            templates += [rule.message, *rule.question_messages.values()]
    frame = Frame(proposal.situation, call, rules.pending_counted)
    written = (template.fill(frame) for template in templates if template)
    return next((text for text in written if failure.message.startswith(text)), None)
