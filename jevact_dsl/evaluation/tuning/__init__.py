"""Tuning a policy for one judge: what not to ask it, and how far to trust its answers."""

from jevact_dsl.evaluation.tuning.opinion import ADVICE_BUDGET
from jevact_dsl.evaluation.tuning.procedure import BUDGET, MIN_CASES, tune, tune_on, untuned
from jevact_dsl.evaluation.tuning.result import Tuned

__all__ = ["ADVICE_BUDGET", "BUDGET", "MIN_CASES", "Tuned", "tune", "tune_on", "untuned"]
