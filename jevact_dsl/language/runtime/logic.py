"""Three-valued (Kleene) logic, extended to conditions that still wait for a judge's answers.

A rule is evaluated once, before the judge is asked. The result is true, false, unknown, or a formula of `and` and `or`
over the answers that are still to come. A formula has no `not`: negating an answer swaps its harmful and helpful
options instead. So making every answer true gives the rule's best case, and making every one false gives its worst.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from jevact_dsl.language.runtime.values import Unknown


@dataclass(frozen=True, slots=True)
class Asked:
    """A question with its placeholders filled."""

    name: str
    text: str
    item: int | None = None
    unknown: Unknown | None = None
    """Why it cannot be put, if a placeholder or its list is unknown."""

    @property
    def id(self) -> str:
        """Its key among a decision's answers."""
        return self.name if self.item is None else f"{self.name}[{self.item}]"


@dataclass(frozen=True, slots=True)
class Doubt:
    """A condition that waits for the judge. It is true unless the judge is sure of one of the `harmful` answers."""

    asked: Asked
    harmful: frozenset[str]
    helpful: frozenset[str]


@dataclass(frozen=True, slots=True)
class Formula:
    """An `and` (with `needs_all`) or an `or` that cannot be decided until the judge has answered."""

    needs_all: bool
    parts: "tuple[Doubt | Formula | Unknown, ...]"


Truth: TypeAlias = bool | Unknown | Doubt | Formula


def negate(truth: Truth) -> Truth:
    if isinstance(truth, bool):
        return not truth
    return _negate_open(truth)


def _negate_open(truth: Unknown | Doubt | Formula) -> Unknown | Doubt | Formula:
    if isinstance(truth, Doubt):
        return Doubt(truth.asked, harmful=truth.helpful, helpful=truth.harmful)
    if isinstance(truth, Formula):
        return Formula(not truth.needs_all, tuple(map(_negate_open, truth.parts)))
    return truth


def combine(needs_all: bool, truths: Iterable[Truth]) -> Truth:
    """`and` or `or`. It stops reading at the first operand that decides."""
    unknowns: list[Unknown] = []
    waiting: list[Doubt | Formula | Unknown] = []
    for truth in truths:
        if isinstance(truth, bool):
            if truth is not needs_all:
                return truth
        elif isinstance(truth, Unknown):
            unknowns.append(truth)
        else:
            waiting.append(truth)
    if unknowns:
        waiting.append(Unknown.of(unknowns))
    if not waiting:
        return needs_all
    return waiting[0] if len(waiting) == 1 else Formula(needs_all, tuple(waiting))


def substitute(truth: Truth, replace: Callable[[Doubt | Unknown], Truth]) -> Truth:
    """The formula with each leaf replaced, and simplified."""
    if isinstance(truth, Formula):
        return combine(truth.needs_all, (substitute(part, replace) for part in truth.parts))
    return truth if isinstance(truth, bool) else replace(truth)


def leaves(truth: Truth) -> Iterator[Doubt | Unknown]:
    if isinstance(truth, Formula):
        for part in truth.parts:
            yield from leaves(part)
    elif not isinstance(truth, bool):
        yield truth
