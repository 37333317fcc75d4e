"""Reads the records of one kind out of one result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jevact_dsl.language.history.failures import says_not_found
from jevact_dsl.language.history.outcomes import CallOutcome
from jevact_dsl.language.runtime.conversion import Converter, Origin
from jevact_dsl.language.runtime.display import scalar_text
from jevact_dsl.language.runtime.envelopes import is_about_the_call, is_acknowledgement, payload_of
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value, kind_of
from jevact_dsl.language.typecheck.terms import Slot
from jevact_dsl.language.typecheck.types import Type

Key = tuple[str, ...]

ITEM = Slot("item")
KEY_KINDS = ("str", "number", "date", "time", "bool")

_DEEPEST_WRAPPING = 3
_LONGEST_NOT_FOUND = 200


@dataclass(slots=True)
class Listing:
    """What one result shows of one kind of record."""

    found: dict[Key, Value] = field(default_factory=dict)
    excluded: list[Key] = field(default_factory=list)
    """The keys of whole items that `where` rules out."""
    unreadable: list[Key] = field(default_factory=list)
    """The keys of items that could not be read, which the call's arguments may give all the same."""
    fault: Unknown | None = None
    """Why some of the result could not be read."""
    is_not_found: bool = False
    """Whether the result says that there is no such record."""


@dataclass(frozen=True, eq=False)
class RecordReader:
    """A policy's declaration of one kind of record, compiled."""

    name: str
    shape: Type
    convert: Converter
    each: Expression | None
    where: Expression | None
    fields: Mapping[str, Expression]
    key: Sequence[Expression]

    def fits(self, data: Any) -> bool:
        """Whether the data is plainly such a record, so that an `error` or `status` in it is the record's own."""
        if self.shape.choices:
            return isinstance(data, str) and type(self.convert(data, Origin(""))) is str
        if self.shape.kind != "record" or not isinstance(data, dict):
            return False
        item = self.convert(data, Origin(""))
        given = [name for name, value in item.items() if value is not None and type(value) is not Unknown]
        if all(map(is_about_the_call, given)):
            return len(given) == len(item) > 1
        return len(given) > len(item) / 2

    def read(self, outcome: CallOutcome, situation: Situation) -> Listing:
        if not outcome.succeeded:
            return self._read_failure(outcome, situation)
        if self._is_nothing(outcome.data):
            return Listing(is_not_found=True)
        listing = self._read(outcome, situation)
        if listing.fault and not listing.found and (payload := payload_of(outcome.data)) is not None:
            inner = self.read(replace(outcome, data=payload), situation)
            return listing if inner.fault else inner
        return listing

    def _is_nothing(self, data: Any) -> bool:
        if isinstance(data, str):
            is_value = self.shape.kind in ("str", "any") and not self.each
            return not is_value and len(data) <= _LONGEST_NOT_FOUND and says_not_found(data)
        return data is None or (data == [] and (self.each is not None or self.shape.kind == "record"))

    def _read_failure(self, outcome: CallOutcome, situation: Situation) -> Listing:
        if type(outcome.data) is Unknown:
            why = outcome.data
        else:
            why = _unreadable(f"a call of {outcome.call.name} {'failed' if outcome.failed else 'gave no clear result'}")
        listing = self._read(replace(outcome, data=why), situation)
        return Listing(unreadable=listing.unreadable, fault=why, is_not_found=says_not_found(outcome.data))

    def _read(self, outcome: CallOutcome, situation: Situation) -> Listing:
        frame, listing = outcome.frame(situation), Listing()
        items = self.each.evaluate(frame) if self.each else (outcome.data,)
        if self.each and type(items) is dict and self.fits(items):
            items = (items,)  # MCP sends a block for each item, so a list of one looks like its item.
        if type(items) is not tuple:
            return Listing(fault=self._fault(outcome, items, "it holds no list of them"))
        for data in items:
            self._add(listing, data, outcome, frame)
        return listing

    def _add(self, listing: Listing, data: Value, outcome: CallOutcome, frame: Frame) -> None:
        item = frame.variables[ITEM] = self._item(data, outcome, frame)
        is_damaged = type(item) is Unknown and item.cause is Cause.UNREADABLE
        wanted = self.where.evaluate(frame) if self.where and not is_damaged else True
        if type(item) is Unknown and wanted is not True:
            return  # An object of another kind.
        parts = [part.evaluate(frame) for part in self.key]
        misfits = [part for part in parts if kind_of(part) not in KEY_KINDS]
        key = None if misfits else tuple([scalar_text(part, frame.situation.zone) for part in parts])
        if wanted is False:
            if key is not None and not left_out_of(item):
                listing.excluded.append(key)
        elif key is not None and wanted is True and type(item) is not Unknown:
            listing.found.pop(key, None)
            listing.found[key] = item
        else:
            cause = next(value for value in (item, wanted, *misfits) if type(value) is Unknown or value in misfits)
            listing.fault = listing.fault or self._fault(outcome, cause, "its key is not a single value")
            listing.unreadable += [] if key is None else [key]

    def _item(self, data: Value, outcome: CallOutcome, frame: Frame) -> Value:
        item = self.convert(data, outcome.origin)
        if self.shape.kind == "map" and isinstance(data, dict) and data and is_acknowledgement(data):
            return _unreadable(f"{outcome.origin.label} is only an acknowledgement")
        if self.shape.kind != "record" or type(item) is Unknown:
            return item
        given = 0 if item is None else len(item.keys() & data)
        if item is None or given < len(item):
            if data and is_acknowledgement(data):
                return _unreadable(f"{outcome.origin.label} is only an acknowledgement")
            if any(self._has_more_fields(inner, given) for inner in _objects_inside(data, _DEEPEST_WRAPPING)):
                return _unreadable(f"{outcome.origin.label} holds it inside another object")
            if not given:
                return Unknown(f"{outcome.origin.label} has none of its fields")
        frame.variables[ITEM] = item
        for name, expression in self.fields.items():
            item[name] = expression.evaluate(frame)
        return item

    def _has_more_fields(self, inner: dict[str, Any], than: int) -> bool:
        return len(inner.keys() & self.shape.fields) > max(than, len(self.shape.fields) / 2)

    def _fault(self, outcome: CallOutcome, value: Value, otherwise: str) -> Unknown:
        cause = value.why if type(value) is Unknown else otherwise
        return _unreadable(f"the {self.name} from {outcome.call.name} cannot be read: {cause}")


def left_out_of(item: Value) -> list[str]:
    """The fields of a record that its result did not have."""
    if type(item) is not dict:
        return []
    return [name for name, value in item.items() if type(value) is Unknown and value.cause is Cause.LEFT_OUT]


def _unreadable(why: str) -> Unknown:
    return Unknown(why, cause=Cause.UNREADABLE)


def _objects_inside(data: Any, depth: int) -> Iterator[dict[str, Any]]:
    """Of a list, only the first element is looked at."""
    if depth and isinstance(data, dict | list | tuple):
        for inner in data.values() if isinstance(data, dict) else data[:1]:
            if isinstance(inner, dict):
                yield inner
            yield from _objects_inside(inner, depth - 1)
