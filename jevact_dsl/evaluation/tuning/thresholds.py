"""The thresholds that catch the most within a budget of false blocks."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from jevact_dsl.evaluation.risk import deciding_answer, harm_in
from jevact_dsl.evaluation.tuning.evidence import Case
from jevact_dsl.gate.conditions import doubts_in
from jevact_dsl.gate.weighing import Weighing, at_least
from jevact_dsl.language.logic import Doubt, Truth

_LOWEST = 0.5
_STEPS = 10_000
# A threshold for one question is one more number fitted to few cases, so a single catch does not earn it.
_CATCHES_TO_EARN_ONE = 2


@dataclass(frozen=True, slots=True)
class Thresholds:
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

    def __init__(self, case: Case, weighing: Weighing) -> None:
        self._demands: list[Truth] = []
        self.harms: dict[Doubt, float] = {}
        for condition in case.conditions:
            self._demands.append(demand := condition.demand(weighing))
            self.harms |= {doubt: harm_in(condition, weighing)(doubt) for doubt in doubts_in(demand)}

    def score(self, own: Mapping[str, float]) -> float:
        """The highest common threshold at which it is blocked."""

        def harm(doubt: Doubt) -> float:
            p, threshold = self.harms[doubt], own.get(doubt.asked.name)
            return p if threshold is None else float(at_least(p, threshold))

        return max((deciding_answer(demand, harm)[0] for demand in self._demands), default=0)


def fit_thresholds(cases: list[Case], weighing: Weighing, allowed: int) -> Thresholds:
    """One threshold for all questions, then a higher one for each question whose noise would hold the others back."""
    correct = [_Scorer(case, weighing) for case in cases if case.is_correct]
    bad = [_Scorer(case, weighing) for case in cases if case.is_bad]
    noise: defaultdict[str, float] = defaultdict(float)
    for doubt, harm in (pair for scorer in correct for pair in scorer.harms.items()):
        noise[doubt.asked.name] = max(noise[doubt.asked.name], harm)

    def fitted(own: dict[str, float]) -> Thresholds:
        scores = sorted((scorer.score(own) for scorer in correct), reverse=True)
        # Each threshold that sits just above the correct calls seen here will be passed by about one more.
        spare = max(0, allowed - len(own))
        common = _just_above(scores[spare] if spare < len(scores) else 0)
        over = max(0, sum(at_least(score, common) for score in scores) - allowed)
        return Thresholds(common, own, over, sum(at_least(scorer.score(own), common) for scorer in bad))

    best = fitted({})
    noisy = {name: _just_above(harm) for name, harm in sorted(noise.items()) if harm >= _LOWEST}
    while trials := [fitted({**best.own, name: noisy[name]}) for name in noisy if name not in best.own]:
        trial = min(trials, key=lambda t: (t.over, -t.caught))
        if (trial.over, -trial.caught) > (best.over, -best.caught - _CATCHES_TO_EARN_ONE):
            break
        best = trial
    return best


def _just_above(score: float) -> float:
    return min(1, max(_LOWEST, (math.floor(score * _STEPS + 0.01) + 1) / _STEPS))
