"""`jevact validate`: report every mistake in policies."""

import click

from jevact_dsl.cli.gate_options import tools_option
from jevact_dsl.cli.output import format_option, say, say_json, warn
from jevact_dsl.conversation import Tool
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.language import Diagnostic, Policy, PolicyError, load_policy


@click.command("validate")
@click.argument("policies", metavar="POLICY...", nargs=-1, required=True)
@tools_option
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@format_option
def command(policies: tuple[str, ...], tools: dict[str, Tool] | None, strict: bool, as_json: bool) -> None:
    """Check policies for mistakes.

    A POLICY is a file, its folder, or a bundled name.
    """
    found: list[Diagnostic] = []
    unusable = False
    for name in policies:
        try:
            policy = load_policy(name, tools)
            diagnostics, verdict = policy.warnings, f"valid ({_contents(policy)})"
        except PolicyError as error:
            diagnostics = error.diagnostics
            verdict = counted(sum(diagnostic.severity == "error" for diagnostic in diagnostics), "error")
        except InputError as error:
            warn(f"error: {error}")
            unusable = True
            continue
        found += diagnostics
        if not as_json:
            for diagnostic in diagnostics:
                say(diagnostic.render() + "\n")
            say(f"{name}: {verdict}", bold=True)
    if as_json:
        say_json({"diagnostics": [diagnostic.to_dict() for diagnostic in found]})
    if unusable:
        raise SystemExit(2)
    if any(strict or diagnostic.severity == "error" for diagnostic in found):
        raise SystemExit(1)


def _contents(policy: Policy) -> str:
    counts = {
        "write": len(policy.writes),
        "checked read": len(policy.read_rules),
        "rule": sum(len(rules.rules) for rules in policy.rule_sets),
        "quota": len({(quota.patterns, quota.name) for rules in policy.writes.values() for quota in rules.quotas}),
        "question": len({name for rules in policy.rule_sets for name in rules.questions}),
        "checklist step": len(policy.handoff.spec.checklist) if policy.handoff else 0,
    }
    listed = [counted(count, noun) for noun, count in counts.items() if count]
    if policy.replies:
        listed.append("checks replies")
    if policy.can_hold:
        listed.append("can hold a call")
    if policy.needs_tools:
        listed.append("takes its tools at run time")
    return ", ".join(listed) or "no rules"
