"""Cuts a compiled policy down to what recorded runs can show to be right or wrong."""

from collections.abc import Sequence
from dataclasses import replace

from jevact_dsl.gate.proposal import ContextReader
from jevact_dsl.language import Policy, RuleSet
from jevact_dsl.logs.runs import Run


def for_logs(policy: Policy, runs: Sequence[Run]) -> Policy:
    """The policy without its quotas, and without the rules that read a part of `context` that some run lacks.

    The logs may be a sample, so their totals say nothing of a quota. And they were made before the model named the
    fields of `context`.
    """
    reader = ContextReader(policy)
    lacking = {name for run in runs for name in reader.read(run.context)[1]}

    def cut(rules: RuleSet) -> RuleSet:
        kept = tuple(rule for rule in rules.rules if not rule.context_fields & lacking)
        return replace(rules, rules=kept, quotas=(), context_fields=rules.context_fields - lacking)

    if handoff := policy.handoff:
        tools = {tool: replace(each, rules=cut(each.rules)) for tool, each in handoff.tools.items()}
        text = replace(handoff.text, rules=cut(handoff.text.rules))
        handoff = replace(handoff, tools=tools, text=text)
    return replace(
        policy,
        writes={tool: cut(rules) for tool, rules in policy.writes.items()},
        read_rules={tool: cut(rules) for tool, rules in policy.read_rules.items()},
        replies=cut(policy.replies) if policy.replies else None,
        handoff=handoff,
    )
