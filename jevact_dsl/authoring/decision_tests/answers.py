"""A judge's answers on a replayed decision, as a policy test scripts them."""

import math
from collections.abc import Mapping
from typing import Any

from jevact_dsl.evaluation.replay import Judged
from jevact_dsl.gate.checks.conditions import doubts_in
from jevact_dsl.gate.judging.cutoffs import Cutoffs, Distribution, at_least
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import SECOND_OPINION, Policy
from jevact_dsl.testing import ScriptedJudge

_STEPS = 10_000


def scripted_answers(judged: Judged, policy: Policy) -> dict[str, Any]:
    """The probabilities, so that a change of threshold can mend the test.

    A test knows nothing of the engine's thresholds or its tuning. Where those made an answer count otherwise than it
    would in the test, the answer is written as the certainty that it counted as.
    """
    decision = judged.decision
    answers: dict[str, Any] = {id_: _rounded(answer) for id_, answer in decision.answers.items()}
    in_a_test = Cutoffs(Tuning(), policy.spec.threshold, ScriptedJudge.thresholds)
    for condition in decision.conditions:
        for doubt in doubts_in(condition.truth):
            asked, spec = doubt.asked, condition.questions[doubt.asked.name]
            if (raw := condition.readings.get(asked)) is None:
                continue
            counted = judged.cutoffs.is_sure(doubt, spec, raw)
            if counted != in_a_test.is_sure(doubt, spec, _spelt_out(_rounded(decision.answers[asked.id]), raw)):
                answers[asked.id] = max((o for o in raw if (o in doubt.harmful) == counted), key=raw.__getitem__)
    if policy.spec.second_opinion and SECOND_OPINION in answers:
        was_flagged = any(flag.rule == SECOND_OPINION for flag in judged.flags)
        if was_flagged != at_least(answers[SECOND_OPINION], policy.spec.second_opinion.threshold):
            answers[SECOND_OPINION] = "yes" if was_flagged else "no"
    return answers


def _rounded(answer: float | Distribution) -> float | dict[str, float]:
    """A choice leaves out its least likely option, which takes what the rounding leaves over."""
    if not isinstance(answer, Mapping):
        return round(answer * _STEPS) / _STEPS
    likeliest = sorted(answer, key=answer.__getitem__, reverse=True)[:-1]
    floored = {option: math.floor(answer[option] * _STEPS + 1e-6) / _STEPS for option in likeliest}
    return {option: p for option, p in floored.items() if p}


def _spelt_out(written: float | dict[str, float], options: Distribution) -> Distribution:
    given = written if isinstance(written, dict) else {"yes": written}
    rest = (1 - sum(given.values())) / (len(options) - len(given))
    return {option: given.get(option, rest) for option in options}
