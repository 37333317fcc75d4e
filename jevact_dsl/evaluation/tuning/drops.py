"""The questions and checklist steps that raise too many alarms to be worth asking."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from jevact_dsl.evaluation.figures import share
from jevact_dsl.evaluation.replay.rule_index import rules_of
from jevact_dsl.evaluation.tuning.evidence import Evidence, JudgedCall
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.language import Policy, Rule

MOST_FLAGGED_PERCENT = 10
MOST_OPEN_PERCENT = 5

Fate = Literal["kept", "dropped", "too few cases"]


@dataclass(frozen=True, slots=True)
class QuestionCount:
    """How often one tool's question failed a rule, and whether it is dropped for that."""

    tool: str
    question: str
    flagged: int
    of: int
    fate: Fate
    reason: str
    weakens: list[str]
    """The rules that name a dropped question."""


@dataclass(frozen=True, slots=True)
class StepCount:
    """How often a checklist step was open in solved runs, and whether it is dropped for that."""

    step: str
    open: int
    of: int
    fate: Fate
    reason: str


def count_questions(
    cases: list[JudgedCall], policy: Policy, cutoffs: Cutoffs, *, labelled: bool, min_cases: int
) -> list[QuestionCount]:
    """Each question that the judge answered, by tool. With labels, only a flag on a correct call counts."""
    answered: defaultdict[str, set[str]] = defaultdict(set)
    calls: Counter[str] = Counter()
    flagged: Counter[tuple[str, str]] = Counter()
    for case in cases:
        answered[case.tool].update(asked.name for condition in case.conditions for asked in condition.readings)
        if case.is_correct or not labelled:
            calls[case.tool] += 1
            flagged.update((case.tool, name) for name in case.flagged_by(cutoffs))

    def count(tool: str, name: str) -> QuestionCount:
        flags, total = flagged[tool, name], calls[tool]
        fate = _fate(flags, total, MOST_FLAGGED_PERCENT, min_cases)
        reason = f"failed a rule on {flags:,} of {total:,} {'correct ' * labelled}calls ({share(flags, total)})"
        weakens = _rules_naming(policy, tool, name) if fate == "dropped" else []
        return QuestionCount(tool, name, flags, total, fate, reason, weakens)

    counts = [count(tool, name) for tool, names in answered.items() for name in names]
    return sorted(counts, key=lambda c: (c.tool, -c.flagged, c.question))


def count_steps(evidence: Evidence, policy: Policy, min_cases: int) -> list[StepCount]:
    """A run that was solved did not need the steps that were open at its first hand-off."""
    counts, total = [], evidence.handoffs
    for step in policy.handoff.spec.checklist if policy.handoff else ():
        if step.dropped is None:
            times = evidence.open_at_handoffs[step.id]
            reason = f"open at {times:,} of {total:,} first hand-offs of solved runs ({share(times, total)})"
            counts.append(StepCount(step.id, times, total, _fate(times, total, MOST_OPEN_PERCENT, min_cases), reason))
    return counts


def _fate(alarms: int, total: int, most_percent: int, min_cases: int) -> Fate:
    if total < min_cases:
        return "too few cases"
    return "dropped" if 100 * alarms > most_percent * total else "kept"


def _rules_naming(policy: Policy, tool: str, question: str) -> list[str]:
    return [
        name
        for (its_tool, name), rule in rules_of(policy).items()
        if (its_tool or "") == tool and isinstance(rule, Rule) and question in rule.questions
    ]
