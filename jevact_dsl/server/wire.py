"""JSON and server-sent events as bytes. The client wrapper uses this too, so it imports no web framework."""

import json
from typing import Any

from pydantic_core import from_json

from jevact_dsl.files import parse_json

Headers = list[tuple[bytes, bytes]]
Json = dict[str, Any]

JSON_TYPE = (b"content-type", b"application/json")

_ENCODER = json.JSONEncoder(separators=(",", ":"))


def read_json_bytes(data: bytes, origin: str) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        # At half the speed, but it takes a byte-order mark and the halved emoji that JavaScript leaves in cut text.
        return parse_json(data, origin)


def json_bytes(value: Any) -> bytes:
    """In ASCII, since JSON may hold half of a surrogate pair and UTF-8 may not."""
    return _ENCODER.encode(value).encode()


def event(value: Any) -> bytes:
    return b"data: %s\n\n" % json_bytes(value)
