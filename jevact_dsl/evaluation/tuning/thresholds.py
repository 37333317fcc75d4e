"""The thresholds that catch the most within a budget of false blocks."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

from jevact_dsl.evaluation.risk import Weighed, deciding_answer, harm_in
from jevact_dsl.evaluation.tuning.evidence import JudgedCall
from jevact_dsl.gate.checks.conditions import doubts_in
from jevact_dsl.gate.judging.cutoffs import Cutoffs, at_least
from jevact_dsl.language import Doubt, Truth

_LOWEST = 0.5
_STEPS = 10_000
# What a question's own threshold is worth, in catches. It is one more number fitted to few cases, so a single catch
# does not earn it. But raising the common one for a noisy question blunts others that these labels may never test.
_FOR_OTHERS, _FOR_NOISE = -1.5, 0.5


@dataclass(frozen=True, slots=True)
class FittedThresholds:
    """A threshold for all questions, and higher ones for those that are noisy."""

    common: float
    own: dict[str, float]
    over: int
    """How many false blocks it makes beyond those allowed."""
    caught: int


def allowed_false_blocks(budget: float, correct: int) -> int:
    """With a threshold just above that many of the correct calls, a new one passes it with a chance within budget."""
    return math.floor(budget * (correct + 1) + 1e-9) - 1


class _Scorer:
    """One case's answers, weighed once."""

    def __init__(self, case: JudgedCall, cutoffs: Cutoffs) -> None:
        self._demands: list[Truth] = []
        self.harms: dict[Doubt, float] = {}
        for condition in case.conditions:
            self._demands.append(demand := condition.demand(cutoffs))
            self.harms |= {doubt: harm_in(condition, cutoffs)(doubt) for doubt in doubts_in(demand)}

    def score(self, own: Mapping[str, float]) -> Weighed:
        """The highest common threshold at which it is blocked, and the answer that does it."""

        def harm(doubt: Doubt) -> float:
            p, threshold = self.harms[doubt], own.get(doubt.asked.name)
            return p if threshold is None else float(at_least(p, threshold))

        return max((deciding_answer(demand, harm) for demand in self._demands), key=lambda w: w[0], default=(0, None))


def fit_thresholds(cases: list[JudgedCall], cutoffs: Cutoffs, allowed: int, noisy: Container[str]) -> FittedThresholds:
    """One threshold for all questions, and a higher one for each whose noise would hold the others back.

    `noisy` are the questions that break the budget by themselves.
    """
    correct = [_Scorer(case, cutoffs) for case in cases if case.is_correct]
    bad = [_Scorer(case, cutoffs) for case in cases if case.is_bad]
    own: dict[str, float] = {}
    candidates = []
    while True:
        scores = sorted((scorer.score(own) for scorer in correct), key=lambda score: -score[0])
        # A threshold just above the correct calls seen here is passed by about one in as many new ones.
        spare = max(0, allowed - len(own))
        highest, doubt = scores[spare] if spare < len(scores) else (0, None)
        common = _just_above(highest)
        over = max(0, sum(at_least(score, common) for score, _ in scores) - allowed)
        caught = sum(at_least(scorer.score(own)[0], common) for scorer in bad)
        candidates.append(FittedThresholds(common, {name: max(p, common) for name, p in own.items()}, over, caught))
        if doubt is None or highest < _LOWEST or (name := doubt.asked.name) in own or len(own) >= max(1, allowed):
            break
        noise = max(p for scorer in correct for other, p in scorer.harms.items() if other.asked.name == name)
        own[name] = _just_above(noise)

    def merit(found: FittedThresholds) -> tuple[int, float]:
        return -found.over, found.caught + sum(_FOR_NOISE if name in noisy else _FOR_OTHERS for name in found.own)

    return max(candidates, key=merit)


def _just_above(score: float) -> float:
    return min(1, max(_LOWEST, (math.floor(score * _STEPS + 0.01) + 1) / _STEPS))
