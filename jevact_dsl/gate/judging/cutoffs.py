"""When an answer counts against a rule."""

from collections.abc import Mapping
from dataclasses import dataclass

from jevact_dsl.judge import Thresholds
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import Doubt, QuestionSpec

Distribution = Mapping[str, float]

# 1 - 0.05 must count as 0.95.
_SLACK = 1e-9


def at_least(probability: float, threshold: float) -> bool:
    return probability >= threshold - _SLACK


def at_most(probability: float, threshold: float) -> bool:
    return probability <= threshold + _SLACK


@dataclass(slots=True)
class Cutoffs:
    """The tuning and the thresholds in force, which turn a probability into a yes or a no."""

    tuning: Tuning
    policy_threshold: float | None
    judge_thresholds: Thresholds

    def is_dropped(self, tool: str | None, name: str, spec: QuestionSpec) -> bool:
        return spec.dropped is not None or name in self.tuning.drop.get(tool or "", ())

    def threshold(self, name: str, spec: QuestionSpec) -> float:
        """The narrowest setting wins; of two that are as narrow, the one made for this judge."""
        judge = self.judge_thresholds
        default = judge.choice if spec.options else judge.no if spec.bad_if == "no" else judge.yes
        tuning = self.tuning
        return tuning.thresholds.get(name) or spec.threshold or tuning.threshold or self.policy_threshold or default

    def calibrated(self, raw: Distribution) -> Distribution:
        return self.tuning.calibration.apply(raw) if self.tuning.calibration else raw

    def harm(self, doubt: Doubt, raw: Distribution) -> float:
        """The probability of the answers that would hurt."""
        return sum(p for option, p in self.calibrated(raw).items() if option in doubt.harmful)

    def is_sure(self, doubt: Doubt, spec: QuestionSpec, raw: Distribution) -> bool:
        return at_least(self.harm(doubt, raw), self.threshold(doubt.asked.name, spec))
