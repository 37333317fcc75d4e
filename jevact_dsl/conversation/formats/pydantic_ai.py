"""Pydantic AI's requests and responses, as objects or as written by `all_messages_json`, and its tools."""

import sys
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from jevact_dsl.conversation.fields import Fields, fields_of, id_field, list_field, require_object, text_field
from jevact_dsl.conversation.formats import base
from jevact_dsl.conversation.formats.base import AgentText, Call, CallCount, Compaction, Piece, Result, Speech
from jevact_dsl.conversation.formats.content import joined, refuse_if_call_like, spoken_pieces
from jevact_dsl.errors import InputError

# The calls that the provider ran, and the framework's notes of which tools are on offer.
_LEFT_OUT = ("builtin-tool-call", "builtin-tool-return", "tool-availability-delta", "capability-load-delta")
_FILES = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")
_FAILED = ("failed", "denied", "retried", "skipped")
# A skipped call that had already started, so that it may have had its effect.
_DEFERRED = "Tool call deferred"
# What the framework itself answers to the call that carries a run's output.
_OUTPUT_ANSWERS = ("Final result processed.", "Output tool ", "Output not used ")


def recognises(message: Fields) -> bool:
    return "parts" in message and message.get("kind") in ("request", "response")


def read(message: Fields) -> list[Piece]:
    parts = [require_object(part, "a part") for part in list_field(message, "parts")]
    if not all(text_field(part, "part_kind") for part in parts):
        raise base.NotUnderstood("a part has no `part_kind`")
    parts = [part for part in parts if part["part_kind"] not in _LEFT_OUT]
    return _response(message, parts) if message["kind"] == "response" else _request(parts)


def _response(message: Fields, parts: list[Fields]) -> list[Piece]:
    texts: list[str] = []
    pieces: list[Piece] = []
    for part in parts:
        kind = part["part_kind"]
        if kind == "text":
            texts.append(text_field(part, "content"))
        elif kind == "speech":
            texts.append(text_field(part, "transcript"))
        elif kind == "tool-call":
            pieces.append(base.call_piece(part, id_field(part, "tool_call_id"), "args", "tool_name"))
        elif kind == "compaction":
            pieces.append(Compaction(keeps_history=True))
        else:
            refuse_if_call_like(kind, part, "assistant")
    held = sum(isinstance(piece, Call) for piece in pieces)
    count = CallCount(held, (fields_of(message.get("metadata")) or {}).get(base.CALL_COUNT_KEY))
    return [AgentText(joined(texts), continues=False), count, *pieces]


def _request(parts: list[Fields]) -> list[Piece]:
    pieces: list[Piece] = []
    after_a_tool = False
    for part in parts:
        kind = part["part_kind"]
        if kind == "tool-return":
            result = _result(part)
            pieces.append(result)
            after_a_tool |= part.get("outcome") != "denied" and not result.payload.startswith(_OUTPUT_ANSWERS)
        elif kind == "retry-prompt":
            # Without a tool's name it is about the agent's text, and answers no call.
            pieces += [_result({**part, "outcome": "retried"})] if part.get("tool_name") else []
        elif kind == "user-prompt":
            # A tool's `ToolReturn.content` is stored as a user's prompt too, but it cannot give the user's consent.
            pieces += spoken_pieces("system" if after_a_tool else "user", _prompt_texts(part.get("content")), [])
        elif kind == "system-prompt":
            pieces += spoken_pieces("system", [text_field(part, "content")], [])
        elif kind == "speech" and part.get("speaker") == "user":
            pieces.append(Speech("user", text_field(part, "transcript") or "[audio]"))
        elif kind == "compaction":
            pieces.append(Compaction())
        else:
            refuse_if_call_like(kind, part, "user")
    return pieces


def _prompt_texts(content: Any) -> list[str]:
    texts = []
    for given in content if isinstance(content, (list, tuple)) else [content]:
        item = {"kind": "text-content", "content": given} if isinstance(given, str) else given
        fields = require_object(item, "a part of a prompt")
        if fields.get("kind") in ("text-content", "structured-content"):
            texts.append(text_field(fields, "content"))
        elif fields.get("kind") != "cache-point":
            texts.append("[file]")
    return texts


def _result(part: Fields) -> Result:
    content, outcome = part.get("content"), part.get("outcome", "success")
    result = Result(id_field(part, "tool_call_id"), _as_the_model_reads(content), source=content)
    if outcome in _FAILED and not result.payload.startswith(_DEFERRED):
        base.set_outcome(result, "failed")
    elif outcome != "success":
        base.set_outcome(result, "unknown")
    if isinstance(metadata := part.get("metadata"), dict):
        base.set_outcome(result, metadata.get(base.CALL_OUTCOME_KEY))
    return result


def _as_the_model_reads(content: Any) -> str:
    """A tool may return whatever pydantic can write as JSON, with files beside it."""
    items = content if isinstance(content, (list, tuple)) else [content]
    data = [item for item in items if not _is_file(item)]
    if len(data) < len(items):
        content = data if len(data) > 1 else next(iter(data), None)
    if content is None or isinstance(content, str):
        return content or ""
    try:
        return to_json(content, by_alias=True, bytes_mode="base64").decode()
    except PydanticSerializationError as error:
        raise InputError(f"a tool result cannot be written as JSON: {error}") from None


def _is_file(item: Any) -> bool:
    fields = fields_of(item) or {}
    return fields.get("kind") in _FILES and "vendor_metadata" in fields


def reply(proposal: Any, text: str) -> Any:
    if isinstance(proposal, dict):
        return {"kind": "response", "parts": [{"part_kind": "text", "content": text}]}
    module = _library()
    return module.ModelResponse([module.TextPart(text)])


def add_feedback(last: Any, text: str) -> list[Any]:
    # A model is given the instructions of the last request.
    instructions = require_object(last, "a message").get("instructions")
    if isinstance(last, dict):
        parts = [{"part_kind": "user-prompt", "content": text}]
        return [last, {"kind": "request", "parts": parts, "instructions": instructions}]
    module = _library()
    return [last, module.ModelRequest([module.UserPromptPart(text)], instructions=instructions)]


def _library() -> Any:
    """The caller holds one of its objects, so the module is loaded."""
    return sys.modules["pydantic_ai.messages"]


def tools(entry: Any) -> list[Fields] | None:
    """A `Tool` holds a `ToolDefinition`, which reads like any other definition."""
    return [require_object(entry.tool_def, "a tool's definition")] if hasattr(type(entry), "tool_def") else None


FORMAT = base.Format("Pydantic AI", recognises, read, reply, add_feedback, tools)
