"""`jevact tune`: fit a policy to one judge, from logs."""

from collections.abc import Sequence
from typing import Any

import click

from jevact_dsl.cli.gate_options import GateOptions, now_option, tools_option
from jevact_dsl.cli.judge_options import engine_option, record_option, reviewer_option
from jevact_dsl.cli.logs import Logs, context_option, jobs_option, sample_option, seed_option
from jevact_dsl.cli.marks import marks_option, report_unmatched
from jevact_dsl.cli.output import format_option, say, say_json
from jevact_dsl.cli.tune_output import print_tuned
from jevact_dsl.conversation import Tool
from jevact_dsl.evaluation.marks import Marks
from jevact_dsl.evaluation.quota_use import fresh_store
from jevact_dsl.evaluation.replay.replaying import replay_runs
from jevact_dsl.evaluation.tuning import ADVICE_BUDGET, BUDGET, MIN_CASES, tune_on
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import load_policy


def _read_budget(text: str) -> float:
    try:
        budget = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        budget = 0
    if not 0 < budget < 1:
        raise click.BadParameter(f"{text!r} is not a share above 0 and below 1; write it like 2% or 0.02")
    return budget


@click.command("tune")
@click.argument("policy")
@click.argument("runs", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", required=True, help="The tuning file to write.")
@engine_option
@reviewer_option
@record_option
@tools_option
@now_option
@context_option
@marks_option
@click.option(
    "--budget",
    metavar="SHARE",
    default=f"{BUDGET:.0%}",
    show_default=True,
    callback=lambda _context, _parameter, text: _read_budget(text),
    help="With labels, the share of correct writes that the judge may block.",
)
@click.option(
    "--advice-budget",
    metavar="SHARE",
    default=f"{ADVICE_BUDGET:.0%}",
    show_default=True,
    callback=lambda _context, _parameter, text: _read_budget(text),
    help="With labels, the share of correct writes that the second opinion may advise against.",
)
@click.option(
    "--min-cases",
    type=click.IntRange(min=1),
    default=MIN_CASES,
    show_default=True,
    metavar="N",
    help="The fewest calls of a tool, or hand-offs, from which anything is dropped.",
)
@sample_option
@seed_option
@jobs_option
@format_option
def command(
    policy: str,
    runs: Sequence[str],
    output: str,
    engine: str | None,
    reviewer: str | None,
    record: str | None,
    tools: dict[str, Tool] | None,
    now: str | None,
    context: Any,
    marks: Marks,
    budget: float,
    advice_budget: float,
    min_cases: int,
    sample: int | None,
    seed: int,
    jobs: int,
    as_json: bool,
) -> None:
    """Find the questions and steps that one judge should not be asked and, with labels, its thresholds.

    The policy stays as it is. Apply the result with --tuning FILE, or as `tuning:` in the engine's profile.
    """
    logs, loaded = Logs(runs, sample, seed), load_policy(policy, tools)
    logs.check_outputs([(output, "# Written by `jevact tune`.")], record)
    loaded = logs.with_tools(loaded)
    options = GateOptions(engine, reviewer, record=record)
    # The empty tuning takes the place of a profile's, which may be the very file that is yet to be written.
    with options.gate(loaded, tuning=Tuning(), store=fresh_store(loaded)) as gate:
        marked = marks.apply(logs.runs)
        replayed = logs.follow(replay_runs([gate], marked, now=now, context=context, jobs=jobs, ask_everything=True))
        tuned = tune_on(gate, replayed, budget=budget, advice_budget=advice_budget, min_cases=min_cases, seed=seed)
    tuned.write(output)
    if as_json:
        say_json({**tuned.to_dict(), "marks": marks.to_dict(), "problems": logs.problems_as_dicts()})
    else:
        print_tuned(tuned)
        say(f"\nWrote {output}.")
    report_unmatched(marks, is_sample=sample is not None)
    logs.finish(tuned.judge_failures)
