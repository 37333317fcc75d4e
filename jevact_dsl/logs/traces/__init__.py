"""Exports of tracing tools, as runs.

`formats.py`, `attributes.py` and `payloads.py` read one span. `grouping.py` sorts the spans into conversations,
`joining.py` joins a conversation's model calls into threads, and `outcomes.py` adds how each tool call ended.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from jevact_dsl.conversation.fields import kind_of, quoted
from jevact_dsl.errors import InputError
from jevact_dsl.logs.files import Broken, Entry, Problem, place
from jevact_dsl.logs.records import Record, records_in
from jevact_dsl.logs.thread import Thread
from jevact_dsl.logs.traces.formats import is_score, reader_of
from jevact_dsl.logs.traces.grouping import Group, SpanStore
from jevact_dsl.logs.traces.joining import Joiner
from jevact_dsl.logs.traces.outcomes import add_outcomes
from jevact_dsl.logs.traces.span import ModelCall, Span, ToolRun, first_name

_RECORDS_TO_TELL_BY = 50
_UNRECORDED = (
    "its model calls were traced without their messages; turn on content capture in the instrumentation, as with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only, or export them with their inputs and outputs"
)


def are_spans(records: Iterable[Record]) -> bool:
    return any(reader_of(key, record) or is_score(record) for key, record in islice(records, _RECORDS_TO_TELL_BY))


class Traces:
    """Collects the spans of any number of files, since a conversation may be spread over them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._store = SpanStore(database)
        self.has_broken_spans = False

    def add(self, entry: Entry) -> Iterator[Problem]:
        for key, record in records_in(entry.value):
            try:
                self._add(key, record, entry)
            except (InputError, RecursionError) as error:
                self.has_broken_spans = True
                cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
                yield Broken(entry.file, entry.line, f"{_name_of(record)}: {cause}", "span")

    def _add(self, key: str, record: Any, entry: Entry) -> None:
        if read := reader_of(key, record):
            span = read(record)
            span.origin = place(entry.file, entry.line)
            self._store.add(span, entry.file)
        # A list of observations may hold only their ids.
        elif key == "spans" or (key == "observations" and not isinstance(record, str)):
            raise InputError("it has no ids" if isinstance(record, dict) else f"it is {kind_of(record)}")
        elif key == "" and not isinstance(record, dict):
            raise InputError(f"it is {kind_of(record)}")
        elif key == "" and "messages" in record:
            raise InputError("it is a whole run; keep runs and spans in separate files")

    def threads(self) -> Iterator[Thread | Problem]:
        for group in self._store.groups():
            yield from _threads(group)
        for file, count in self._store.unrecorded.items():
            yield Broken(file, None, _UNRECORDED, "span", count)


def _name_of(record: Any) -> str:
    fields = record if isinstance(record, dict) else {}
    name = first_name(*map(fields.get, ("spanId", "span_id", "spanID", "id")))
    return f"span {quoted(name)}" if name else "a span"


def _threads(group: Group) -> list[Thread]:
    """The first is named after the conversation, and any other also after its first span."""
    joiners: dict[str, Joiner] = defaultdict(lambda: Joiner(group.name, group.extents))
    tool_runs: dict[str, list[tuple[Span, ToolRun]]] = defaultdict(list)
    for span, scope in group.spans:
        if isinstance(span.content, ModelCall):
            joiners[scope].take(span, span.content)
        elif isinstance(span.content, ToolRun):
            tool_runs[scope].append((span, span.content))
    for scope, joiner in joiners.items():
        add_outcomes(joiner.threads, tool_runs[scope])
    threads = [each.thread for scope in sorted(joiners, key=bool) for each in joiners[scope].threads]
    if any(thread.tools for thread in threads):
        threads = [thread for thread in threads if not _is_an_aside(thread)]
    for number, thread in enumerate(threads):
        thread.name = f"{group.name}/{thread.name}" if number else group.name
    return [thread for thread in threads if thread.items]


def _is_an_aside(thread: Thread) -> bool:
    """One question to a model with no tools, such as for a title or a summary, is not the agent speaking."""
    replies = [item for item in thread.items if item.role == "agent"]
    return not thread.tools and len(replies) <= 1 and not any(item.calls for item in replies)
