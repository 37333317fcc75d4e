"""Fitting a calibration from labels on calls, which say nothing of single answers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from jevact_dsl.evaluation.risk import deciding_answer, harm_in
from jevact_dsl.evaluation.tuning.evidence import JudgedCall
from jevact_dsl.gate.judging.cutoffs import Cutoffs, Distribution
from jevact_dsl.judge.tuning import Calibration, Tuning
from jevact_dsl.language import Doubt

_START = (1.0, 0.0, 1.0)
_BOUNDS = ((0.05, 10), (-20, 20), (0.1, 20))
# A weak pull towards no change, so that a parameter without evidence stays where it is.
_PULL = 0.1
_SMALLEST = 1e-12


def fit_calibration(cases: list[JudgedCall], cutoffs: Cutoffs) -> Calibration | None:
    """The most harmful answer on a call is taken as right if the call was bad, and as wrong if it was correct.

    Bad and correct calls weigh the same in all, so 0.5 comes to mean "as likely on the one as on the other".
    """
    from scipy.optimize import minimize

    samples = [(case.is_bad, *answer) for case in cases if (answer := _deciding(case, cutoffs))]
    sizes = Counter(is_bad for is_bad, _, _ in samples)
    if len(sizes) < 2:
        return None

    def loss(parameters: Sequence[float]) -> float:
        trial = replace(cutoffs, tuning=Tuning(calibration=_calibration(parameters)))
        total = _PULL * sum((value - start) ** 2 for value, start in zip(parameters, _START, strict=True))
        for is_bad, doubt, raw in samples:
            harm = trial.harm(doubt, raw)
            total -= math.log(max(harm if is_bad else 1 - harm, _SMALLEST)) * len(samples) / (2 * sizes[is_bad])
        return total

    return _calibration([round(value, 3) for value in minimize(loss, _START, bounds=_BOUNDS).x])


def _calibration(parameters: Sequence[float]) -> Calibration:
    slope, intercept, temperature = map(float, parameters)
    return Calibration(slope=slope, intercept=intercept + 0.0, temperature=temperature)


def _deciding(case: JudgedCall, cutoffs: Cutoffs) -> tuple[Doubt, Distribution] | None:
    answers = [
        (harm, doubt, condition.readings[doubt.asked])
        for condition in case.conditions
        for harm, doubt in [deciding_answer(condition.demand(cutoffs), harm_in(condition, cutoffs))]
        if doubt and doubt.asked in condition.readings
    ]
    return max(answers, key=lambda answer: answer[0])[1:] if answers else None
