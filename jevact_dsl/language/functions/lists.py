"""Functions of lists and tables."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import partial, reduce
from typing import Any

from jevact_dsl.language.functions.comparison import (
    ORDERED,
    check_comparable,
    equal,
    identity,
    identity_order,
    sort_key,
)
from jevact_dsl.language.functions.signature import Function, Overload, require_elements
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import EXACT, NoResult, Unknown, Value, all_known
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.typecheck.types import NUMBER, Type, join, join_loosely, list_of, tuple_of

Values = tuple[Value, ...]


def _sum_type(values: Type) -> Type:
    return Type(require_elements("sum", values, "number", "duration").kind)


def _sum(frame: Frame, values: Values) -> Value:
    frame.spend(len(values))
    types = set(map(type, values))
    if Unknown in types:
        all_known(values)
    if types == {timedelta}:
        return sum(values, timedelta())
    if not types <= {int, Decimal}:
        raise NoResult("not every element is a number")
    if Decimal not in types:
        return EXACT.plus(sum(values))
    return reduce(EXACT.add, values, Decimal(0))


def _ordered(frame: Frame, values: Values, *, numbers_first: bool = True) -> Values:
    frame.spend(len(values))
    try:
        return tuple(sorted(all_known(values), key=partial(sort_key, frame, numbers_first=numbers_first)))
    except TypeError:
        raise NoResult("the elements are of different kinds") from None


def _sorted_type(name: str, values: Type) -> Type:
    return list_of(require_elements(name, values, *ORDERED, "list"))


def _extreme(name: str, position: int, summary: str) -> Function:
    def pick(frame: Frame, values: Values) -> Value:
        if not values:
            raise NoResult("the list is empty")
        return _ordered(frame, values, numbers_first=False)[position]

    def type_of_several(first: Type, *others: Type) -> Type:
        for other in others:
            if join(first, other) is None:
                raise Mistake(Code.TYPE_MISMATCH, f"cannot compare {first} with {other}", "give values of one type")
        return _sorted_type(name, tuple_of(first, *others)).inner

    overloads = [
        Overload("list", lambda values: _sorted_type(name, values).inner, pick),
        Overload("any any ...", type_of_several, lambda frame, *values: pick(frame, values)),
    ]
    return Function(name, f"{name}(list), {name}(a, b, ...)", summary, overloads)


def _count(frame: Frame, values: Values) -> int:
    frame.spend(len(values))
    return sum(value is not False and value is not None for value in all_known(values))


def _count_equal(frame: Frame, values: Values, wanted: Value) -> int:
    return _count(frame, tuple(equal(frame, value, wanted) for value in values))


def _count_equal_type(values: Type, wanted: Type) -> Type:
    check_comparable(values.inner, wanted)
    return NUMBER


def _set(frame: Frame, values: Values) -> Values:
    distinct = dict(zip(identity(frame, values)[1], values, strict=True))
    return tuple(distinct[key] for key in sorted(distinct, key=identity_order))


def _flatten(frame: Frame, lists: Values) -> Values:
    if any(type(inner) is not tuple for inner in all_known(lists)):
        raise NoResult("not every element is a list")
    frame.spend(len(lists) + sum(map(len, lists)))
    return tuple(value for inner in lists for value in inner)


def _flatten_type(lists: Type) -> Type:
    return list_of(require_elements("flatten", lists, "list").inner)


def _zip(frame: Frame, *lists: Values) -> Values:
    if len(set(map(len, lists))) > 1:
        raise NoResult(f"the lists have different lengths: {', '.join(str(len(values)) for values in lists)}")
    frame.spend(len(lists[0]))
    return tuple(zip(*lists, strict=True))


def _zip_type(*lists: Type) -> Type:
    return list_of(tuple_of(*(values.inner for values in lists)))


def _listing(view: Callable[[dict[Any, Value]], Any]) -> Callable[[Frame, dict[Any, Value]], Values]:
    def run(frame: Frame, table: dict[Any, Value]) -> Values:
        frame.spend(len(table))
        return tuple(view(table))

    return run


def _keys_type(table: Type) -> Type:
    return list_of(Type("str" if table.fields else "any", spelt=table.spelt))


def _values_type(table: Type) -> Type:
    return list_of(join_loosely(*table.fields.values()) if table.kind == "record" else table.inner)


FUNCTIONS = [
    Function(
        "len", "len(x)", "the length of a list, text or table", [Overload("list|str|map", NUMBER, lambda _, x: len(x))]
    ),
    Function("sum", "sum(list)", "the total of numbers or durations", [Overload("list", _sum_type, _sum)]),
    _extreme("min", 0, "the least; unknown for an empty list"),
    _extreme("max", -1, "the greatest; unknown for an empty list"),
    Function(
        "count",
        "count(list), count(list, x)",
        "how many elements are neither false nor null; how many equal x",
        [Overload("list", NUMBER, _count), Overload("list any", _count_equal_type, _count_equal)],
    ),
    Function(
        "sorted",
        "sorted(list)",
        "the elements in rising order; lists sort by their first element, then their second",
        [Overload("list", partial(_sorted_type, "sorted"), _ordered)],
    ),
    Function(
        "set",
        "set(list)",
        "the distinct elements, sorted, so that `set(a) == set(b)` ignores order and repeats",
        [Overload("list", lambda values: replace(values, items=None), _set)],
    ),
    Function("flatten", "flatten(lists)", "a list of lists as one list", [Overload("list", _flatten_type, _flatten)]),
    Function(
        "zip",
        "zip(a, b, ...)",
        "the lists' elements side by side; unknown if their lengths differ",
        [Overload("list list ...", _zip_type, _zip)],
        takes_answers=True,
    ),
    Function("keys", "keys(table)", "a table's keys", [Overload("map", _keys_type, _listing(dict.keys))]),
    Function("values", "values(table)", "a table's values", [Overload("map", _values_type, _listing(dict.values))]),
]
