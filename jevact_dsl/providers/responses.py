"""Replies of OpenAI's Responses API: the proposal in one, and a refusal to put in its place."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, require_object
from jevact_dsl.providers import chat
from jevact_dsl.providers.api import Api, Draft, read_events, read_object
from jevact_dsl.providers.failures import unusable_reply
from jevact_dsl.providers.wire import Json, json_bytes, write_events

ENDINGS = ("response.completed", "response.incomplete")
_ITEM_EVENTS = ("response.output_item.done", "response.output_item.added")
# The other fields may hold the draft, or echo the feedback.
_ENVELOPE = ("object", "created_at", "model", "parallel_tool_calls", "tool_choice", "tools", "metadata", "usage")


def as_proposal(items: Sequence[Any], *, cut: bool) -> list[Any]:
    """The items, led by a message: on their own, none or only bookkeeping would leave an earlier turn the last."""
    return [{"type": "message", "role": "assistant", "content": ""}, *(_judged(item, cut) for item in items)]


def _judged(item: Any, cut: bool) -> Any:
    """A call that the model may not have finished shows as cut off, even if none of its arguments had come."""
    fields = fields_of(item) or {}
    unfinished = fields.get("status") == "incomplete" or (cut and fields.get("status") != "completed")
    if fields.get("type") == "function_call" and unfinished:
        return chat.as_proposal({"function_call": dict(fields)}, cut=True)["function_call"]
    return item


def streamed_items(events: Sequence[Any], output: Sequence[Any]) -> list[Any]:
    """The final output, and any other item that the events announce: a caller may act on either."""
    items = list(output)
    known = set(map(_identity, items))
    parsed = [require_object(event, "an event") for event in events]
    for kind in _ITEM_EVENTS:
        for item in (event["item"] for event in parsed if event.get("type") == kind and event.get("item")):
            if _identity(item) not in known:
                known.add(_identity(item))
                items.append(item)
    return items


def _identity(item: Any) -> tuple[str, ...]:
    fields = fields_of(item) or {}
    return str(fields.get("type")), str(fields.get("call_id") or fields.get("id")), str(fields.get("name"))


def refusal_response(draft: Fields, text: str, structured: bool) -> Json:
    """It has an id of its own, since the provider has stored the draft under the old one."""
    part: Json = {"type": "output_text", "text": text, "annotations": []}
    message = {
        "type": "message",
        "id": f"msg_{uuid.uuid4().hex}",
        "role": "assistant",
        "status": "completed",
        # Where the caller expects JSON, the SDKs parse every text and set a refusal aside.
        "content": [{"type": "refusal", "refusal": text} if structured else part],
    }
    kept = {key: draft[key] for key in _ENVELOPE if key in draft}
    return {**kept, "id": f"resp_{uuid.uuid4().hex}", "status": "completed", "output": [message]}


def refusal_events(response: Json) -> Iterator[Json]:
    [message] = response["output"]
    [part] = message["content"]
    kind, key = part["type"], "refusal" if part["type"] == "refusal" else "text"
    place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    events: Mapping[str, Json] = {
        "created": {"response": {**response, "status": "in_progress", "output": [], "usage": None}},
        "output_item.added": {"output_index": 0, "item": {**message, "status": "in_progress", "content": []}},
        "content_part.added": {**place, "part": {**part, key: ""}},
        f"{kind}.delta": {**place, "delta": part[key], "logprobs": []},
        f"{kind}.done": {**place, key: part[key], "logprobs": []},
        "content_part.done": {**place, "part": part},
        "output_item.done": {"output_index": 0, "item": message},
        "completed": {"response": response},
    }
    for number, (name, fields) in enumerate(events.items()):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


class ResponsesDraft(Draft):
    def __init__(self, request: Json, body: bytes) -> None:
        self._structured = ((request.get("text") or {}).get("format") or {}).get("type", "text") != "text"
        self._events = read_events(body) if request.get("stream") else None
        self._response = read_object(body) if self._events is None else _final_response(self._events)
        output = self._response.get("output") or []
        if not isinstance(output, list):
            raise unusable_reply("its `output` is not a list")
        cut = self._response.get("status") == "incomplete"
        self.proposal = as_proposal(streamed_items(self._events or (), output), cut=cut)
        self.usage = self._response.get("usage")

    def accepted(self, report: Json) -> bytes:
        return json_bytes(self._response) if self._events is None else write_events(self._events)

    def refused(self, text: str, report: Json) -> bytes:
        response = refusal_response(self._response, text, self._structured)
        return json_bytes(response) if self._events is None else write_events(refusal_events(response))


def _final_response(events: list[Json]) -> Json:
    endings = [event["response"] for event in events if event["type"] in ENDINGS and "response" in event]
    if len(endings) == 1 and isinstance(endings[0], dict):
        return endings[0]
    last = events[-1] if events else {}
    cause = ((fields_of(last.get("response")) or {}).get("error") or last).get("message")
    raise unusable_reply(f"the model failed: {cause}" if cause else "its stream ended before the model had finished")


RESPONSES = Api("input", "instructions", ResponsesDraft)
