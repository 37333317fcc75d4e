"""The steps of a tuning, in order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from jevact_dsl.errors import JudgeError
from jevact_dsl.evaluation.replay.replaying import Replayed, replay_runs
from jevact_dsl.evaluation.replay.tables import TEXT
from jevact_dsl.evaluation.tuning import fitting
from jevact_dsl.evaluation.tuning.drops import QuestionCount, StepCount, count_questions, count_steps
from jevact_dsl.evaluation.tuning.evidence import Evidence, JudgedCall, split_by_task
from jevact_dsl.evaluation.tuning.opinion import ADVICE_BUDGET, fit_opinion
from jevact_dsl.evaluation.tuning.result import Tuned
from jevact_dsl.gate import Gate
from jevact_dsl.gate.proposal import Moment
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.logs.runs import Problem, read_runs

BUDGET = 0.02
MIN_CASES = 20
# A judge fails more on some calls than on others, so what is left after many failures is not a fair sample.
_MOST_FAILED = 0.1


def untuned(gate: Gate) -> Gate:
    """An earlier tuning's drops would hide the answers that decide whether they should stand."""
    return gate.with_policy(gate.policy, tuning=Tuning())


def tune(
    gate: Gate,
    paths: Iterable[str | Path],
    *,
    now: Moment = None,
    budget: float = BUDGET,
    advice_budget: float = ADVICE_BUDGET,
    min_cases: int = MIN_CASES,
    seed: int = 0,
) -> Tuned:
    """Tune the gate's policy for its judge on these logs.

    `budget` is the share of correct writes that it may block, and `advice_budget` the share that it may advise against.
    """
    replayed = replay_runs([untuned(gate)], read_runs(paths), now=now, ask_everything=True)
    return tune_on(gate, replayed, budget=budget, advice_budget=advice_budget, min_cases=min_cases, seed=seed)


def tune_on(
    gate: Gate,
    replayed: Iterable[Replayed | Problem],
    *,
    budget: float = BUDGET,
    advice_budget: float = ADVICE_BUDGET,
    min_cases: int = MIN_CASES,
    seed: int = 0,
) -> Tuned:
    """The same, from a replay of `untuned(gate)` that asks everything."""
    evidence = Evidence.of(replayed)
    if (failed := len(evidence.judge_errors)) > _MOST_FAILED * evidence.checks:
        raise JudgeError(
            f"the judge failed on {failed:,} of {evidence.checks:,} checks, too many to tune on: "
            f"{evidence.judge_errors[0]}"
        )
    cases, held_out = split_by_task(evidence.cases, seed)
    tuned = _tune_questions(gate, evidence, cases, held_out, budget, min_cases)
    if (spec := gate.policy.spec.second_opinion) is None:
        return tuned
    opinion = fit_opinion(cases, held_out, spec.threshold, advice_budget if spec.on_flag == "advise" else budget)
    if opinion and opinion.after:
        fitted = {"second_opinion": opinion.after.threshold, "reviewer": gate.reviewer.name}
        tuned = replace(tuned, tuning=tuned.tuning.model_copy(update=fitted))
    return replace(tuned, opinion=opinion)


def _tune_questions(
    gate: Gate, evidence: Evidence, cases: list[JudgedCall], held_out: list[JudgedCall], budget: float, min_cases: int
) -> Tuned:
    policy, before = gate.policy, untuned(gate).cutoffs
    obstacle = _obstacle(evidence, gate) or fitting.why_not_fit(cases, held_out, budget, min_cases)
    # The held-out figures would flatter the tuning if those tasks had a say in the drops.
    cases = evidence.cases if obstacle else cases
    questions = count_questions(cases, policy, before, labelled=evidence.has_labels, min_cases=min_cases)
    steps = count_steps(evidence, policy, min_cases)
    tuning = _dropping(questions, steps, gate)
    notes = _too_few(questions, steps, evidence, min_cases, "" if obstacle else " in the tasks fitted on")
    if obstacle:
        return Tuned(tuning, evidence, questions, steps, None, [*notes, obstacle])
    tuning, remarks = fitting.fit(cases, policy, replace(before, tuning=tuning), budget)
    fit = fitting.measure(cases, held_out, before, tuning, budget)
    if not fit.holds:
        remarks.append("The held-out tasks are over the budget. Label more tasks, or tune with a lower budget.")
    return Tuned(tuning, evidence, questions, steps, fit, [*notes, *remarks])


def _obstacle(evidence: Evidence, gate: Gate) -> str | None:
    if not any(condition.readings for case in evidence.cases for condition in case.conditions):
        return f"The engine {gate.judge.name} answered no rule's question on these runs, so none is tuned."
    return None if evidence.has_labels else "The runs have no labels, so no thresholds are fitted."


def _dropping(questions: list[QuestionCount], steps: list[StepCount], gate: Gate) -> Tuning:
    drop: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for count in questions:
        if count.fate == "dropped":
            drop[count.tool][count.question] = count.reason
    drop_steps = {count.step: count.reason for count in steps if count.fate == "dropped"}
    return Tuning(engine=gate.judge.name, policy=gate.policy.name, drop=drop, drop_steps=drop_steps)


def _too_few(
    questions: list[QuestionCount], steps: list[StepCount], evidence: Evidence, min_cases: int, where: str
) -> list[str]:
    notes = []
    if tools := {count.tool or TEXT: count.of for count in questions if count.fate == "too few cases"}:
        listed = ", ".join(f"{tool} has {calls}" for tool, calls in tools.items())
        calls = "correct calls" if evidence.has_labels else "calls"
        notes.append(f"Too few cases to drop a question: a tool needs {min_cases} {calls}{where}, and {listed}.")
    if any(count.fate == "too few cases" for count in steps):
        notes.append(
            f"Too few cases to drop a step: it takes {min_cases} solved runs with a hand-off, "
            f"and the logs have {evidence.handoffs}."
        )
    return notes
