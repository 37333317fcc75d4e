"""`jevact compile`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevact_dsl import limits
from jevact_dsl.cli.gate_options import now_option
from jevact_dsl.cli.output import format_option, say, say_json, warn
from jevact_dsl.errors import InputError
from jevact_dsl.judge import install_command

if TYPE_CHECKING:
    from jevact_dsl.compiler.dialogue import Usage
    from jevact_dsl.compiler.model import Model, Unanswered
    from jevact_dsl.compiler.report import Report
    from jevact_dsl.evaluation.runs import Run


@click.command("compile")
@click.argument("prose")
@click.option("--tools", required=True, metavar="FILE", help="OpenAI, Anthropic or MCP tool schemas.")
@click.option("--logs", multiple=True, metavar="RUNS", help="Recorded runs. The model sees excerpts. May be repeated.")
@click.option("--llm", required=True, metavar="LLM", help="openai:MODEL (at OPENAI_BASE_URL, if set) or files:DIR.")
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder.")
@now_option
@click.option("--engine", metavar="NAME", help="With --logs, also tune the policy for this judge.")
@click.option("--wait", is_flag=True, help="With files:DIR, wait for the answers instead of stopping.")
@click.option("--repairs", type=click.IntRange(0, 10), default=3, show_default=True, help="Retries of one answer.")
@click.option("--jobs", type=click.IntRange(1, 64), default=8, show_default=True, help="Requests at a time.")
@click.option(
    "--price",
    nargs=2,
    type=click.FloatRange(0, 1e6),
    metavar="IN OUT",
    help="The model's price for a million tokens in and out, to show the cost.",
)
@click.option("--force", is_flag=True, help="Overwrite files that have been edited.")
@format_option
def command(
    prose: str,
    tools: str,
    logs: tuple[str, ...],
    llm: str,
    output: Path,
    now: str | None,
    engine: str | None,
    wait: bool,
    repairs: int,
    jobs: int,
    price: tuple[float, float] | None,
    force: bool,
    as_json: bool,
) -> None:
    """Have a model turn a written policy into a policy file, with tests and a coverage report.

    Answers are kept, so running the same command again resumes it. Exits with 3 if the model failed or has prompts left
    to answer, with 2 if part of the logs is unusable, and with 1 if a test fails.
    """
    from jevact_dsl.compiler.compilation import Compilation
    from jevact_dsl.compiler.dialogue import Dialogue
    from jevact_dsl.compiler.output_folder import OutputFolder

    if engine and not logs:
        raise InputError("--engine tunes the policy on logs; add --logs")
    folder = OutputFolder(output, force=force)
    compilation = Compilation.of(prose, tools, folder, now)
    model = _model(llm, folder.cache, jobs, wait)
    runs, bad_runs = _read_logs(logs)
    excerpts = f", and excerpts of {len(runs):,} logged runs" if runs else ""
    warn(f"The prose, the tool schemas{excerpts} go to {model.destination}.")

    dialogue = Dialogue(model, repairs, warn)
    compiled = compilation.ask(dialogue, runs)
    report = compilation.write(compiled, runs) if compiled.parts else None
    usage = _usage(dialogue.usage, price)
    if as_json:
        waiting = [{"prompt": str(files.prompt), "answer": str(files.answer)} for files in compiled.waiting]
        status = "waiting" if waiting else "failed" if compiled.failures else "done"
        outcome = {"status": status, "waiting": waiting, "failures": compiled.failures, "usage": usage}
        say_json(outcome | (report.to_dict() if report else {}))
    else:
        _say_waiting(compiled.waiting)
        if report:
            _say_report(report)
        _say_usage(usage)
    for name, cause in compiled.failures.items():
        warn(f"error: {name}: {cause}")
    if compiled.failures:
        warn(
            f"The finished parts are kept, and a write that failed is blocked outright. To retry, {model.retry_advice}."
        )
    if bad_runs:
        warn(f"error: the compile leaves out the logs' unusable parts ({bad_runs})")
    failed_tests = bool(report and report.tests.failures)
    raise SystemExit(3 if compiled.failures or compiled.waiting else 2 if bad_runs else int(failed_tests))


def _model(llm: str, cache: Path, jobs: int, wait: bool) -> "Model":
    kind, _, name = llm.partition(":")
    if kind == "files" and name:
        from jevact_dsl.compiler.file_model import FileModel

        return FileModel(Path(name).expanduser(), (lambda files: warn(_pair(files))) if wait else None)
    if kind != "openai" or not name:
        raise InputError(f"--llm takes openai:MODEL or files:DIR, not {llm!r}")
    try:
        from jevact_dsl.compiler.openai_model import OpenAIModel
    except ModuleNotFoundError as error:
        raise InputError(f"--llm openai: needs the openai package: {install_command('openai')}") from error
    return OpenAIModel(name, cache, jobs)


def _read_logs(paths: tuple[str, ...]) -> "tuple[list[Run], int]":
    from jevact_dsl.evaluation.replay import sample_runs
    from jevact_dsl.evaluation.runs import Run, read_runs

    runs, problems = [], 0
    for found in sample_runs(read_runs(paths), limits.COMPILE_RUNS):
        if isinstance(found, Run):
            runs.append(found)
        else:
            problems += 1
            warn(f"error: {found}")
    if paths and not runs:
        raise InputError("the logs hold no usable run")
    return runs, problems


def _usage(usage: "Usage", price: tuple[float, float] | None) -> dict[str, Any]:
    cost = price and (usage.tokens_in * price[0] + usage.tokens_out * price[1]) / 1e6
    return asdict(usage) | {"cost": cost if cost is None or math.isfinite(cost) else None}


def _pair(files: "Unanswered") -> str:
    return f"prompt: {files.prompt}\nanswer: {files.answer}"


def _say_waiting(waiting: "list[Unanswered]") -> None:
    if waiting:
        say("Give each prompt to a chat model, save its reply as the answer, and run this command again.\n")
    for files in waiting:
        say(f"{_pair(files)}\n")


def _say_report(report: "Report") -> None:
    from jevact_dsl.cli.tables import say_table
    from jevact_dsl.evaluation.tables import Table, counted

    coverage, tests = report.coverage, report.tests
    say(f"Wrote {report.files[0]}. Review it, starting from {report.files[-1]}.")
    rows = [[tool, *map(str, counts.values())] for tool, counts in report.rules.items()]
    say_table(Table(["write", "rules", "questions"], rows))
    if report.effect:
        say_table(report.effect.table())
    say()
    say(f"Never checked: {', '.join(sorted(report.policy.reads)) or 'none'}")
    say(f"Left with no rule: {', '.join(coverage.tools_without_rules) or 'none'}")
    say(f"Before a hand-off: {counted(len(report.steps), 'step')}")
    say(f"Passages that no rule enforces: {len(coverage.unenforced)} of {coverage.passages}")
    say(f"Rules that quote no passage: {sum(map(len, coverage.rules_without_source.values()))}")
    say(f"Tests: {len(tests.cases) - len(tests.failures)} of {len(tests.cases)} pass")
    for name, flaws in report.flaws.items():
        for flaw in flaws:
            warn(f"warning: {name}: {flaw.splitlines()[0]}")


def _say_usage(usage: dict[str, Any]) -> None:
    if usage["prompts"]:
        about = "about " * usage["estimated"]
        cost = "" if usage["cost"] is None else f", at a cost of {about}{usage['cost']:,.2f}"
        say(
            f"Answers: {usage['prompts']} ({usage['repairs']} repairs, {usage['cached']} cached); "
            f"{about}{usage['tokens_in']:,} tokens in and {usage['tokens_out']:,} out{cost}"
        )
