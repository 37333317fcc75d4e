"""Turns syntax trees into typed terms. A mistake is reported, and checking goes on with the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from jevact_dsl.conversation import Conversation
from jevact_dsl.language.functions import FUNCTIONS, OPERATORS, access, truth
from jevact_dsl.language.functions.comparison import choice_test
from jevact_dsl.language.functions.signature import Function
from jevact_dsl.language.runtime.evaluator import compile_term
from jevact_dsl.language.runtime.expression import Expression, Template
from jevact_dsl.language.runtime.frame import Frame, Situation, StepLimit
from jevact_dsl.language.runtime.values import Unknown, kind_of
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.hints import condition_help, refuse_slips, unknown_name_help
from jevact_dsl.language.typecheck.scope import Given, NameScope
from jevact_dsl.language.typecheck.session import Session
from jevact_dsl.language.typecheck.terms import (
    Apply,
    Choose,
    Comprehension,
    Constant,
    ForClause,
    Input,
    Logic,
    Target,
    Term,
)
from jevact_dsl.language.typecheck.types import Type, join, list_of

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_ONLY_IN_LOGIC = "use it in a rule, under `and`, `or`, `not`, `any` or `all`"

_MISTAKEN = Type("any")


def mistaken(span: Span) -> Term:
    """Stands in for a part that was reported."""
    return Input(_MISTAKEN, span, lambda _: Unknown("the policy has an error"))


def is_mistaken(term: Term) -> bool:
    return term.type is _MISTAKEN


@dataclass
class TypeChecker:
    """Checks expressions against the names in one scope, and gives them back ready to evaluate."""

    session: Session
    scope: NameScope
    in_placeholder: bool = False

    def within(self, scope: NameScope) -> "TypeChecker":
        return TypeChecker(self.session, scope, self.in_placeholder)

    def expression(self, *path: str | int) -> Expression:
        """The value that the policy gives at a path."""
        return Expression(self.value(self.session.syntax_at(*path)))

    def value(self, node: Node) -> Term:
        """A whole expression, in which no question may stand."""
        try:
            return self.unjudged(node)
        except Mistake as mistake:
            self.session.report.note(mistake, node.span)
            return mistaken(node.span)

    def test(self, *path: str | int, may_ask: bool = False) -> Expression:
        return Expression(self.condition(self.session.syntax_at(*path), may_ask=may_ask), is_condition=True)

    def template(self, *path: str | int) -> Template:
        inner = TypeChecker(self.session, self.scope, in_placeholder=True)
        pieces = self.session.template_at(*path)
        return Template([piece if isinstance(piece, str) else Expression(inner.unjudged(piece)) for piece in pieces])

    def check(self, node: Node) -> Term:
        self.session.terms_left -= 1
        try:
            if self.session.terms_left == 0:
                raise Mistake(Code.TOO_LARGE, "the policy is too large once its defines are expanded", "nest fewer")
            return _FORMS[node.form](self, node) if self.session.terms_left > 0 else mistaken(node.span)
        except Mistake as mistake:
            self.session.report.note(mistake, node.span)
            return mistaken(node.span)

    def condition(self, node: Node, *, may_ask: bool) -> Term:
        term = self.check(node)
        if term.type.truthy:
            return self.apply(truth.NOT_EMPTY, [term], node.span)
        if term.type.kind in ("bool", "any") or (may_ask and term.type.kind == "answer"):
            return term
        if term.type.judged and not may_ask:
            self.session.report.add(Code.QUESTION_MISPLACED, node.span, "a question cannot stand here", _ONLY_IN_LOGIC)
        else:
            message = f"this is {term.type}, where true or false is needed"
            self.session.report.add(Code.NOT_BOOLEAN, node.span, message, condition_help(term))
        return mistaken(node.span)

    def unjudged(self, node: Node) -> Term:
        term = self.check(node)
        _refuse_answers([term])
        return term

    def apply(self, function: Function, operands: Sequence[Term], span: Span) -> Term:
        if not function.takes_answers:
            _refuse_answers(operands)
        type_ = function.result([operand.type for operand in operands])
        return self._folded(Apply(type_, span, function, tuple(operands)))

    def _folded(self, term: Apply) -> Term:
        """The term's value if the policy alone decides it, or else the term."""
        if not term.function.pure or any(type(operand) is not Constant for operand in term.operands):
            return term
        situation = Situation(Conversation(()), datetime.fromtimestamp(0, UTC), self.session.zone)
        try:
            value = compile_term(term)(Frame(situation))
        except StepLimit:
            return term
        if isinstance(value, Unknown):
            raise Mistake(Code.ALWAYS_UNKNOWN, value.why, "it can never have a value; correct it", term.span)
        return Constant(term.type, term.span, value)

    def _literal(self, node: Node) -> Term:
        spelt = {node.value: node.span} if isinstance(node.value, str) else {}
        return Constant(Type(kind_of(node.value), spelt=spelt), node.span, node.value)  # type: ignore[arg-type]

    def _name(self, node: Node) -> Term:
        if resolve := self.scope.value(node.text):
            return resolve(self, node.span)
        arguments = self.scope.value("args") if self.in_placeholder else None
        subject = arguments(self, node.span) if arguments else None
        if subject and (node.text in subject.type.fields or subject.type.kind == "map"):
            return self.apply(access.field(node.text, node.span), [subject], node.span)
        if node.text not in self.session.excused and (node.text in FUNCTIONS or self.scope.call(node.text)):
            raise Mistake(Code.UNKNOWN_NAME, f"`{node.text}` is not a value", f"call it: {node.text}(...)")
        return self._unknown(node.text, node.span, [name for scope in self.scope.chain() for name in scope.values])

    def _unknown(self, name: str, span: Span, candidates: list[str], *, called: bool = False) -> Term:
        if name in self.session.excused:
            return mistaken(span)
        for scope in self.scope.chain():
            if name in scope.elsewhere:
                message, help = scope.elsewhere[name]
                raise Mistake(
                    Code.QUESTION_MISPLACED if "question" in message else Code.UNKNOWN_NAME, message, help, span
                )
        fields = arguments(self, span).type.fields if (arguments := self.scope.value("args")) else {}
        help = unknown_name_help(name, span, [*candidates, *(fields if self.in_placeholder else ())], called=called)
        if name in fields and not called:
            help = f"did you mean `args.{name}`?"
        raise Mistake(Code.UNKNOWN_NAME, f"unknown name `{name}`", help, span)

    def _field(self, node: Node) -> Term:
        [inner] = node.parts
        name_span = Span(node.span.fragment, node.span.end - len(node.text), node.span.end)
        if (
            inner.form == "name"
            and not self.scope.value(inner.text)
            and inner.text not in self.session.excused
            and (every := self.scope.value(f"{inner.text}.all"))
        ):
            if node.text != "all":
                help = f"write {inner.text}(key).{node.text} for one record, or {inner.text}.all for all of them"
                raise Mistake(Code.UNKNOWN_FIELD, f"`{inner.text}` is a kind of record", help, name_span)
            return every(self, node.span)
        subject = self._input(inner, node.text) or self.unjudged(inner)
        type_ = _field_type(subject.type, node.text, name_span)
        return self._folded(Apply(type_, node.span, access.field(node.text, name_span), (subject,)))

    def _input(self, node: Node, field: object) -> Term | None:
        """The input that a node names, if any, noted as a use of just this field."""
        given = self.scope.value(node.text) if node.form == "name" else None
        return given(self, node.span, field) if isinstance(given, Given) and isinstance(field, str) else None

    def _call(self, node: Node) -> Term:
        if invoke := self.scope.call(node.text):
            return invoke(self, node)
        if node.text == "surely" and len(node.parts) == 1:
            return self.apply(FUNCTIONS["surely"], [self.condition(node.parts[0], may_ask=False)], node.span)
        operands = [self.check(part) for part in node.parts]
        if node.text in FUNCTIONS:
            return self.apply(FUNCTIONS[node.text], operands, node.span)
        name_span = Span(node.span.fragment, node.span.start, node.span.start + len(node.text))
        if self.scope.value(node.text):
            raise Mistake(Code.UNKNOWN_NAME, f"`{node.text}` is not a function", "drop the brackets", name_span)
        callables = [*FUNCTIONS, *(name for scope in self.scope.chain() for name in scope.calls)]
        return self._unknown(node.text, name_span, callables, called=True)

    def _operator(self, node: Node) -> Term:
        if node.text == "not":
            return self.apply(OPERATORS["not"], [self.condition(node.parts[0], may_ask=True)], node.span)
        refuse_slips(node)
        first, *others = node.parts
        indexed = self._input(first, others[0].value) if node.text == "[]" else None
        operands = [indexed or self.check(first), *map(self.check, others)]
        if node.text in ("==", "!=") and operands[1].type.kind == "choice":
            operands.reverse()
        if node.text in ("==", "!=", "in", "not in") and operands[0].type.kind == "choice":
            _refuse_answers(operands[1:])
            return self.apply(choice_test(node.text), operands, node.span)
        if node.text in _COMPARISONS:
            operands = [self._as_moment(operands[0], operands[1]), self._as_moment(operands[1], operands[0])]
        elif node.text in ("in", "not in"):
            operands[1] = self._as_moments(operands[1], operands[0])
        elif node.text == "[]" and operands[0].type.fields and not operands[1].type.choices:
            for name, span in operands[1].type.spelt.items():
                _field_type(operands[0].type, name, span)
        term = self.apply(OPERATORS[node.text], operands, node.span)
        if node.text == "[]" and (items := operands[0].type.items) and isinstance(position := operands[1], Constant):
            if position.value not in range(-len(items), len(items)):
                raise Mistake(Code.ALWAYS_UNKNOWN, f"this list has {len(items)} elements", "positions start at 0")
            return term._replace(type=items[int(position.value)])
        if node.text == "[]" and operands[0].type.kind == "any" and operands[0].type.element:
            return term._replace(type=operands[0].type.element) if operands[1].type.kind == "number" else term
        return term

    def _as_moment(self, term: Term, other: Term) -> Term:
        """Text written beside a date or time is one."""
        if isinstance(term, Constant) and term.type.kind == "str" and other.type.kind in ("date", "time"):
            return self.apply(FUNCTIONS[other.type.kind], [term], term.span)
        return term

    def _as_moments(self, listed: Term, other: Term) -> Term:
        if not (isinstance(listed, Constant) and listed.type.items and other.type.kind in ("date", "time")):
            return listed
        pairs = zip(listed.type.items, listed.value, strict=True)
        elements = [Constant(type_, type_.spelt.get(str(value), listed.span), value) for type_, value in pairs]
        return self.apply(access.LIST, [self._as_moment(element, other) for element in elements], listed.span)

    def _logic(self, node: Node) -> Term:
        operands = tuple(self.condition(part, may_ask=True) for part in node.parts)
        uses = tuple(use for operand in operands for use in operand.type.uses)
        type_ = Type("answer" if uses else "bool", uses=uses)
        return Logic(type_, node.span, node.form == "and", operands)

    def _list(self, node: Node) -> Term:
        elements = [self.check(part) for part in node.parts]
        _refuse_answers([element for element in elements if element.type.kind != "answer"])
        if any(e.type.judged for e in elements) and not all(e.type.kind in ("answer", "bool") for e in elements):
            _refuse_answers(elements)
        return self.apply(access.LIST, elements, node.span)

    def _table(self, node: Node) -> Term:
        return self.apply(access.TABLE, [self.check(part) for part in node.parts], node.span)

    def _if(self, node: Node) -> Term:
        condition = self.condition(node.parts[0], may_ask=False)
        if_true, if_false = map(self.unjudged, node.parts[1:])
        if (type_ := join(if_true.type, if_false.type)) is None:
            message = f"one branch is {if_true.type} and the other {if_false.type}"
            raise Mistake(Code.TYPE_MISMATCH, message, "give both branches one type")
        return Choose(replace(type_, truthy=False), node.span, condition, if_true, if_false)

    def _comprehension(self, node: Node) -> Term:
        inner, loops = self, []
        for target, source_node, *filters in (loop.parts for loop in node.parts[1:]):
            source = inner.check(source_node)
            if source.type.kind not in ("list", "map", "any"):
                raise Mistake(Code.TYPE_MISMATCH, f"cannot loop over {source.type}", "give a list", source.span)
            if source.type.kind == "map" and target.form == "list":
                help = f"for pairs, loop over zip(keys({source.span.text}), values({source.span.text}))"
                raise Mistake(Code.TYPE_MISMATCH, "a loop over a table gives its keys", help, target.span)
            inner = inner.within(NameScope(inner.scope))
            element = FUNCTIONS["keys"].result([source.type]).inner if source.type.kind == "map" else source.type.inner
            bound = _declare(inner.scope, target, element)
            loops.append(ForClause(bound, source, tuple(inner.condition(f, may_ask=False) for f in filters)))
        result = inner.check(node.parts[0])
        return Comprehension(list_of(result.type), node.span, result, tuple(loops))


def _declare(scope: NameScope, target: Node, type_: Type) -> Target:
    if target.form == "name":
        return scope.declare(target.text, type_)
    if target.form != "list":
        raise Mistake(Code.SYNTAX, f"`{target.span.text}` cannot be a loop's variable", "give a name", target.span)
    if type_.kind not in ("list", "any") or (type_.items and len(type_.items) != len(target.parts)):
        message = f"each element is {type_}, which does not split into {len(target.parts)} parts"
        raise Mistake(Code.TYPE_MISMATCH, message, "use one name for each list in the zip", target.span)
    return tuple(map(partial(_declare, scope), target.parts, type_.items or [type_.inner] * len(target.parts)))


def _field_type(subject: Type, name: str, span: Span) -> Type:
    """A value that is an object or something else, such as text, has only the object's fields."""
    return access.field_type(
        replace(subject, kind="record") if subject.kind == "any" and subject.fields else subject, name, span
    )


def _refuse_answers(terms: Sequence[Term]) -> None:
    for term in terms:
        if term.type.judged:
            help = condition_help(term) if term.type.kind == "choice" else _ONLY_IN_LOGIC
            raise Mistake(Code.QUESTION_MISPLACED, "a question cannot stand here", help, term.span)


_FORMS: dict[str, Callable[[TypeChecker, Node], Term]] = {
    "mistaken": lambda _, node: mistaken(node.span),
    "literal": TypeChecker._literal,
    "name": TypeChecker._name,
    "field": TypeChecker._field,
    "call": TypeChecker._call,
    "operator": TypeChecker._operator,
    "and": TypeChecker._logic,
    "or": TypeChecker._logic,
    "list": TypeChecker._list,
    "table": TypeChecker._table,
    "if": TypeChecker._if,
    "comprehension": TypeChecker._comprehension,
}
