"""The derives, questions, rules and quotas of one tool, gathered from every section that names it."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from jevact_dsl.language.policy.model import Quota, Rule, RuleSet
from jevact_dsl.language.policy.questions import QuestionTerms, check_directions
from jevact_dsl.language.policy.quotas import build_quota
from jevact_dsl.language.policy.spec import OnUnknown, PolicySpec, QuestionSpec, RuleSpec, RulesSpec, WriteSpec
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
from jevact_dsl.language.typecheck.session import Use
from jevact_dsl.language.typecheck.types import STR, owned

_NO_CALL = Unknown("there is no call, and so no arguments")


def call_scope(outer: NameScope, tools: Sequence[str], toolbox: Toolbox) -> NameScope:
    """Adds `args`, the arguments of a call of one of these tools."""

    def arguments(frame: Frame) -> Value:
        return toolbox.proposed_arguments(frame.call, frame.situation) if frame.call else _NO_CALL

    scope, type_ = NameScope(outer, for_defines=True), toolbox.argument_type(tools)
    scope.give("args", owned(type_), arguments)
    if "reply" not in type_.fields:
        scope.elsewhere["reply"] = "`reply` can be used only under `replies`", "move the rule there"
    return scope


def reply_scope(outer: NameScope) -> NameScope:
    """Adds `reply`, the text of the proposed message."""
    scope = NameScope(outer, for_defines=True)
    scope.give("reply", STR, lambda frame: frame.situation.conversation.turns[-1].text)
    scope.elsewhere["args"] = "a reply has no `args`", "for the calls in the same message, use pending('tool')"
    return scope


class RulesSection(NamedTuple):
    """An entry under `writes` or `reads`, or the `handoff` or `replies` section, with its path in the file."""

    path: KeyPath
    spec: RulesSpec


class RuleSetBuilder:
    """Checks and compiles the sections that name one tool into its `RuleSet`."""

    def __init__(self, tools: Sequence[str], policy: PolicySpec, outer: TypeChecker, names: DeclaredNames) -> None:
        """`tools` is one tool, none for replies, or all the hand-off tools for a give-up in words.

        `outer` has the scope that `call_scope` or `reply_scope` gave.
        """
        self._tools, self._policy, self._names, self._session = tools, policy, names.copy(), outer.session
        self._call_scope = outer.scope
        self.facts = outer.within(NameScope(self._call_scope))
        """Checks expressions that may use the derives, but no question."""
        self._in_rules = outer.within(NameScope(self.facts.scope))
        self._derives: dict[str, Derive] = {}
        self._questions: dict[str, QuestionTerms] = {}
        self._rules: dict[str, Rule] = {}
        self._quotas: dict[str, Quota] = {}
        self._needed: set[Use] = set()
        """What everything uses, apart from the rules and quotas in shadow."""
        self._pending_counted: set[tuple[str, str]] = set()
        for name, question in policy.questions.items():
            self._add_question(name, question, ("questions", name))

    def build(self, sections: Sequence[RulesSection]) -> RuleSet:
        own_questions = [question for section in sections for question in self._declare(section)]
        with self._session.tracking() as used_by_derives:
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
        writes = [(path, section) for path, section in sections if isinstance(section, WriteSpec)]
        for path, section in writes:
            self._add_quotas(section, path)
        with self._session.tracking() as used_by_read_if:
            read_if = [self.facts.test(*path, "read_if") for path, section in writes if section.read_if]
        for test in read_if:
            check_exempts_some(test.term, self._session.report)
        questions = {name: self._questions[name].spec for name in self._named_questions()}
        return RuleSet(
            derives,
            questions,
            tuple(self._rules.values()),
            tuple(read_if),
            tuple(self._quotas.values()),
            self.context_fields(self._needed | used_by_derives | used_by_read_if),
            frozenset(self._pending_counted),
        )

    def context_fields(self, used: Iterable[Use]) -> frozenset[str]:
        fields = frozenset(name for kind, name in used if kind == "context")
        declared = frozenset(self._policy.context)
        # The others are a use of the whole context, or a key of one that is declared as a map.
        return fields if fields <= declared else declared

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

    def _add_quotas(self, section: WriteSpec, section_path: KeyPath) -> None:
        for name, spec in section.quotas.items():
            path = (*section_path, "quotas", name)
            self._check_is_new(name, path)
            with self._session.tracking() as used:
                self._quotas[name] = build_quota(spec, path, self.facts)
            if not spec.shadow:
                self._needed |= used

    def _check_is_new(self, name: str, path: KeyPath) -> None:
        """Violations name rules and quotas alike, so the two share their names."""
        if name in self._rules or name in self._quotas:
            owner, kind = self._tools[0] if self._tools else path[0], "rule" if name in self._rules else "quota"
            self._session.complain(Code.NAME_CLASH, path, f"{owner} has a {kind} `{name}` already", "rename one")

    def _on_unknown(self, spec: RuleSpec) -> OnUnknown:
        """A person decides what a hold rule cannot tell, whatever the policy says of other rules."""
        return spec.on_unknown or ("block" if spec.on_fail == "hold" else self._policy.on_unknown)

    def _add_rule(self, name: str, spec: RuleSpec, syntax: Node, path: KeyPath) -> None:
        self._check_is_new(name, path)
        if spec.on_fail == "hold" and not self._tools:
            message, help = "only a call can be held, and this rule is for text", "remove `on_fail`, so that it blocks"
            place = self._session.document.value(*path, "on_fail").span
            self._session.report.add(Code.INVALID_VALUE, place, message, help)
        with self._session.tracking() as used:
            self._rules[name] = self._rule(name, spec, syntax, path)
        if not spec.shadow:
            self._needed |= used
            records = [name for kind, name in used if kind == "record"]
            tools = [name for kind, name in used if kind in ("pending", "siblings")]
            self._pending_counted.update(product(records, tools))

    def _rule(self, name: str, spec: RuleSpec, syntax: Node, path: KeyPath) -> Rule:
        session = self._session
        with session.tracking() as used:
            term = self._in_rules.condition(syntax, may_ask=True)
        check_directions(term, session.report)
        check_can_fail(term, syntax, session.report)
        check_counts_pending(self._tools, used, term, session.report)
        questions = tuple(dict.fromkeys(use.name for use in term.type.uses))
        # A rule that only names a question speaks with that question's message and source.
        only = self._questions[questions[0]] if len(questions) == 1 and len(syntax.walk()) <= 2 else None
        message_at = only.path if only and only.spec.message else None
        if spec.message:
            message_at = path
        return Rule(
            name=name,
            require=Expression(term, is_condition=True),
            message=self.facts.template(*message_at, "message") if message_at else None,
            on_unknown=self._on_unknown(spec),
            shadow=spec.shadow,
            source=spec.source or (only.spec.source if only else None),
            questions=questions,
            uses_arguments=("input", "args") in used,
            question_messages={
                question.name: self.facts.template(*question.path, "message")
                for question in map(self._questions.__getitem__, questions)
                if question.spec.message
            },
            on_fail=spec.on_fail,
            context_fields=self.context_fields(used),
        )
