"""Cuts a compiled policy down to what recorded runs can show to be right or wrong."""

import re
from collections.abc import Sequence
from dataclasses import replace

from jevact_dsl.gate.proposal import ContextReader
from jevact_dsl.language import Policy, RuleSet, RulesSpec
from jevact_dsl.logs.runs import Run


def for_logs(policy: Policy, runs: Sequence[Run]) -> Policy:
    """The policy without its quotas, and without the rules that read a part of `context` that some run lacks.

    The logs may be a sample, so their totals say nothing of a quota. And they were made before the model named the
    fields of `context`.
    """
    reader = ContextReader(policy)
    lacking = {name for run in runs for name in reader.read(run.context)[1]}

    def cut(rules: RuleSet, written: RulesSpec) -> RuleSet:
        kept = rules.rules
        if rules.context_fields & lacking:
            names = _names_that_read_context(policy, rules, written)
            kept = tuple(rule for rule in kept if not names & _words(rule.require.text))
        return replace(rules, rules=kept, quotas=(), context_fields=rules.context_fields - lacking)

    spec, handoff = policy.spec, policy.handoff
    if handoff:
        tools = {tool: replace(each, rules=cut(each.rules, handoff.spec)) for tool, each in handoff.tools.items()}
        text = replace(handoff.text, rules=cut(handoff.text.rules, handoff.spec))
        handoff = replace(handoff, tools=tools, text=text)
    return replace(
        policy,
        writes={tool: cut(rules, spec.writes[tool]) for tool, rules in policy.writes.items()},
        read_rules={tool: cut(rules, spec.reads[tool]) for tool, rules in policy.read_rules.items()},
        replies=cut(policy.replies, spec.replies) if policy.replies and spec.replies else None,
        handoff=handoff,
    )


def _names_that_read_context(policy: Policy, rules: RuleSet, written: RulesSpec) -> set[str]:
    bodies = {name.partition("(")[0].strip(): body for name, body in policy.spec.define.items()}
    bodies |= written.derive
    bodies |= {name: " ".join(re.findall(r"\{.*?\}", question.ask)) for name, question in rules.questions.items()}
    names = {"context"}
    while more := {name for name, body in bodies.items() if names & _words(body)} - names:
        names |= more
    return names


def _words(expression: str) -> set[str]:
    """The names in it, apart from those of fields."""
    return set(re.findall(r"(?<![\w.])\w+", expression))
