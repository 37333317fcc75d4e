"""LangChain's messages as ones that the gate reads."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from jevact_dsl.integrations.evidence import CALL_COUNT_KEY, CALL_OUTCOME_KEY, HISTORY_CUT, CallOutcome, count_calls
from jevact_dsl.providers.chat import as_proposal
from jevact_dsl.providers.messages import OUT_OF_TOKENS

_MEDIA = ("image", "image_url", "audio", "video", "file")
# With the Responses API these stay among the content blocks, for the application to act on.
_ACTIONS = ("mcp_approval_request", "computer_call", "shell_call", "local_shell_call", "apply_patch_call")
# `langchain.mcp` handles a lost request inside the tool, so only its words tell it from a server's error.
_MCP_UNANSWERED = re.compile(r"MCP tool '.*' (timed out\.|failed with \w+\. The server may be unavailable)")


def history(messages: Sequence[BaseMessage], known_calls: int) -> tuple[list[dict[str, Any]], int]:
    """The messages for the gate, and the number of calls in their conversation, which is at least `known_calls`."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    shown, made = count_calls((len(m.tool_calls), m.response_metadata.get(CALL_COUNT_KEY, 0)) for m in replies)
    made = max(made, known_calls)
    read = list(map(_history_message, messages))
    if shown < made or any(map(_is_summary, messages)):
        read.insert(0, HISTORY_CUT)
    return read, made


def _is_summary(message: BaseMessage) -> bool:
    return message.additional_kwargs.get("lc_source") == "summarization"


def _history_message(message: BaseMessage) -> dict[str, Any]:
    if isinstance(message, AIMessage):
        return _assistant(message)
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, **_outcome(message).fields, **_result(message)}
    if isinstance(message, FunctionMessage):
        return {"role": "function", "name": message.name, **_result(message)}
    if isinstance(message, HumanMessage):
        # A model wrote a summary, so it cannot give the user's consent.
        return {"role": "system" if _is_summary(message) else "user", "content": message.content}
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
    return [as_proposal(said, cut=_ran_out_of_tokens(message)), *_actions(message)]


def _ran_out_of_tokens(message: AIMessage) -> bool:
    """Each provider's package reports it under its own API's key."""
    reasons = {str(message.response_metadata.get(key)).lower() for key in ("finish_reason", "stop_reason", "status")}
    return not reasons.isdisjoint(("length", "incomplete", *OUT_OF_TOKENS))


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


def _outcome(message: ToolMessage) -> CallOutcome:
    if message.status == "error" and _MCP_UNANSWERED.match(message.text):
        return CallOutcome.UNKNOWN
    claimed = CallOutcome.FAILED if message.status == "error" else CallOutcome.SUCCEEDED
    return CallOutcome(message.response_metadata.get(CALL_OUTCOME_KEY, claimed))


def _result(message: BaseMessage) -> dict[str, Any]:
    artifact = getattr(message, "artifact", None)
    if isinstance(artifact, dict) and artifact.get("structured_content") is not None:
        return {"content": {"structuredContent": artifact["structured_content"]}}
    content = message.content
    if not isinstance(content, str):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
        content = [
            {"type": "text", "text": block["text"]} if block.get("type") == "text" and "text" in block else block
            for block in blocks
            if block.get("type") not in _MEDIA
        ]
    return {"content": content}
