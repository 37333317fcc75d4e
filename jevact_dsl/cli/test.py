"""`jevact test`: run a policy's tests."""

from typing import TYPE_CHECKING

import click

from jevact_dsl.cli.gate_options import tools_option
from jevact_dsl.cli.output import format_option, one_line, say, say_json, warn

if TYPE_CHECKING:
    from jevact_dsl.conversation import Tool
    from jevact_dsl.evaluation.policy_tests.running import SuiteResult


@click.command("test")
@click.argument("policy")
@click.argument("files", nargs=-1)
@click.option("--require-coverage", is_flag=True, help="Fail unless each rule has a case it stops and one it allows.")
@tools_option
@format_option
def command(
    policy: str, files: tuple[str, ...], tools: "dict[str, Tool] | None", require_coverage: bool, as_json: bool
) -> None:
    """Run a policy's tests, with rule coverage.

    Without FILES, it runs every *_test.yaml beside POLICY. The judge's answers are scripted, so no model is needed.
    """
    from jevact_dsl.evaluation.policy_tests.running import run_tests
    from jevact_dsl.language import load_policy

    loaded = load_policy(policy, tools)
    result = run_tests(loaded, files or None)
    if as_json:
        say_json(result.to_dict())
    elif result.cases:
        _print(result)
    if not result.cases:
        warn(
            f"error: there are no tests; write some in {files[0] if files else loaded.path.parent / 'policy_test.yaml'}"
        )
    elif require_coverage and result.gaps:
        warn("error: coverage is required, and has gaps")
    if not result.passed or (require_coverage and result.gaps):
        raise click.exceptions.Exit(1)


def _print(result: "SuiteResult") -> None:
    from jevact_dsl.cli.decision_view import print_decision, print_explanation

    for case in result.failures:
        say(f"FAIL {case.file}:{case.line}: {one_line(case.name)}", fg="red", bold=True)
        for mismatch in case.mismatches:
            say(f"  {mismatch}")
        say()
        print_explanation(case.decision)
        print_decision(case.decision)
        say()
    for gap in result.gaps:
        lacks = " or ".join(
            verb for verb, cases in ((f"{gap.on_fail}s", gap.blocks), ("allows", gap.allows)) if not cases
        )
        tools = f" on {', '.join(gap.tools)}" if gap.tools else ""
        say(one_line(f"not covered: {gap.kind} {gap.name}{tools} has no case that it {lacks}"), fg="yellow")
    counts = [f"{len(result.cases) - len(result.failures)} passed", f"{len(result.failures)} failed"]
    for kind in ("rule", "quota", "step"):
        if entries := [entry for entry in result.coverage if entry.kind == kind]:
            counts.append(f"{sum(entry.is_complete for entry in entries)} of {len(entries)} {kind}s covered")
    say(", ".join(counts), fg="green" if result.passed else "red", bold=True)
