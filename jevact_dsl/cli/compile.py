"""`jevact compile`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from jevact_dsl import limits
from jevact_dsl.authoring.compiler.compilation import Compilation
from jevact_dsl.authoring.compiler.dialogue import Dialogue, Prices
from jevact_dsl.authoring.compiler.file_model import FileModel
from jevact_dsl.authoring.compiler.model import Model
from jevact_dsl.authoring.compiler.output_folder import OutputFolder
from jevact_dsl.cli.compile_output import file_pair, print_report, print_usage, print_waiting
from jevact_dsl.cli.gate_options import now_option
from jevact_dsl.cli.logs import Logs, tool_files_option
from jevact_dsl.cli.output import format_option, say, say_json, warn
from jevact_dsl.cli.tune_output import print_tuned
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.files import user_path
from jevact_dsl.judge.engine import install_command, missing_modules
from jevact_dsl.judge.llm.servers import PROVIDERS
from jevact_dsl.judge.registry import configured_engine

_LLMS = "anthropic:MODEL, gemini:MODEL, bedrock:MODEL, openai:MODEL or files:DIR"
# As shares of the price of input. These are Anthropic's, for the five-minute cache that jevact uses.
_CACHE_READ, _CACHE_WRITE = 0.1, 1.25


def _read_price(text: str) -> float:
    if not 0 <= (price := float(text)) < 1e6:
        raise ValueError(f"{text} is not a price")
    return price


@click.command("compile")
@click.argument("prose")
@tool_files_option
@click.option("--logs", multiple=True, metavar="RUNS", help="Recorded runs. The model sees excerpts. May be repeated.")
@click.option("--llm", required=True, metavar="LLM", help=f"{_LLMS}.")
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder.")
@now_option
@click.option(
    "--engine", metavar="NAME", help="With --logs, also tune the policy for this judge. Also read from JEVACT_ENGINE."
)
@click.option("--wait", is_flag=True, help="With files:DIR, wait for the answers instead of stopping.")
@click.option("--repairs", type=click.IntRange(0, 10), default=3, show_default=True, help="Retries of one answer.")
@click.option("--jobs", type=click.IntRange(1, 64), default=8, show_default=True, help="Requests at a time.")
@click.option(
    "--price",
    nargs=2,
    type=_read_price,
    metavar="IN OUT",
    help="The model's price for a million tokens in and out, to show the cost.",
)
@click.option(
    "--cache-price",
    nargs=2,
    type=_read_price,
    metavar="READ WRITE",
    help=f"The same for tokens read from the provider's cache, and written to it. [default: {_CACHE_READ} and "
    f"{_CACHE_WRITE} times IN]",
)
@click.option("--force", is_flag=True, help="Overwrite files that have been edited.")
@format_option
def command(
    prose: str,
    tool_files: tuple[str, ...],
    logs: tuple[str, ...],
    llm: str,
    output: Path,
    now: str | None,
    engine: str | None,
    wait: bool,
    repairs: int,
    jobs: int,
    price: tuple[float, float] | None,
    cache_price: tuple[float, float] | None,
    force: bool,
    as_json: bool,
) -> None:
    """Have a model turn a written policy into a policy file, with tests and a coverage report.

    Answers are kept, so running the same command again resumes it. Exits with 3 if the model failed or has prompts left
    to answer, with 2 if part of the logs is unusable, and with 1 if a test fails.
    """
    if engine and not logs:
        raise InputError("--engine tunes the policy on logs; add --logs")
    if cache_price and not price:
        raise InputError("--cache-price is part of the cost; add --price")
    engine = engine or (configured_engine() if logs else None)
    folder = OutputFolder(output, force=force)
    logged = Logs(logs, limits.COMPILE_RUNS)
    with logged.tool_files(tool_files) as schemas:
        compilation = Compilation.of(prose, schemas, folder, now)
    for name, tool in compilation.checks.tools.items():
        if tool.fault:
            warn(f"warning: {name}: {tool.fault}; until that is corrected it can only be a read")
    model = _model(llm, folder.cache, jobs, wait, private=logged.are_private())
    runs = list(logged.usable())
    if logs and not runs:
        raise InputError("the logs hold no usable run")
    excerpts = f", with excerpts of {counted(len(runs), 'logged run')}," if runs else ""
    warn(f"The prose and the tool schemas{excerpts} go to {model.destination}.")

    dialogue = Dialogue(model, repairs, warn, _prices(*price, cache_price) if price else None)
    compiled = compilation.ask(dialogue, runs)
    report = compilation.write(compiled, runs)
    if not as_json:
        print_waiting(compiled.waiting)
        if report:
            print_report(report)
        if report and "all" in report.policy.scopes:
            say("Its questions need an --engine that reads the whole conversation; --engine none runs its code rules.")
        print_usage(dialogue.usage)
    outcome: dict[str, Any] = {
        "status": "waiting" if compiled.waiting else "failed" if compiled.failures else "done",
        "waiting": [{"prompt": str(files.prompt), "answer": str(files.answer)} for files in compiled.waiting],
        "failures": compiled.failures,
        "usage": asdict(dialogue.usage),
        **(report.to_dict() if report else {}),
    }
    judge_failures = 0
    if report and engine and not compiled.failures:
        tuned, file = compilation.tune(report.policy, engine, runs, warn)
        judge_failures = tuned.judge_failures
        outcome["tuning"] = {"file": str(file), **tuned.to_dict()}
        if not as_json:
            say()
            print_tuned(tuned)
            say(f"Wrote {file}. Apply it with --tuning.")
    if as_json:
        say_json(outcome)

    for name, cause in compiled.failures.items():
        warn(f"error: {name}: {cause}")
    if compiled.failures:
        state = "The policy blocks every call of a tool that has no usable rules" if report else "Nothing was written"
        warn(f"{state}. The usable answers are kept. To retry the rest, {model.retry_advice}.")
    if outcome["status"] != "done":
        raise SystemExit(3)
    logged.finish(judge_failures)
    raise SystemExit(1 if report and report.tests.failures else 0)


def _prices(tokens_in: float, tokens_out: float, cache: tuple[float, float] | None) -> Prices:
    read, write = cache or (_CACHE_READ * tokens_in, _CACHE_WRITE * tokens_in)
    return Prices(tokens_in, tokens_out, read, write)


def _model(llm: str, cache: Path, jobs: int, wait: bool, *, private: bool) -> Model:
    kind, _, name = llm.partition(":")
    if kind == "files" and name:
        return FileModel(user_path(name), (lambda files: warn(file_pair(files))) if wait else None, private=private)
    if kind not in PROVIDERS or not name:
        raise InputError(f"--llm takes {_LLMS}, not {llm!r}")
    if missing := missing_modules(PROVIDERS[kind].needs):
        raise InputError(f"--llm {kind}: needs {', '.join(missing)}: {install_command(kind)}")
    from jevact_dsl.authoring.compiler.chat_model import ChatModel

    return ChatModel(PROVIDERS[kind], name, cache, jobs)
