"""A policy's rules, by the tool that they gate. The tool is None for giving up in words."""

from jevact_dsl.language import Policy, Rule, StepSpec


def rules_of(policy: Policy) -> dict[tuple[str | None, str], Rule | StepSpec]:
    """Each rule and checklist step that can block, by tool and name."""
    handoff = policy.spec.handoff
    found: dict[tuple[str | None, str], Rule | StepSpec] = {}
    for tool, rules in policy.rules_by_tool.items():
        if tool is not None or (handoff and handoff.give_up_keywords):
            found |= {(tool, rule.name): rule for rule in rules.rules}
            if handoff and tool not in policy.writes:
                found |= {(tool, step.id): step for step in handoff.checklist}
    return found
