"""Lists that a tool gives a page at a time. While a page is still to come, the records so far are not all of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.listings import Listing
from jevact_dsl.language.history.outcomes import PastCall
from jevact_dsl.language.history.queries import (
    Filters,
    filters_of,
    first_position,
    is_page_position,
    is_page_size,
    leaves,
    letters_of,
    positions_of,
)
from jevact_dsl.language.history.records import Records
from jevact_dsl.language.runtime.envelopes import plain_key
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.terms import Input, Term

_OFFSETS = {"offset", "pageoffset", "skip", "start", "startat", "startindex"}
_PAGE_NUMBERS = {"page", "pagenumber", "pagenum", "nextpage", "startpage"}
_MOST_AHEAD = 64
_COUNT = re.compile(r"[0-9]{1,9}")


class Page(NamedTuple):
    """One answer of a tool that gives a list in parts."""

    outcome: PastCall
    positions: dict[str, Any]
    """Empty for the first page."""
    length: int
    has_more: bool

    @property
    def sizes(self) -> list[Any]:
        return [value for name, value in sorted(self.outcome.call.arguments.items()) if is_page_size(name) and value]

    def leads_to(self, later: "Page") -> bool:
        """Whether the other page goes on from this one, with nothing left out between them."""
        moved = {name: value for name, value in later.positions.items() if self.positions.get(name) != value}
        return self.has_more and bool(moved) and all(self._is_next(*position, later) for position in moved.items())

    def _is_next(self, name: str, value: Any, later: "Page") -> bool:
        here = self.positions.get(name, first_position(name, self.outcome.call, self.outcome.toolbox))
        if _COUNT.fullmatch(str(here)) and _COUNT.fullmatch(str(value)):
            step = int(value) - int(here)
            if letters_of(name) in _PAGE_NUMBERS:
                return step == 1 and self.sizes == later.sizes
            if letters_of(name) in _OFFSETS:
                return 0 < step <= self.length
        # A cursor comes from the page before, perhaps inside a link.
        shown = unquote("\n".join(str(inner) for _, inner in leaves(self.outcome.wrapped or self.outcome.data)))
        return all(unquote(str(part)) in shown for _, part in leaves(value))


class Progress(NamedTuple):
    """How far one list has been read."""

    reached: Page | None = None
    """The last page of the unbroken run from the first."""
    ahead: tuple[Page, ...] = ()
    """Pages that came before those that lead to them."""

    @property
    def is_complete(self) -> bool:
        return self.reached is not None and not self.reached.has_more

    def with_page(self, page: Page) -> "Progress":
        reached, ahead = self.reached, list(self.ahead)
        if not page.positions:
            # The list is being read afresh.
            reached, ahead = page, [other for other in ahead if other.outcome.call.message >= page.outcome.call.message]
        elif reached and reached.positions == page.positions:
            reached = page
        else:
            ahead.append(page)
        while reached and (following := next(filter(reached.leads_to, reversed(ahead)), None)):
            reached, ahead = following, [other for other in ahead if other is not following]
        return Progress(reached, tuple(ahead[-_MOST_AHEAD:]))


_Lists = Mapping[tuple[str, Filters], Progress]
_NO_LISTS: _Lists = {}


@dataclass(frozen=True, eq=False)
class Pages:
    """A kind of record's `more_if`, which holds its `.all` back until a list is begun, and each has been finished."""

    records: Records
    more_if: Expression
    tools: frozenset[str]

    def all(self, checker: TypeChecker, span: Span) -> Term:
        records = self.records.every(checker, span)
        assert isinstance(records, Input)

        def read(frame: Frame) -> Value:
            seen = records.read(frame)
            lists = self._lists(frame)
            unfinished = [tool for (tool, _), progress in lists.items() if not progress.is_complete]
            if type(seen) is Unknown or (lists and not unfinished):
                return seen
            if unfinished:
                why = f"{unfinished[0]} has given only a part of its list (call it for every page, from the first)"
            else:
                why = f"no result lists every {self.records.kind.name}{self.records.kind.remedy}"
            return Unknown(why, cause=Cause.UNREADABLE).with_seen(seen, ends_rightly=False)

        return Input(records.type, span, read)

    def _lists(self, frame: Frame) -> _Lists:
        situation = frame.situation

        def advance(earlier: _Lists, turns: Sequence[Turn]) -> _Lists:
            outcomes = self.records.outcomes.among(turns, self.tools, situation)
            pages = [page for outcome in outcomes if (page := self._page(outcome, situation))]
            if not pages:
                return earlier
            lists = dict(earlier)
            for page in pages:
                _add_page(lists, page)
            return lists

        return fold(situation, self, _NO_LISTS, advance)

    def _page(self, outcome: PastCall, situation: Situation) -> Page | None:
        """None if the call failed, or was only a lookup. One that found nothing is a last page."""
        listing = self.records.reader.read(outcome, situation)
        if not (outcome.succeeded or listing.is_not_found):
            return None
        more = self.more_if.evaluate(outcome.frame(situation))
        if more is not True and self._is_a_lookup(outcome.call, listing):
            return None
        has_more = more is not False and not (listing.is_not_found and (more is not True or not outcome.succeeded))
        return Page(outcome, positions_of(outcome.call, outcome.toolbox), listing.length, has_more)

    def _is_a_lookup(self, call: ToolCall, listing: Listing) -> bool:
        """Whether the call asked for certain records, and not for a list."""
        names = self.records.kind.key_names
        asked = {str(value) for name, value in leaves(call.arguments) if plain_key(name).removesuffix("s") in names}
        has_only_those = bool(asked) and all(map(asked.issuperset, listing.found))
        if self._tools_with_pages != {call.name} and _has_the_key_of_its_one_record(call, listing):
            return True
        if call.name in self._tools_with_pages:
            return has_only_those and bool(listing.found)  # The `id` of an empty list may be that of its owner.
        return has_only_those or bool(self._tools_with_pages and call.arguments and listing.length <= 1)

    @cached_property
    def _tools_with_pages(self) -> set[str]:
        toolbox = self.records.outcomes.toolbox
        return {tool for tool in self.tools if any(map(is_page_position, toolbox.argument_type([tool]).fields))}


def _has_the_key_of_its_one_record(call: ToolCall, listing: Listing) -> bool:
    """For an argument that is not named like the key, as `pullNumber` is not like `number`."""
    given = {str(value) for name, value in call.arguments.items() if not (is_page_position(name) or is_page_size(name))}
    return listing.length == 1 and any(key and given.issuperset(key) for key in listing.found)


def _add_page(lists: dict[tuple[str, Filters], Progress], page: Page) -> None:
    """Calls that differ only in the page that they ask for read the same list."""
    call = page.outcome.call
    filters = filters_of(call, page.outcome.toolbox)
    # What looks like a filter, such as `after` with a date, is a position if the page before gave its value.
    for name, spelt in sorted(pair for pair in filters if is_page_position(pair[0]) and pair[0] in call.arguments):
        later = page._replace(positions={**page.positions, name: call.arguments[name]})
        reached = lists.get((call.name, filters - {(name, spelt)}), Progress()).reached
        if reached and reached.leads_to(later):
            page, filters = later, filters - {(name, spelt)}
    lists[call.name, filters] = lists.get((call.name, filters), Progress()).with_page(page)
