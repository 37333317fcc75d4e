"""Typed views of the tool results. The latest result for a key wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from jevact_dsl.conversation import Turn
from jevact_dsl.language.checker import Checker
from jevact_dsl.language.conversion import Converter, converter
from jevact_dsl.language.diagnostics import Code, Mistake
from jevact_dsl.language.display import in_words, scalar_text, shorten
from jevact_dsl.language.expression import Expression
from jevact_dsl.language.frame import Frame, Situation
from jevact_dsl.language.functions.comparison import check_comparable
from jevact_dsl.language.functions.signature import Form, Function
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.outcomes import Outcome, Outcomes, outcome_scope
from jevact_dsl.language.history.words import scalars_in
from jevact_dsl.language.scope import Scope
from jevact_dsl.language.shapes import shape_type
from jevact_dsl.language.source import Span
from jevact_dsl.language.spec import RecordSpec
from jevact_dsl.language.syntax import Node
from jevact_dsl.language.terms import Input, Slot, Term, applied, parts_of
from jevact_dsl.language.types import Type, list_of
from jevact_dsl.language.values import Unknown, Value, kind_of

_ITEM = Slot("item")
_KEY_KINDS = ("str", "number", "date", "time", "bool")


@dataclass(frozen=True, eq=False)
class _Table:
    records: Mapping[tuple[str, ...], Value] = field(default_factory=dict)
    gap: Unknown | None = None
    """Why some record may be missing."""

    @cached_property
    def all(self) -> Value:
        return self.gap or tuple(self.records.values())


@dataclass(frozen=True, eq=False)
class Records:
    """One kind of record."""

    name: str
    type: Type
    outcomes: Outcomes
    tools: frozenset[str]
    lookups: Sequence[str]
    """Those of the tools that are reads."""
    convert: Converter
    each: Expression | None
    where: Expression | None
    fields: Mapping[str, Expression]
    key: Sequence[Expression]
    lasting: bool

    def one(self, checker: Checker, node: Node) -> Term:
        checker.session.used.add(("record", self.name))
        if len(node.parts) != len(self.key):
            usage = f"{self.name}({', '.join(part.text for part in self.key)})"
            message = f"`{self.name}` takes {len(self.key)} key{'s' * (len(self.key) != 1)}, not {len(node.parts)}"
            raise Mistake(Code.TYPE_MISMATCH, message, f"give values as in {usage}")
        form = Form(" ".join(["|".join(_KEY_KINDS)] * len(self.key)), self._looked_up_type, self._look_up)
        function = Function(self.name, f"{self.name}(key)", "a key is a single value", [form], pure=False)
        return checker.apply(function, [checker.check(part) for part in node.parts], node.span)

    def every(self, checker: Checker, span: Span) -> Term:
        checker.session.used.add(("record", self.name))
        return Input(list_of(self.type), span, lambda frame: self._table(frame.situation).all)

    def _looked_up_type(self, *given: Type) -> Type:
        for declared, type_ in zip(self.key, given, strict=True):
            # Keys are compared as text, which can spell any of the others.
            if declared.term.type.kind == type_.kind or "str" not in (declared.term.type.kind, type_.kind):
                check_comparable(declared.term.type, type_)
        return self.type

    def _look_up(self, frame: Frame, *key: Value) -> Value:
        zone = frame.situation.zone
        table = self._table(frame.situation)
        if (spelt := tuple([scalar_text(part, zone) for part in key])) in table.records:
            return table.records[spelt]
        subject = " ".join([self.name, *(in_words(part, zone) for part in key)])
        return Unknown(f"no tool result shows {subject}{self._remedy}", *(table.gap.reasons if table.gap else ()))

    def _table(self, situation: Situation) -> _Table:
        def advance(table: _Table, turns: Sequence[Turn]) -> _Table:
            new = [outcome for outcome in self.outcomes.among(turns, self.tools, situation) if not outcome.failed]
            if not new:
                return table
            records = dict(table.records)
            gaps = [table.gap, *(gap for outcome in new for gap in self._take(outcome, records, situation))]
            return _Table(records, next(filter(None, gaps), None))

        return fold(situation, self, _NO_RECORDS, advance, lasting=self.lasting)

    def _take(self, outcome: Outcome, records: dict[tuple[str, ...], Value], situation: Situation) -> list[Unknown]:
        """Adds a result's records, and says what of it could not be read."""
        frame = outcome.frame(situation)
        items = self.each.evaluate(frame) if self.each else (outcome.data,)
        gaps, found = [], False
        if type(items) is not tuple:
            gaps, items = [self._gap(outcome, items, "it holds no list of them")], ()
        for data in items:
            item = frame.variables[_ITEM] = self._item(data, outcome, frame)
            wanted = self.where.evaluate(frame) if self.where else True
            if wanted is False or (wanted is not True and type(item) is Unknown):
                continue
            key = [part.evaluate(frame) for part in self.key]
            if unreadable := [part for part in (wanted, *key) if kind_of(part) not in _KEY_KINDS]:
                gaps.append(self._gap(outcome, unreadable[0], "its key is not a single value"))
            if all(kind_of(part) in _KEY_KINDS for part in key):
                spelt = tuple([scalar_text(part, situation.zone) for part in key])
                records.pop(spelt, None)
                records[spelt] = item if wanted is True else wanted
                found = True
        if not found and outcome.call.name not in self.lookups:
            self._outdate(outcome, records)
        return gaps

    def _outdate(self, outcome: Outcome, records: dict[tuple[str, ...], Value]) -> None:
        """A write's result such as "Cancelled." has no key, but its arguments still name what it may have changed."""
        named = set(scalars_in(outcome.call.arguments))
        for key in filter(named.issuperset, list(records)):
            subject = shorten(" ".join([self.name, *key]), 200)
            records[key] = Unknown(f"{outcome.origin.label} does not show {subject} as it is now{self._remedy}")

    @property
    def _remedy(self) -> str:
        return f" (call {' or '.join(self.lookups[:3])})" if self.lookups else ""

    def _item(self, data: Value, outcome: Outcome, frame: Frame) -> Value:
        item = self.convert(data, outcome.origin)
        if self.type.kind != "record" or type(item) is Unknown:
            return item
        if item is None or (item and item.keys().isdisjoint(data)):
            return Unknown(f"{outcome.origin.label} has none of the fields of a {self.name}")
        frame.variables[_ITEM] = item
        for name, expression in self.fields.items():
            item[name] = expression.evaluate(frame)
        return item

    def _gap(self, outcome: Outcome, value: Value, otherwise: str) -> Unknown:
        cause = value.why if type(value) is Unknown else otherwise
        own = type(value) is Unknown and value.own
        return Unknown(f"a {self.name} from {outcome.call.name} cannot be read: {cause}", own=own)


_NO_RECORDS = _Table()


def build_records(name: str, spec: RecordSpec, checker: Checker, outcomes: Outcomes, reads: frozenset[str]) -> Records:
    session, toolbox, path = checker.session, outcomes.toolbox, ("records", name)
    tools = toolbox.expand_all(spec.tools, session.document, (*path, "from"))
    shape = type_ = shape_type(spec.shape, (*path, "shape"), session.document, session.report)
    about_result = checker.within(outcome_scope(checker.scope, toolbox, tools))
    about_item = about_result.within(Scope(about_result.scope))
    about_item.scope.declare("item", type_, _ITEM)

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
                about_item.scope.declare("item", type_, _ITEM)
        where = about_item.test(*path, "where") if spec.where else None
        key = [about_item.expression(*path, "key", position) for position in range(len(spec.key))]
    for part in key:
        if part.term.type.kind not in (*_KEY_KINDS, "any"):
            complain(Code.TYPE_MISMATCH, part.term.span, f"a key cannot be {part.term.type}", "list single values")
        if applied(part.term).startswith(".") and parts_of(part.term)[0].span.text == "args" and not where:
            argument = applied(part.term)[1:]
            types = {tool: toolbox.argument_type([tool]) for tool in tools}
            if lacking := [tool for tool, t in types.items() if t.kind == "record" and argument not in t.fields]:
                message = f"{lacking[0]} has no argument `{argument}`, so its results would have no key"
                complain(Code.UNKNOWN_FIELD, part.term.span, message, "read it from `item`, or use coalesce(a, b)")
    return Records(
        name=name,
        type=type_,
        outcomes=outcomes,
        tools=frozenset(tools),
        lookups=[tool for tool in tools if tool in reads],
        convert=converter(shape, session.zone),
        each=each,
        where=where,
        fields=fields,
        key=key,
        lasting=not used & {("input", "now"), ("input", "context")},
    )
