"""Replies of Anthropic's Messages API: the proposal in one, and a refusal to put in its place."""

import uuid
from collections.abc import Iterator
from typing import Any

from jevact_dsl.providers.api import Api, Draft, read_events, read_object
from jevact_dsl.providers.failures import unusable_reply
from jevact_dsl.providers.wire import Json, json_bytes, write_events

THINKING = ("thinking", "redacted_thinking")
OUT_OF_TOKENS = ("max_tokens", "model_context_window_exceeded")
_ENVELOPE = ("type", "role", "model", "usage", "container")


def binds_thinking(setting: Any) -> bool:
    """Whether a retry's thinking must be dropped.

    Recent models refuse a thinking block once the messages before it have changed, as they have when the feedback is
    gone. Those that take a manual budget do not check that, and need the block beside a tool call.
    """
    return not (isinstance(setting, dict) and setting.get("type") == "enabled")


class MessagesDraft(Draft):
    def __init__(self, request: Json, body: bytes) -> None:
        self._bound = binds_thinking(request.get("thinking"))
        self._structured = bool((request.get("output_config") or {}).get("format") or request.get("output_format"))
        self._events = read_events(body) if request.get("stream") else None
        try:
            self._message = read_object(body) if self._events is None else _joined(self._events)
            self._thinking = {at for at, block in enumerate(self._message["content"]) if block["type"] in THINKING}
        except (LookupError, TypeError):
            raise unusable_reply("it is not a message of the Messages API") from None
        self.proposal = {"role": "assistant", "content": _judged_blocks(self._message)}
        self.usage = self._message.get("usage")

    def accepted(self, report: Json) -> bytes:
        content = self._message["content"]
        dropped = self._thinking if self._bound and report["attempts"] > 1 else ()
        kept = [at for at in range(len(content)) if at not in dropped]
        if self._events is None:
            return json_bytes({**self._message, "content": [content[at] for at in kept]})
        moved = {old: new for new, old in enumerate(kept)}
        return write_events(
            {**event, "index": moved[event["index"]]} if _is_of_a_block(event) else event
            for event in self._events
            if not _is_of_a_block(event) or event["index"] in moved
        )

    def refused(self, text: str, report: Json) -> bytes:
        envelope = {key: self._message[key] for key in _ENVELOPE if key in self._message}
        envelope["id"] = f"msg_{uuid.uuid4().hex}"
        ending: Json = {"stop_reason": "end_turn", "stop_sequence": None}
        texts = [text]
        if self._structured:
            # The SDK parses every text as JSON.
            texts = []
            ending |= {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": text}}
        if self._events is None:
            return json_bytes({**envelope, "content": [{"type": "text", "text": text} for text in texts], **ending})
        return write_events(_text_events(envelope, texts, ending))


def _judged_blocks(message: Json) -> Any:
    """The API closes the brackets of a call that ran out of tokens, so the gate is shown an open one."""
    blocks = message["content"]
    if message.get("stop_reason") in OUT_OF_TOKENS and blocks and blocks[-1]["type"] == "tool_use":
        return [*blocks[:-1], {**blocks[-1], "input": "{"}]
    return blocks


def _is_of_a_block(event: Json) -> bool:
    return bool(event["type"].startswith("content_block_"))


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
            usage = usage | {key: value for key, value in dict(event.get("usage") or {}).items() if value is not None}
        if _is_of_a_block(event) and event["index"] not in range(len(blocks)):
            raise IndexError
        if event["type"] == "content_block_delta":
            for source, field in (("text", "text"), ("partial_json", "input")):
                if source in event["delta"] and event["delta"][source]:
                    fragments.setdefault((event["index"], field), []).append(event["delta"][source])
    for (index, field), pieces in fragments.items():
        start = blocks[index]["text"] if field == "text" else ""
        blocks[index] = {**blocks[index], field: start + "".join(pieces)}
    return {**message, "content": blocks, "usage": usage}


def _text_events(envelope: Json, texts: list[str], ending: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": {**envelope, "content": [], "stop_reason": None, "stop_sequence": None}}
    for index, text in enumerate(texts):
        yield {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}
        yield {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": envelope["usage"]}
    yield {"type": "message_stop"}


MESSAGES = Api("messages", "system", MessagesDraft)
