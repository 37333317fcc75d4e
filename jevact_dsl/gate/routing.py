"""A proposal through the checks that apply to it. The caller takes each request to the judge."""

import time
from collections.abc import Generator, Iterator, Sequence

from jevact_dsl.conversation import Turn
from jevact_dsl.errors import JudgeError
from jevact_dsl.gate.asking import Hearing, Request
from jevact_dsl.gate.case import Case, Check, Findings, Only
from jevact_dsl.gate.decision import CheckName, Decision
from jevact_dsl.gate.end_of_turn_check import EndOfTurnCheck
from jevact_dsl.gate.feedback import write_feedback
from jevact_dsl.gate.handoff_check import HandoffCheck, gives_up
from jevact_dsl.gate.write_check import WriteCheck
from jevact_dsl.judge import Reply
from jevact_dsl.judge.reading import StateWriter
from jevact_dsl.language.policy import Policy

Deciding = Generator[list[Request], Sequence[Reply | JudgeError], Decision]


def may_be_gated(policy: Policy, turn: Turn, only: Only = None) -> bool:
    """False for a call or a text that no check applies to, whatever came before it."""
    calls = [call for call in turn.calls if only in (None, call.index)]
    if any(call.name not in policy.reads for call in calls):
        return True
    ends_turn = policy.spec.generic.end_of_turn and not turn.calls
    return only in (None, "text") and (ends_turn or bool(policy.handoff and gives_up(policy.handoff, turn)))


def _checks(case: Case) -> Iterator[Check]:
    if (write := WriteCheck(case)).applies:
        yield write
    if case.policy.handoff and (handoff := HandoffCheck(case, case.policy.handoff)).applies:
        yield handoff
    if case.policy.spec.generic.end_of_turn and (end_of_turn := EndOfTurnCheck(case)).applies:
        yield end_of_turn


def decide(case: Case, writer: StateWriter, started: float) -> Deciding:
    findings, hearing = Findings(), Hearing()
    name: CheckName = "none"
    for check in _checks(case):
        answers = {}
        if requests := hearing.prepare(check, case, writer):
            asked_at = time.perf_counter()
            replies = yield requests
            hearing.seconds += time.perf_counter() - asked_at
            answers = hearing.answers(requests, replies)
        check.conclude(answers, findings)
        name = check.name if findings.violations or name == "none" else name
        if findings.violations:
            break
    return Decision(
        verdict="block" if findings.violations else "allow",
        check=name,
        violations=findings.violations,
        unknown=findings.unknown,
        answers=findings.answers,
        facts=findings.facts,
        feedback=write_feedback(name, findings.violations, case.proposal, case.policy) if findings.violations else None,
        usage={
            "questions": hearing.questions,
            "tokens_read": hearing.usage.tokens_read,
            "tokens_reused": hearing.usage.tokens_reused,
            "cost": hearing.usage.cost,
            "judge_seconds": hearing.seconds if hearing.usage.seconds is None else hearing.usage.seconds,
            "seconds": time.perf_counter() - started,
        },
        shadow=findings.shadow,
        notes=list(dict.fromkeys(hearing.notes)),
        judge_error=hearing.error,
        explanation=findings.explanation,
        states=hearing.states,
        conditions=findings.conditions,
    )
