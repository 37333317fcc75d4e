"""Compiles terms to closures when a policy loads. A closure gives a value or unknown, and raises only `StepLimit`."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

from jevact_dsl.language.functions.signature import Behaviour
from jevact_dsl.language.functions.truth import as_truth
from jevact_dsl.language.runtime.frame import Frame, StepLimit
from jevact_dsl.language.runtime.logic import combine
from jevact_dsl.language.runtime.values import (
    KINDS,
    Cause,
    MissingField,
    NoResult,
    Seen,
    Undecided,
    Unknown,
    Value,
    kind_of,
)
from jevact_dsl.language.typecheck.terms import (
    Apply,
    Choose,
    Comprehension,
    Constant,
    Evaluator,
    ForClause,
    Input,
    Let,
    Logic,
    Slot,
    Target,
    Term,
)
from jevact_dsl.language.typecheck.types import noun

Watch = Callable[[Term, Evaluator], Evaluator]

_WITHOUT_RESULT = (Undecided, NoResult, ArithmeticError, ValueError)
# The result that further elements of a list cannot change.
_DECIDED_BY = {"any": True, "in": True, "not empty": True, "all": False, "not in": False}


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
    """Fields, and one or two operands, are most of what rules do, so each has a shorter path."""
    operands = [compile_term(operand, watch) for operand in term.operands]
    behaviours, name = _Behaviours(term), term.function.field
    slot = term.operands[0].slot if name and isinstance(term.operands[0], Input) else None

    def run(frame: Frame, values: Sequence[Value] | None = None) -> Value:
        if values is None:
            values = [operand(frame) for operand in operands]
        frame.steps -= 1
        try:
            return behaviours[tuple(map(type, values))](frame, *values)
        except _WITHOUT_RESULT as error:
            return _unknown(term, error)

    def run_field(frame: Frame) -> Value:
        subject = operands[0](frame)
        return subject[name] if type(subject) is dict and name in subject else run(frame, (subject,))

    def run_field_of_a_variable(frame: Frame) -> Value:
        subject = frame.variables[slot]
        return subject[name] if type(subject) is dict and name in subject else run(frame, (subject,))

    def run_one(frame: Frame) -> Value:
        value = operands[0](frame)
        frame.steps -= 1
        try:
            return behaviours[type(value),](frame, value)
        except _WITHOUT_RESULT as error:
            return _unknown(term, error)

    def run_two(frame: Frame) -> Value:
        left, right = operands[0](frame), operands[1](frame)
        frame.steps -= 1
        try:
            return behaviours[type(left), type(right)](frame, left, right)
        except _WITHOUT_RESULT as error:
            return _unknown(term, error)

    if name:
        return run_field_of_a_variable if slot and not watch else run_field
    return {1: run_one, 2: run_two}.get(len(operands), run)


class _Behaviours(dict[tuple[type, ...], Behaviour]):
    """What one operation does, by the types of its operands."""

    def __init__(self, term: Apply) -> None:
        self._term = term

    def __missing__(self, types: tuple[type, ...]) -> Behaviour:
        function, kinds = self._term.function, tuple(KINDS.get(type_, "answer") for type_ in types)
        if function.lenient:
            behaviour = function.overloads[0].run
        elif "unknown" in kinds:
            behaviour = self._on_unknowns
        elif overload := next((overload for overload in function.overloads if overload.accepts(kinds)), None):
            behaviour = overload.run
        else:
            raise _wrong_kinds(self._term, kinds)
        self[types] = behaviour
        return behaviour

    def _on_unknowns(self, frame: Frame, *values: Value) -> Value:
        unknowns = [value for value in values if type(value) is Unknown]
        if not any(unknown.seen for unknown in unknowns):
            return Unknown.of(unknowns)

        def run(*whole: Value) -> Value:
            try:
                return self[tuple(map(type, whole))](frame, *whole)
            except _WITHOUT_RESULT as error:
                return _unknown(self._term, error)

        return _on_partial_lists(self._term.function.name, run, values, Unknown.of(unknowns))


def _seen_of(value: Value) -> Seen | None:
    if type(value) is tuple:
        return Seen(value, ends_rightly=True)
    return value.seen if type(value) is Unknown else None


def _on_partial_lists(name: str, run: Callable[..., Value], values: tuple[Value, ...], unknown: Unknown) -> Value:
    """The result of an operation on a list that is known in part, such as the calls of a cut history.

    Only a few operations have one. The rest give `unknown`, so that no count or total is taken from a part.
    """
    *others, last = values
    part = _seen_of(last)
    if name in _DECIDED_BY and part and Unknown not in map(type, others):
        result = run(*others, part.elements)
        return result if result is _DECIDED_BY[name] else unknown
    if name == "flatten" and part and type(flat := run(part.elements)) is tuple:
        return unknown.with_seen(flat, ends_rightly=part.ends_rightly)
    first = _seen_of(values[0])
    if name == "+" and first and part:
        return unknown.with_seen(first.elements + part.elements, ends_rightly=first.ends_rightly and part.ends_rightly)
    if name == "[]" and first and first.ends_rightly and first.elements and last == -1:
        return first.elements[-1]
    return unknown


def _unknown(term: Apply, error: Exception) -> Unknown:
    if isinstance(error, Undecided):
        return error.unknown
    reason = "the result is out of range" if isinstance(error, ArithmeticError) else str(error)
    is_left_out = isinstance(error, MissingField) and not term.operands[0].type.own
    return Unknown(f"in `{term.span.text}`, {reason}", cause=Cause.LEFT_OUT if is_left_out else Cause.ABSENT)


def _wrong_kinds(term: Apply, kinds: tuple[str, ...]) -> NoResult:
    if "null" in kinds:
        return NoResult(f"`{term.operands[kinds.index('null')].span.text}` is null")
    return NoResult(f"it does not work on {' and '.join(map(noun, kinds))}")


def compile_condition(term: Term, watch: Watch | None = None) -> Evaluator:
    """A closure that gives a truth, whatever an untyped or null value turns out to be."""
    run = compile_term(term, watch)
    if isinstance(term, Logic):
        return run
    subject = f"`{term.span.text}`"
    return lambda frame: value if type(value := run(frame)) is bool else as_truth(value, subject)


def _logic(term: Logic, watch: Watch | None) -> Evaluator:
    return _combined(term.needs_all, term.operands, watch)


def _combined(needs_all: bool, terms: Sequence[Term], watch: Watch | None) -> Evaluator:
    if len(terms) == 1:
        return compile_condition(terms[0], watch)
    operands = [(compile_term(term, watch), f"`{term.span.text}`") for term in terms]

    def run(frame: Frame) -> Value:
        undecided = []
        for operand, subject in operands:
            truth = operand(frame)
            if type(truth) is not bool:
                undecided.append(as_truth(truth, subject))
            elif truth is not needs_all:
                return truth
        return combine(needs_all, undecided) if undecided else needs_all

    return run


def _choose(term: Choose, watch: Watch | None) -> Evaluator:
    condition = compile_condition(term.condition, watch)
    if_true, if_false = compile_term(term.if_true, watch), compile_term(term.if_false, watch)

    def run(frame: Frame) -> Value:
        truth = condition(frame)
        if truth is True:
            return if_true(frame)
        return if_false(frame) if truth is False else truth

    return run


def _let(term: Let, watch: Watch | None) -> Evaluator:
    slots = [slot for slot, _ in term.bindings]
    arguments = [compile_term(argument, watch) for _, argument in term.bindings]
    body = compile_term(term.body, watch)

    def run(frame: Frame) -> Value:
        # An argument may call the same define, so no slot is set until all are worked out.
        frame.variables.update(zip(slots, [argument(frame) for argument in arguments], strict=True))
        return body(frame)

    def run_one(frame: Frame) -> Value:
        frame.variables[slots[0]] = arguments[0](frame)
        return body(frame)

    def run_two(frame: Frame) -> Value:
        frame.variables[slots[0]], frame.variables[slots[1]] = arguments[0](frame), arguments[1](frame)
        return body(frame)

    return {0: body, 1: run_one, 2: run_two}.get(len(slots), run)


class _Found(list[Value]):
    """A comprehension's elements so far."""

    doubt: Unknown | None = None
    """Why there may be others."""
    ends_rightly = True

    def may_lack_some(self, why: Unknown, *, at_the_end: bool) -> None:
        self.doubt = why if self.doubt is None else Unknown.of([self.doubt, why])
        self.ends_rightly = self.ends_rightly and not at_the_end


_Collect = Callable[[Frame, _Found], None]


def _comprehension(term: Comprehension, watch: Watch | None) -> Evaluator:
    element = compile_term(term.element, watch)
    collect: _Collect = lambda frame, found: found.append(element(frame))  # noqa: E731
    fields = None if watch else _fields_taken(term)
    for loop in reversed(term.loops):
        collect = _loop(loop, collect, watch, fields)

    def run(frame: Frame) -> Value:
        found = _Found()
        collect(frame, found)
        if found.doubt is None:
            return tuple(found)
        doubt = Unknown.of([found.doubt, *(value for value in found if type(value) is Unknown)])
        return doubt.with_seen(found, ends_rightly=found.ends_rightly)

    return run


def _fields_taken(term: Comprehension) -> list[str] | None:
    """For a comprehension that only takes a field of each element, such as `[c.args.amount for c in ...]`, its path."""
    (loop, *others), part, fields = term.loops, term.element, []
    while isinstance(part, Apply) and part.function.field:
        fields.append(part.function.field)
        part = part.operands[0]
    is_the_element = isinstance(part, Input) and part.slot is loop.target
    return fields[::-1] if is_the_element and not (others or loop.filters) else None


def _taken(values: Iterable[Value], fields: Sequence[str]) -> list[Value] | None:
    """The field of every value, with no Python code run for each. None unless they all have it."""
    for name in fields:
        values = map(itemgetter(name), values)
    try:
        return list(values)
    except (KeyError, TypeError):
        return None


def _loop(loop: ForClause, body: _Collect, watch: Watch | None, fields: Sequence[str] | None) -> _Collect:
    source = compile_term(loop.source, watch)
    keeps = _combined(True, loop.filters, watch) if loop.filters else None
    target = loop.target

    def run(frame: Frame, found: _Found) -> None:
        values = source(frame)
        if type(values) not in (tuple, dict):
            if type(values) is not Unknown:
                values = Unknown(f"`{loop.source.span.text}` is {noun(kind_of(values))}, not a list")
            found.may_lack_some(values, at_the_end=not (values.seen and values.seen.ends_rightly))
            values = values.seen.elements if values.seen else ()
        frame.spend(len(values))
        if fields is not None and (taken := _taken(values, fields)) is not None:
            found += taken
            return
        for value in values:
            if frame.steps < 0:
                raise StepLimit
            if type(target) is Slot:
                frame.variables[target] = value
            else:
                _bind(target, value, frame, loop.source)
            if keeps is None or (kept := keeps(frame)) is True:
                body(frame, found)
            elif isinstance(kept, Unknown):
                found.may_lack_some(kept, at_the_end=True)

    return run


def _bind(target: Target, value: Value, frame: Frame, source: Term) -> None:
    if isinstance(target, Slot):
        frame.variables[target] = value
        return
    parts: Sequence[Value] = value
    if type(value) is not tuple or len(value) != len(target):
        reason = f"an element of `{source.span.text}` does not have {len(target)} parts"
        parts = [value if type(value) is Unknown else Unknown(reason)] * len(target)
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
