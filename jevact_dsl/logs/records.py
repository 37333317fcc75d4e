"""The records inside an export's nested lists, from a parsed value or streamed from a document of any size."""

from collections.abc import Iterator
from typing import Any, Protocol

import ijson

from jevact_dsl.files import json_object

Record = tuple[str, Any]
"""The key that it was listed under, and the record without the records that it holds."""

_Events = Iterator[tuple[str, Any]]

_CONTAINERS = {
    *("resourceSpans", "scopeSpans", "resource_spans", "scope_spans", "spans"),  # OTLP
    *("batches", "instrumentationLibrarySpans", "result"),  # Tempo and Jaeger
    *("trace", "traces", "observations", "data"),  # Langfuse
    *("runs", "child_runs"),  # LangSmith
}


class Readable(Protocol):
    """Where a document's bytes come from."""

    def read(self, size: int, /) -> bytes: ...


def records_in(value: Any, key: str = "") -> Iterator[Record]:
    if isinstance(value, list):
        for member in value:
            yield from records_in(member, key)
    elif isinstance(value, dict) and "messages" in value:
        yield key, value  # A whole run, whatever else it carries.
    elif isinstance(value, dict) and (inner := [name for name in value if _holds_records(name, value[name])]):
        for name in inner:
            yield from records_in(value[name], name)
        yield key, {name: member for name, member in value.items() if name not in inner}
    else:
        yield key, value


def _holds_records(key: str, value: Any) -> bool:
    return key in _CONTAINERS and isinstance(value, list | dict)


def stream_records(source: Readable) -> Iterator[Record]:
    """The same as `records_in`, with one record in memory. It raises ValueError where the JSON is broken."""
    events = ijson.basic_parse(source, multiple_values=True, buf_size=1 << 18)
    try:
        for event, value in events:
            yield from _streamed(event, value, events, "")
    except ijson.JSONError as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ValueError(cause.partition("\n")[0].rpartition("error: ")[2].rstrip(".")) from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _streamed(event: str, value: Any, events: _Events, key: str) -> Iterator[Record]:
    if event == "start_array":
        while (opening := next(events))[0] != "end_array":
            yield from _streamed(*opening, events, key)
    elif event == "start_map":
        fields = {}
        while (name := next(events))[0] != "end_map":
            opening = next(events)
            if name[1] in _CONTAINERS and opening[0] in ("start_array", "start_map"):
                yield from _streamed(*opening, events, name[1])
            else:
                fields[name[1]] = _built(*opening, events)
        yield key, fields
    else:
        yield key, _built(event, value, events)


def _built(event: str, value: Any, events: _Events) -> Any:
    """ijson's own builder hides repeated keys, and its floats come only with a limit on whole numbers."""
    if event == "start_map":
        pairs = []
        for kind, key in events:
            if kind == "end_map":
                break
            kind, member = next(events)
            pairs.append((key, member if kind == "string" else _built(kind, member, events)))
        return json_object(pairs)
    if event == "start_array":
        members = []
        for kind, member in events:
            if kind == "end_array":
                break
            members.append(_built(kind, member, events))
        return members
    return float(value) if event == "number" and not isinstance(value, int) else value
