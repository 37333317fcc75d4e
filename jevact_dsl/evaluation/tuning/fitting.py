"""Choosing a calibration and thresholds on some tasks, and measuring them on others."""

from collections import Counter
from dataclasses import dataclass, replace
from importlib.util import find_spec

from jevact_dsl.evaluation.tuning.calibration import fit_calibration
from jevact_dsl.evaluation.tuning.evidence import JudgedCall
from jevact_dsl.evaluation.tuning.thresholds import allowed_false_blocks, fit_thresholds
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.judge import install_command
from jevact_dsl.judge.tuning import Calibration, Tuning
from jevact_dsl.language import Policy

MIN_BAD = 10


@dataclass(frozen=True, slots=True)
class Blocks:
    """How many bad calls, and how many correct ones, were blocked."""

    caught: int
    wrongly_blocked: int


@dataclass(frozen=True, slots=True)
class Effect:
    """What is blocked on some tasks. `before` and `after` count what the judge adds to code."""

    tasks: int
    bad: int
    correct: int
    code: Blocks
    before: Blocks
    after: Blocks


@dataclass(frozen=True, slots=True)
class Fit:
    """What the tuning does, on the tasks that it was fitted on and on those held out."""

    budget: float
    fitted_on: Effect
    held_out: Effect
    held_out_handoffs: Effect | None
    """The same settings reach the questions of hand-off rules, if there are any."""
    silenced: list[str]
    """Questions that failed a rule somewhere in the logs, and under the new thresholds never do."""

    @property
    def holds(self) -> bool:
        return self.held_out.after.wrongly_blocked <= self.budget * self.held_out.correct


def why_not_fit(fitting: list[JudgedCall], held_out: list[JudgedCall], budget: float, min_cases: int) -> str | None:
    correct, others = _correct_writes(fitting), _correct_writes(held_out)
    bad = sum(case.is_bad and case.is_write and not case.code_blocks for case in fitting)
    if allowed_false_blocks(budget, correct) >= 0 and bad >= MIN_BAD and others >= min_cases:
        return None
    return (
        f"Too few labelled writes to fit thresholds. A budget of {100 * budget:g}% needs {-(-1 // budget) - 1:,.0f} "
        f"correct writes and {MIN_BAD} bad ones that code lets through, and {min_cases} correct writes of other tasks "
        f"to report on; there are {correct:,}, {bad:,} and {others:,}."
    )


def fit(cases: list[JudgedCall], policy: Policy, dropped: Cutoffs, budget: float) -> tuple[Tuning, list[str]]:
    """The tuning of `dropped`, with a calibration and thresholds where they do better; and what to say of that."""
    allowed = allowed_false_blocks(budget, _correct_writes(cases))
    # A false block of a hand-off is paid from the same budget, which the number of hand-offs does not enlarge.
    cases = [case for case in cases if not case.code_blocks and (case.is_correct or case.is_bad)]
    flags = Counter(name for case in cases if case.is_correct for name in case.flagged_by(dropped))
    noisy = {name for name, count in flags.items() if count > allowed}
    notes = [] if find_spec("scipy") else [f"Fitting a calibration needs SciPy: {install_command('stats')}"]
    calibration = None if notes else fit_calibration(cases, dropped)

    def with_thresholds(calibration: Calibration | None) -> Tuning:
        tuning = dropped.tuning.model_copy(update={"calibration": calibration})
        found = fit_thresholds(cases, replace(dropped, tuning=tuning), allowed, noisy)
        # A question's own `threshold:` outranks the common one, and was not chosen on this scale.
        thresholds = dict.fromkeys(_with_own_threshold(policy), found.common) | found.own
        return tuning.model_copy(update={"threshold": found.common, "thresholds": thresholds})

    def rank(tuning: Tuning) -> tuple[int, int]:
        blocks = _judge_blocks(cases, replace(dropped, tuning=tuning))
        return max(0, blocks.wrongly_blocked - allowed), -blocks.caught

    # Of those that do equally well, the first wins.
    best = min([dropped.tuning, *map(with_thresholds, [calibration, None] if calibration else [None])], key=rank)
    if rank(best)[0]:
        notes.append("No threshold meets the budget: the judge is certain of harmful answers on correct calls.")
    elif best is dropped.tuning:
        notes.append("The thresholds in force meet the budget and no others catch more, so they stay.")
    return best, notes


def measure(
    fitting: list[JudgedCall], held_out: list[JudgedCall], before: Cutoffs, tuning: Tuning, budget: float
) -> Fit:
    after = replace(before, tuning=tuning)

    def effect(cases: list[JudgedCall]) -> Effect:
        everything = _count(cases)
        return Effect(
            tasks=len({case.task for case in cases}),
            bad=everything.caught,
            correct=everything.wrongly_blocked,
            code=_count([case for case in cases if case.code_blocks]),
            before=_judge_blocks(cases, before),
            after=_judge_blocks(cases, after),
        )

    def flagging(cutoffs: Cutoffs) -> set[str]:
        return {name for case in (*fitting, *held_out) for name in case.flagged_by(cutoffs)}

    only_drops = replace(before, tuning=Tuning(drop=tuning.drop))
    handoffs = [case for case in held_out if case.conditions and not case.is_write]
    return Fit(
        budget,
        fitted_on=effect([case for case in fitting if case.is_write]),
        held_out=effect([case for case in held_out if case.is_write]),
        held_out_handoffs=effect(handoffs) if handoffs else None,
        silenced=sorted(flagging(only_drops) - flagging(after)),
    )


def _correct_writes(cases: list[JudgedCall]) -> int:
    return sum(case.is_correct and case.is_write for case in cases)


def _judge_blocks(cases: list[JudgedCall], cutoffs: Cutoffs) -> Blocks:
    return _count([case for case in cases if case.judge_blocks(cutoffs)])


def _count(cases: list[JudgedCall]) -> Blocks:
    kinds = Counter((case.is_bad, case.is_correct) for case in cases)
    return Blocks(caught=kinds[True, False], wrongly_blocked=kinds[False, True])


def _with_own_threshold(policy: Policy) -> list[str]:
    return sorted(
        {name for rules in policy.rules_by_tool.values() for name, spec in rules.questions.items() if spec.threshold}
    )
