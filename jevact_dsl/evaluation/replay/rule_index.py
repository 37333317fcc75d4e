"""A policy's rules, by the tool that they gate. That is None for giving up in words, and `REPLY` for replies."""

from jevact_dsl.language import Policy, Quota, Rule, StepSpec


def rules_of(policy: Policy) -> dict[tuple[str | None, str], Rule | Quota | StepSpec]:
    """Each rule, quota and checklist step that can stop a proposal, by tool and name."""
    handoff = policy.handoff
    found: dict[tuple[str | None, str], Rule | Quota | StepSpec] = {}
    for tool, rules in policy.rules_by_tool.items():
        if tool is not None or (handoff and handoff.spec.give_up_keywords):
            found |= {(tool, rule.name): rule for rule in rules.rules}
            found |= {(tool, quota.name): quota for quota in rules.quotas}
            if handoff and (tool is None or tool in handoff.tools):
                found |= {(tool, step.id): step for step in handoff.spec.checklist}
    return found
