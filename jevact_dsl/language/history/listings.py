"""Reads the records of one kind out of one result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jevact_dsl.language.history.absence import LONGEST_NOT_FOUND, says_not_found
from jevact_dsl.language.history.failures import lists_errors
from jevact_dsl.language.history.outcomes import PastCall
from jevact_dsl.language.runtime.conversion import Converter, Origin
from jevact_dsl.language.runtime.display import scalar_text
from jevact_dsl.language.runtime.envelopes import (
    holds_null,
    is_about_the_call,
    is_acknowledgement,
    is_bare,
    is_id,
    payload_of,
    plain_key,
)
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value, kind_of
from jevact_dsl.language.typecheck.terms import Slot
from jevact_dsl.language.typecheck.types import Type

Key = tuple[str, ...]

ITEM = Slot("item")
KEY_KINDS = ("str", "number", "date", "time", "bool")

_DEEPEST_WRAPPING = 3
_FIELD_HOLDERS = {"attributes", "fields", "properties", "data", "source", "record"}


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
    stubs: set[Key] = field(default_factory=set)
    """The keys of those found that are too bare to show that the fields which they lack have no value."""
    length: int = 0
    """How many items the result lists, of any kind."""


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

    def read(self, outcome: PastCall, situation: Situation) -> Listing:
        if not outcome.succeeded:
            return self._read_failure(outcome, situation)
        if self._is_nothing(outcome):
            return Listing(is_not_found=True)
        listing = self._read(outcome, situation)
        if listing.fault and not listing.found and (payload := self._inside(outcome.data)) is not None:
            inner = self.read(replace(outcome, data=payload), situation)
            return listing if inner.fault else inner
        return listing

    def whole_record(self, outcome: PastCall, situation: Situation) -> dict[Key, Value]:
        """For a tool that is not declared to give such records: the one that its result is all the same, if any."""
        listing, data = Listing(), payload_of(outcome.data) or outcome.data
        if outcome.succeeded and isinstance(data, dict) and data.keys() >= self.shape.fields.keys() and self.fits(data):
            self._add(listing, data, outcome, outcome.frame(situation))
        return listing.found

    def _inside(self, data: Any) -> Any:
        """What an envelope holds, or the one row that a query gave."""
        if isinstance(data, list | tuple) and len(data) == 1 and self.shape.kind == "record" and not self.each:
            return data[0]
        return payload_of(data)

    def _is_nothing(self, outcome: PastCall) -> bool:
        data = outcome.data
        if isinstance(data, dict) and self.shape.kind == "record":
            if data.get("found") is False and "found" not in self.shape.fields:
                return True
            return holds_null(data) and data.keys().isdisjoint(self.shape.fields.keys() - {"status"})
        if isinstance(data, str):
            is_value = self.shape.kind in ("str", "any") and not self.each
            return not is_value and len(data) <= LONGEST_NOT_FOUND and says_not_found(data, outcome.call, self.name)
        return data is None or (data == [] and (self.each is not None or self.shape.kind == "record"))

    def _read_failure(self, outcome: PastCall, situation: Situation) -> Listing:
        if type(outcome.data) is Unknown:
            why = outcome.data
        else:
            why = _unreadable(f"a call of {outcome.call.name} {'failed' if outcome.failed else 'gave no clear result'}")
        listing = self._read(replace(outcome, data=why), situation)
        is_not_found = says_not_found(outcome.data, outcome.call, self.name)
        return Listing(unreadable=listing.unreadable, fault=why, is_not_found=is_not_found)

    def _read(self, outcome: PastCall, situation: Situation) -> Listing:
        frame, listing = outcome.frame(situation), Listing()
        items = self.each.evaluate(frame) if self.each else (outcome.data,)
        if self.each and type(items) is dict and self.fits(items):
            items = (items,)  # MCP sends a block for each item, so a list of one looks like its item.
        if type(items) is not tuple:
            return Listing(fault=self._fault(outcome, items, "it holds no list of them"))
        listing.length = len(items)
        for data in items:
            self._add(listing, data, outcome, frame)
        return listing

    def _add(self, listing: Listing, data: Value, outcome: PastCall, frame: Frame) -> None:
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
            if self._is_a_stub(item, data, parts):
                listing.stubs.add(key)
        else:
            cause = next(value for value in (item, wanted, *misfits) if type(value) is Unknown or value in misfits)
            listing.fault = listing.fault or self._fault(outcome, cause, "its key is not a single value")
            listing.unreadable += [] if key is None else [key]

    def _item(self, data: Value, outcome: PastCall, frame: Frame) -> Value:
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
            if given and (misplaced := self._misplaced(data)):
                return _unreadable(f"{outcome.origin.label} has {misplaced}")
            if not given:
                return Unknown(f"{outcome.origin.label} has none of its fields")
        frame.variables[ITEM] = item
        for name, expression in self.fields.items():
            item[name] = expression.evaluate(frame)
        return item

    def _misplaced(self, data: dict[str, Any]) -> str | None:
        """Says where a field is that the object seems to leave out, and has under another spelling or further in."""
        missing = {plain_key(name): name for name in self.shape.fields if name not in data}
        for key, value in data.items():
            if key not in self.shape.fields and plain_key(key) in missing:
                return f"`{key}` in place of `{missing[plain_key(key)]}`"
            if key not in self.shape.fields and isinstance(value, dict):
                # One field in common, such as `status`, may be the inner object's own.
                inside = sorted(missing.keys() & map(plain_key, value))
                if len(inside) >= (1 if plain_key(key) in _FIELD_HOLDERS else 2):
                    return f"`{missing[inside[0]]}` inside `{key}`"
        return None

    def _is_a_stub(self, item: Value, data: Value, key: Sequence[Value]) -> bool:
        """Whether an item that lacks fields gives only its key, or comes with errors that may be why."""
        left_out = left_out_of(item)
        if not left_out:
            return False
        if lists_errors({name: value for name, value in data.items() if name not in self.shape.fields}):
            return True
        given = [name for name in self.shape.fields if name in data]
        has_only_ids = all(is_id(name) or item[name] in key for name in given)
        return has_only_ids and (len(left_out) > 1 or len(data) == len(given) or is_bare(data))

    def _has_more_fields(self, inner: dict[str, Any], than: int) -> bool:
        return len(inner.keys() & self.shape.fields) > max(than, len(self.shape.fields) / 2)

    def _fault(self, outcome: PastCall, value: Value, otherwise: str) -> Unknown:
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
