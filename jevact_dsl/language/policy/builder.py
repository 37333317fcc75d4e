"""A policy's sections, checked and compiled in the order in which they depend on each other."""

from collections.abc import Callable, Sequence
from functools import partial

from jevact_dsl.language.history import HISTORY_FUNCTIONS
from jevact_dsl.language.history.outcomes import CallOutcomes, Convention, outcome_scope
from jevact_dsl.language.history.pages import Pages
from jevact_dsl.language.history.records import Records, build_records
from jevact_dsl.language.history.words import SYSTEM_SAID
from jevact_dsl.language.policy.checklists import build_handoff, check_handoff_names
from jevact_dsl.language.policy.generic import UNREQUESTED_ACTION, with_unrequested_action
from jevact_dsl.language.policy.model import Handoff, RuleSet
from jevact_dsl.language.policy.notices import build_notice
from jevact_dsl.language.policy.questions import QuestionTerms
from jevact_dsl.language.policy.rule_sets import RuleSetBuilder, RulesSection, call_scope, reply_scope
from jevact_dsl.language.policy.spec import SECOND_OPINION, PolicySpec
from jevact_dsl.language.policy.tool_kinds import sort_tools, uncounted_tools
from jevact_dsl.language.policy.toolbox import Toolbox
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.checker import TypeChecker, mistaken
from jevact_dsl.language.typecheck.defines import Define, read_define
from jevact_dsl.language.typecheck.names import DeclaredNames
from jevact_dsl.language.typecheck.scope import NameScope
from jevact_dsl.language.typecheck.session import Session
from jevact_dsl.language.typecheck.shapes import shape_type
from jevact_dsl.language.typecheck.terms import Term
from jevact_dsl.language.typecheck.types import ANY, STR, TIME, Type, owned


class PolicyBuilder:
    """Checks and compiles every section of a policy, and holds the results for `Policy`."""

    def __init__(self, spec: PolicySpec, session: Session, toolbox: Toolbox) -> None:
        self._spec, self._session, self._toolbox = spec, session, toolbox
        self._names = DeclaredNames(session)
        self.kinds = sort_tools(spec, toolbox, session)
        self.context = shape_type(spec.context, ("context",), session.document, session.report)
        self._defines = self._read_defines()
        self.outcomes = CallOutcomes(toolbox, self._conventions(), self.kinds.reads)
        self._checker = TypeChecker(session, self._history_scope())
        if spec.generic.unrequested_action:
            self._names.taken[UNREQUESTED_ACTION] = "a generic check"
        if spec.second_opinion:
            self._names.taken[SECOND_OPINION] = "the second opinion"
        for name in spec.questions:
            self._names.claim(name, "shared question", ("questions", name))
        self.writes = {tool: self._write(tool) for tool in self.kinds.writes}
        self.read_rules = self._read_rules()
        self.replies = self._replies()
        self.handoff = self._handoff()
        self.misnamed = self.kinds.misnamed | uncounted_tools(self.kinds, toolbox, session)
        self.reviewed_tools = self._reviewed_tools()
        gated = [*self.writes, *self.read_rules, *self.kinds.handoffs]
        in_notices = self._checker.within(call_scope(self._checker.scope, gated, toolbox))
        self.refusal = build_notice("refusal", spec, in_notices)
        self.holding = build_notice("holding", spec, in_notices)
        self._check_what_is_unused()

    def _read_defines(self) -> list[Define]:
        defines = filter(None, (read_define(key, self._session) for key in self._spec.define))
        return [define for define in defines if self._names.claim(define.name, "define", ("define", define.key))]

    def _outermost_scope(self, section: str, unavailable: Sequence[str]) -> NameScope:
        scope = NameScope()
        for define in self._defines:
            define.add_to(scope)
        for name in (*unavailable, *self._spec.records, *HISTORY_FUNCTIONS):
            scope.elsewhere[name] = f"`{name}` cannot be used under `{section}`", "use it in a derive or a rule"
        return scope

    def _conventions(self) -> dict[str, list[Convention]]:
        conventions: dict[str, list[Convention]] = {}
        outer = self._outermost_scope("results", ["now", "context"])
        for patterns, spec in self._spec.results.items():
            path = ("results", patterns)
            tools = self._toolbox.expand(patterns, self._session.document.key(*path).span)
            checker = TypeChecker(self._session, outcome_scope(outer, self._toolbox, tools))
            failed_if = checker.test(*path, "failed_if") if spec.failed_if else None
            convention = Convention(failed_if, checker.expression(*path, "unwrap") if spec.unwrap else None)
            for tool in tools:
                conventions.setdefault(tool, []).append(convention)
        return conventions

    def _history_scope(self) -> NameScope:
        inputs = self._outermost_scope("records", [])
        inputs.give("now", TIME, lambda frame: frame.situation.now)
        if self._spec.context:
            inputs.give("context", owned(self.context), lambda frame: frame.situation.context)
        else:
            inputs.elsewhere["context"] = "the policy declares no `context`", "add `context: {field: shape}` at the top"
        scope = NameScope(inputs)
        scope.calls |= {name: partial(function.invoke, self.outcomes) for name, function in HISTORY_FUNCTIONS.items()}
        if not inputs.call(SYSTEM_SAID.name):
            scope.calls[SYSTEM_SAID.name] = partial(SYSTEM_SAID.invoke, self.outcomes)
        for name, spec in self._spec.records.items():
            records = build_records(name, spec, TypeChecker(self._session, inputs), self.outcomes, self.kinds.reads)
            if self._names.claim(name, "kind of record", ("records", name)):
                scope.calls[name], scope.values[f"{name}.all"] = records.one, self._paged(name, records)
        return scope

    def _paged(self, name: str, records: Records) -> Callable[[TypeChecker, Span], Term]:
        spec, path = self._spec.records[name], ("records", name)
        if spec.more_if is None:
            return records.every
        tools = self._toolbox.expand_all(spec.tools, self._session.document, (*path, "from"))
        tools = [tool for tool in tools if tool in self.kinds.reads] or tools
        scope = outcome_scope(self._outermost_scope("more_if", ["now", "context"]), self._toolbox, tools)
        return Pages(records, TypeChecker(self._session, scope).test(*path, "more_if"), frozenset(tools)).all

    def _rule_set_builder(self, tools: Sequence[str]) -> RuleSetBuilder:
        checker = self._checker.within(call_scope(self._checker.scope, tools, self._toolbox))
        return RuleSetBuilder(tools, self._spec, checker, self._names)

    def _read_rules(self) -> dict[str, RuleSet]:
        built = {tool: self._rule_set_builder([tool]).build(own) for tool, own in self.kinds.read_sections.items()}
        return {tool: rules for tool, rules in built.items() if rules.rules}

    def _replies(self) -> RuleSet | None:
        if (spec := self._spec.replies) is None:
            return None
        # Elsewhere, `reply` is free for a policy's own use. These two would be values of that name here too.
        rivals = [
            ("define", define.key) for define in self._defines if define.name == "reply" and not define.parameters
        ]
        rivals += [("questions", name) for name in self._spec.questions if name == "reply"]
        for path in rivals:
            self._session.complain(Code.NAME_CLASH, path, "under `replies`, `reply` is the agent's text", "rename this")
        names = self._names.copy()
        names.taken["reply"] = "the agent's text"
        builder = RuleSetBuilder([], self._spec, self._checker.within(reply_scope(self._checker.scope)), names)
        rules = builder.build([RulesSection(("replies",), spec)])
        return rules if rules.rules else None

    def _write(self, tool: str) -> RuleSet:
        rules = self._rule_set_builder([tool]).build(self.kinds.writes[tool])
        return with_unrequested_action(rules) if self._spec.generic.unrequested_action else rules

    def _handoff(self) -> Handoff | None:
        if (spec := self._spec.handoff) is None:
            return None
        check_handoff_names(spec, list(self._spec.questions), self._session, self._toolbox)
        return build_handoff(spec, self.kinds.handoffs, self._rule_set_builder)

    def _reviewed_tools(self) -> frozenset[str]:
        if (spec := self._spec.second_opinion) is None:
            return frozenset()
        if "tools" not in spec.model_fields_set:
            return frozenset(self.writes)
        path = (SECOND_OPINION, "tools")
        for name in self.kinds.reads.intersection(spec.tools):
            self._session.complain(Code.TOOL_KIND, path, f"{name} is a read, which gets no opinion", "remove it")
        matched = self._toolbox.expand_all(spec.tools, self._session.document, path)
        return frozenset(tool for tool in matched if tool in self.writes or tool in spec.tools)

    def _check_what_is_unused(self) -> None:
        """What nothing uses is still checked, as far as it can be without a tool."""
        session = self._session
        # After an error, a name may only seem unused.
        warn = not session.report.has_errors
        scope = NameScope(self._checker.scope, for_defines=True)
        scope.give("args", Type("map", element=ANY), lambda _: None)
        if self._spec.replies is not None:
            scope.give("reply", STR, lambda _: None)
        checker, used = self._checker.within(scope), set(session.used)
        # Which tool's derives an unused question would see is not known.
        sections = [*self._spec.writes.values(), *self._spec.reads.values(), *filter(None, [self._spec.replies])]
        session.excused.update(name for section in sections for name in section.derive)
        unused = [("record", name, ("records", name)) for name in self._spec.records]
        for define in self._defines:
            unused.append(("define", define.name, ("define", define.key)))
            if ("define", define.name) not in used:
                span = session.document.key("define", define.key).span
                try:
                    define.expand(checker, [mistaken(span)] * len(define.parameters), span)
                except Mistake as mistake:
                    session.report.note(mistake, span)
        for name, question in self._spec.questions.items():
            unused.append(("question", name, ("questions", name)))
            if ("question", name) not in used:
                _ = QuestionTerms(name, question, ("questions", name), checker).parts
        for kind, name, path in unused:
            if warn and (kind, name) not in used:
                help = "name it in a rule; a shared question is asked only there" if kind == "question" else "remove it"
                session.complain(Code.UNUSED, path, f"nothing uses the {kind} `{name}`", help)
