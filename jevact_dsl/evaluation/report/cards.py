"""What the report says of one decision. The page's script draws it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from jevact_dsl.evaluation.replay.judged import Judged, Outcome
from jevact_dsl.evaluation.replay.rule_index import rules_of
from jevact_dsl.evaluation.replay.tally import BAD, CORRECT
from jevact_dsl.evaluation.report.outline import TraceRow, outline
from jevact_dsl.evaluation.report.tags import kinds_of
from jevact_dsl.evaluation.report.transcripts import NAME_LENGTH, TEXT_LENGTH, clipped
from jevact_dsl.gate import Decision, Violation
from jevact_dsl.gate.decision import Explanation
from jevact_dsl.language import Policy, Quota, StepSpec, shorten

Effect = Literal["blocks", "holds", "advises", "shadow"]

_VALUE_LENGTH = 300
_BADGES = {
    "wrongly_blocked": "wrongly blocked",
    "caught": "caught",
    "unscored": "blocked",
    "held": "held",
    "advised": "advice",
    "missed": "missed",
    "shadow": "shadow only",
    "allowed": "let through",
    "error": "judge failed",
}


@dataclass(frozen=True, slots=True)
class Reason:
    """One rule that spoke against a call or a text."""

    rule: str
    effect: Effect
    is_step: bool
    """A step is opened by an expression that is true, where a rule is failed by one that is false."""
    by: str
    message: str
    source: str | None
    trace: TraceRow | None
    values: dict[str, str]
    """The questions that failed it, as they were put, with their answers. For a quota, how much was taken."""


@dataclass(frozen=True, slots=True)
class Card:
    """One call or text, what the gate made of it, and why."""

    id: str
    kind: str
    badge: str
    outcome: Outcome
    label: str | None
    check: str
    name: str
    """The tool as the agent named it, or what kind of text this is."""
    position: int
    call: int | None
    """Its place among the calls of its turn. None for the text."""
    reasons: list[Reason]
    unknown: dict[str, str]
    """The rules that passed only because something is not known, each with what that is."""
    answers: dict[str, str]
    facts: dict[str, str]
    judge_error: str | None


class CardWriter:
    """Makes the cards of one policy's decisions."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._rules = rules_of(policy)

    def card(self, judged: Judged, name: str) -> Card:
        decision = judged.decision
        explanation = judged.explained(self._policy).explanation if judged.flags else []
        by_effect: dict[Effect, list[Violation]] = {
            "blocks": judged.violations,
            "holds": judged.holds,
            "advises": decision.advised,
            "shadow": decision.shadow,
        }
        kind = kinds_of(judged.outcome, judged.label)[0]
        return Card(
            id=judged.id,
            kind=kind,
            badge=_badge(kind, judged.label),
            outcome=judged.outcome,
            label=judged.label and shorten(judged.label, NAME_LENGTH),
            check=decision.check,
            name=shorten(name, NAME_LENGTH),
            position=judged.position,
            call=None if judged.call is None else judged.call.index,
            reasons=[
                self._reason(flag, effect, judged, explanation) for effect, flags in by_effect.items() for flag in flags
            ],
            unknown={unknown.rule: shorten(unknown.why, _VALUE_LENGTH) for unknown in decision.unknown},
            answers={name: _answer(answer) for name, answer in decision.answers.items()},
            facts={name: _value(value) for name, value in decision.facts.items()},
            judge_error=decision.judge_error and clipped(decision.judge_error, TEXT_LENGTH),
        )

    def _reason(self, flag: Violation, effect: Effect, judged: Judged, explanation: list[Explanation]) -> Reason:
        rule = None if flag.by == "gate" else self._rules.get((judged.subject, flag.rule))
        trace = next((entry.trace for entry in explanation if rule and entry.rule == flag.rule), None)
        return Reason(
            rule=flag.rule,
            effect=effect,
            is_step=isinstance(rule, StepSpec),
            by=flag.by,
            message=clipped(flag.message, TEXT_LENGTH),
            source=rule.source if rule else None,
            # The trace of a rule that is one question says only that it depends on the answer.
            trace=outline(trace) if trace and trace.text not in flag.questions else None,
            values=_taken(flag, judged) if isinstance(rule, Quota) else _asked(flag, judged.decision),
        )


def _badge(kind: str, label: str | None) -> str:
    if kind == "advised" and label in BAD:
        return "advice on a bad call"
    if kind == "advised" and label == CORRECT:
        return "needless advice"
    return _BADGES[kind]


def _taken(violation: Violation, judged: Judged) -> dict[str, str]:
    amount = judged.used.get(violation.rule)
    return {} if amount is None else {"taken by earlier calls in these logs": f"{amount:f}"}


def _asked(violation: Violation, decision: Decision) -> dict[str, str]:
    questions = (asked for c in decision.conditions if c.rule.name == violation.rule for asked in c.readings)
    return {
        shorten(asked.text, TEXT_LENGTH): _answer(decision.answers[asked.id])
        for asked in questions
        if asked.name in violation.questions
    }


def _answer(answer: float | Mapping[str, float]) -> str:
    if isinstance(answer, Mapping):
        return ", ".join(f"{option} {p:.2f}" for option, p in sorted(answer.items(), key=lambda pair: -pair[1])[:4])
    return f"P(yes) = {answer:.3f}"


def _value(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), _VALUE_LENGTH)
