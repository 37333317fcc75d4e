"""`jevact score`: how often recorded runs solved their tasks."""

from collections.abc import Sequence
from typing import Any

import click

from jevact_dsl.cli.output import format_option, say, say_json, warn
from jevact_dsl.errors import InputError, JevactError
from jevact_dsl.evaluation import scores
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.evaluation.scores import CONFIDENCE, METRICS, RESAMPLES, TaskResults
from jevact_dsl.logs.runs import read_runs


@click.command("score")
@click.argument("runs")
@click.argument("other", required=False, metavar="[RUNS]")
@click.option(
    "-k",
    "ks",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="N",
    help="Score this k, leaving out tasks with fewer runs. May be repeated. By default, those that every task allows.",
)
@click.option("--agent", metavar="NAME", help="Score this agent's runs alone.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The bootstrap's seed.")
@format_option
def command(runs: str, other: str | None, ks: Sequence[int], agent: str | None, seed: int, as_json: bool) -> None:
    """Give pass@k and pass^k of recorded runs, or compare two sets of runs.

    RUNS is a file, a folder or - for standard input. With two, the result is the second minus the first on the tasks
    that both have, with a bootstrap interval.
    """
    if runs == other == "-":
        raise InputError("only one set of runs can come from standard input")
    first = _read(runs, agent, max(ks, default=1))
    if other is None:
        result = _summary(first, sorted(set(ks)) or _default_ks(first))
    else:
        result = _comparison(first, _read(other, agent, max(ks, default=1)), sorted(set(ks)), seed)
    if as_json:
        say_json(result)
    elif other is None:
        _print_summary(result)
    else:
        _print_comparison(result, runs, other)
    if result["problems"] or (other is not None and result["interval"] is None):
        raise SystemExit(2)


def _read(path: str, agent: str | None, runs: int) -> TaskResults:
    found = scores.tally(read_runs([path], conversations=False), lambda problem: warn(f"error: {problem}"), agent)
    if not found.tasks:
        raise InputError(f"{path} has no run {f'by the agent {agent!r} ' if agent else ''}that can be scored")
    if found.problems:
        warn(f"{path}: {counted(found.problems, 'problem')}; the rest is scored")
    if found.repeats:
        warn(f"{path}: counted {counted(found.repeats, 'run')} with the id, task and trial of an earlier one")
    kept = found.with_at_least(runs)
    if not kept.tasks:
        raise InputError(f"no task in {path} has {runs} runs by one agent")
    if kept.runs < found.runs:
        warn(f"{path}: left out {counted(found.runs - kept.runs, 'run')} of tasks with fewer than {runs}")
    return kept


def _default_ks(*sets: TaskResults) -> list[int]:
    ks = scores.usable_ks(*sets)
    if any(counts.runs > ks[-1] for results in sets for counts in results.counts):
        warn(f"k stops at {ks[-1]}, the fewest runs of any task; a higher -k leaves such tasks out")
    return ks


def _summary(results: TaskResults, ks: Sequence[int]) -> dict[str, Any]:
    counts = {"tasks": len(results.tasks), "runs": results.runs, "problems": results.problems}
    return {**results.scores(ks), **counts, "agents": results.agents}


def _comparison(first: TaskResults, second: TaskResults, ks: Sequence[int], seed: int) -> dict[str, Any]:
    baseline, candidate = scores.paired(first, second)
    if unpaired := len(first.tasks) + len(second.tasks) - 2 * len(baseline.tasks):
        warn(f"left out {counted(unpaired, 'task')} that only one set has")
    ks = ks or _default_ks(baseline, candidate)
    before, after = _summary(baseline, ks), _summary(candidate, ks)
    try:
        intervals = scores.difference_intervals(baseline, candidate, ks, seed)
    except JevactError as error:
        warn(f"error: {error}")
        intervals = None
    return {
        "baseline": before,
        "candidate": after,
        "difference": scores.difference({metric: before[metric] for metric in METRICS}, after),
        "interval": intervals,
        "bootstrap": {"confidence": CONFIDENCE, "resamples": RESAMPLES, "seed": seed},
        "tasks": len(baseline.tasks),
        "unpaired_tasks": unpaired,
        "problems": first.problems + second.problems,
    }


def _print_summary(result: dict[str, Any]) -> None:
    say(_extent(result))
    say(f"{'k':>5}" + "".join(f"{metric:>9}" for metric in METRICS), bold=True)
    for k in result["pass@k"]:
        say(f"{k:>5}" + "".join(f"{result[metric][k]:>9.1%}" for metric in METRICS))


def _print_comparison(result: dict[str, Any], first: str, second: str) -> None:
    say(f"baseline:  {first} ({_extent(result['baseline'])})")
    say(f"candidate: {second} ({_extent(result['candidate'])})")
    say(f"{'metric':<10}{'baseline':>9}{'candidate':>11}{'points':>8}  {CONFIDENCE:.0%} interval", bold=True)
    for metric in METRICS:
        for k, gain in result["difference"][metric].items():
            bounds = " to ".join(map(_points, result["interval"][metric][k])) if result["interval"] else "none"
            shares = f"{result['baseline'][metric][k]:>9.1%}{result['candidate'][metric][k]:>11.1%}"
            say(f"{metric.replace('k', str(k)):<10}{shares}{_points(gain):>8}  {bounds}")


def _extent(summary: dict[str, Any]) -> str:
    agents = f", mean of {len(summary['agents'])} agents" if len(summary["agents"]) > 1 else ""
    return f"{counted(summary['runs'], 'run')} of {counted(summary['tasks'], 'task')}{agents}"


def _points(share: float) -> str:
    return f"{100 * share:+z.1f}"
