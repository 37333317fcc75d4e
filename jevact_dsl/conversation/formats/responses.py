"""OpenAI's Responses API, where a history is a list of items, and only some of them are messages."""

import uuid
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, id_field, is_pydantic, list_field, quoted, text_field
from jevact_dsl.conversation.formats import chat
from jevact_dsl.conversation.formats.base import (
    AgentText,
    Call,
    Compaction,
    Format,
    NotUnderstood,
    Piece,
    Result,
    call_piece,
    result_piece,
)
from jevact_dsl.errors import InputError

# Item type -> the tool's name in a policy, and the field that holds its arguments.
_BUILT_IN_CALLS = {
    "shell_call": ("shell", "action"),
    "local_shell_call": ("local_shell", "action"),
    "apply_patch_call": ("apply_patch", "operation"),
    "computer_call": ("computer", "action"),
}
_OUTPUTS = {f"{kind}_output" for kind in (*_BUILT_IN_CALLS, "function_call", "custom_tool_call")}
# Part of a proposal, but nothing that the caller will run.
_WORKINGS = {
    *("reasoning", "program", "web_search_call", "file_search_call", "code_interpreter_call", "mcp_list_tools"),
    *("image_generation_call", "tool_search_call", "clock_call", "video_metadata_call", "video_read_call"),
}
_BOOKKEEPING = {
    *("program_output", "tool_search_output", "clock_call_output", "video_metadata_call_output"),
    *("video_read_call_output", "reasoning_deadline", "current_time_reminder", "additional_tools"),
    *("configuration_update", "compaction_trigger"),
}
AGENTS_ITEMS = {"function_call", "custom_tool_call", "mcp_call", "mcp_approval_request"}
AGENTS_ITEMS |= {*_BUILT_IN_CALLS, *_OUTPUTS, *_WORKINGS, *_BOOKKEEPING}


def read(item: Fields) -> list[Piece]:
    kind = text_field(item, "type")
    if kind in ("", "message"):
        return chat.read(item)
    if item.get("tool_calls") or item.get("function_call"):
        raise NotUnderstood(f"it has tool calls, but its type is {quoted(kind)}, not 'message'")
    if item.get("content") and item.get("role"):
        raise NotUnderstood(f"a message with a `role` has the type {quoted(kind)}, not 'message'")
    if kind in _OUTPUTS:
        return [result_piece(item, id_field(item, "call_id", "id"), item.get("output"))]
    if kind == "mcp_approval_response":
        return [_approval(item)]
    if kind == "compaction":
        return [Compaction()]
    if kind in _BOOKKEEPING:
        return []
    opening = AgentText("", continues=True)
    if kind in _WORKINGS:
        return [opening]
    if kind == "mcp_call":
        return [opening, *_mcp_call(item)]
    return [opening, _call(kind, item)]


def _call(kind: str, item: Fields) -> Call:
    call_id = id_field(item, "call_id", "id")
    if kind in ("function_call", "mcp_approval_request"):
        return call_piece(item, call_id, "arguments")
    if kind == "custom_tool_call":
        return chat.custom_call(item, call_id)
    if kind in _BUILT_IN_CALLS:
        return _built_in_call(kind, item, call_id)
    if kind == "item_reference":
        raise InputError("an `item_reference` may stand for a tool call; pass the item itself")
    raise NotUnderstood(f"the item type {quoted(kind)} is unknown")


def _built_in_call(kind: str, item: Fields, call_id: str) -> Call:
    name, field = _BUILT_IN_CALLS[kind]
    if item.get("actions"):
        if item.get(field):
            raise InputError(f"a `{kind}` has both `{field}` and `actions`")
        return Call(name, call_id, item["actions"], key="actions")
    environment = fields_of(item.get("environment")) or {}
    hosted = kind == "shell_call" and environment.get("type") == "container_reference"
    return Call(name, call_id, item.get(field), hosted=hosted)


def _approval(response: Fields) -> Result:
    request = id_field(response, "approval_request_id")
    if response.get("approve"):
        return Result(request, "The call was approved.", running=True)
    return Result(request, text_field(response, "reason") or "The call was not approved.", flagged=True)


def _mcp_call(item: Fields) -> list[Piece]:
    outcome = item.get("error") or item.get("output")
    if approval := id_field(item, "approval_request_id"):
        return [result_piece(item, approval, outcome, hosted=True)]
    call = call_piece(item, id_field(item, "id"), "arguments")
    call.hosted = True
    return [call, result_piece(item, call.id, outcome, hosted=True)]


def reply(proposal: Any, text: str) -> Any:
    item = {
        "type": "message",
        "id": f"msg_{uuid.uuid4().hex}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    if not is_pydantic(proposal):
        return item
    from openai.types.responses import ResponseOutputMessage

    return ResponseOutputMessage.model_validate(item)


def request(body: Fields) -> list[Any] | None:
    """A request's `input`, then the `output` of a logged exchange. Without that the wrong message would be judged."""
    given = body.get("input")
    if given is None:
        return None
    if body.get("messages") is not None:
        raise InputError("it has both `messages` and `input`")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else list_field(body, "input")
    return [*messages, *(list_field(body, "output") if body.get("output") else ())]


FORMAT = Format("OpenAI Responses", lambda item: item.get("type") is not None, read, reply, request=request)
