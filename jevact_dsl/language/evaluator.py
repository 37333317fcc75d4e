"""Terms to Python closures, once, at load. A closure returns a value or unknown, and raises only `StepLimit`."""

from collections.abc import Callable, Sequence
from typing import Any

from jevact_dsl.language.frame import Frame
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
    operands = [compile_term(operand, watch) for operand in term.operands]
    function = term.function
    always = function.forms[0].run if function.lenient else None

    def run(frame: Frame) -> Value:
        values = [operand(frame) for operand in operands]
        frame.spend(1)
        behaviour = always
        try:
            if behaviour is None:
                kinds = tuple([KINDS.get(type(value), "answer") for value in values])
                if "unknown" in kinds:
                    return Unknown.of(value for value in values if type(value) is Unknown)
                if (behaviour := function.behaviour(kinds)) is None:
                    raise _wrong_kinds(term, kinds)
            return behaviour(frame, *values)
        except Undecided as undecided:
            return undecided.unknown
        except Failure as failure:
            return _failed(term, failure)
        except ArithmeticError:
            return _failed(term, Failure("the result is out of range", inside=True))
        except ValueError as error:
            return _failed(term, Failure(str(error)))

    return run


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
    return lambda frame: as_truth(run(frame), subject, own)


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
