"""Kinds of record: typed views of the tool results, as rules declare and use them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jevact_dsl.conversation import Turn
from jevact_dsl.language.functions.comparison import check_comparable
from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.history.cuts import missing_history
from jevact_dsl.language.history.failures import Ending
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.listings import ITEM, KEY_KINDS, Key, RecordReader
from jevact_dsl.language.history.outcomes import CallOutcomes, PastCall, outcome_scope
from jevact_dsl.language.history.record_table import RecordKind, RecordTable
from jevact_dsl.language.policy.spec import RecordSpec
from jevact_dsl.language.runtime.conversion import converter
from jevact_dsl.language.runtime.display import in_words, scalar_text
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Unknown, Value
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.scope import NameScope
from jevact_dsl.language.typecheck.session import Use
from jevact_dsl.language.typecheck.shapes import shape_type
from jevact_dsl.language.typecheck.terms import Input, Term, applied, parts_of
from jevact_dsl.language.typecheck.types import Type, list_of


@dataclass(frozen=True, eq=False)
class Records:
    """Gives expressions one kind of record: by key, as in `order(id)`, or whole, as in `order.all`."""

    kind: RecordKind
    type: Type
    reader: RecordReader
    outcomes: CallOutcomes
    tools: frozenset[str]
    lasting: bool
    """Whether the records depend on the turns alone, and not on the clock or the context."""
    context_uses: frozenset[Use]

    def one(self, checker: TypeChecker, node: Node) -> Term:
        name, key = self.kind.name, self.reader.key
        self._note_use(checker)
        if len(node.parts) != len(key):
            usage = f"{name}({', '.join(part.text for part in key)})"
            wanted = "1 key" if len(key) == 1 else f"{len(key)} keys"
            message = f"`{name}` takes {wanted}, not {len(node.parts)}"
            raise Mistake(Code.TYPE_MISMATCH, message, f"give values as in {usage}")
        form = Overload(" ".join(["|".join(KEY_KINDS)] * len(key)), self._looked_up_type, self._look_up)
        function = Function(name, f"{name}(key)", "a key is a single value", [form], pure=False)
        return checker.apply(function, [checker.check(part) for part in node.parts], node.span)

    def every(self, checker: TypeChecker, span: Span) -> Term:
        self._note_use(checker)
        return Input(list_of(self.type), span, self._all)

    def _note_use(self, checker: TypeChecker) -> None:
        checker.session.used |= {("record", self.kind.name), *self.context_uses}
        if self.lasting:
            self.outcomes.summaries[self] = self._table

    def _looked_up_type(self, *given: Type) -> Type:
        for declared, type_ in zip(self.reader.key, given, strict=True):
            # Keys are compared as text, which can spell any of the others.
            if declared.term.type.kind == type_.kind or "str" not in (declared.term.type.kind, type_.kind):
                check_comparable(declared.term.type, type_)
        return self.type

    @cached_property
    def _writes(self) -> frozenset[str]:
        return self.tools.difference(self.kind.lookups)

    def _look_up(self, frame: Frame, *parts: Value) -> Value:
        zone = frame.situation.zone
        table = self._table_for(frame)
        if (key := tuple([scalar_text(part, zone) for part in parts])) in table.entries:
            return table.value(key)
        subject = " ".join([self.kind.name, *(in_words(part, zone) for part in parts)])
        absent = Unknown(f"no tool result shows {subject}{self.kind.remedy}")
        cause = self._why_missing(key, table, frame)
        return Unknown(*absent.reasons, *cause.reasons, cause=cause.cause) if cause else absent

    def _why_missing(self, key: Key, table: RecordTable, frame: Frame) -> Unknown | None:
        frame.spend(len(table.open_misses) >> 2)
        for miss in table.open_misses:
            if miss.hides_others or miss.named.issuperset(key):
                return miss.why
        return missing_history(frame.situation)

    def _all(self, frame: Frame) -> Value:
        table = self._table_for(frame)
        frame.spend(len(table.open_misses) >> 2)
        misses = [miss for miss in table.open_misses if miss.hides_others]
        doubts = [miss.why for miss in misses]
        # The agent can look things up again after a cut, but what it wrote before is lost.
        if self._writes and (cut := missing_history(frame.situation)):
            doubts.append(cut)
        if not doubts:
            return table.values
        return Unknown.of(doubts).with_seen(table.values, ends_rightly=not any(miss.had_data for miss in misses))

    @cached_property
    def _tools_and_writes(self) -> frozenset[str]:
        return self.tools | (self.outcomes.toolbox.tools.keys() - self.outcomes.reads)

    @cached_property
    def _no_records(self) -> RecordTable:
        return RecordTable(self.kind)

    def _table_for(self, frame: Frame) -> RecordTable:
        """The records as the call will find them, once the writes before it in its message have run."""
        table, position = self._table(frame.situation), frame.call.index if frame.call else 0
        if position == 0 or frame.pending_counted is None:
            return table
        by_position: list[RecordTable] = frame.situation.cache.setdefault((self, frame.pending_counted), [table])
        for call in frame.situation.conversation.turns[-1].calls[len(by_position) - 1 : position]:
            table = by_position[-1]
            if call.name in self._writes and (self.kind.name, call.name) not in frame.pending_counted:
                table = table.copy()
                table.take_pending_write(PastCall(self.outcomes.toolbox, call, None, Ending.UNSURE, call.message))
            by_position.append(table)
        return by_position[position]

    def _table(self, situation: Situation) -> RecordTable:
        def advance(table: RecordTable, turns: Sequence[Turn]) -> RecordTable:
            cuts = [turn.message for turn in turns if turn.cut and self._writes]
            new = self.outcomes.among(turns, self._tools_and_writes, situation)
            return self._updated(table, new, cuts, situation) if new or cuts else table

        key = RecordTable, self
        if key not in situation.cache:
            table = fold(situation, self, self._no_records, advance, lasting=self.lasting)
            # A result may yet come for these, so they are no part of the table that is kept.
            unanswered = self.outcomes.unanswered(self.tools, situation)
            situation.cache[key] = self._updated(table, unanswered, [], situation) if unanswered else table
        found: RecordTable = situation.cache[key]
        return found

    def _updated(
        self, table: RecordTable, outcomes: Iterable[PastCall], cuts: list[int], situation: Situation
    ) -> RecordTable:
        table = table.copy()
        for outcome in outcomes:
            while cuts and cuts[0] <= outcome.ended:
                table.stale_before = max(table.stale_before, cuts.pop(0))
            if outcome.call.name in self.kind.lookups:
                table.take_read(outcome, self.reader.read(outcome, situation))
            elif outcome.call.name not in self.tools:
                shown = self.reader.whole_record(outcome, situation)
                table.take_undeclared_write(outcome, shown, self.reader.shape.fields)
            elif not outcome.failed:
                table.take_write(outcome, self.reader.read(outcome, situation))
        table.stale_before = max([table.stale_before, *cuts])
        return table


def build_records(
    name: str, spec: RecordSpec, checker: TypeChecker, outcomes: CallOutcomes, reads: frozenset[str]
) -> Records:
    session, toolbox, path = checker.session, outcomes.toolbox, ("records", name)
    tools = toolbox.expand_all(spec.tools, session.document, (*path, "from"))
    shape = type_ = shape_type(spec.shape, (*path, "shape"), session.document, session.report)
    about_result = checker.within(outcome_scope(checker.scope, toolbox, tools))
    about_item = about_result.within(NameScope(about_result.scope))
    about_item.scope.declare("item", type_, ITEM)

    def complain(code: Code, span: Span, message: str, help: str) -> None:
        session.report.add(code, span, message, help)

    with session.tracking() as used:
        each = about_result.expression(*path, "each") if spec.each else None
        if each and each.term.type.kind not in ("list", "any"):
            complain(Code.TYPE_MISMATCH, each.term.span, f"this is {each.term.type}", "give a list, or values(table)")
        fields = {}
        for field_name in spec.fields:
            fields[field_name] = about_item.expression(*path, "fields", field_name)
            place = session.document.key(*path, "fields", field_name).span
            if shape.kind != "record":
                complain(Code.INVALID_SHAPE, place, "only a record can have further fields", "write `{field: shape}`")
            elif field_name in shape.fields:
                complain(Code.NAME_CLASH, place, f"the shape has `{field_name}` already", "rename one of them")
            else:
                type_ = replace(type_, fields={**type_.fields, field_name: fields[field_name].term.type})
                about_item.scope.declare("item", type_, ITEM)
        where = about_item.test(*path, "where") if spec.where else None
        key = [about_item.expression(*path, "key", position) for position in range(len(spec.key))]
    for part in key:
        if part.term.type.kind not in (*KEY_KINDS, "any"):
            complain(Code.TYPE_MISMATCH, part.term.span, f"a key cannot be {part.term.type}", "list single values")
        if applied(part.term).startswith(".") and parts_of(part.term)[0].span.text == "args" and not where:
            argument = applied(part.term)[1:]
            types = {tool: toolbox.argument_type([tool]) for tool in tools}
            if lacking := [tool for tool, t in types.items() if t.kind == "record" and argument not in t.fields]:
                message = f"{lacking[0]} has no argument `{argument}`, so its results would have no key"
                complain(Code.UNKNOWN_FIELD, part.term.span, message, "read it from `item`, or use coalesce(a, b)")
    reader = RecordReader(name, shape, converter(shape, session.zone), each, where, fields, key)
    for tool in tools:
        outcomes.record_tests.setdefault(tool, []).append(reader.fits)
    lookups = [tool for tool in tools if tool in reads]
    kind = RecordKind(name, [applied(part.term)[1:] for part in key], each is not None, lookups)
    lasting = not used & {("input", "now"), ("input", "context")}
    context_uses = frozenset(use for use in used if use[0] == "context")
    return Records(kind, type_, reader, outcomes, frozenset(tools), lasting, context_uses)
