"""Lists that a tool gives a page at a time. While a page is still to come, the records so far are not all of them."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.outcomes import CallOutcomes
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.terms import Input, Term

_POSITION = re.compile(
    r"(next|start|starting|page|continuation|pagination)*"
    r"(cursor|page|token|offset|skip|after|marker|start|startat|startindex|pagenumber|pagenum)"
)
_SIZE = re.compile(r"limit|top|first|size|pagesize|perpage|max(results|items|keys)")
_Unfinished = Mapping[tuple[str, str], bool]
_NO_LISTS: _Unfinished = {}


def is_page_position(argument: str) -> bool:
    """Whether an argument is named like one that says where a page starts, such as `cursor` or `offset`."""
    return bool(_POSITION.fullmatch(_letters(argument)))


def is_page_size(argument: str) -> bool:
    return bool(_SIZE.fullmatch(_letters(argument)))


@dataclass(frozen=True, eq=False)
class Pages:
    """A kind of record's `more_if`, which holds its `.all` back until each list has been read to its last page."""

    every: Callable[[TypeChecker, Span], Term]
    more_if: Expression
    outcomes: CallOutcomes
    tools: frozenset[str]

    def all(self, checker: TypeChecker, span: Span) -> Term:
        records = self.every(checker, span)
        assert isinstance(records, Input)

        def read(frame: Frame) -> Value:
            seen = records.read(frame)
            unfinished = [tool for (tool, _), has_more in self._lists(frame).items() if has_more]
            if not unfinished or type(seen) is Unknown:
                return seen
            why = f"{unfinished[0]} has given only a part of its list (call it for the rest)"
            return Unknown(why, cause=Cause.UNREADABLE).with_seen(seen, ends_rightly=False)

        return Input(records.type, span, read)

    def _lists(self, frame: Frame) -> _Unfinished:
        """For each list that was asked for, whether more may follow its latest page."""
        situation = frame.situation

        def advance(earlier: _Unfinished, turns: Sequence[Turn]) -> _Unfinished:
            pages = [page for page in self.outcomes.among(turns, self.tools, situation) if page.succeeded]
            new = {_list_of(page.call): self.more_if.evaluate(page.frame(situation)) is not False for page in pages}
            return {**earlier, **new} if new else earlier

        return fold(situation, self, _NO_LISTS, advance)


def _list_of(call: ToolCall) -> tuple[str, str]:
    """Calls that differ only in the page that they ask for read the same list."""
    query = {name: value for name, value in call.arguments.items() if value is not None}
    query = {name: value for name, value in query.items() if not (is_page_position(name) or is_page_size(name))}
    return call.name, json.dumps(query, sort_keys=True)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
