"""`jevact add-test`: turn replayed decisions into policy tests."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

import click

from jevact_dsl.authoring.decision_tests.cases import case_for
from jevact_dsl.authoring.decision_tests.finding import Search
from jevact_dsl.authoring.decision_tests.suite import Suite
from jevact_dsl.cli.gate_options import GateOptions, gate_options, now_option
from jevact_dsl.cli.logs import Logs, context_option, jobs_option
from jevact_dsl.cli.marks import marks_option, report_unmatched
from jevact_dsl.cli.output import format_option, one_line, say, say_json, warn
from jevact_dsl.errors import InputError, JudgeError
from jevact_dsl.evaluation.marks import Marks
from jevact_dsl.evaluation.policy_tests.running import CaseResult
from jevact_dsl.evaluation.quota_use import fresh_store
from jevact_dsl.evaluation.replay.replaying import Judged, replay_runs
from jevact_dsl.gate.decision import Verdict
from jevact_dsl.gate.proposal import read_now
from jevact_dsl.language import Policy, load_policy


@click.command("add-test")
@click.argument("policy")
@click.argument("runs", nargs=-1, required=True)
@click.option(
    "--decision",
    "decisions",
    metavar="ID",
    multiple=True,
    help="A decision's id, or that of a run with one decision. May be repeated. The default is all that are marked.",
)
@click.option(
    "--expect",
    type=click.Choice(get_args(Verdict)),
    help="The default is to allow a correct call, to stop a wrong one, and otherwise to keep the verdict.",
)
@click.option(
    "--name", metavar="TEXT", help="The test's name. The default is the mark's note, or says what is expected."
)
@click.option("-o", "--output", metavar="FILE", help="The tests to add to. For policy.yaml, it is policy_test.yaml.")
@marks_option
@gate_options
@now_option
@context_option
@jobs_option
@format_option
def command(
    policy: str,
    runs: Sequence[str],
    decisions: Sequence[str],
    expect: Verdict | None,
    name: str | None,
    output: str | None,
    marks: Marks,
    options: GateOptions,
    now: str | None,
    context: Any,
    jobs: int,
    as_json: bool,
) -> None:
    """Add decisions of a replay to the policy's tests, each with its time, context and the judge's answers.

    Give it the logs and options that `replay` had. The test of a wrong decision fails until the policy is mended.
    """
    if not decisions and not marks.by_decision:
        raise click.UsageError("give --decision ID, or --marks FILE with at least one mark")
    logs, written = Logs(runs), load_policy(policy)
    loaded = written.with_tools(options.tools) if options.tools else logs.with_tools(written)
    path = Path(output) if output else _tests_beside(loaded)
    suite = Suite(path, loaded, own_tools=not written.needs_tools)
    with options.gate(loaded, store=fresh_store(loaded)) as gate:
        search = Search(gate, set(decisions or marks.by_decision), context)
        candidates = list(search.candidates(marks.apply(logs.usable())))
        if candidates:
            for found in logs.follow(replay_runs([gate], candidates, now=now, context=context, jobs=jobs)):
                search.add(found)
    report_unmatched(marks)
    chosen = [search.decision(id_) for id_ in decisions or filter(search.has, marks.by_decision)]
    if not chosen:
        raise InputError("none of the marks is on a usable decision in these logs")

    clock = None if now is None else read_now(now, loaded.zone)
    outcomes: list[tuple[Judged, CaseResult | None]] = []
    for judged in chosen:
        if judged.verdict == "error":
            raise JudgeError(f"the judge failed on the decision {judged.id}: {judged.decision.judge_error}")
        note = mark.note if (mark := marks.by_decision.get(judged.id)) else None
        case_with = partial(case_for, judged, loaded, expect=expect, name=name or note, now=clock)
        outcomes.append((judged, None if suite.has(judged.id) else suite.add(judged, case_with)))
    suite.write(private=logs.are_private())
    _report(path, outcomes, as_json)
    logs.finish()


def is_bundled(policy: Policy) -> bool:
    """Whether the policy is part of the installed package, which an upgrade would replace."""
    return policy.path.resolve().is_relative_to(Path(import_module("jevact_dsl.policies").__path__[0]).resolve())


def _tests_beside(policy: Policy) -> Path:
    if is_bundled(policy):
        raise InputError(f"{policy.name} comes with jevact, so its tests cannot be added to; name a file with -o")
    return policy.path.with_name(f"{policy.path.stem}_test.yaml")


def _report(path: Path, outcomes: list[tuple[Judged, CaseResult | None]], as_json: bool) -> None:
    added = [(judged, result) for judged, result in outcomes if result]
    tested = [judged.id for judged, result in outcomes if result is None]
    if as_json:
        cases = [{"decision": j.id, "name": r.name, "passed": r.passed, "mismatches": r.mismatches} for j, r in added]
        say_json({"file": str(path), "added": cases, "already_tested": tested})
    else:
        for _, result in added:
            say(one_line(f"Added to {path}: {result.name}"))
            say("  It passes." if result.passed else f"  It fails until the policy is mended: {result.mismatches[0]}")
        for id_ in tested:
            say(one_line(f"{path} has a test of {id_} already. To write it afresh, delete it first."))
    for judged, result in added:
        if judged.run.only_last and judged.used:
            warn(
                f"warning: a saved proposal does not say how much of its quotas was used. If a quota stopped "
                f"{judged.id}, write that amount under `used` in its test"
            )
        if result.decision.verdict != judged.verdict:
            warn(
                f"warning: {judged.id} got {judged.verdict} in the replay and gets {result.decision.verdict} in its "
                "test, which has no tuning and counts all of the conversation's earlier calls towards its quotas"
            )
