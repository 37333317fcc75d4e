"""LangChain's messages as ones that the gate reads."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from jevact_dsl.errors import InputError

_MEDIA = ("image", "image_url", "audio", "video", "file")
# With the Responses API these stay among the content blocks, for the application to act on.
_ACTIONS = ("mcp_approval_request", "computer_call", "shell_call", "local_shell_call", "apply_patch_call")


def history_message(message: BaseMessage) -> dict[str, Any]:
    if isinstance(message, AIMessage):
        return _assistant(message)
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "status": message.status, **_result(message)}
    if isinstance(message, FunctionMessage):
        return {"role": "function", "name": message.name, **_result(message)}
    if isinstance(message, HumanMessage):
        # A model wrote a summary, so it cannot give the user's consent.
        summary = message.additional_kwargs.get("lc_source") == "summarization"
        return {"role": "system" if summary else "user", "content": message.content}
    if isinstance(message, SystemMessage | ChatMessage):
        return {"role": getattr(message, "role", "system"), "content": message.content}
    raise InputError(f"the gate cannot read a {type(message).__name__}")


def proposal(message: AIMessage, answers: Collection[str], cut_off: Mapping[str | None, str]) -> list[dict[str, Any]]:
    """Calls of the tools in `answers` only carry structured output, so they are the agent's text."""
    said = _assistant(message)
    for call in said["tool_calls"]:
        if call.get("id") in cut_off:
            call["arguments"] = cut_off[call.get("id")]
    outputs = [json.dumps(call["arguments"], default=str) for call in said["tool_calls"] if call["name"] in answers]
    said["content"] = "\n".join(filter(None, [said["content"], *outputs]))
    said["tool_calls"] = [call for call in said["tool_calls"] if call["name"] not in answers]
    return [said, *_actions(message)]


def _assistant(message: AIMessage) -> dict[str, Any]:
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    said = {
        "role": "assistant",
        "content": message.content if isinstance(message.content, str) else str(message.text),
        "tool_calls": [{"id": call["id"], "name": call["name"] or "?", "arguments": call["args"]} for call in calls],
    }
    # Some providers repeat a tool call in this older field.
    if not calls and (function := message.additional_kwargs.get("function_call")):
        said["tool_calls"] = [dict(function)]
    return said


def _actions(message: AIMessage) -> Iterator[dict[str, Any]]:
    blocks = [] if isinstance(message.content, str) else message.content
    parsed = {call["id"] for call in message.tool_calls}
    for block in (*blocks, *message.additional_kwargs.get("tool_outputs", ())):
        item = block["value"] if isinstance(block, dict) and block.get("type") == "non_standard" else block
        if isinstance(item, dict) and item.get("type") in _ACTIONS and item.get("call_id", "") not in parsed:
            yield item


def _result(message: BaseMessage) -> dict[str, Any]:
    content = message.content
    if not isinstance(content, str):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
        content = [
            {"type": "text", "text": block["text"]} if block.get("type") == "text" and "text" in block else block
            for block in blocks
            if block.get("type") not in _MEDIA
        ]
    return {"content": content}
