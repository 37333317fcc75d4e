"""How near a judge's answers come to failing a rule, as one number that ranks proposals."""

from collections.abc import Callable, Iterable

from jevact_dsl.gate.checks.conditions import Condition
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.language import Doubt, Formula, Truth

Weighed = tuple[float, Doubt | None]
"""A probability of harm, and the answer that it comes from."""


def deciding_answer(truth: Truth, harm: Callable[[Doubt], float]) -> Weighed:
    """The highest threshold at which the answers fail a demand: one part fails an `and`, and an `or` needs them all."""
    if isinstance(truth, Formula):
        parts = (deciding_answer(part, harm) for part in truth.parts)
        return (max if truth.needs_all else min)(parts, key=lambda part: part[0])
    return (harm(truth), truth) if isinstance(truth, Doubt) else (float(truth is False), None)


def harm_in(condition: Condition, cutoffs: Cutoffs) -> Callable[[Doubt], float]:
    readings = condition.readings
    return lambda doubt: cutoffs.harm(doubt, readings[doubt.asked]) if doubt.asked in readings else 0


def risk(conditions: Iterable[Condition], cutoffs: Cutoffs) -> float:
    return max((deciding_answer(c.demand(cutoffs), harm_in(c, cutoffs))[0] for c in conditions), default=0)
