"""JSON and server-sent events as bytes."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import jiter

from jevact_dsl.files import parse_json

Headers = list[tuple[bytes, bytes]]
Json = dict[str, Any]

JSON_TYPE = (b"content-type", b"application/json")
_ENCODER = json.JSONEncoder(separators=(",", ":"))


def read_json_bytes(data: bytes, origin: str) -> Any:
    """As a file is read: an object that repeats a key is marked, and the gate blocks a call with such arguments."""
    return read_to_pass_on(data, origin)[0]


def read_to_pass_on(data: bytes, origin: str) -> tuple[Any, bytes]:
    """The value, and bytes in which any parser finds that value: those given, unless parsers could disagree on them."""
    try:
        return jiter.from_json(data, catch_duplicate_keys=True, cache_mode="keys"), data
    except ValueError:
        value = parse_json(data, origin)
        return value, json_bytes(value)


def json_bytes(value: Any) -> bytes:
    """In ASCII, since JSON may hold half of a surrogate pair and UTF-8 may not."""
    return _ENCODER.encode(value).encode()


def field(value: Any, *path: str) -> Any:
    """The value at a path of keys, or None if any step is missing or is not an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Event(Json):
    """A reply or an event of a stream, with its bytes, which spare encoding it again. A changed copy is a dict."""

    __slots__ = ("data",)
    data: bytes


def with_field(holder: Json, key: str, value: Any) -> Json:
    """A copy with one more field. If the holder has its bytes, only that field is encoded."""
    if not (isinstance(holder, Event) and holder) or key in holder:
        return {**holder, key: value}
    event = Event(holder, **{key: value})
    event.data = b"%s,%s" % (holder.data.rstrip()[:-1], json_bytes({key: value})[1:])
    return event


def object_bytes(value: Json) -> bytes:
    return value.data if isinstance(value, Event) else json_bytes(value)


def event_bytes(event: Json) -> bytes:
    return b"data: %s\n\n" % object_bytes(event)


def named_event_bytes(event: Json) -> bytes:
    """With its type as its name, as in the Responses and Messages APIs."""
    return b"event: %s\n%s" % (event["type"].encode(), event_bytes(event))


def data_of_events(body: bytes) -> Iterator[bytes]:
    """Each event's data on one line, up to `[DONE]`."""
    lines: list[bytes] = []
    for line in (*body.removeprefix(BOM_UTF8).splitlines(), b""):
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif not line and lines:
            data, lines = b"".join(lines).strip(), []
            if data == b"[DONE]":
                return
            if data:
                yield data
