"""Terms to Python closures, once, at load. A closure returns a value or unknown, and raises only `StepLimit`."""

from collections.abc import Callable, Sequence
from typing import Any

from jevact_dsl.language.frame import Frame
from jevact_dsl.language.functions.signature import Behaviour
from jevact_dsl.language.functions.truth import as_truth
from jevact_dsl.language.logic import combine
from jevact_dsl.language.terms import (
    Apply,
    Choose,
    Comprehension,
    Constant,
    Evaluator,
    Input,
    Let,
    Logic,
    Loop,
    Slot,
    Target,
    Term,
)
from jevact_dsl.language.types import Type, noun
from jevact_dsl.language.values import KINDS, Failure, Undecided, Unknown, Value, kind_of

Watch = Callable[[Term, Evaluator], Evaluator]

_WITHOUT_RESULT = (Undecided, Failure, ArithmeticError, ValueError)


def compile_term(term: Term, watch: Watch | None = None) -> Evaluator:
    """`watch` wraps the closure of each part, for a trace."""
    run: Evaluator = _COMPILERS[type(term)](term, watch)
    return watch(term, run) if watch else run


def _constant(term: Constant, _: Watch | None) -> Evaluator:
    value = term.value
    return lambda _: value


def _input(term: Input, _: Watch | None) -> Evaluator:
    return term.read


def _apply(term: Apply, watch: Watch | None) -> Evaluator:
    """Fields and two operands are most of what rules do, so each has a shorter path."""
    operands = [compile_term(operand, watch) for operand in term.operands]
    behaviours, name = _Behaviours(term), term.function.field

    def run(frame: Frame, values: Sequence[Value] | None = None) -> Value:
        if values is None:
            values = [operand(frame) for operand in operands]
        frame.spend(1)
        try:
            return behaviours[tuple(map(type, values))](frame, *values)
        except _WITHOUT_RESULT as error:
            return _unknown(term, error)

    def run_field(frame: Frame) -> Value:
        subject = operands[0](frame)
        return subject[name] if type(subject) is dict and name in subject else run(frame, (subject,))

    def run_two(frame: Frame) -> Value:
        left, right = operands[0](frame), operands[1](frame)
        frame.spend(1)
        try:
            return behaviours[type(left), type(right)](frame, left, right)
        except _WITHOUT_RESULT as error:
            return _unknown(term, error)

    return run_field if name else run_two if len(operands) == 2 else run


class _Behaviours(dict[tuple[type, ...], Behaviour]):
    """What one operation does, by the types of its operands."""

    def __init__(self, term: Apply) -> None:
        self._term = term

    def __missing__(self, types: tuple[type, ...]) -> Behaviour:
        function, kinds = self._term.function, tuple(KINDS.get(type_, "answer") for type_ in types)
        if function.lenient:
            behaviour = function.forms[0].run
        elif "unknown" in kinds:
            behaviour = _pass_unknowns_on
        elif form := next((form for form in function.forms if form.accepts(kinds)), None):
            behaviour = form.run
        else:
            raise _wrong_kinds(self._term, kinds)
        self[types] = behaviour
        return behaviour


def _pass_unknowns_on(_: Frame, *values: Value) -> Unknown:
    return Unknown.of(value for value in values if type(value) is Unknown)


def _unknown(term: Apply, error: Exception) -> Unknown:
    if isinstance(error, Undecided):
        return error.unknown
    if isinstance(error, ArithmeticError):
        return _failed(term, Failure("the result is out of range", inside=True))
    return _failed(term, error if isinstance(error, Failure) else Failure(str(error)))


def _wrong_kinds(term: Apply, kinds: tuple[str, ...]) -> Failure:
    nulls = [position for position, kind in enumerate(kinds) if kind == "null"]
    if not nulls:
        return Failure(f"it does not work on {' and '.join(map(noun, kinds))}")
    position = max(nulls, key=lambda position: term.operands[position].type.own)
    return Failure(f"`{term.operands[position].span.text}` is null", operand=position)


def _failed(term: Apply, failure: Failure) -> Unknown:
    blamed = term.operands if failure.operand is None else [term.operands[failure.operand]]
    own = any(_own_inside(operand.type) if failure.inside else operand.type.own for operand in blamed)
    return Unknown(f"in `{term.span.text}`, {failure.reason}", own=own)


def _own_inside(type_: Type) -> bool:
    return any(map(_own_inside, type_.items or [type_.inner])) if type_.kind == "list" else type_.own


def compile_condition(term: Term, watch: Watch | None = None) -> Evaluator:
    """A closure that gives a truth, whatever an untyped or null value turns out to be."""
    run = compile_term(term, watch)
    if isinstance(term, Logic):
        return run
    subject, own = f"`{term.span.text}`", term.type.own
    return lambda frame: value if type(value := run(frame)) is bool else as_truth(value, subject, own)


def _logic(term: Logic, watch: Watch | None) -> Evaluator:
    operands = [compile_condition(operand, watch) for operand in term.operands]
    needs_all = term.needs_all
    return lambda frame: combine(needs_all, (operand(frame) for operand in operands))


def _choose(term: Choose, watch: Watch | None) -> Evaluator:
    condition = compile_condition(term.condition, watch)
    if_true, if_false = compile_term(term.if_true, watch), compile_term(term.if_false, watch)

    def run(frame: Frame) -> Value:
        truth = condition(frame)
        return if_true(frame) if truth is True else if_false(frame) if truth is False else truth

    return run


def _let(term: Let, watch: Watch | None) -> Evaluator:
    slots = [slot for slot, _ in term.bindings]
    arguments = [compile_term(argument, watch) for _, argument in term.bindings]
    body = compile_term(term.body, watch)

    def run(frame: Frame) -> Value:
        frame.variables.update(zip(slots, [argument(frame) for argument in arguments], strict=True))
        return body(frame)

    return run


def _comprehension(term: Comprehension, watch: Watch | None) -> Evaluator:
    element = compile_term(term.element, watch)
    collect: Callable[[Frame, list[Value]], None] = lambda frame, found: found.append(element(frame))  # noqa: E731
    for loop in reversed(term.loops):
        collect = _loop(loop, collect, watch)

    def run(frame: Frame) -> Value:
        found: list[Value] = []
        try:
            collect(frame, found)
        except Undecided as undecided:
            return undecided.unknown
        return tuple(found)

    return run


def _loop(
    loop: Loop, body: Callable[[Frame, list[Value]], None], watch: Watch | None
) -> Callable[[Frame, list[Value]], None]:
    source = compile_term(loop.source, watch)
    filters = [compile_condition(condition, watch) for condition in loop.filters]

    def run(frame: Frame, found: list[Value]) -> None:
        values = source(frame)
        if type(values) is Unknown:
            raise Undecided(values)
        if type(values) not in (tuple, dict):
            reason = f"`{loop.source.span.text}` is {noun(kind_of(values))}, not a list"
            raise Undecided(Unknown(reason, own=loop.source.type.own))
        frame.spend(len(values))
        for value in values:
            _bind(loop.target, value, frame, loop.source)
            if not filters or (kept := combine(True, (condition(frame) for condition in filters))) is True:
                body(frame, found)
            elif isinstance(kept, Unknown):
                raise Undecided(kept)

    return run


def _bind(target: Target, value: Value, frame: Frame, source: Term) -> None:
    if isinstance(target, Slot):
        frame.variables[target] = value
        return
    parts: Sequence[Value] = value
    if type(value) is not tuple or len(value) != len(target):
        reason = f"an element of `{source.span.text}` does not have {len(target)} parts"
        parts = [value if type(value) is Unknown else Unknown(reason, own=source.type.inner.own)] * len(target)
    for inner, part in zip(target, parts, strict=True):
        _bind(inner, part, frame, source)


_COMPILERS: dict[type, Callable[[Any, Watch | None], Evaluator]] = {
    Constant: _constant,
    Input: _input,
    Apply: _apply,
    Logic: _logic,
    Choose: _choose,
    Let: _let,
    Comprehension: _comprehension,
}
