"""What tuning keeps of the logs: the judge's answers, without the conversations."""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from jevact_dsl.evaluation.replay.replaying import Judged, Replayed
from jevact_dsl.evaluation.replay.tally import BAD, CORRECT
from jevact_dsl.gate.checks.conditions import Condition
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.language import GIVING_UP, REPLY, SECOND_OPINION
from jevact_dsl.logs.runs import Problem

_HELD_OUT = 1 / 3
_RULED = ("write", "read", "reply")

Task = tuple[str | None, str]


@dataclass(frozen=True, slots=True)
class JudgedCall:
    """One call, which can be decided again under other settings."""

    task: Task
    tool: str
    """As in a tuning file: `REPLY` for a reply, and empty for giving up in words."""
    is_write: bool
    """Whether it counts towards the budget, as a read or a reply also does if it is put to the judge."""
    label: str | None
    code_blocks: bool
    conditions: list[Condition]
    opinion: float | None = None
    """The second opinion's probability of a mistake, if it was asked."""

    @property
    def is_correct(self) -> bool:
        return self.label == CORRECT

    @property
    def is_bad(self) -> bool:
        return self.label in BAD

    def flagged_by(self, cutoffs: Cutoffs) -> set[str]:
        """The questions whose answers fail a rule. A "no" in an `or` that holds is not among them."""
        return {d.asked.name for c in self.conditions if c.fails(cutoffs) for d in c.harmful(cutoffs)}

    def judge_blocks(self, cutoffs: Cutoffs) -> bool:
        """A hold counts as a block: it stops a bad call, and costs a correct one a person's time."""
        return not self.code_blocks and any(condition.fails(cutoffs) for condition in self.conditions)


@dataclass
class Evidence:
    """The judged calls of some runs, and the counts of their hand-offs."""

    runs: int = 0
    checks: int = 0
    cases: list[JudgedCall] = field(default_factory=list)
    handoffs: int = 0
    """The first hand-offs of solved runs."""
    open_at_handoffs: Counter[str] = field(default_factory=Counter)
    judge_errors: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def of(cls, replayed: Iterable[Replayed | Problem]) -> "Evidence":
        evidence = cls()
        for found in replayed:
            if isinstance(found, Problem):
                evidence.problems.append(found)
            else:
                evidence._add(found.by_gate[0])
        return evidence

    @property
    def has_labels(self) -> bool:
        return any(case.is_correct or case.is_bad for case in self.cases)

    def _add(self, proposals: list[Judged]) -> None:
        self.runs += 1
        self.checks += len(proposals)
        self.judge_errors += filter(None, (judged.decision.judge_error for judged in proposals))
        # An agent that is stuck repeats one call many times, which is one case and not many.
        distinct = {_sameness(judged): judged for judged in proposals if _is_a_case(judged)}
        self.cases += (case for judged in distinct.values() for case in _cases(judged))
        first = next(filter(_hands_off, proposals), None)
        if first and first.decision.judge_error is None and (first.run.solved or first.label == CORRECT):
            self.handoffs += 1
            self.open_at_handoffs.update({violation.rule for violation in first.violations})


def _is_a_case(judged: Judged) -> bool:
    decision = judged.decision
    return decision.judge_error is None and (decision.check in _RULED or bool(decision.conditions))


def _sameness(judged: Judged) -> tuple[object, ...]:
    arguments = json.dumps(judged.call.arguments, sort_keys=True, default=str) if judged.call else judged.turn.text
    flags = tuple((flag.rule, flag.questions) for flag in (*judged.violations, *judged.holds))
    return judged.tool, arguments, judged.label, flags


def _cases(judged: Judged) -> Iterator[JudgedCall]:
    """One for each set of rules that it met, since a text can be both a reply and a giving up."""
    run, decision = judged.run, judged.decision
    # No threshold lifts a hold that the answers had no part in.
    held_by_code = {hold.rule for hold in judged.holds if hold.by == "code"}
    conditions = [condition for condition in decision.conditions if condition.rule.name not in held_by_code]
    by_answers = {violation.rule for violation in judged.violations if violation.by == "judge"}
    by_answers &= {SECOND_OPINION, *(condition.rule.name for condition in conditions)}
    code_blocks = any(violation.rule not in by_answers for violation in judged.violations)
    opinion = decision.answers.get(SECOND_OPINION)
    opinion = opinion if isinstance(opinion, float) else None
    for subject in dict.fromkeys([judged.subject, *(condition.tool for condition in conditions)]):
        own = [condition for condition in conditions if condition.tool == subject]
        is_write = decision.check == "write" or (bool(own) and (decision.check == "read" or subject == REPLY))
        yield JudgedCall(
            (run.domain, run.task or run.id), subject or "", is_write, judged.label, code_blocks, own, opinion
        )


def _hands_off(judged: Judged) -> bool:
    """A text with a keyword is a hand-off only if the judge says so."""
    if judged.call:
        return judged.decision.check == "handoff"
    giving_up = judged.decision.answers.get(GIVING_UP, 0)
    return isinstance(giving_up, float) and giving_up > 0.5


def split_by_task(cases: list[JudgedCall], seed: int) -> tuple[list[JudgedCall], list[JudgedCall]]:
    """The cases to fit on, and those to report on. Runs of one task are alike, so a task is never in both."""
    correct = Counter(case.task for case in cases if case.is_correct and case.is_write)
    tasks = sorted({case.task for case in cases}, key=repr)
    random.Random(seed).shuffle(tasks)
    held_out: set[Task] = set()
    wanted = _HELD_OUT * correct.total()
    for task in tasks:
        if wanted <= 0:
            break
        held_out.add(task)
        wanted -= correct[task]
    return [case for case in cases if case.task not in held_out], [case for case in cases if case.task in held_out]
