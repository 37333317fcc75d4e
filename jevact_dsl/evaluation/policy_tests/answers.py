"""A case's scripted answers: checked against the policy's questions, and given by a judge."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from jevact_dsl.evaluation.quota_use import trial_gate
from jevact_dsl.gate import Gate
from jevact_dsl.gate.checks.end_of_turn import END_OF_TURN
from jevact_dsl.gate.judging.cutoffs import Distribution
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import (
    GIVING_UP,
    OTHER_PROBLEM,
    PROBLEM,
    REPLY,
    SECOND_OPINION,
    SOLVED,
    Code,
    Mistake,
    Policy,
    Span,
    suggest,
)
from jevact_dsl.testing import ScriptedJudge

_YES_NO = ("no", "yes")
_ID = re.compile(r"\A(.*?)(\[\d{1,6}\])?(#\d{1,6})?\Z", re.DOTALL)
_ROUNDING = 1e-6


class Askable(NamedTuple):
    """A question that a case may answer."""

    options: tuple[str, ...]
    default: str | None
    """The answer when a case gives none. No one option of a choice helps every use of it."""
    for_each: bool = False


def askable(policy: Policy, tools: Iterable[str]) -> dict[str, Askable]:
    """Every question of the policy. Where tools differ on a name, those given decide; `REPLY` is a text's."""
    proposed, found = set(tools), {}
    for _, rules in sorted(policy.rules_by_tool.items(), key=lambda pair: pair[0] in proposed):
        for name, spec in rules.questions.items():
            helpful = {"no": "yes", "yes": "no", None: None}[spec.bad_if]
            found[name] = Askable(tuple(spec.choices) or _YES_NO, helpful, bool(spec.for_each))
    ruled = {**policy.writes, **policy.read_rules, **({REPLY: policy.replies} if policy.replies else {})}
    own = {name: found[name] for tool in proposed & set(ruled) for name in ruled[tool].questions}
    if handoff := policy.handoff:
        found |= {step.id: Askable(_YES_NO, "yes") for step in handoff.spec.checklist if step.settled}
        found |= dict.fromkeys((GIVING_UP, SOLVED), Askable(_YES_NO, "no"))
        found[PROBLEM] = Askable((*handoff.spec.problems, OTHER_PROBLEM), OTHER_PROBLEM)
    if policy.spec.second_opinion:
        found[SECOND_OPINION] = Askable(_YES_NO, "no")
    if policy.spec.generic.end_of_turn:
        nothing = "no tool" if "none" in policy.tools else "none"
        found[END_OF_TURN] = Askable((*policy.tools, nothing), nothing)
    return found | own


def question_for(id_: str, questions: Mapping[str, Askable], gated: Collection[int], span: Span) -> Askable:
    """Raises `Mistake` for an id that the gate could never ask."""
    name, item, call = _parts(id_)
    if name not in questions:
        raise Mistake(Code.UNKNOWN_NAME, f"the policy has no question `{name}`", suggest(name, questions), span)
    if item and not questions[name].for_each:
        raise Mistake(Code.UNKNOWN_NAME, f"`{name}` has no `for_each`", f"remove {item}", span)
    if call and len(gated) < 2:
        raise Mistake(Code.UNKNOWN_NAME, "the proposal does not have several gated calls", f"remove {call}", span)
    if call and int(call[1:]) not in gated:
        raise Mistake(Code.UNKNOWN_NAME, f"the proposal has no gated call {call[1:]}", "calls count from 0", span)
    return questions[name]


def distribution(answer: Any, question: Askable, span: Span) -> Distribution:
    """Raises `Mistake`. What a table of probabilities leaves over is shared among the other options."""
    options = question.options
    if options == _YES_NO and isinstance(answer, int | float):
        answer = {"yes": float(answer)}
    if not isinstance(answer, dict):
        answer = {str(answer).lower() if isinstance(answer, bool) else str(answer): 1}
    for option, probability in answer.items():
        if option not in options:
            raise Mistake(Code.UNKNOWN_VALUE, f"`{option}` is not an answer here", suggest(option, options), span)
        if not isinstance(probability, int | float) or not 0 <= probability <= 1:
            raise Mistake(Code.INVALID_VALUE, f"`{probability}` is not a probability", "give one from 0 to 1", span)
    left, others = 1 - sum(answer.values()), len(options) - len(answer)
    if left < -_ROUNDING or (left > _ROUNDING and not others):
        raise Mistake(Code.INVALID_VALUE, "these probabilities do not add up to 1", "change one of them", span)
    return {option: float(answer[option]) if option in answer else max(0, left) / others for option in options}


def _parts(id_: str) -> tuple[str, str, str]:
    name, item, call = _ID.findall(id_)[0]
    return name, item, call


def scripted_gate(policy: Policy, questions: Mapping[str, Askable], answers: Mapping[str, Distribution]) -> Gate:
    """A gate whose judge gives these answers, and the helpful one to any other question."""
    defaults = {name: question.default for name, question in questions.items() if question.default}
    # A dropped question helps each of its uses, which no option of a choice does.
    unanswered = questions.keys() - defaults.keys() - {_parts(id_)[0] for id_ in answers}
    drop = {
        tool or "": dict.fromkeys(unanswered & set(rules.questions), "") for tool, rules in policy.rules_by_tool.items()
    }
    return trial_gate(policy, ScriptedJudge({**defaults, **answers}), tuning=Tuning(version=1, drop=drop))
