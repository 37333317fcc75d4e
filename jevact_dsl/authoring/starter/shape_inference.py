"""The shape that some JSON values share, with none of their data in it.

An object's keys may be data: ids, people, products. So an object is a map unless its keys are known to be field names.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jevact_dsl.authoring.starter.names import identified_by, word_set, words
from jevact_dsl.conversation import Tool
from jevact_dsl.language import singular

Shape = str | list["Shape"] | dict[str, "Shape"]

_FIELD_WORDS = word_set(
    "account active address age amount at author available balance body by category charge city code color content "
    "cost count country created currency customer data date day deadline description detail due duration email "
    "enabled end entry error expiration expiry fee field first flag guid history hour id index info item key kind "
    "label language last level limit line link list location message meta metadata method mode name next note number "
    "ok on option order owner page path percent phone price priority quantity rate rating reason record result role "
    "row score size sku source start state status street subject success summary tag text tier time timestamp title "
    "total type unit updated url user uuid value version weight year zip"
)
_FIELD_NAME = re.compile(r"_{0,2}[^\W\d_]+(?:\d?[_ -][^\W\d_]+|_\d)*\d?")
_PROPER_NAME = re.compile(r" |[_-][A-Z][a-z]")
_LONGEST_NAME = 48
_DEEPEST = 8
_MOST_FIELDS = 100
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d.*)?")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)


@dataclass(frozen=True)
class Vocabulary:
    """The words by which a field's name is told from a key that is data."""

    words: frozenset[str] = frozenset()
    """The words of the tool schemas, which are no secret."""
    data: frozenset[str] = frozenset()
    """Texts that stand as values in the logs, in lower case."""

    @classmethod
    def of(cls, tools: Mapping[str, Tool], values: Iterable[Any] = ()) -> "Vocabulary":
        schemas = " ".join(f"{tool.name} {tool.description} {tool.schema}" for tool in tools.values())
        return cls(frozenset(map(singular, words(schemas))), frozenset(_short_texts(values)))

    def knows(self, name: str) -> bool:
        """Whether writing the name would give away no word of the logs."""
        parts = map(singular, words(name))
        return _may_be_field(name) and all(part in _FIELD_WORDS or part in self.words for part in parts)

    def takes_for_id(self, name: str) -> bool:
        is_id = identified_by(name) is not None or words(name)[-1:] in (["number"], ["code"])
        return is_id and (self.knows(name) or self.takes_for_field(name, beside=name, is_usual=False))

    def takes_for_field(self, name: str, *, beside: str, is_usual: bool) -> bool:
        """For an unfamiliar key beside an id. A capital marks a person's name, unless the id has one too."""
        if not _may_be_field(name) or _PROPER_NAME.search(name) or name.lower() in self.data:
            return False
        ends_as_a_field = singular(words(name)[-1]) in _FIELD_WORDS
        return beside[0].isupper() and ends_as_a_field if name[0].isupper() else ends_as_a_field or is_usual


def infer_shape(values: Sequence[Any], vocabulary: Vocabulary, name: str = "", depth: int = 0) -> Shape:
    """A shape, as a policy writes it, that all the values fit. `name` is that of the field that holds them."""
    present = [value for value in values if value is not None]
    kinds = set(map(_kind, present))
    if kinds == {dict} and depth < _DEEPEST:
        return _object_shape(present, vocabulary, depth + 1)
    if kinds == {list} and depth < _DEEPEST:
        return [infer_shape([element for value in present for element in value], vocabulary, name, depth + 1)]
    if kinds == {bool}:
        return "bool"
    return _scalar_shape(present, name) if present and kinds <= {str, float} else "any"


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _scalar_shape(values: list[Any], name: str) -> str:
    """Never `int` or an enum: the next value may have a fraction, and an enum would list the logs' values."""
    texts = {value for value in values if isinstance(value, str)}
    # Digits alone are as likely a postcode or an id.
    counted = any(not isinstance(value, str) or "." in value for value in values)
    if counted and all(map(_NUMBER.fullmatch, texts)) and not (texts and "version" in words(name)):
        return "number"
    calendar = {_calendar_shape(value) for value in values}
    if None in calendar:
        return "str"
    return "time" if "time" in calendar else "date"


def _calendar_shape(value: Any) -> str | None:
    if isinstance(value, str) and (match := _DATE.fullmatch(value)):
        with suppress(ValueError):
            datetime.fromisoformat(value)
            return "time" if match["time"] else "date"
    return None


def _object_shape(objects: list[dict[str, Any]], vocabulary: Vocabulary, depth: int) -> Shape:
    columns: dict[str, list[Any]] = defaultdict(list)
    for found in objects:
        for key, value in found.items():
            columns[key].append(value)
    if fields := _field_names(columns, len(objects), vocabulary):
        return {name: infer_shape(columns[name], vocabulary, name, depth) for name in fields[:_MOST_FIELDS]}
    return {"*": infer_shape([value for column in columns.values() for value in column], vocabulary, "", depth)}


def _field_names(columns: dict[str, list[Any]], objects: int, vocabulary: Vocabulary) -> list[str]:
    """The keys that are safe to name as fields. None, if the objects are maps."""
    known = {name for name in columns if vocabulary.knows(name)}
    if ids := [name for name in columns if vocabulary.takes_for_id(name)]:
        # An object with an id is one thing, and no map, so most of its keys are fields.
        return [
            name
            for name, column in columns.items()
            if name in known or vocabulary.takes_for_field(name, beside=ids[0], is_usual=2 * len(column) > objects)
        ]
    kinds = {_kind(value) for column in columns.values() for value in column if value is not None}
    plain = sum(len(columns[name]) for name in known if name.lower() not in vocabulary.data)
    is_map = len(kinds) <= 1 and 2 * plain <= sum(map(len, columns.values()))
    return [] if is_map else [name for name in columns if name in known]


def _may_be_field(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and bool(_FIELD_NAME.fullmatch(name))


def _short_texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict | list):
            yield from _short_texts(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and len(value) <= _LONGEST_NAME:
            yield value.lower()
