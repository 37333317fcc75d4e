"""Lets a rule use a question as a value. Evaluating it fills in its text, and leaves the answer open."""

from dataclasses import dataclass
from functools import cached_property

from jevact_dsl.language.policy.spec import QuestionSpec
from jevact_dsl.language.runtime.expression import Expression, Template
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.logic import Asked, Doubt
from jevact_dsl.language.runtime.values import Choice, Unknown, Value
from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.syntax.yaml_document import KeyPath
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.scope import NameScope
from jevact_dsl.language.typecheck.session import Use
from jevact_dsl.language.typecheck.terms import Input, Slot, Term
from jevact_dsl.language.typecheck.types import QuestionUse, Type, list_of

_NO, _YES = frozenset({"no"}), frozenset({"yes"})


@dataclass(eq=False)
class QuestionTerms:
    """Makes the terms for one question, as the rules of one tool use it."""

    name: str
    spec: QuestionSpec
    path: KeyPath
    checker: TypeChecker

    def use(self, checker: TypeChecker, span: Span) -> Term:
        checker.session.used |= self.parts[-1] | {("question", self.name)}
        uses = (QuestionUse(self.name, self.spec.bad_if, span),)
        type_ = Type("choice" if self.spec.options else "answer", choices=tuple(self.spec.choices) or None, uses=uses)
        return Input(list_of(type_) if self.spec.for_each else type_, span, self._read)

    def as_rule(self, span: Span) -> Node:
        """What a yes/no question requires when no rule names it."""

        def helpful(answer: Node) -> Node:
            return Node("operator", span, "not", (answer,)) if self.spec.bad_if == "yes" else answer

        question, each = Node("name", span, self.name), Node("name", span, "answer")
        if not self.spec.for_each:
            return helpful(question)
        answers = Node("comprehension", span, parts=(helpful(each), Node("loop", span, parts=(each, question))))
        return Node("call", span, "all", (answers,))

    @cached_property
    def parts(self) -> tuple[Expression | None, Slot | None, Template, set[Use]]:
        """The list, the place of its `item`, the text, and what these use."""
        session, inner = self.checker.session, self.checker.within(NameScope(self.checker.scope))
        with session.tracking() as used:
            items = self.checker.expression(*self.path, "for_each") if self.spec.for_each else None
            if items and items.term.type.kind not in ("list", "any"):
                session.report.add(Code.TYPE_MISMATCH, items.term.span, f"this is {items.term.type}", "give a list")
            slot = inner.scope.declare("item", items.term.type.inner) if items else None
            return items, slot, inner.template(*self.path, "ask"), used

    def _read(self, frame: Frame) -> Value:
        if self not in frame.variables:
            frame.variables[self] = self._answers(frame)
        return frame.variables[self]

    def _answers(self, frame: Frame) -> Value:
        items, slot, text, _ = self.parts
        if items is None:
            return self._answer(text.fill_if_known(frame), None)
        values = items.run(frame)
        if type(values) is not tuple:
            not_a_list = Unknown(f"`{items.text}` is not a list")
            return (self._answer(values if type(values) is Unknown else not_a_list, None),)
        frame.spend(len(values))
        answers = []
        for position, value in enumerate(values):
            frame.variables[slot] = value
            answers.append(self._answer(text.fill_if_known(frame), position))
        return tuple(answers)

    def _answer(self, text: str | Unknown, item: int | None) -> Value:
        asked = Asked(self.name, text, item) if isinstance(text, str) else Asked(self.name, "", item, text)
        return Choice(asked, tuple(self.spec.choices)) if self.spec.options else Doubt(asked, _NO, _YES)


def check_directions(rule: Term, report: DiagnosticReport) -> None:
    """Each use of a yes/no question must hurt the rule only through its `bad_if`."""
    for use in rule.type.uses:
        if use.bad_if and use.negated != (use.bad_if == "yes"):
            other = "yes" if use.negated else "no"
            message = f"here the answer {other} would fail the rule, but `{use.name}` has `bad_if: {use.bad_if}`"
            help = f"{'remove the `not`' if use.negated else 'put `not` before it'}, or write `bad_if: {other}`"
            report.add(Code.QUESTION_DIRECTION, use.span, message, help)
