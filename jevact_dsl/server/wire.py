"""JSON and server-sent events as bytes. The client wrapper uses this too, so it imports no web framework."""

import json
from typing import Any

Headers = list[tuple[bytes, bytes]]
Json = dict[str, Any]

JSON_TYPE = (b"content-type", b"application/json")

_ENCODER = json.JSONEncoder(separators=(",", ":"))


def json_bytes(value: Any) -> bytes:
    """In ASCII, since JSON may hold half of a surrogate pair and UTF-8 may not."""
    return _ENCODER.encode(value).encode()


def event(value: Any) -> bytes:
    return b"data: %s\n\n" % json_bytes(value)
