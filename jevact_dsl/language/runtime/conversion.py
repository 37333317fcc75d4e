"""Converts JSON to values of a declared type. What does not fit becomes unknown, and says why."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from jevact_dsl import limits
from jevact_dsl.language.runtime.display import scalar_text, shorten
from jevact_dsl.language.runtime.values import EXACT, Cause, Unknown, Value
from jevact_dsl.language.times import to_date, to_time
from jevact_dsl.language.typecheck.types import Type, noun

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_LARGEST_INTEGER = 10**60
_VALUES_AS_THEY_ARE = {type(None), str, bool, Unknown, date, timedelta}


@dataclass(slots=True)
class Origin:
    """Where data came from, for the reason that an unknown gives."""

    label: str
    own: bool = False
    """Whether the agent or the application gave it. A field that they leave out is never excused."""
    undeclared: dict[int, list[Any]] | None = None
    """Collects the data that a record's type has no field for, by the `id` of the record."""


UNDECLARED = object()
"""Where a check's cache keeps `Origin.undeclared` for the proposed calls. `strings` reads it, as the tool will."""


Converter = Callable[[Any, Origin], Value]


def to_number(data: Any) -> int | Decimal:
    """Raises ValueError. A float is read as the decimal that its JSON spelt."""
    if isinstance(data, int) and not isinstance(data, bool) and abs(data) < _LARGEST_INTEGER:
        return int(data)
    if isinstance(data, str | float | Decimal) and len(text := str(data).strip()) < 100 and _NUMBER.fullmatch(text):
        number = Decimal(text)
        if number.adjusted() < EXACT.Emax:
            return number
    raise ValueError("it is not a plain number of ordinary size")


def converter(type_: Type, zone: tzinfo, path: str = "") -> Converter:
    convert = _CONTAINERS[type_.kind](type_, zone, path) if type_.kind in _CONTAINERS else _scalar(type_, zone)
    if type_.choices:
        expected = " or ".join(type_.choices)
    elif type_.whole:
        expected = "a whole number"
    else:
        expected = noun(type_.kind)

    # Data of these types is a value as it is.
    ready = (Unknown, str) if type_.kind == "str" and not type_.choices else (Unknown,)

    def read(data: Any, origin: Origin) -> Value:
        if data is None or type(data) in ready:
            return data
        try:
            return convert(data, origin)
        except ValueError as error:
            subject = f"`{path}` in {origin.label}" if path else origin.label
            shown = shorten(repr(data), 60) if isinstance(data, str | float | bool | Decimal) else "of another kind"
            cause = f" ({error})" if str(error) else ""
            return Unknown(f"{subject} should be {expected}, but is {shown}{cause}", cause=Cause.UNREADABLE)

    return read


def _scalar(type_: Type, zone: tzinfo) -> Converter:
    def text(data: Any, _: Origin) -> str:
        if not isinstance(data, str):
            if not isinstance(data, date | int | float | Decimal):
                raise ValueError
            if not isinstance(data, date) and not (type_.choices and isinstance(data, bool)):
                data = to_number(data)
            data = scalar_text(data, zone)
        if type_.choices and data not in type_.choices:
            return _choice_like(data, type_.choices)
        return str.__str__(data)

    def number(data: Any, _: Origin) -> int | Decimal:
        value = to_number(data)
        if type_.whole and value != int(value):
            raise ValueError
        return value

    def truth(data: Any, _: Origin) -> bool:
        if not isinstance(data, bool | str | int) or (spelt := str(data).lower()) not in ("true", "false", "1", "0"):
            raise ValueError
        return spelt in ("true", "1")

    by_kind: dict[str, Converter] = {
        "str": text,
        "number": number,
        "bool": truth,
        "date": lambda data, _: to_date(data, zone),
        "time": lambda data, _: to_time(data, zone),
    }
    return by_kind.get(type_.kind, lambda data, origin: untyped(data, origin, zone))


def _choice_like(text: str, choices: tuple[str, ...]) -> str:
    """The one choice that differs from the text only in letter case or in what joins its words."""

    def plain(spelt: str) -> list[str]:
        return re.split(r"[\s_-]+", spelt.strip().casefold())

    alike = [choice for choice in choices if plain(choice) == plain(text)]
    if len(alike) != 1:
        raise ValueError
    return alike[0]


def untyped(data: Any, origin: Origin, zone: tzinfo, depth: int = limits.NESTING) -> Value:
    """Data that no shape describes, as a value."""
    if type(data) in _VALUES_AS_THEY_ARE:
        return data
    if depth >= 0 and isinstance(data, dict):
        return {
            key: inner if type(inner) is str else untyped(inner, origin, zone, depth - 1) for key, inner in data.items()
        }
    if depth >= 0 and isinstance(data, list | tuple):
        return tuple([untyped(inner, origin, zone, depth - 1) for inner in data])
    if isinstance(data, str):
        return str.__str__(data)
    try:
        return to_time(data, zone) if isinstance(data, datetime) else to_number(data)
    except ValueError:
        return Unknown(f"{origin.label} holds a value that is too large or is not JSON", cause=Cause.UNREADABLE)


def _list(type_: Type, zone: tzinfo, path: str) -> Converter:
    element = converter(type_.inner, zone, f"{path}[]")

    def read(data: Any, origin: Origin) -> Value:
        if not isinstance(data, list | tuple):
            raise ValueError
        return tuple([element(inner, origin) for inner in data])

    return read


def _map(type_: Type, zone: tzinfo, path: str) -> Converter:
    element = converter(type_.inner, zone, f"{path}.*".lstrip("."))

    def read(data: Any, origin: Origin) -> Value:
        if not isinstance(data, dict):
            raise ValueError
        return {key: element(inner, origin) for key, inner in data.items()}

    return read


def _record(type_: Type, zone: tzinfo, path: str) -> Converter:
    paths = {name: f"{path}.{name}".lstrip(".") for name in type_.fields}
    fields = [(name, converter(inner, zone, paths[name])) for name, inner in type_.fields.items()]

    def read(data: Any, origin: Origin) -> Value:
        if not isinstance(data, dict):
            raise ValueError
        record = {}
        for name, convert in fields:
            if name in data or name in type_.defaults:
                record[name] = convert(data[name] if name in data else type_.defaults[name], origin)
            else:
                cause = Cause.ABSENT if origin.own else Cause.LEFT_OUT
                record[name] = Unknown(f"`{paths[name]}` is missing from {origin.label}", cause=cause)
        if origin.undeclared is not None and not data.keys() <= record.keys():
            origin.undeclared[id(record)] = [inner for name, inner in data.items() if name not in record]
        return record

    return read


_CONTAINERS = {"list": _list, "map": _map, "record": _record}
