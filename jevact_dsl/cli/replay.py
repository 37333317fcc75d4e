"""`jevact replay`: what a policy would have blocked in recorded runs."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from jevact_dsl.cli.gate_options import GateOptions, gate_options, now_option
from jevact_dsl.cli.logs import Logs, jobs_option, sample_option, seed_option
from jevact_dsl.cli.marks import marks_option, report_unmatched
from jevact_dsl.cli.output import format_option, say_json
from jevact_dsl.cli.replay_output import print_findings, settings_of
from jevact_dsl.evaluation.marks import Marks
from jevact_dsl.evaluation.replay.findings import Findings, NamedGate
from jevact_dsl.evaluation.replay.replaying import Replayed, replay_runs
from jevact_dsl.files import StagedFiles
from jevact_dsl.language import load_policy


@click.command("replay")
@click.argument("policy")
@click.argument("runs", nargs=-1, required=True)
@gate_options
@now_option
@marks_option
@click.option("--decisions", metavar="FILE", help="Write a JSON line for each gated call or text; - prints them alone.")
@click.option("--report", metavar="FILE", help="Write an HTML page with each block in its conversation.")
@click.option("--against", metavar="POLICY", help="List the verdicts that differ from this earlier policy's.")
@click.option("--compare", metavar="ENGINE", multiple=True, help="Compare --engine with this one. May be repeated.")
@sample_option
@seed_option
@jobs_option
@format_option
def command(
    policy: str,
    runs: Sequence[str],
    options: GateOptions,
    now: str | None,
    marks: Marks,
    decisions: str | None,
    report: str | None,
    against: str | None,
    compare: Sequence[str],
    sample: int | None,
    seed: int,
    jobs: int,
    as_json: bool,
) -> None:
    """Check every proposal in recorded runs, each with the history as it was recorded.

    RUNS are files, folders or - for standard input. The exit code is 0 whatever is blocked, 2 if some run could not be
    used, and 3 if the judge failed.
    """
    logs = Logs(runs, sample, seed)
    logs.check_outputs(
        [(None if decisions == "-" else decisions, '{"version": 1, "run": '), (report, "<!doctype html>\n<!-- jevact")],
        options.record,
    )
    with ExitStack() as stack:
        findings = _findings(stack, policy, options, against, compare, for_report=report is not None)
        files = stack.enter_context(StagedFiles())
        replayed = replay_runs(findings.gates, marks.apply(logs.runs), now=now, jobs=jobs)
        for found in logs.follow(replayed):
            findings.add(found)
            if decisions == "-":
                click.echo(_decision_lines(found), nl=False)
            elif decisions:
                files.write(decisions, _decision_lines(found))
    settings = settings_of(findings.tally, options, now, sample, seed)
    if report:
        from jevact_dsl.evaluation.report.page import write_report

        write_report(report, findings, settings=settings, problems=logs.problems)
    if decisions != "-" and as_json:
        say_json({**findings.to_dict(), "marks": marks.to_dict(), "problems": logs.problems_as_dicts()})
    elif decisions != "-":
        print_findings(findings, settings)
    report_unmatched(marks, is_sample=sample is not None)
    logs.finish(findings.judge_failures)


def _decision_lines(found: Replayed) -> str:
    return "".join(json.dumps(judged.to_dict()) + "\n" for judged in found.by_gate[0])


def _findings(
    stack: ExitStack, policy: str, options: GateOptions, against: str | None, compare: Sequence[str], for_report: bool
) -> Findings:
    def open_gate(options: GateOptions) -> NamedGate:
        gate = stack.enter_context(options.gate(policy))
        return options.engine or gate.judge.name, gate

    earlier = load_policy(against, tools=options.tools) if against else None
    if earlier and not options.record:
        # Both policies get the same answer to the same question, so that only the edit can change a verdict.
        folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        options = replace(options, record=str(Path(folder, "answers.jsonl")))
    main = open_gate(options)
    return Findings(
        main,
        rivals=[
            open_gate(replace(options, engine=engine, reviewer=None, tuning=None, record=None)) for engine in compare
        ],
        against=(against, main[1].with_policy(earlier)) if against and earlier else None,
        for_report=for_report,
    )
