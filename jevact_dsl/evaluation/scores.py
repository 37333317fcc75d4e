"""Computes pass@k and pass^k of recorded runs, and the paired difference between two sets of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import comb
from statistics import fmean

from jevact_dsl.errors import InputError, JevactError
from jevact_dsl.judge import install_command
from jevact_dsl.logs.runs import Problem, Run

CONFIDENCE = 0.95
RESAMPLES = 10_000
_EVERY_K_UP_TO = 10
_NUMBERS_IN_A_BATCH = 2_000_000

TaskKey = tuple[str, str]
"""A domain, which may be empty, and the task's name in it."""
Scores = dict[str, dict[int, float]]
"""By metric, then by k."""
Intervals = dict[str, dict[int, tuple[float, float]]]


@lru_cache(maxsize=4096)
def pass_all(runs: int, solved: int, k: int) -> float:
    """The chance that k of a task's runs, drawn without replacement, are all solved."""
    return comb(solved, k) / comb(runs, k)


def pass_any(runs: int, solved: int, k: int) -> float:
    return 1 - pass_all(runs, runs - solved, k)


METRICS: dict[str, Callable[[int, int, int], float]] = {"pass@k": pass_any, "pass^k": pass_all}


@dataclass(slots=True)
class RunCounts:
    """How many runs one agent made of one task, and how many of them solved it."""

    runs: int = 0
    solved: int = 0


@dataclass(frozen=True)
class TaskResults:
    """How often each task in a set of runs was solved."""

    tasks: dict[TaskKey, dict[str | None, RunCounts]] = field(default_factory=dict)
    """By task, then by agent: k runs of different agents say nothing of how reliable one is."""
    problems: int = 0
    repeats: int = 0
    """Runs with the agent, task, trial and id of an earlier one."""

    @property
    def counts(self) -> list[RunCounts]:
        return [counts for by_agent in self.tasks.values() for counts in by_agent.values()]

    @property
    def runs(self) -> int:
        return sum(counts.runs for counts in self.counts)

    @property
    def agents(self) -> list[str]:
        return sorted({agent for by_agent in self.tasks.values() for agent in by_agent if agent is not None})

    @property
    def domains(self) -> set[str]:
        return {domain for domain, _ in self.tasks}

    def only(self, tasks: Iterable[TaskKey]) -> "TaskResults":
        return replace(self, tasks={task: self.tasks[task] for task in tasks})

    def with_at_least(self, runs: int) -> "TaskResults":
        kept = {
            task: enough
            for task, by_agent in self.tasks.items()
            if (enough := {agent: counts for agent, counts in by_agent.items() if counts.runs >= runs})
        }
        return replace(self, tasks=kept)

    def by_task(self, metric: str, k: int) -> list[float]:
        """In the order of the tasks' names, so that the order of a log's lines cannot move an interval."""
        estimate = METRICS[metric]
        return [
            fmean([estimate(counts.runs, counts.solved, k) for counts in self.tasks[task].values()])
            for task in sorted(self.tasks)
        ]

    def scores(self, ks: Sequence[int]) -> Scores:
        return {metric: {k: fmean(self.by_task(metric, k)) for k in ks} for metric in METRICS}


def tally(found: Iterable[Run | Problem], report: Callable[[Problem], None], agent: str | None = None) -> TaskResults:
    """Counts each task's runs, or those of one agent. What cannot be scored goes to `report`."""
    tasks: dict[TaskKey, dict[str | None, RunCounts]] = defaultdict(lambda: defaultdict(RunCounts))
    seen: Counter[tuple[object, ...]] = Counter()
    problems = 0
    for run in found:
        if isinstance(run, Run) and agent not in (None, run.agent):
            continue
        if isinstance(run, Problem) or run.task is None or run.solved is None:
            problems += 1
            report(run if isinstance(run, Problem) else _unscorable(run))
            continue
        counts = tasks[run.domain or "", run.task][run.agent]
        counts.runs += 1
        counts.solved += run.solved
        seen[run.agent, run.domain, run.task, run.trial, run.id] += 1
    return TaskResults(dict(tasks), problems, seen.total() - len(seen))


def _unscorable(run: Run) -> Problem:
    return Problem(run.origin, None, f"the run has no {'`task`' if run.task is None else '`solved` or reward'}")


def paired(baseline: TaskResults, candidate: TaskResults) -> tuple[TaskResults, TaskResults]:
    """Both, with only the tasks that they share."""
    if len(baseline.domains) == len(candidate.domains) == 1 and ("" in baseline.domains | candidate.domains):
        # Only some formats name the domain.
        [domain] = baseline.domains
        candidate = replace(candidate, tasks={(domain, name): runs for (_, name), runs in candidate.tasks.items()})
    shared = baseline.tasks.keys() & candidate.tasks.keys()
    if not shared:
        raise InputError("the two sets of runs have no task in common")
    return baseline.only(shared), candidate.only(shared)


def usable_ks(*sets: TaskResults) -> list[int]:
    """The values of k for which every task has enough runs."""
    fewest = min(counts.runs for results in sets for counts in results.counts)
    return sorted({*range(1, min(fewest, _EVERY_K_UP_TO) + 1), fewest})


def difference(baseline: Scores, candidate: Scores) -> Scores:
    return {metric: {k: candidate[metric][k] - value for k, value in row.items()} for metric, row in baseline.items()}


def difference_intervals(baseline: TaskResults, candidate: TaskResults, ks: Sequence[int], seed: int = 0) -> Intervals:
    """Percentile bootstrap intervals for candidate minus baseline, which must be `paired`."""
    if len(baseline.tasks) < 2:
        raise InputError("an interval needs at least two tasks in common")
    try:
        import numpy as np
        from scipy.stats import bootstrap
    except ImportError as error:
        raise JevactError(f"intervals need SciPy: {install_command('stats')}") from error

    # Tasks are resampled, not runs, because the runs of one task are not independent.
    gains = np.array(
        [[np.subtract(candidate.by_task(name, k), baseline.by_task(name, k)) for k in ks] for name in METRICS]
    )
    low, high = bootstrap(
        (gains,),
        np.mean,
        axis=-1,
        method="percentile",
        confidence_level=CONFIDENCE,
        n_resamples=RESAMPLES,
        batch=max(1, _NUMBERS_IN_A_BATCH // gains.size),
        rng=seed,
    ).confidence_interval
    return {
        name: {k: (float(low[row, column]), float(high[row, column])) for column, k in enumerate(ks)}
        for row, name in enumerate(METRICS)
    }
