"""Choosing the second opinion's threshold on some tasks, and measuring it on others."""

from dataclasses import dataclass

from jevact_dsl.evaluation.tuning.evidence import JudgedCall
from jevact_dsl.evaluation.tuning.fitting import MIN_BAD
from jevact_dsl.evaluation.tuning.thresholds import allowed_false_blocks
from jevact_dsl.gate.judging.cutoffs import at_least

ADVICE_BUDGET = 0.08


@dataclass(frozen=True, slots=True)
class Flags:
    """What the opinion flags at one threshold, among the labelled writes that it was asked about."""

    threshold: float
    bad_flagged: int
    bad: int
    correct_flagged: int
    correct: int


@dataclass(frozen=True, slots=True)
class OpinionFit:
    """The second opinion at the policy's threshold and at the fitted one, on the held-out tasks if one was fitted."""

    budget: float
    before: Flags
    after: Flags | None
    """None if the labels do not suffice, or no threshold meets the budget."""


def fit_opinion(
    fitting: list[JudgedCall], held_out: list[JudgedCall], threshold: float, budget: float
) -> OpinionFit | None:
    """The threshold that flags the most bad writes within the budget. In a tie, the policy's own stays."""
    everything = _flags([*fitting, *held_out], threshold)
    if not (everything.bad or everything.correct):
        return None
    as_written = _flags(fitting, threshold)
    allowed = allowed_false_blocks(budget, as_written.correct)
    stated = {case.opinion for case in fitting if case.opinion and case.is_bad}
    candidates = [as_written, *(_flags(fitting, probability) for probability in sorted(stated, reverse=True))]
    within = [flags for flags in candidates if flags.correct_flagged <= allowed]
    if as_written.bad < MIN_BAD or not within or not _flags(held_out, threshold).correct:
        return OpinionFit(budget, everything, None)
    best = max(within, key=lambda flags: flags.bad_flagged)
    return OpinionFit(budget, _flags(held_out, threshold), _flags(held_out, best.threshold))


def _flags(cases: list[JudgedCall], threshold: float) -> Flags:
    asked = [(case, at_least(case.opinion, threshold)) for case in cases if case.is_write and case.opinion is not None]
    bad = [is_flagged for case, is_flagged in asked if case.is_bad]
    correct = [is_flagged for case, is_flagged in asked if case.is_correct]
    return Flags(threshold, sum(bad), len(bad), sum(correct), len(correct))
