"""`jevact replay`: what a policy would have blocked in recorded runs."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from jevact_dsl.cli.gate_options import GateOptions, gate_options, now_option
from jevact_dsl.cli.logs import Logs, context_option, jobs_option, sample_option, seed_option
from jevact_dsl.cli.marks import marks_option, report_unmatched
from jevact_dsl.cli.output import format_option, say_json, warn
from jevact_dsl.cli.replay_output import print_findings, settings_of
from jevact_dsl.evaluation.marks import Marks
from jevact_dsl.evaluation.quota_use import fresh_store
from jevact_dsl.evaluation.replay.findings import Findings, NamedGate
from jevact_dsl.evaluation.replay.listing import Listed, worth_a_look
from jevact_dsl.evaluation.replay.replaying import Replayed, replay_runs
from jevact_dsl.files import STDIN, StagedFiles, write_text
from jevact_dsl.language import Policy, load_policy

_TOOL_FILES = "jevact.tool_files"


class _Command(click.Command):
    """Keeps the names of the `--tools` files for the report, since the option itself gives only what they hold."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[0].get("tools")
        ctx.meta[_TOOL_FILES] = given if isinstance(given, list) else []
        return super().parse_args(ctx, args)


@click.command("replay", cls=_Command)
@click.argument("policy")
@click.argument("runs", nargs=-1, required=True)
@gate_options
@now_option
@context_option
@marks_option
@click.option("--list", "with_list", is_flag=True, help="List each block, hold, advice and miss, with its id.")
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
    context: Any,
    marks: Marks,
    with_list: bool,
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
    private = logs.are_private()
    listed: list[Listed] = []
    with ExitStack() as stack:
        findings = _findings(stack, policy, logs, options, against, compare, for_report=report is not None)
        if sample and any(gate.policy.has_quotas for gate in findings.gates):
            warn("warning: quotas count only the calls in the sample, so they stop less than in the whole logs")
        files = stack.enter_context(StagedFiles(private=private))
        replayed = replay_runs(findings.gates, marks.apply(logs.runs), now=now, context=context, jobs=jobs)
        for found in logs.follow(replayed):
            findings.add(found)
            if with_list:
                listed += worth_a_look(found.by_gate[0])
            if decisions == "-":
                click.echo(_decision_lines(found), nl=False)
            elif decisions:
                files.write(decisions, _decision_lines(found))
    settings = settings_of(findings.tally, options, now, sample, seed)
    if report:
        from jevact_dsl.evaluation.report.page import report_page

        add_test = _add_test_command(policy, findings.tally.policy, runs, options, now, context)
        page = report_page(findings, settings=settings, problems=logs.problems, marks=marks, command=add_test)
        write_text(report, page, private=private)
    if decisions != "-" and as_json:
        listing = {"listed": [each._asdict() for each in listed]} if with_list else {}
        say_json({**findings.to_dict(), **listing, "marks": marks.to_dict(), "problems": logs.problems_as_dicts()})
    elif decisions != "-":
        print_findings(findings, settings, listed)
    report_unmatched(marks, is_sample=sample is not None)
    logs.finish(findings.judge_failures)


def _decision_lines(found: Replayed) -> str:
    return "".join(json.dumps(judged.to_dict()) + "\n" for judged in found.by_gate[0])


def _add_test_command(
    policy: str, loaded: Policy, runs: Sequence[str], options: GateOptions, now: str | None, context: Any
) -> list[str]:
    """With everything that decided a verdict. A pipe cannot be read again, so the user must name the logs."""
    from jevact_dsl.cli.add_test import is_bundled

    settings = [(name, getattr(options, name)) for name in ("engine", "reviewer", "tuning", "record", "arm")]
    settings += [("tools", file) for file in click.get_current_context().meta[_TOOL_FILES]]
    settings += [("now", now), ("context", None if context is None else json.dumps(context))]
    logs = [path if path != STDIN and (Path(path).is_file() or Path(path).is_dir()) else "LOGS" for path in runs]
    given = [word for name, value in settings if value is not None for word in (f"--{name}", value)]
    output = ["-o", f"{loaded.name}_test.yaml"] if is_bundled(loaded) else []
    return ["jevact", "add-test", policy, *logs, *given, *output]


def _findings(
    stack: ExitStack,
    policy: str,
    logs: Logs,
    options: GateOptions,
    against: str | None,
    compare: Sequence[str],
    for_report: bool,
) -> Findings:
    loaded = logs.with_tools(load_policy(policy, options.tools))
    earlier = logs.with_tools(load_policy(against, options.tools)) if against else None
    store = fresh_store(loaded, earlier or loaded)

    def open_gate(options: GateOptions) -> NamedGate:
        gate = stack.enter_context(options.gate(loaded, store=store))
        return options.engine or gate.judge.name, gate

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
