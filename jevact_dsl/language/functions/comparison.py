"""Equality, order and membership, of values and of a choice question with its options."""

import operator
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from jevact_dsl.language.functions.signature import Function, Overload, conversion_help
from jevact_dsl.language.functions.text_order import TextKey, any_order, comparable
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.logic import Doubt, Truth, combine, negate
from jevact_dsl.language.runtime.values import KINDS, Choice, NoResult, Undecided, Unknown, Value, all_known, kind_of
from jevact_dsl.language.syntax.diagnostics import Code, Mistake, suggest
from jevact_dsl.language.typecheck.types import BOOL, STR, Type, noun

ORDERED = ("number", "str", "date", "time", "duration")
_ORDERED_TYPES = (int, Decimal, date, datetime, timedelta)
_SINGLE_VALUES = {str, bool, *_ORDERED_TYPES}


def equal(frame: Frame, left: Value, right: Value) -> Truth:
    """Values of two kinds are neither equal nor unequal: `"5" != 5` must not pass for true."""
    if type(left) is type(right) and type(left) in _SINGLE_VALUES:
        return bool(left == right)
    left_kind, right_kind = KINDS[type(left)], KINDS[type(right)]
    if "unknown" in (left_kind, right_kind):
        return Unknown.of(side for side in (left, right) if type(side) is Unknown)
    if left is None or right is None:
        return left is right
    if left_kind != right_kind:
        raise NoResult(f"cannot compare {noun(left_kind)} with {noun(right_kind)}")
    if left_kind == "list":
        frame.spend(len(left))
        return len(left) == len(right) and combine(
            True, (equal(frame, *pair) for pair in zip(left, right, strict=True))
        )
    if left_kind == "map":
        frame.spend(len(left))
        return left.keys() == right.keys() and combine(True, (equal(frame, left[key], right[key]) for key in left))
    return bool(left == right)


def sort_key(frame: Frame, value: Value, *, numbers_first: bool) -> Any:
    if type(value) is str:
        return TextKey(value, numbers_first=numbers_first)
    if type(value) in _ORDERED_TYPES:
        return value
    if type(value) is Unknown:
        raise Undecided(value)
    if type(value) is not tuple:
        raise NoResult(f"cannot put {noun(kind_of(value))} in order")
    frame.spend(len(value))
    return tuple([sort_key(frame, element, numbers_first=numbers_first) for element in value])


def identity(frame: Frame, value: Value) -> Any:
    """A hashable, sortable stand-in that is the same for equal values."""
    kind = kind_of(value)
    if kind == "unknown":
        raise Undecided(value)
    if kind == "list":
        frame.spend(len(value))
        return kind, tuple([identity(frame, element) for element in value])
    if kind == "map":
        return kind, tuple(sorted(identity(frame, tuple(value.items()))[1]))
    return kind, 0 if value is None else value


def identity_order(stand_in: Any) -> Any:
    """The sort key of what `identity` gives."""
    kind, value = stand_in
    if kind in ("list", "map"):
        return kind, tuple(map(identity_order, value))
    return kind, any_order(value) if kind == "str" else value


def check_comparable(left: Type, right: Type) -> None:
    kinds = {"map" if side.kind == "record" else side.kind for side in (left, right)}
    if kinds & {"any", "null"}:
        return
    if len(kinds) > 1:
        help = conversion_help(kinds) or "the two can never be equal; compare values of one type"
        raise Mistake(Code.TYPE_MISMATCH, f"cannot compare {left} with {right}", help)
    if left.items and right.items and len(left.items) == len(right.items):
        for pair in zip(left.items, right.items, strict=True):
            check_comparable(*pair)
    elif left.kind == "list":
        check_comparable(left.inner, right.inner)
    elif left.kind == "str":
        check_spelling(left, right)
        check_spelling(right, left)
        if left.choices and right.choices and not set(left.choices) & set(right.choices):
            help = f"one is {' | '.join(left.choices)}, the other {' | '.join(right.choices)}"
            raise Mistake(Code.TYPE_MISMATCH, "these two enums have no value in common", help)


def check_spelling(enum: Type, written: Type) -> None:
    for text, span in written.spelt.items():
        if enum.lowered and text != text.lower():
            raise Mistake(Code.UNKNOWN_VALUE, f"`lower` never gives '{text}'", f"did you mean `{text.lower()}`?", span)
    if enum.choices and not written.choices:
        for text, span in written.spelt.items():
            if text not in enum.choices:
                message = f"'{text}' is not one of {' | '.join(enum.choices)}"
                raise Mistake(Code.UNKNOWN_VALUE, message, suggest(text, enum.choices), span)


def _equality_type(left: Type, right: Type) -> Type:
    check_comparable(left, right)
    return BOOL


def _membership_type(needle: Type, haystack: Type) -> Type:
    if haystack.kind == "record":
        help = "ask whether a field is there with known(record.field)"
        raise Mistake(Code.TYPE_MISMATCH, "`in` does not work on a record, whose fields are fixed", help)
    if haystack.kind == "list":
        for element in haystack.items or [haystack.inner]:
            check_comparable(needle, element)
    elif haystack.kind == "str":
        check_comparable(needle, STR)
        check_spelling(Type("str", lowered=haystack.lowered), needle)
    elif haystack.spelt:
        check_comparable(needle, Type("str", spelt=haystack.spelt))
    return BOOL


def _contains(frame: Frame, needle: Value, haystack: Value) -> Truth:
    if type(haystack) is dict:
        return table_key(needle, haystack) in haystack
    if type(haystack) is str:
        if type(needle) is not str:
            raise NoResult(f"cannot look for {noun(kind_of(needle))} in text")
        frame.spend_on(haystack)
        return needle in haystack
    frame.spend(len(haystack))
    return combine(False, (equal(frame, needle, element) for element in haystack))


def table_key(key: Value, table: dict[Value, Value]) -> Value:
    """JSON's keys are text, so a number or a date finds the key that spells it."""
    if type(key) in (tuple, dict):
        raise NoResult(f"{noun(kind_of(key))} cannot be a key")
    if type(key) in (int, Decimal, date) and key not in table:
        return str(int(key) if type(key) is Decimal and key == int(key) else key)
    return key


def choice_test(symbol: str) -> Function:
    """The operator that compares a choice question with one of its options, or with a list of them."""
    among_several = symbol.endswith("in")

    def gives(choice: Type, named: Type) -> Type:
        for option in (named.items or [named.inner]) if among_several else [named]:
            check_comparable(Type("str", choices=choice.choices), option)
        return Type("answer", uses=choice.uses)

    def run(_: Frame, choice: Choice, named: Value) -> Truth:
        listed = all_known(named) if among_several else (named,)
        chosen = frozenset(option for option in choice.options if option in listed)
        others = frozenset(choice.options) - chosen
        truth = Doubt(choice.asked, harmful=others, helpful=chosen)
        return negate(truth) if symbol in ("!=", "not in") else truth

    overload = Overload("choice list" if among_several else "choice any", gives, run)
    return Function(symbol, f"question {symbol} ...", "tests a choice", [overload], takes_answers=True, pure=False)


def _ordering(symbol: str, compare: Callable[[Any, Any], bool]) -> Function:
    def values(_: Frame, left: Value, right: Value) -> bool:
        return compare(left, right)

    def texts(_: Frame, left: str, right: str) -> bool:
        return compare(*comparable(left, right))

    overloads = [Overload(f"{kind} {kind}", BOOL, texts if kind == "str" else values) for kind in ORDERED]
    return Function(symbol, f"a {symbol} b", "compares numbers, texts, dates, times or durations", overloads)


def _with_opposite(name: str, opposite: str, summary: str, overload: Overload) -> list[Function]:
    negated = Overload(overload.takes, overload.gives, lambda *operands: negate(overload.run(*operands)))
    return [Function(word, f"a {word} b", summary, [f]) for word, f in ((name, overload), (opposite, negated))]


OPERATORS = [
    *_with_opposite("==", "!=", "compares two values of one type", Overload("any any", _equality_type, equal)),
    *_with_opposite(
        "in",
        "not in",
        "looks for an element of a list, a key of a table or a part of a text",
        Overload("any list|map|str", _membership_type, _contains),
    ),
    *map(_ordering, ("<", "<=", ">", ">="), (operator.lt, operator.le, operator.gt, operator.ge)),
]
