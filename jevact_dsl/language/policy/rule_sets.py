"""The derives, questions and rules of one tool, gathered from every section that names it."""

from collections.abc import Sequence
from typing import NamedTuple

from jevact_dsl.language.policy.model import Rule, RuleSet
from jevact_dsl.language.policy.questions import QuestionTerms, check_directions
from jevact_dsl.language.policy.spec import PolicySpec, QuestionSpec, RuleSpec, RulesSpec, WriteSpec
from jevact_dsl.language.policy.toolbox import Toolbox
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import Unknown, Value
from jevact_dsl.language.syntax.diagnostics import Code
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.yaml_document import KeyPath
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.derives import Derive
from jevact_dsl.language.typecheck.lints import check_can_fail, check_exempts_some
from jevact_dsl.language.typecheck.names import DeclaredNames
from jevact_dsl.language.typecheck.pending_lint import check_counts_pending
from jevact_dsl.language.typecheck.scope import NameScope
from jevact_dsl.language.typecheck.types import owned

_NO_CALL = Unknown("there is no call, and so no arguments")


class RulesSection(NamedTuple):
    """An entry under `writes`, or the `handoff` section, with its path in the file."""

    path: KeyPath
    spec: RulesSpec


class RuleSetBuilder:
    """Checks and compiles the sections that name one tool into its `RuleSet`."""

    def __init__(
        self, tools: Sequence[str], policy: PolicySpec, outer: TypeChecker, names: DeclaredNames, toolbox: Toolbox
    ) -> None:
        """`tools` is one tool, except for a give-up in words, which has the hand-off tools' rules."""

        def arguments(frame: Frame) -> Value:
            return toolbox.proposed_arguments(frame.call, frame.situation) if frame.call else _NO_CALL

        self._tools, self._policy, self._names, self._session = tools, policy, names.copy(), outer.session
        self._call_scope = NameScope(outer.scope, for_defines=True)
        self._call_scope.give("args", owned(toolbox.argument_type(tools)), arguments)
        self.facts = outer.within(NameScope(self._call_scope))
        """Checks expressions that may use the derives, but no question."""
        self._in_rules = outer.within(NameScope(self.facts.scope))
        self._derives: dict[str, Derive] = {}
        self._questions: dict[str, QuestionTerms] = {}
        self._rules: dict[str, Rule] = {}
        for name, question in policy.questions.items():
            self._add_question(name, question, ("questions", name))

    def build(self, sections: Sequence[RulesSection]) -> RuleSet:
        own_questions = [question for section in sections for question in self._declare(section)]
        derives = {
            name: Expression(derive.term(self._session.document.key(*derive.path).span))
            for name, derive in self._derives.items()
        }
        for path, section in sections:
            for name, rule in section.rules.items():
                place = (*path, "rules", name)
                self._add_rule(name, rule, self._session.syntax_at(*place, "require"), place)
        named = self._named_questions()
        for question in own_questions:
            if question.name not in named:
                self._stand_alone(question)
        read_if = [self.facts.test(*p, "read_if") for p, s in sections if isinstance(s, WriteSpec) and s.read_if]
        for test in read_if:
            check_exempts_some(test.term, self._session.report)
        questions = {name: self._questions[name].spec for name in self._named_questions()}
        return RuleSet(derives, questions, tuple(self._rules.values()), tuple(read_if))

    def _declare(self, section: RulesSection) -> list[QuestionTerms]:
        for name in section.spec.derive:
            path = (*section.path, "derive", name)
            earlier = self._derives.get(name)
            if earlier and self._session.syntax_at(*earlier.path) == self._session.syntax_at(*path):
                continue
            if self._names.claim(name, "derive", path):
                self._derives[name] = Derive(name, path, self.facts)
                self.facts.scope.values[name] = self._derives[name].use
                self._call_scope.elsewhere[name] = f"a define cannot see the derive `{name}`", "pass it as a parameter"
        return [
            self._add_question(name, question, (*section.path, "questions", name))
            for name, question in section.spec.questions.items()
            if self._names.claim(name, "question", (*section.path, "questions", name))
        ]

    def _add_question(self, name: str, spec: QuestionSpec, path: KeyPath) -> QuestionTerms:
        question = self._questions[name] = QuestionTerms(name, spec, path, self.facts)
        self._in_rules.scope.values[name] = question.use
        self._call_scope.elsewhere[name] = f"the question `{name}` cannot stand here", "name it in a rule"
        return question

    def _named_questions(self) -> dict[str, None]:
        return dict.fromkeys(name for rule in self._rules.values() for name in rule.questions)

    def _stand_alone(self, question: QuestionTerms) -> None:
        if ("question", question.name) in self._session.used and self._session.report.has_errors:
            return
        if question.spec.options:
            _ = question.parts
            help = f"compare it in a rule, as in {question.name} != '{next(iter(question.spec.options))}' or ..."
            self._session.complain(Code.UNUSED, question.path, f"no rule names the choice `{question.name}`", help)
        else:
            spec = question.spec
            rule = RuleSpec(require=question.name, message=spec.message, source=spec.source)
            span = self._session.document.key(*question.path).span
            self._add_rule(question.name, rule, question.as_rule(span), question.path)

    def _add_rule(self, name: str, spec: RuleSpec, syntax: Node, path: KeyPath) -> None:
        session = self._session
        if name in self._rules:
            session.complain(Code.NAME_CLASH, path, f"{self._tools[0]} has a rule `{name}` already", "rename one")
        with session.tracking() as used:
            term = self._in_rules.condition(syntax, may_ask=True)
        check_directions(term, session.report)
        on_unknown = spec.on_unknown or self._policy.on_unknown
        check_can_fail(term, syntax, session.report)
        check_counts_pending(self._tools, used, term, session.report)
        questions = tuple(dict.fromkeys(use.name for use in term.type.uses))
        # A rule that only names a question speaks with that question's message and source.
        only = self._questions[questions[0]] if len(questions) == 1 and len(syntax.walk()) <= 2 else None
        message_at = only.path if only and only.spec.message else None
        if spec.message:
            message_at = path
        self._rules[name] = Rule(
            name=name,
            require=Expression(term, is_condition=True),
            message=self.facts.template(*message_at, "message") if message_at else None,
            on_unknown=on_unknown,
            shadow=spec.shadow,
            source=spec.source or (only.spec.source if only else None),
            questions=questions,
            uses_arguments=("input", "args") in used,
            question_messages={
                question.name: self.facts.template(*question.path, "message")
                for question in map(self._questions.__getitem__, questions)
                if question.spec.message
            },
        )
