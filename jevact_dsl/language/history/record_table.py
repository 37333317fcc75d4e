"""Keeps the records of one kind up to date, result by result, and knows which of them can no longer be trusted."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from jevact_dsl.conversation import ToolCall
from jevact_dsl.language.history.failures import (
    arguments_blamed,
    blames_the_arguments,
    stands_for_a_lost_result,
)
from jevact_dsl.language.history.listings import Key, Listing, left_out_of
from jevact_dsl.language.history.outcomes import PastCall
from jevact_dsl.language.history.queries import Filters, covers, filters_of, is_full, positions_of
from jevact_dsl.language.runtime.display import scalar_text, shorten
from jevact_dsl.language.runtime.envelopes import plain_key
from jevact_dsl.language.runtime.values import Cause, Unknown, Value

Query = tuple[str, str]
"""A tool with its arguments. The same query again replaces what it gave before."""

_SORTED = json.JSONEncoder(sort_keys=True)


class RecordKind(NamedTuple):
    """What a table needs to know of its kind of record."""

    name: str
    key_fields: Sequence[str]
    """The name of each part of the key."""
    is_listed: bool
    """Whether a result holds a list of them."""
    lookups: Sequence[str]
    """The reads that give it."""

    @property
    def key_names(self) -> set[str]:
        """What an argument that holds a part of the key is likely to be called, such as `id` or `orderid`."""
        return {plain_key(prefix + name) for name in self.key_fields for prefix in ("", self.name)}

    @property
    def remedy(self) -> str:
        return f" (call {' or '.join(self.lookups[:3])})" if self.lookups else ""


class StoredRecord(NamedTuple):
    """The latest value of one record, and the calls that it came from."""

    value: Value
    asked: int
    """The index of the message with the call that gave it."""
    tool: str | None
    """None if no result has shown it."""
    other_sources: Mapping[str, str | None] = {}
    """For each field that `tool` did not give, the tool that last did, if any has."""
    write: PastCall | None = None
    """The last write that may have changed it."""
    read: PastCall | None = None
    """The lookup that gave it, unless a write did."""


class Miss(NamedTuple):
    """A call that should have shown records and did not."""

    why: Unknown
    asked: int
    named: frozenset[str]
    """The values that may be the key of what it was about."""
    hides_others: bool
    """Whether it may also have been about records that it does not name."""
    had_data: bool
    """Whether what it hides would be newer than the rest."""
    outcome: PastCall


@dataclass(eq=False)
class RecordTable:
    """The records so far, the latest last. Change only a `copy`, since other threads may be reading this one."""

    kind: RecordKind
    entries: dict[Key, StoredRecord] = field(default_factory=dict)
    answers: dict[Query, tuple[int, tuple[Key, ...]]] = field(default_factory=dict)
    """When each query was last answered soundly, and with which keys."""
    misses: dict[Query, Miss] = field(default_factory=dict)
    lists: dict[tuple[str, Filters], int] = field(default_factory=dict)
    """When each list was last read soundly from its start."""
    key_arguments: frozenset[str] = frozenset()
    """The arguments in which lookups have been given a part of a key."""
    stale_before: int = 0
    """Any record that was asked for before this message may have changed since."""

    def copy(self) -> "RecordTable":
        entries, answers, misses, lists = (
            self.entries.copy(),
            self.answers.copy(),
            self.misses.copy(),
            self.lists.copy(),
        )
        return RecordTable(self.kind, entries, answers, misses, lists, self.key_arguments, self.stale_before)

    def value(self, key: Key) -> Value:
        entry = self.entries[key]
        if entry.asked < self.stale_before:
            return self._stale(key, "a call may have changed it")
        return entry.value

    @cached_property
    def values(self) -> tuple[Value, ...]:
        return tuple(map(self.value, self.entries))

    @cached_property
    def open_misses(self) -> list[Miss]:
        """Those that no later call has made good, the latest first."""
        return [miss for query, miss in reversed(self.misses.items()) if not self._is_made_good(query, miss)]

    def _is_made_good(self, query: Query, miss: Miss) -> bool:
        if query in self.answers and self.answers[query][0] > miss.asked:
            return True
        if self.kind.is_listed and query[0] in self.kind.lookups:
            return self._is_covered(miss) or self._is_a_lookup_beside_a_list(miss)
        if any(self.entries[key].asked > miss.asked for key in self._keys_among(miss.named)):
            return True
        return self.kind.is_listed and self._was_listed_after(miss.outcome)

    def _is_covered(self, miss: Miss) -> bool:
        """Whether a later list holds all that a failed one asked for, apart from any argument that the tool refused."""
        read = miss.outcome
        if miss.had_data or miss.why.cause is not Cause.UNREADABLE:
            return False
        refused = arguments_blamed(read.data, read.call.arguments)
        if positions_of(read.call, read.toolbox).keys() - refused:
            return False  # The first page does not stand in for a later one.
        wanted = _without(filters_of(read.call, read.toolbox), refused)
        return any(
            tool == read.call.name and asked > miss.asked and covers(_without(filters, refused), wanted)
            for (tool, filters), asked in self.lists.items()
        )

    def _is_a_lookup_beside_a_list(self, miss: Miss) -> bool:
        """A failed lookup of one record, as of a mistyped id, takes nothing from a list that another tool gave."""
        call = miss.outcome.call
        if miss.had_data or not self._takes_a_key(call.arguments):
            return False
        return any(tool != call.name and not self._takes_a_key(dict(filters)) for tool, filters in self.lists)

    def _was_listed_after(self, write: PastCall) -> bool:
        """Whether the lists that could show what a write made, of which there is one at least, were read since."""
        sent = dict(filters_of(write.call, write.toolbox))
        lists = [key for key in self.lists if all(sent.get(name, value) == value for name, value in key[1])]
        fresh = [key for key in lists if self.lists[key] >= write.ended]
        return bool(fresh) and all(
            any(tool == other and covers(wider, filters) for other, wider in fresh)
            for tool, filters in lists
            if self.lists[tool, filters] < write.ended
        )

    def take_read(self, read: PastCall, listing: Listing) -> None:
        query, asked = _query(read), read.call.message
        if listing.fault and not read.succeeded and blames_the_arguments(read.data):
            # The tool looked at nothing, so what was known stands. What the call names is still to be looked up.
            self.misses.setdefault(query, Miss(listing.fault, asked, _named_by(read, listing), False, False, read))
            return
        if listing.is_not_found or not listing.fault:
            self._note_answer(read, listing)
        last_asked, earlier_keys = self.answers.get(query, (-1, ()))
        for key, item in listing.found.items():
            if self._is_newest(read, key):
                self._put_read(read, key, item, is_stub=key in listing.stubs)
        earlier_keys = tuple([key for key in earlier_keys if not self._has_moved(key, read, listing)])
        for key in listing.excluded:
            if key not in listing.found and self._is_newest(read, key):
                self.entries.pop(key, None)
        gone: list[Key] = []
        if listing.is_not_found:
            named = _named_by(read, listing)
            gone += [*earlier_keys, *(() if self.kind.is_listed else self._keys_among(named))]
            self._miss(read, Miss(Unknown(f"{read.call.name} found none"), asked, named, False, False, read))
        elif listing.fault:
            named = _named_by(read, listing)
            for key in {*earlier_keys, *self._keys_among(named)} - listing.found.keys():
                if self._is_newest(read, key):
                    self._outdate(key, listing.fault.why)
            hides_others = self.kind.is_listed or read.succeeded or _is_lost(read)
            why = listing.fault
            if self.kind.is_listed and not read.succeeded:
                why = Unknown(f"{why.why} (call it again, as before or with fewer filters)", cause=why.cause)
            self._miss(read, Miss(why, asked, named, hides_others, read.succeeded, read))
            self.answers[query] = last_asked, tuple({*earlier_keys, *listing.found})
        elif asked >= last_asked:
            gone += earlier_keys if self.kind.is_listed or not listing.found else ()
            self.answers[query] = asked, tuple(listing.found)
            self.misses.pop(query, None)
        for key in gone:
            if key not in listing.found and self._is_newest(read, key):
                self._drop(key, read)

    def _shown_elsewhere(self, key: Key, read: PastCall) -> ToolCall | None:
        """The call for another page or filter of this list, if that is where the record was last seen."""
        other = self.entries[key].read if key in self.entries else None
        if not self.kind.is_listed or other is None or other.call.name != read.call.name:
            return None
        return None if other.call.arguments == read.call.arguments else other.call

    def _has_moved(self, key: Key, read: PastCall, listing: Listing) -> bool:
        """Whether the record was last seen on another page, or with another value of a field that this filters by."""
        other = self._shown_elsewhere(key, read)
        if other is None:
            return False
        call, toolbox, record = read.call, read.toolbox, self.entries[key].value
        if covers(filters_of(call, toolbox), filters_of(other, toolbox)):
            return bool(positions_of(call, toolbox) or positions_of(other, toolbox)) or is_full(call, listing.length)
        return type(record) is dict and any(
            name in record and record[name] == value != call.arguments.get(name, value)
            for name, value in other.arguments.items()
        )

    def _drop(self, key: Key, read: PastCall) -> None:
        """A record that has left one filter may still be under another, but no longer as that one showed it."""
        other = self._shown_elsewhere(key, read)
        if other and not covers(filters_of(read.call, read.toolbox), filters_of(other, read.toolbox)):
            self._outdate(key, "it has left a filtered list, so the other list that had it must be read again")
        else:
            self.entries.pop(key, None)

    def _note_answer(self, read: PastCall, listing: Listing) -> None:
        if self.kind.is_listed and not positions_of(read.call, read.toolbox):
            key = read.call.name, filters_of(read.call, read.toolbox)
            self.lists[key] = max(read.call.message, self.lists.get(key, -1))
        if len(listing.found) == 1:
            (parts,) = listing.found
            self.key_arguments |= {name for name, value in read.call.arguments.items() if str(value) in parts}

    def _is_newest(self, read: PastCall, key: Key) -> bool:
        """False if a later call has shown the record, or a write may have run after this read did."""
        entry, asked = self.entries.get(key), read.call.message
        return entry is None or (asked >= entry.asked and (entry.write is None or asked >= entry.write.ended))

    def _put_read(self, read: PastCall, key: Key, item: Value, *, is_stub: bool) -> None:
        """A summary from one tool does not erase what another has shown, which would switch off the rules on it."""
        earlier = self.entries.get(key)
        sources = _sources(earlier, left_out_of(item))
        for name, source in sources.items():
            if source not in (None, read.call.name):
                known = self.value(key)
                item[name] = known if type(known) is Unknown else known[name]
            else:
                sources[name] = None
                if is_stub:
                    why = f"{read.call.name} gave too little of the {self.kind.name} to show its `{name}`"
                    item[name] = Unknown(why + self.kind.remedy, cause=Cause.UNREADABLE)
        write = earlier.write if earlier else None
        self._put(key, StoredRecord(item, read.call.message, read.call.name, sources, write, read))

    def take_write(self, write: PastCall, listing: Listing) -> None:
        named = _named_by(write, listing)
        changed = {*self._keys_among(named), *listing.unreadable}
        shown = set(listing.excluded)
        for key in listing.excluded:
            self.entries.pop(key, None)
        for key, item in listing.found.items():
            is_receipt = key in listing.stubs and bool(self.kind.lookups)
            if not is_receipt and self._shows_the_record(write, key, item):
                sources = dict.fromkeys(left_out_of(item))
                self._put(key, StoredRecord(item, write.call.message, write.call.name, sources, write))
                shown.add(key)
            elif key in self.entries or not changed:
                changed.add(key)  # Otherwise it is a receipt, with an id of its own.
        if shown and not self.kind.lookups:
            return
        why = f"{write.call.name} may have changed it"
        for key in changed - shown:
            self._outdate(key, why, write)
        if not (changed or shown) and (listing.fault or listing.is_not_found):
            self._lose_track(write, named)

    def take_pending_write(self, write: PastCall) -> None:
        """A write of the proposal. It may change any record that one which ran and showed nothing may have."""
        why = f"{write.call.name}, earlier in this message, may change the {self.kind.name} (wait for its result)"
        unknown = Unknown(why, cause=Cause.UNREADABLE)
        named = frozenset(_scalars(write.args, write))
        changed = self._keys_among(named)
        if not changed:
            self._miss(write, Miss(unknown, write.call.message, named, True, True, write))
            changed = [] if self._takes_a_key(write.call.arguments) else list(self.entries)
        for key in changed:
            if type(self.entries[key].value) is not Unknown:
                self.entries[key] = self.entries[key]._replace(value=unknown)

    def take_undeclared_write(self, write: PastCall, shown: Mapping[Key, Value], fields: Iterable[str]) -> None:
        """The policy does not say that this write changes records, but its result shows a known one changed."""
        for key, item in shown.items():
            known = self.entries[key].value if key in self.entries else None
            if type(known) is dict and any(_differs(known[name], item[name]) for name in fields):
                self._outdate(key, f"the result of {write.call.name} shows it changed", write)

    def _shows_the_record(self, write: PastCall, key: Key, item: Value) -> bool:
        """A write's result that lacks a field is no record, unless lookups leave that field out too."""
        earlier = self.entries.get(key)
        if earlier and earlier.write and earlier.write.place > write.place:
            return False  # The results came in another order than the calls, so either write may have been the last.
        left_out = left_out_of(item)
        if earlier is None or earlier.tool is None:
            return not (left_out and self.kind.lookups)
        return not any(_sources(earlier, left_out).values())

    def _lose_track(self, write: PastCall, named: frozenset[str]) -> None:
        """A write that shows no record and names no known one may have made one, or changed any."""
        why = f"{write.call.name} may have made or changed a {self.kind.name} that no result shows{self.kind.remedy}"
        if self.lists:
            why += ", so each earlier list of them must be read again"
        named |= frozenset(_scalars(write.result, write))
        self._miss(write, Miss(Unknown(why, cause=Cause.UNREADABLE), write.call.message, named, True, True, write))
        if not self._takes_a_key(write.call.arguments):
            self.stale_before = max(self.stale_before, write.ended)

    def _takes_a_key(self, arguments: Mapping[str, object]) -> bool:
        """Whether the arguments name one record, as `id` or `order_id` does. A filter or half of a key names many."""
        names = self.kind.key_names.union(map(plain_key, self.key_arguments))
        given = {plain_key(name) for name, value in arguments.items() if value is not None}
        return len(given & names) >= len(self.kind.key_fields)

    def _outdate(self, key: Key, why: str, write: PastCall | None = None) -> None:
        entry = self.entries.get(key)
        if entry is None and write is not None:
            self.entries[key] = StoredRecord(self._stale(key, why), write.call.message, None, write=write)
        elif entry is not None and (write is None or entry.asked < write.ended):
            self.entries[key] = entry._replace(value=self._stale(key, why), write=write or entry.write)

    def _stale(self, key: Key, why: str) -> Unknown:
        subject = shorten(" ".join([self.kind.name, *key]), 200)
        return Unknown(f"no result shows {subject} as it is now, since {why}{self.kind.remedy}", cause=Cause.UNREADABLE)

    def _put(self, key: Key, entry: StoredRecord) -> None:
        self.entries.pop(key, None)
        self.entries[key] = entry

    def _miss(self, outcome: PastCall, miss: Miss) -> None:
        query = _query(outcome)
        if query not in self.misses or self.misses[query].asked <= miss.asked:
            self.misses.pop(query, None)
            self.misses[query] = miss

    def _keys_among(self, values: frozenset[str]) -> list[Key]:
        """The known keys that are made of these values, found from whichever side is shorter."""
        if len(values) ** len(self.kind.key_fields) < len(self.entries):
            return [key for key in product(values, repeat=len(self.kind.key_fields)) if key in self.entries]
        return [key for key in self.entries if values.issuperset(key)]


def _sources(entry: StoredRecord | None, fields: Iterable[str]) -> dict[str, str | None]:
    """The tool that last gave each of these fields of the entry."""
    if entry is None:
        return dict.fromkeys(fields)
    return {name: entry.other_sources.get(name, entry.tool) for name in fields}


def _differs(old: Value, new: Value) -> bool:
    if type(old) is type(new) is dict:
        return old.keys() != new.keys() or any(_differs(old[name], new[name]) for name in old)
    if type(old) is type(new) is tuple:
        return len(old) != len(new) or any(map(_differs, old, new))
    return Unknown not in (type(old), type(new)) and bool(old != new)


def _without(filters: Filters, names: frozenset[str]) -> Filters:
    return frozenset(pair for pair in filters if pair[0] not in names)


def _is_lost(read: PastCall) -> bool:
    """An error showed the agent nothing, whereas a result that is missing from the history may have shown anything."""
    return type(read.data) is Unknown or stands_for_a_lost_result(read.data)


def _query(outcome: PastCall) -> Query:
    return outcome.call.name, _SORTED.encode(outcome.call.arguments)


def _named_by(outcome: PastCall, listing: Listing) -> frozenset[str]:
    return frozenset(_scalars(outcome.args, outcome)).union(*listing.unreadable)


def _scalars(value: Value, outcome: PastCall) -> Iterator[str]:
    """Each value inside, spelt as a key would be."""
    if type(value) is dict:
        yield from value
        value = tuple(value.values())
    if type(value) is tuple:
        for inner in value:
            yield from _scalars(inner, outcome)
    elif value is not None and type(value) is not Unknown:
        yield scalar_text(value, outcome.toolbox.zone)
