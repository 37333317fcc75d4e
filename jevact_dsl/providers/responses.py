"""OpenAI's Responses API: the proposal in a reply, whole or streamed, and a refusal to put in its place."""

import uuid
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import Fields, fields_of, require_object
from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import Call
from jevact_dsl.providers import chat
from jevact_dsl.providers.api import BETWEEN_DRAFTS, Api, Draft, Stream, read_named_events, read_object
from jevact_dsl.providers.failures import Failure, UpstreamError, unusable_reply
from jevact_dsl.providers.reasoning import PLACEHOLDER, binds_thinking, is_claudes, needs_reasoning_back
from jevact_dsl.providers.wire import JSON_TYPE, Json, field, json_bytes, named_event_bytes, with_field

ENDINGS = ("response.completed", "response.incomplete")
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ITEM_EVENTS = ("response.output_item.done", "response.output_item.added")
_STOPPED_EARLY = ("incomplete", "failed", "cancelled")
# Where the calls that are not functions have their arguments.
_OTHER_ARGUMENTS = ("input", "action", "actions", "operation")
# The other fields may hold the draft, or echo the feedback.
_ENVELOPE = ("object", "created_at", "model", "parallel_tool_calls", "tool_choice", "tools", "metadata", "usage")
# The provider has run these tools of its own before text can follow them.
_HOSTED = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_list_tools")
_OF_TEXT = ("response.content_part.", "response.output_text.", "response.refusal.")
_WITHOUT_CALLS = (*_OF_TEXT, "response.reasoning", "keepalive", *(f"response.{kind}" for kind in _HOSTED))


def as_proposal(items: Sequence[Any], *, cut: bool) -> list[Any]:
    """The items, led by a message: on their own, none or only bookkeeping would leave an earlier turn the last."""
    return [{"type": "message", "role": "assistant", "content": ""}, *(_judged(item, cut) for item in items)]


def _judged(item: Any, cut: bool) -> Any:
    """A call that the model may not have finished shows as cut off, even if none of its arguments had come."""
    fields = fields_of(item) or {}
    if not (fields.get("status") == "incomplete" or (cut and fields.get("status") != "completed")):
        return item
    if fields.get("type") in ("function_call", "mcp_approval_request"):
        return chat.as_proposal({"function_call": dict(fields)}, cut=True)["function_call"]
    for piece in message_pieces(item):
        if isinstance(piece, Call) and not piece.hosted:
            # Free text, a command or a patch has no closing bracket to show that it is complete.
            return {"type": "function_call", "call_id": piece.id, "name": piece.name, "arguments": "{"}
    return item


def streamed_items(events: Sequence[Any], output: Sequence[Any]) -> list[Any]:
    """The final output, and any other item that the events announce: a caller may act on either."""
    parsed = [require_object(event, "an event") for event in events]
    done, begun = (
        [event["item"] for event in parsed if event.get("type") == kind and event.get("item")] for kind in _ITEM_EVENTS
    )
    items = list(output)
    # Some servers give several calls one id, so an item of the output stands for one event, with the same arguments.
    unmatched = list(map(_content, items))
    for item in done:
        if (content := _content(item)) in unmatched:
            unmatched.remove(content)
        else:
            items.append(item)
    ended = set(map(_identity, items))
    unfinished = (require_object(item, "an item") for item in begun if _identity(item) not in ended)
    return [*items, *({**item, "status": "incomplete"} for item in unfinished)]


def _content(item: Any) -> tuple[Any, ...]:
    fields = fields_of(item) or {}
    return _identity(item), read_arguments(fields.get("arguments")), *map(fields.get, _OTHER_ARGUMENTS)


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
    return {**kept, "id": _new_id(), "status": "completed", "output": [message]}


def _new_id() -> str:
    return f"resp_{uuid.uuid4().hex}"


def refusal_events(response: Json) -> Iterator[Json]:
    *leading, message = response["output"]
    [part] = message["content"]
    kind, key = part["type"], "refusal" if part["type"] == "refusal" else "text"
    index = len(leading)
    place = {"item_id": message["id"], "output_index": index, "content_index": 0}
    events: list[tuple[str, Json]] = [
        ("created", {"response": {**response, "status": "in_progress", "output": [], "usage": None}}),
        *(
            (name, {"output_index": at, "item": item})
            for at, item in enumerate(leading)
            for name in ("output_item.added", "output_item.done")
        ),
        ("output_item.added", {"output_index": index, "item": {**message, "status": "in_progress", "content": []}}),
        ("content_part.added", {**place, "part": {**part, key: ""}}),
        (f"{kind}.delta", {**place, "delta": part[key], "logprobs": []}),
        (f"{kind}.done", {**place, key: part[key], "logprobs": []}),
        ("content_part.done", {**place, "part": part}),
        ("output_item.done", {"output_index": index, "item": message}),
        ("completed", {"response": response}),
    ]
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


class ResponsesDraft(Draft):
    """A response, which came in one body or in events."""

    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        if request.get("stream"):
            self.events = list(read_named_events(body))
            self._response = _final_response(self.events)
            output = self._response.get("output") or []
        else:
            self._response = read_object(body)
            output = self._response.get("output")
        if not isinstance(output, list):
            raise unusable_reply("its `output` is not a list")
        self._items = streamed_items(self.events, output)
        self.proposal = as_proposal(self._items, cut=self._response.get("status") in _STOPPED_EARLY)
        self.usage = self._response.get("usage")

    def accepted(self, report: Json) -> Json | list[Json]:
        response = with_field(self._response, "jevact", report)
        if report["attempts"] > 1 and (output := response.get("output")):
            setting, model = self._request.get("thinking"), response.get("model")
            response = {**response, "output": [item for item in output if not _is_bound(item, setting, model)]}
        if not self.events:
            return response
        return [{**event, "response": response} if event["type"] in ENDINGS else event for event in self.events]

    def refused(self, text: str, report: Json) -> Json | list[Json]:
        response = {**refusal_response(self._response, text, _wants_json(self._request)), "jevact": report}
        has_reasoning = any(field(item, "type") == "reasoning" for item in self._items)
        if has_reasoning and needs_reasoning_back(response.get("model")):
            reasoning = {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": []}
            response["output"].insert(0, {**reasoning, "content": [{"type": "reasoning_text", "text": PLACEHOLDER}]})
        return list(refusal_events(response)) if self.events else response


class ResponsesStream(Stream):
    """One response, in which a later attempt's items follow those that the client has."""

    def __init__(self, request: Json) -> None:
        self._earlier_items: list[Json] = []
        self._items: dict[str, Json] = {}
        """Those of this attempt that the client has, by the upstream's id."""
        self._next_index = self._next_number = 0
        self._id = ""
        self._model: Any = None
        self._has_break = False
        super().__init__(request)

    def _begin_attempt(self) -> None:
        super()._begin_attempt()
        self._earlier_items += self._items.values()
        self._items = {}
        self._new_ids: dict[str, str] = {}
        self._first_index = self._next_index
        self._dropped: list[int] = []

    def error(self, failure: Failure) -> bytes:
        # The API puts the fields on the event itself, but the Python client raises only for an `error` object.
        fields = {**failure.error, "type": "error", "sequence_number": self._next_number}
        return named_event_bytes({**fields, "error": failure.error})

    def _read(self, data: bytes) -> Iterator[Json]:
        return read_named_events(data)

    def _write(self, events: list[Json]) -> bytes:
        return b"".join(named_event_bytes(event) for event in map(self._rewritten, events) if event)

    def _rewritten(self, event: Json) -> Json | None:
        if event["type"] in _OPENINGS:
            self._model = field(event, "response", "model")
            if self._continues:
                return None
        if isinstance(index := event.get("output_index"), int):
            if index not in self._dropped and self._drops(event.get("item")):
                self._dropped.append(index)
            if index in self._dropped:
                return None
            moved = self._first_index + index - sum(dropped < index for dropped in self._dropped)
            self._next_index = max(self._next_index, moved + 1)
            if moved != index:
                event = {**event, "output_index": moved}
        if isinstance(event.get("item"), dict):
            item = self._items[_item_id(event)] = self._with_own_id(event["item"])
            if item is not event["item"]:
                event = {**event, "item": item}
        if "item_id" in event and (new_id := self._new_ids.get(_item_id(event))):
            event = {**event, "item_id": new_id}
        if self.shown_text and isinstance(event.get("response"), dict):
            event = {**event, "response": self._as_shown(event["response"], event["type"] in ENDINGS)}
        if self._is_retry or self._has_break:
            event = {**event, "sequence_number": self._next_number}
        if isinstance(number := event.get("sequence_number"), int):
            self._next_number = number + 1
        return event

    def _with_own_id(self, item: Json) -> Json:
        """Some servers give every reply's items the same ids, and clients refuse a response in which two share one."""
        if _identity(item) not in map(_identity, self._earlier_items):
            return item
        prefix = str(item.get("id") or "msg").partition("_")[0]
        return {**item, "id": self._new_ids.setdefault(str(item.get("id")), f"{prefix}_{uuid.uuid4().hex}")}

    def _with_break(self, last_text: Json, closing: list[Json]) -> list[Json]:
        """The events that close a text repeat the whole of it, as a text, as a part and as an item."""
        self._has_break = True
        events = [{**last_text, "delta": BETWEEN_DRAFTS}, *(deepcopy(dict(event)) for event in closing)]
        place = last_text.get("content_index", 0)
        for event in events:
            if _item_id(event) != _item_id(last_text) or event.get("content_index", place) != place:
                continue
            parts = [part for at, part in enumerate(field(event, "item", "content") or ()) if at == place]
            for holder in (event, event.get("part"), *parts):
                if isinstance(holder, dict) and isinstance(holder.get("text"), str):
                    holder["text"] += BETWEEN_DRAFTS
        return events

    def _drops(self, item: Any) -> bool:
        # Claude takes no other thinking beside that of the attempt that opened the response, whatever the setting.
        setting = None if self._continues else self._request.get("thinking")
        return self._is_retry and _is_bound(item, setting, self._model)

    def _as_shown(self, response: Json, is_final: bool) -> Json:
        """Under the first attempt's id the provider keeps a draft that may yet be blocked, and an id cannot change."""
        self._id = self._id or _new_id()
        if is_final and self._continues:
            own = [item for item in response.get("output") or self._items.values() if not self._drops(item)]
            response = {**response, "output": [*self._earlier_items, *map(self._with_own_id, own)]}
        return {**response, "id": self._id}

    def _is_free_of_calls(self, event: Json) -> bool:
        if event["type"] in _OPENINGS:
            return not field(event, "response", "output")
        if event["type"] in _ITEM_EVENTS:
            return field(event, "item", "type") in ("message", "reasoning", *_HOSTED)
        return bool(event["type"].startswith(_WITHOUT_CALLS))

    def _text_in(self, event: Json) -> str:
        text = event.get("delta")
        return text if event["type"] == "response.output_text.delta" and isinstance(text, str) else ""

    def _is_of_shown_text(self, event: Json) -> bool:
        return _item_id(event) in self._items and event["type"] not in _OPENINGS and self._is_free_of_calls(event)


def _item_id(event: Json) -> str:
    return str(event.get("item_id") or field(event, "item", "id"))


def _is_bound(item: Any, setting: Any, model: Any) -> bool:
    is_signed = field(item, "type") == "reasoning" and is_claudes(item, model)
    return is_signed and binds_thinking(setting)


def _wants_json(request: Json) -> bool:
    return field(request, "text", "format", "type") not in (None, "text")


def _final_response(events: list[Json]) -> Json:
    endings = [event["response"] for event in events if event["type"] in ENDINGS and "response" in event]
    if len(endings) == 1 and isinstance(endings[0], dict):
        return endings[0]
    last = events[-1] if events else {}
    error = last if last.get("type") == "error" else field(last, "response", "error")
    if field(error, "message"):
        # Agents act on the code, such as `context_length_exceeded`.
        fields = {key: error.get(key) for key in ("message", "code", "param")}
        raise UpstreamError(502, [JSON_TYPE], json_bytes({"error": {**fields, "type": "server_error"}}))
    raise unusable_reply("its stream ended before the model had finished")


RESPONSES = Api(
    path="/responses",
    messages_key="input",
    system_key="instructions",
    text_type="input_text",
    key_headers=chat.bearer,
    draft=ResponsesDraft,
    stream=ResponsesStream,
    wants_json=_wants_json,
    error_body=chat.error_body,
)
