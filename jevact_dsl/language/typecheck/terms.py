"""Terms: expressions that have been checked, so that every name is resolved and every part has a type."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from jevact_dsl.language.functions.signature import Function
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import Value
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.types import Type

Evaluator = Callable[[Frame], Value]


class Slot:
    """Where a frame keeps one variable."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


Target: TypeAlias = "Slot | tuple[Target, ...]"


class Constant(NamedTuple):
    """A value that is known when the policy loads."""

    type: Type
    span: Span
    value: Value


class Input(NamedTuple):
    """A value that comes from the frame: a variable, a derive, the clock, records."""

    type: Type
    span: Span
    read: Evaluator
    detail: "Term | None" = None
    """How a derive is worked out."""
    history: tuple[str, frozenset[str]] | None = None
    """For a function over calls, its name and its tools."""
    slot: Slot | None = None
    """For a variable, where the frame keeps it."""


class Apply(NamedTuple):
    """A call of a function or an operator."""

    type: Type
    span: Span
    function: Function
    operands: "tuple[Term, ...]"


class Logic(NamedTuple):
    """An `and` (with `needs_all`) or an `or` of conditions."""

    type: Type
    span: Span
    needs_all: bool
    operands: "tuple[Term, ...]"


class Choose(NamedTuple):
    """`if_true if condition else if_false`."""

    type: Type
    span: Span
    condition: "Term"
    if_true: "Term"
    if_false: "Term"


class ForClause(NamedTuple):
    """One `for target in source if ...` of a comprehension."""

    target: Target
    source: "Term"
    filters: "tuple[Term, ...]"


class Comprehension(NamedTuple):
    """A list that is built by `element for ...`."""

    type: Type
    span: Span
    element: "Term"
    loops: tuple[ForClause, ...]


class Let(NamedTuple):
    """A call of a define."""

    type: Type
    span: Span
    bindings: "tuple[tuple[Slot, Term], ...]"
    body: "Term"


Term: TypeAlias = Constant | Input | Apply | Logic | Choose | Comprehension | Let


def resolved(term: Term) -> Term:
    """What a derive or a call of a define stands for."""
    if isinstance(term, Input) and term.detail:
        return resolved(term.detail)
    return resolved(term.body) if isinstance(term, Let) else term


def applied(term: Term) -> str:
    """The name of the function or operator that the term applies, if any. A field's starts with a dot."""
    return term.function.name if isinstance(term, Apply) else ""


def parts_of(term: Term) -> list[Term]:
    match term:
        case Apply() | Logic():
            return list(term.operands)
        case Choose():
            return [term.condition, term.if_true, term.if_false]
        case Comprehension():
            return [term.element, *(part for loop in term.loops for part in (loop.source, *loop.filters))]
        case Let():
            return [term.body, *(argument for _, argument in term.bindings)]
    return [term.detail] if isinstance(term, Input) and term.detail else []
