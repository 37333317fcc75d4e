"""The shape that some JSON values share, with none of their data in it.

An object's keys may be data: ids, people, products. So a key is named only if all its words are known from elsewhere.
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

# These include the words of an envelope's own fields, which would otherwise make it look like a map.
_FIELD_WORDS = word_set(
    "access account action activated activation active added address admin after age agent allowed amount api app "
    "approval approved archived arrival assigned assignee at attachment attempt attribute auth author auto available "
    "average balance before billing birth blocked body branch brand budget business by can cancel canceled "
    "cancellation cancelled capacity card carrier category change changed channel charge city class client closed "
    "code color comment company completed condition config confirmed contact content continuation contract cost count "
    "country coupon created credit currency current cursor customer cycle daily data date day deadline default "
    "deleted delivered delivery department departure description destination detail device difference disabled "
    "discount display dob document domain done draft due duration edge effective eligible email employee enabled end "
    "ended entry environment error estimated evaluated event expected expiration expire expired expiry extension "
    "external failed failure family fax feature fee field file final first flag folder for format frequency from "
    "fulfillment full gb gender group guid has hash header height hidden history home host hour http id image in "
    "index info interval inventory invoice ip is issue issued item job jsonrpc key kind label language last latitude "
    "launched length level limit line link list local locale location locked login longitude manager marker max "
    "maximum mb member membership merchant message meta metadata method middle min minimum minute mobile mode model "
    "modified month monthly more ms msg name net new next node note num number object odata of offset ok old on open "
    "opened operation option order organization origin original overdue owner package page pagination paging paid "
    "parent path payload payment pending per percent percentage period permission phone plan platform policy position "
    "postal postcode prev previous price primary priority private product profile progress project protected provider "
    "public published purchase qty quantity range rate rating reason received recipient record ref reference refund "
    "refundable refunded region remaining renewal reply reporter request requested required reserved resolution "
    "resolved resource response result return review revision risk role row saved schedule scheduled scope score seat "
    "second section sender sent serial service session setting severity shared shipment shipped shipping size sku "
    "slug source stage start started state status step stock store street subject submitted subscription subtotal "
    "succeeded success summary supplier suspended suspension tag target task tax team term text this thread ticket "
    "tier time timeout timestamp timezone title to token topic total trace tracking transaction trial truncated type "
    "unit updated uri url usage used user username utc uuid valid value variant vendor verified version visibility "
    "volume warning week weight width year zip zone"
)
_FIELD_NAME = re.compile(r"_{0,2}[^\W\d_]+(?:\d?[_ -][^\W\d_]+|_\d)*\d?")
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
        return is_id and self.knows(name)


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
    if fields := _field_names(columns, vocabulary):
        return {name: infer_shape(columns[name], vocabulary, name, depth) for name in fields[:_MOST_FIELDS]}
    return {"*": infer_shape([value for column in columns.values() for value in column], vocabulary, "", depth)}


def _field_names(columns: dict[str, list[Any]], vocabulary: Vocabulary) -> list[str]:
    """The keys that are safe to name as fields. None, if the objects are maps."""
    known = [name for name in columns if vocabulary.knows(name)]
    if any(map(vocabulary.takes_for_id, known)):
        return known  # An object with an id is one thing, and no map.
    kinds = {_kind(value) for column in columns.values() for value in column if value is not None}
    plain = sum(len(columns[name]) for name in known if name.lower() not in vocabulary.data)
    is_map = len(kinds) <= 1 and 2 * plain <= sum(map(len, columns.values()))
    return [] if is_map else known


def _may_be_field(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and bool(_FIELD_NAME.fullmatch(name))


def _short_texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict | list):
            yield from _short_texts(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and len(value) <= _LONGEST_NAME:
            yield value.lower()
