"""Anthropic's Messages API: the proposal in a reply, whole or streamed, and a refusal to put in its place."""

import uuid
from collections.abc import Iterator
from typing import Any

from jevact_dsl.providers.api import BETWEEN_DRAFTS, Api, Draft, Stream, read_named_events, read_object
from jevact_dsl.providers.failures import Failure, unusable_reply
from jevact_dsl.providers.reasoning import PLACEHOLDER, binds_thinking, needs_reasoning_back
from jevact_dsl.providers.wire import Json, field, named_event_bytes, with_field

THINKING = ("thinking", "redacted_thinking")
OUT_OF_TOKENS = ("max_tokens", "model_context_window_exceeded")
_ENVELOPE = ("type", "role", "model", "usage", "container")
_OF_A_BLOCK = ("content_block_start", "content_block_delta", "content_block_stop")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class MessagesDraft(Draft):
    """A message, which came in one body or in events."""

    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        try:
            if request.get("stream"):
                self.events = list(read_named_events(body))
                self._message = _joined(self.events)
            else:
                self._message = read_object(body)
            self._has_thinking = not {block["type"] for block in self._message["content"]}.isdisjoint(THINKING)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise unusable_reply("it is not a message of the Messages API") from None
        self.proposal = {"role": "assistant", "content": _judged_blocks(self._message)}
        self.usage = self._message.get("usage")

    def accepted(self, report: Json) -> Json | list[Json]:
        if self.events:
            return [_with_report(event, report) for event in self.events]
        if report["attempts"] > 1 and binds_thinking(self._request.get("thinking"), self._message.get("model")):
            content = [block for block in self._message["content"] if block["type"] not in THINKING]
            return {**self._message, "content": content, "jevact": report}
        return with_field(self._message, "jevact", report)

    def refused(self, text: str, report: Json) -> Json | list[Json]:
        envelope = {key: self._message[key] for key in _ENVELOPE if key in self._message}
        envelope["id"] = f"msg_{uuid.uuid4().hex}"
        ending: Json = {"stop_reason": "end_turn", "stop_sequence": None}
        blocks = []
        if self._has_thinking and needs_reasoning_back(envelope.get("model")):
            blocks.append({"type": "thinking", "thinking": PLACEHOLDER, "signature": ""})
        if _wants_json(self._request):
            # The SDK parses every text as JSON.
            ending |= {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": text}}
        else:
            blocks.append({"type": "text", "text": text})
        if self.events:
            return [_with_report(event, report) for event in _events_of(envelope, blocks, ending)]
        return {**envelope, "content": blocks, **ending, "jevact": report}


class MessagesStream(Stream):
    """One message, in which a later attempt's blocks follow those that the client has."""

    _blocks_written = 0

    def _begin_attempt(self) -> None:
        super()._begin_attempt()
        self._opening: Json = {}
        self._indexes: list[int | None] = []
        """For each block of this attempt, its index for the client, or None if it was dropped."""

    def error(self, failure: Failure) -> bytes:
        return named_event_bytes(_error_body(failure))

    def _read(self, data: bytes) -> Iterator[Json]:
        return read_named_events(data)

    def _write(self, events: list[Json]) -> bytes:
        try:
            return b"".join(named_event_bytes(event) for event in map(self._rewritten, events) if event)
        except (LookupError, TypeError):
            raise unusable_reply("its events are not those of one message") from None

    def _rewritten(self, event: Json) -> Json | None:
        kind = event["type"]
        if kind == "message_start":
            self._opening = dict(event["message"])
            for _ in self._opening.get("content") or ():
                self._add_block()
            if self._continues and self._indexes:
                raise unusable_reply("it opens with content, which cannot follow the text that was streamed")
            return None if self._continues else event
        if kind == "message_delta" and self._continues:
            return {**event, "usage": _usage(self._opening.get("usage"), event)}
        if kind == "content_block_start":
            if event["content_block"]["type"] in THINKING and self._drops_thinking():
                self._indexes.append(None)
            else:
                self._add_block()
        if kind not in _OF_A_BLOCK or (index := self._indexes[event["index"]]) == event["index"]:
            return event
        return None if index is None else {**event, "index": index}

    def _with_break(self, last_text: Json, closing: list[Json]) -> list[Json]:
        delta = {"type": "text_delta", "text": BETWEEN_DRAFTS}
        return [{"type": "content_block_delta", "index": last_text["index"], "delta": delta}, *closing]

    def _add_block(self) -> None:
        self._indexes.append(self._blocks_written)
        self._blocks_written += 1

    def _drops_thinking(self) -> bool:
        model = self._opening.get("model")
        if self._continues:
            # The message already opens with an earlier attempt's thinking, and Claude takes no other beside that.
            return not needs_reasoning_back(model)
        return self._is_retry and binds_thinking(self._request.get("thinking"), model)

    def _is_free_of_calls(self, event: Json) -> bool:
        if event["type"] == "message_start":
            return not field(event, "message", "content")
        if event["type"] == "content_block_start":
            block = str(field(event, "content_block", "type"))
            # The provider has run its own tools, such as web search, before text can follow them.
            return block in ("text", "server_tool_use", *THINKING) or block.endswith("_tool_result")
        return event["type"] in ("ping", *_OF_A_BLOCK)

    def _text_in(self, event: Json) -> str:
        text = field(event, "delta", "text") or field(event, "content_block", "text")
        return text if isinstance(text, str) else ""

    def _is_of_shown_text(self, event: Json) -> bool:
        return event["type"] in ("content_block_delta", "content_block_stop") and event["index"] < len(self._indexes)


def _with_report(event: Json, report: Json) -> Json:
    """The SDK's final message keeps the fields of the first event, but streamed text sends that before the report."""
    if event["type"] == "message_start":
        return {**event, "message": {**event["message"], "jevact": report}}
    return {**event, "jevact": report} if event["type"] == "message_delta" else event


def _judged_blocks(message: Json) -> Any:
    """The API closes the brackets of a call that was cut off, so the gate is shown an open one."""
    blocks = message["content"]
    if message.get("stop_reason") in (*OUT_OF_TOKENS, "refusal") and blocks and blocks[-1]["type"] == "tool_use":
        return [*blocks[:-1], {**blocks[-1], "input": "{"}]
    return blocks


def _joined(events: list[Json]) -> Json:
    """Arguments stay text, so that the gate sees them cut off where the SDK would quietly close their brackets."""
    kinds = [event["type"] for event in events]
    if "message_stop" not in kinds or kinds.count("message_start") != 1:
        raise unusable_reply("its stream ended before the model had finished" if events else "it is not a stream")
    message = events[kinds.index("message_start")]["message"]
    blocks, usage = list(message.get("content") or ()), message.get("usage") or {}
    fragments: dict[tuple[int, str], list[str]] = {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "message_delta":
            message = {**message, "stop_reason": dict(event.get("delta") or {}).get("stop_reason")}
            usage = _usage(usage, event)
        if event["type"] in _OF_A_BLOCK and event["index"] not in range(len(blocks)):
            raise IndexError
        if event["type"] == "content_block_delta":
            for source, key in (("text", "text"), ("partial_json", "input")):
                if source in event["delta"] and event["delta"][source]:
                    fragments.setdefault((event["index"], key), []).append(event["delta"][source])
    for (index, key), pieces in fragments.items():
        start = blocks[index]["text"] if key == "text" else ""
        blocks[index] = {**blocks[index], key: start + "".join(pieces)}
    return {**message, "content": blocks, "usage": usage}


def _usage(earlier: Any, delta: Json) -> Json:
    later = {key: value for key, value in dict(delta.get("usage") or {}).items() if value is not None}
    return {**(earlier or {}), **later}


def _events_of(envelope: Json, blocks: list[dict[str, str]], ending: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": {**envelope, "content": [], "stop_reason": None, "stop_sequence": None}}
    for index, block in enumerate(blocks):
        kind = block["type"]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, kind: ""}}
        yield {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", kind: block[kind]}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": envelope["usage"]}
    yield {"type": "message_stop"}


def _wants_json(request: Json) -> bool:
    return bool(field(request, "output_config", "format") or request.get("output_format"))


def _key_headers(key: str) -> dict[str, str]:
    """Anthropic takes either, and its clients have sent each. Other servers of this API take only one of them."""
    return {"x-api-key": key, "authorization": f"Bearer {key}"}


def _error_body(failure: Failure) -> Json:
    kind = _ERROR_TYPES.get(failure.status, "invalid_request_error" if failure.status < 500 else "api_error")
    if failure.error["type"] in _ERROR_TYPES.values():
        # The upstream's own, from an event of its stream.
        kind = failure.error["type"]
    error = {"type": kind, "message": failure.error["message"], "code": failure.error["code"]}
    return {"type": "error", "error": error}


MESSAGES = Api(
    path="/messages",
    messages_key="messages",
    system_key="system",
    text_type="text",
    key_headers=_key_headers,
    draft=MessagesDraft,
    stream=MessagesStream,
    wants_json=_wants_json,
    error_body=_error_body,
)
