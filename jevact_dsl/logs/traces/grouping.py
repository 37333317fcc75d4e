"""Sorts an export's spans into conversations, in a temporary database, since any span may come at any time."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from jevact_dsl.conversation.fields import well_formed
from jevact_dsl.logs.items import Item
from jevact_dsl.logs.traces.span import Extent, ModelCall, Span, ToolRun

# Providers' call ids are longer. A mock's or a local server's, such as `call_0`, are in every conversation.
_UNIQUE_ID = 16

_TABLES = """
CREATE TABLE spans (
    trace, id, parent, session, start, finish, kind, size, replies, agent, extent, continues, call, answer, file,
    UNIQUE (trace, id)
);
CREATE TABLE contents (span INTEGER PRIMARY KEY, data);
CREATE TABLE offers (token, start, trace, finish, PRIMARY KEY (token, start, trace)) WITHOUT ROWID;
CREATE TABLE homes (trace PRIMARY KEY, conversation) WITHOUT ROWID;
CREATE TABLE conversations (name PRIMARY KEY, start) WITHOUT ROWID;
CREATE TABLE members (conversation, finish, start, size, span, scope, agent, extent,
    PRIMARY KEY (conversation, finish, start, size, span)) WITHOUT ROWID;
"""
_BY_TRACE = """
SELECT spans.rowid, spans.* FROM (SELECT trace, min(start) AS began FROM spans GROUP BY trace ORDER BY began) AS traces
CROSS JOIN spans USING (trace) ORDER BY began, traces.trace, start, spans.rowid
"""


class _Row(NamedTuple):
    """A span without its content."""

    number: int
    trace: str
    id: str
    parent: str
    session: str
    start: int
    end: int
    kind: str
    size: int
    replies: bool
    agent: int | None
    extent: Extent | None
    continues: int | None
    """A token for its history up to the agent's last message."""
    call: int | None
    """A token for the last call in its history, or for the call that it ran."""
    answer: int | None
    """A token for its history with its reply."""
    file: str


@dataclass(frozen=True, slots=True)
class Group:
    """The model calls and tool runs of one conversation, sub-agents included."""

    name: str
    extents: set[tuple[int, Extent]]
    """Each agent, with how its requests were seen to be logged."""
    spans: Iterator[tuple[Span, str]]
    """In the order they ended, each with the id of the tool span that it ran inside, or with nothing."""


class SpanStore:
    """Takes spans in any order, and then gives one conversation at a time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_TABLES)
        self.unrecorded: Counter[str] = Counter()
        """For each file, the model calls without messages. It is known once `groups` has given its first."""

    def add(self, span: Span, file: str) -> None:
        content = span.content
        data = pickle.dumps(span) if content else b""
        # An export may list a span twice, once without its content or before it had ended.
        fuller = "SELECT 1 FROM spans WHERE trace = ? AND id = ? AND size >= ?"
        if self._database.execute(fuller, (span.trace, span.id, len(data))).fetchone():
            return
        offers: list[int] = []
        facts: tuple[object, ...] = (False, None, None, None, None, None)
        if isinstance(content, ModelCall):
            history = content.history
            spoke = max((at + 1 for at, item in enumerate(history) if item.role == "agent"), default=0)
            unique = [name for item in history for name in item.ids if len(name) >= _UNIQUE_ID]
            answer = _token([*history, *content.reply])
            links = _token(history[:spoke]) if spoke else None, hash(unique[-1]) if unique else None, answer
            facts = (bool(content.reply), content.agent, content.extent, *links)
            offers = [answer, *(hash(name) for item in content.reply for name in item.ids if name)]
        elif isinstance(content, ToolRun) and content.result.id:
            facts = (False, None, None, None, hash(content.result.id), None)
        own = span.trace, span.id, span.parent, span.session, span.start, span.end, span.kind, len(data)
        insert = "INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        number = self._database.execute(insert, (*own, *facts, well_formed(file))).lastrowid
        if data:
            self._database.execute("INSERT OR REPLACE INTO contents VALUES (?, ?)", (number, data))
        rows = [(token, span.start, span.trace, span.end) for token in offers]
        self._database.executemany("INSERT OR IGNORE INTO offers VALUES (?, ?, ?, ?)", rows)

    def groups(self) -> Iterator[Group]:
        """In the order they began."""
        for _, rows in groupby(self._database.execute(_BY_TRACE), itemgetter(1)):
            self._place([_Row(*row) for row in rows])
        for (name,) in self._database.execute("SELECT name FROM conversations ORDER BY start, name"):
            extents = "SELECT agent, extent FROM members WHERE conversation = ? AND extent IS NOT NULL"
            yield Group(name, set(self._database.execute(extents, (name,))), self._members(name))

    def _members(self, conversation: str) -> Iterator[tuple[Span, str]]:
        """Where a coarse clock gives two requests the same time, the later one has the longer history."""
        query = "SELECT data, scope FROM members JOIN contents USING (span) WHERE conversation = ? "
        for data, scope in self._database.execute(query + "ORDER BY finish, start, size, span", (conversation,)):
            yield pickle.loads(data), scope

    def _place(self, trace: list[_Row]) -> None:
        """Gives each model call and tool run of one trace its conversation."""
        steps = [row for row in trace if row.size and row.kind != "other"]
        calls = [row for row in steps if row.kind == "model"]
        if not calls:
            self.unrecorded.update(row.file for row in trace if row.kind == "model")
        by_id = {row.id: row for row in trace}
        home = next((row.session for row in trace if row.session), "") or (self._continued(steps) if steps else "")
        if not home:
            return
        for row in trace:
            if row.size and row.kind == "other":
                self._add_member(_session(row, by_id) or home, row, by_id)
        self._database.execute("INSERT INTO homes VALUES (?, ?)", (trace[0].trace, home))
        wrappers = {outer.id for row in calls if row.replies for outer in _enclosing(row, by_id, until_a_tool=True)}
        sessions = {row.id: _session(row, by_id) for row in steps}
        called, latest = {sessions[row.id] for row in calls}, home
        for row in steps:
            if row.kind == "model" and row.id in wrappers:
                continue
            if row.kind == "model" or sessions[row.id] in called:
                latest = sessions[row.id] or home
            self._add_member(latest, row, by_id)
            self._database.execute("INSERT OR IGNORE INTO conversations VALUES (?, ?)", (latest, row.start))

    def _add_member(self, conversation: str, row: _Row, by_id: dict[str, _Row]) -> None:
        scope = next((outer.id for outer in _enclosing(row, by_id) if outer.kind == "tool"), "")
        member = conversation, row.end, row.start, row.size, row.number, scope, row.agent, row.extent
        self._database.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?, ?, ?, ?)", member)

    def _continued(self, steps: list[_Row]) -> str:
        """The conversation of a trace that names none. A bare client starts a trace for each request."""
        first = steps[0]
        earlier = "SELECT conversation, finish FROM offers JOIN homes USING (trace) WHERE token = ? AND start < ? "
        earlier += "ORDER BY start DESC LIMIT 1"
        for token in (first.call, first.continues):
            if found := self._database.execute(earlier, (token, first.start)).fetchone():
                return str(found[0])
        # A second instrumentation may report the same call in a trace of its own.
        found = self._database.execute(earlier, (first.answer, first.start)).fetchone()
        return str(found[0]) if found and len(steps) == 1 and found[1] >= first.end else first.trace


def _token(items: list[Item]) -> int:
    return hash(tuple((item.key, item.ids) for item in items if item.role != "system"))


def _enclosing(row: _Row, by_id: dict[str, _Row], *, until_a_tool: bool = False) -> Iterator[_Row]:
    """Its ancestors, nearest first. The count ends a loop of parents."""
    for _ in by_id:
        if row.parent not in by_id or (until_a_tool and by_id[row.parent].kind == "tool"):
            return
        row = by_id[row.parent]
        yield row


def _session(row: _Row, by_id: dict[str, _Row]) -> str:
    return row.session or next((outer.session for outer in _enclosing(row, by_id) if outer.session), "")
