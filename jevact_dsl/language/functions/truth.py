"""Functions of conditions and of unknowns."""

from dataclasses import replace

from jevact_dsl.language.functions.signature import Function, Overload, require_elements
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.logic import Doubt, Formula, Truth, combine, negate
from jevact_dsl.language.runtime.values import Cause, Unknown, Value, kind_of
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.typecheck.types import BOOL, Type, join, noun

TRUTHS = (bool, Unknown, Doubt, Formula)


def as_truth(value: Value, subject: str) -> Truth:
    if isinstance(value, TRUTHS):
        return value
    return Unknown(f"{subject} is {noun(kind_of(value))}, not true or false")


def _not_type(operand: Type) -> Type:
    uses = tuple(use._replace(negated=not use.negated) for use in operand.uses)
    return Type("answer" if uses else "bool", uses=uses)


def quantifier(name: str) -> Function:
    """`any` or `all`."""

    def gives(values: Type) -> Type:
        element = require_elements(name, values, "bool", "answer")
        return Type("answer" if element.uses else "bool", uses=element.uses)

    def run(frame: Frame, values: tuple[Value, ...]) -> Truth:
        frame.spend(len(values))
        return combine(name == "all", [v if type(v) is bool else as_truth(v, subject) for v in values])

    subject = f"an element in `{name}`"
    summary = "whether every element is true" if name == "all" else "whether some element is true"
    return Function(name, f"{name}(list)", summary, [Overload("list", gives, run)], takes_answers=True)


def _coalesce_type(first: Type, *others: Type) -> Type:
    for other in others:
        if (joined := join(first, other)) is None:
            raise Mistake(Code.TYPE_MISMATCH, f"cannot choose between {first} and {other}", "give values of one type")
        first = joined
    return replace(first, truthy=False)


def _is_unreadable(value: Value) -> bool:
    return type(value) is Unknown and value.cause is Cause.UNREADABLE


def _known(_: Frame, value: Value) -> Value:
    return Unknown.of([value]) if _is_unreadable(value) else type(value) is not Unknown


def _surely(_: Frame, value: Value) -> Value:
    return value if _is_unreadable(value) else value is True


def _coalesce(_: Frame, *values: Value) -> Value:
    for value in values:
        if _is_unreadable(value) or (value is not None and type(value) is not Unknown):
            return value
    return values[-1]


NOT_EMPTY = Function("not empty", "", "", [Overload("list", BOOL, lambda _, values: bool(values))])

OPERATORS = [
    Function(
        "not",
        "not a",
        "gives the opposite",
        [Overload("bool|answer", _not_type, lambda _, truth: negate(truth))],
        takes_answers=True,
    )
]

FUNCTIONS = [
    quantifier("any"),
    quantifier("all"),
    Function(
        "known",
        "known(x)",
        "whether x is not unknown",
        [Overload("any", BOOL, _known)],
        lenient=True,
    ),
    Function(
        "surely",
        "surely(x)",
        "whether x is true, with unknown as false",
        [Overload("bool", BOOL, _surely)],
        lenient=True,
    ),
    Function(
        "coalesce",
        "coalesce(a, b, ...)",
        "the first that is neither unknown nor null, else the last",
        [Overload("any any ...", _coalesce_type, _coalesce)],
        lenient=True,
    ),
]
