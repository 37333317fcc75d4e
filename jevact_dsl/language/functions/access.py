"""Fields, indexes and slices, and lists and tables that are written out."""

from collections.abc import Sequence
from dataclasses import replace

from jevact_dsl.language.functions.comparison import check_spelling, table_key
from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.runtime.display import as_literal
from jevact_dsl.language.runtime.envelopes import is_acknowledgement, payload_of
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import MissingField, NoResult, Value, all_known
from jevact_dsl.language.syntax.diagnostics import Code, Mistake, suggest
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.types import STR, Type, join_loosely, tuple_of


def field_type(subject: Type, name: str, span: Span) -> Type:
    if name in subject.fields:
        return subject.fields[name]
    if subject.kind == "any" or (subject.kind == "map" and not subject.fields):
        return subject.inner
    if subject.kind in ("record", "map"):
        help = suggest(name, subject.fields, "" if subject.own or subject.label else "or add it to the shape")
        where = f" in {subject.label}" if subject.label else ""
        raise Mistake(Code.UNKNOWN_FIELD, f"there is no field `{name}`{where}", help, span)
    help = f"take it from each element: [x.{name} for x in ...]" if subject.kind == "list" else "only records do"
    if subject.kind in ("duration", "date", "time"):
        help = "use days(x), hours(x), date(x) or weekday(x); for a time of day, compare with time(date(x), '17:00')"
    raise Mistake(Code.UNKNOWN_FIELD, f"{subject} has no fields", help, span)


def field(name: str, span: Span) -> Function:
    def read(_: Frame, subject: dict[str, Value]) -> Value:
        if name not in subject:
            if is_acknowledgement(subject) or payload_of(subject) is not None:
                raise NoResult(f"`{name}` is missing")
            raise MissingField(f"`{name}` is missing")
        return subject[name]

    return Function(
        f".{name}", "", "", [Overload("map", lambda subject: field_type(subject, name, span), read)], field=name
    )


def _entry_type(table: Type, key: Type) -> Type:
    if key.spelt and not key.choices:
        return join_loosely(*(field_type(table, name, span) for name, span in key.spelt.items()))
    if key.choices and not set(key.choices) <= set(table.spelt):
        check_spelling(key, table)
    return join_loosely(*table.fields.values()) if table.kind == "record" else table.inner


def _entry(frame: Frame, table: dict[Value, Value], key: Value) -> Value:
    if (found := table_key(key, table)) not in table:
        raise NoResult(f"there is no entry for {as_literal(key, frame.situation.zone)}")
    return table[found]


def _whole(number: Value) -> int:
    if number != int(number):
        raise NoResult("a position must be a whole number")
    return int(number)


def _element(_: Frame, sequence: Sequence[Value], position: Value) -> Value:
    try:
        return sequence[position if type(position) is int else _whole(position)]
    except IndexError:
        raise NoResult(f"there is no position {position} among {len(sequence)}") from None


def _slice(frame: Frame, sequence: Sequence[Value], start: Value, stop: Value) -> Value:
    part = sequence[_whole(start) : _whole(stop)]
    frame.spend(len(part) >> 4)
    return part


def _table_type(*pairs: Type) -> Type:
    keys, values = pairs[::2], pairs[1::2]
    if any(key.kind in ("list", "record", "map") for key in keys):
        raise Mistake(Code.TYPE_MISMATCH, "a table's keys must be single values", "nest one table in another")
    spelt = {text: span for key in keys for text, span in key.spelt.items()}
    if not all(len(key.spelt) == 1 and not key.choices for key in keys):
        # The agent's arguments may choose these keys.
        return Type("map", own=True, element=join_loosely(*values))
    if len(spelt) < len(keys):
        raise Mistake(Code.DUPLICATE_KEY, "this table gives a key twice", "remove one")
    return Type("map", element=join_loosely(*values), fields=dict(zip(spelt, values, strict=True)), spelt=spelt)


def _table(_: Frame, *pairs: Value) -> dict[Value, Value]:
    keys = all_known(pairs[::2])
    if any(type(key) in (tuple, dict) for key in keys):
        raise NoResult("a table's keys must be single values")
    return dict(zip(keys, pairs[1::2], strict=True))


def _built(name: str, gives: Overload) -> Function:
    overloads = [gives, replace(gives, takes="")]
    return Function(name, "", "", overloads, lenient=True, takes_answers=name == "list")


LIST = _built("list", Overload("any ...", tuple_of, lambda _, *elements: elements))
TABLE = _built("table", Overload("any ...", _table_type, _table))

OPERATORS = [
    Function(
        "[]",
        "a[i]",
        "takes a list's element or a text's character by position, or a table's entry by key",
        [
            Overload("list number", lambda sequence, _: sequence.inner, _element),
            Overload("str number", STR, _element),
            Overload("map str|number|date|bool", _entry_type, _entry),
        ],
    ),
    Function(
        "[:]",
        "a[i:j]",
        "takes part of a list or a text",
        [
            Overload("list number number", lambda whole, *_: replace(whole, items=None), _slice),
            Overload("str number number", STR, _slice),
        ],
    ),
]
