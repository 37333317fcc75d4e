"""Server-sent events that name their type, as those of OpenAI's Responses API and Anthropic's Messages API do."""

from collections.abc import Iterable
from typing import Any

from jevact_dsl.server.drafts import read_object
from jevact_dsl.server.failures import unusable_reply
from jevact_dsl.server.streams import data_of_events
from jevact_dsl.server.wire import json_bytes


def read_events(body: bytes) -> list[dict[str, Any]]:
    events = [read_object(data) for data in data_of_events(body)]
    if not all(isinstance(event.get("type"), str) and event["type"].isprintable() for event in events):
        raise unusable_reply("an event of its stream has no type")
    return events


def write_events(events: Iterable[dict[str, Any]]) -> bytes:
    return b"".join(b"event: %s\ndata: %s\n\n" % (event["type"].encode(), json_bytes(event)) for event in events)
