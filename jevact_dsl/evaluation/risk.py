"""How near a judge's answers come to failing a rule, as one number that ranks proposals."""

from collections.abc import Callable, Iterable

from jevact_dsl.gate.conditions import Condition
from jevact_dsl.gate.weighing import Weighing
from jevact_dsl.language.logic import Doubt, Formula, Truth

Weighed = tuple[float, Doubt | None]
"""A probability of harm, and the answer that it comes from."""


def deciding_answer(truth: Truth, harm: Callable[[Doubt], float]) -> Weighed:
    """The highest threshold at which the answers fail a demand: one part fails an `and`, and an `or` needs them all."""
    if isinstance(truth, Formula):
        parts = (deciding_answer(part, harm) for part in truth.parts)
        return (max if truth.needs_all else min)(parts, key=lambda part: part[0])
    return (harm(truth), truth) if isinstance(truth, Doubt) else (float(truth is False), None)


def harm_in(condition: Condition, weighing: Weighing) -> Callable[[Doubt], float]:
    readings = condition.readings
    return lambda doubt: weighing.harm(doubt, readings[doubt.asked]) if doubt.asked in readings else 0


def risk(conditions: Iterable[Condition], weighing: Weighing) -> float:
    return max((deciding_answer(c.demand(weighing), harm_in(c, weighing))[0] for c in conditions), default=0)
