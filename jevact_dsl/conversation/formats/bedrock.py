"""Amazon Bedrock's Converse API, where each block of a message's `content` is named by its one key."""

from collections.abc import Iterator
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, id_field, list_field, require_object, text_field
from jevact_dsl.conversation.formats import base, chat
from jevact_dsl.conversation.formats.base import NotUnderstood, Piece, Result
from jevact_dsl.conversation.formats.content import part_text
from jevact_dsl.conversation.results import read_result
from jevact_dsl.errors import InputError

_LEFT_OUT = ("reasoningContent", "cachePoint", "toolAddition", "toolRemoval")
_MEDIA = ("image", "document", "video", "searchResult")


def recognises(message: Fields) -> bool:
    content = message.get("content")
    if not (isinstance(content, list) and content and isinstance(content[0], dict)):
        return False
    return "type" not in content[0] and message.get("role") in ("user", "assistant", "system") and "type" not in message


def read(message: Fields) -> list[Piece]:
    return chat.read(message, _read_blocks)


def _members(blocks: Any) -> Iterator[tuple[str, Any]]:
    for given in blocks:
        block = require_object(given, "a block of `content`")
        members = [(str(key), value) for key, value in block.items() if value is not None]
        if len(members) != 1 or "type" in block:
            raise NotUnderstood("a part of `content` has no `type`, and not every part has one key as Bedrock's do")
        if "SDK_UNKNOWN_MEMBER" in block:
            raise InputError("boto3 dropped a block that it does not know, which may be a tool call; upgrade boto3")
        yield members[0]


def _read_blocks(content: Any, role: str) -> tuple[list[str], list[Piece]]:
    texts: list[str] = []
    pieces: list[Piece] = []
    run_by_the_provider = set()
    for kind, value in _members(content):
        if kind == "text":
            texts.append(text_field({kind: value}, kind))
            continue
        block = require_object(value, "the value of a block")
        call_id = id_field(block, "toolUseId")
        if kind == "toolUse" and role == "assistant":
            if block.get("type") == "server_tool_use":
                run_by_the_provider.add(call_id)
            else:
                pieces.append(base.call_piece(block, call_id, "input"))
        elif kind == "toolResult" and role != "assistant":
            pieces.append(_result(block, call_id))
        elif kind == "guardContent":
            texts.append(
                text_field(require_object(block["text"], "`text`"), "text") if block.get("text") else "[image]"
            )
        elif kind == "citationsContent":
            texts += [text_field(require_object(cited, "a text"), "text") for cited in list_field(block, "content")]
        elif kind not in _LEFT_OUT and not (kind == "toolResult" and call_id in run_by_the_provider):
            texts.append(part_text(kind, block, role))
    return texts, pieces


def _result(block: Fields, call_id: str) -> Result:
    members = list(_members(list_field(block, "content")))
    values = [value for kind, value in members if kind not in _MEDIA]
    payload: Any
    if len(values) == 1:
        payload = values[0]
    elif values:
        payload = [
            {"type": "text", "text": text if isinstance(text, str) else read_result(text).text} for text in values
        ]
    else:
        payload = " ".join(f"[{kind}]" for kind, _ in members)
    result = base.result_with_status(block, call_id, payload)
    result.source = block.get("content")
    return result


def reply(proposal: Any, text: str) -> Any:
    return {"role": "assistant", "content": [{"text": text}]}


def add_feedback(last: Any, text: str) -> list[Any]:
    """Some models on Bedrock take only roles that alternate."""
    message = require_object(last, "a message")
    if message["role"] == "user":
        return [{**message, "content": [*message["content"], {"text": text}]}]
    return [last, {"role": "user", "content": [{"text": text}]}]


def tools(entry: Any) -> list[Fields] | None:
    """A `toolSpec` reads like any other definition. The other entries of a `toolConfig` define no tool to call."""
    return [] if require_object(entry, "a tool").keys() in ({"cachePoint"}, {"systemTool"}) else None


def request(body: Fields) -> list[Any] | None:
    """A logged exchange, which has the proposal apart from the request's messages."""
    output = body.get("output")
    proposal = output.get("message") if isinstance(output, dict) else None
    if "messages" not in body or not recognises(fields_of(proposal) or {}):
        return None
    return [*list_field(body, "messages"), proposal]


FORMAT = base.Format("Bedrock Converse", recognises, read, reply, add_feedback, tools, request, "toolConfig")
