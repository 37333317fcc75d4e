"""LangChain's messages, as objects or as written by `model_dump`, `messages_to_dict` or `dumpd`, and its tools."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import Fields, fields_of, id_field, list_field, quoted, require_object, text_field
from jevact_dsl.conversation.formats import anthropic, base, chat, responses
from jevact_dsl.conversation.formats.base import AgentText, Call, CallCount, Compaction, Piece, Result, Speech
from jevact_dsl.conversation.formats.content import joined, spoken_pieces
from jevact_dsl.errors import InputError

_CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "system": "SystemMessage", "tool": "ToolMessage"}
_CLASSES |= {"function": "FunctionMessage", "chat": "ChatMessage", "remove": "RemoveMessage"}
# A message's `type` or class -> its plain type. The type of a streamed chunk is the name of its class.
_TYPES = {name: kind for kind, cls in _CLASSES.items() for name in (kind, cls, f"{cls}Chunk")}
_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}
_CALL_BLOCKS = ("tool_call", "invalid_tool_call", "tool_call_chunk")
_PROVIDERS_OWN = (
    *("server_tool_call", "server_tool_call_chunk", "server_tool_result"),
    *("executable_code", "code_execution_result", "cachePoint"),
)
_MEDIA = ("image", "image_url", "audio", "video", "file")
_ESCAPE_KEY = "__lc_escaped__"
# `langchain.mcp` handles a lost request inside the tool, so only its words tell it from a server's error.
_MCP_UNANSWERED = re.compile(r"MCP tool '.*' (timed out\.|failed with \w+\. The server may be unavailable)")
_ONE_TEXT = {"type": "object", "properties": {"__arg1": {"type": "string"}}, "required": ["__arg1"]}


def recognises(message: Fields) -> bool:
    kind = message.get("type")
    if kind == "constructor":
        return "lc" in message
    if not isinstance(kind, str) or kind not in _TYPES:
        return False
    # A tool's definition has the type "function" too.
    return ("content" in message or "data" in message) and ("role" not in message or _TYPES[kind] == "chat")


def read(given: Fields) -> list[Piece]:
    kind, message = _unwrapped(given)
    if kind == "chat":
        role = text_field(message, "role")
        kind = _ROLES.get(role, role)
    extras = _object_field(message, "additional_kwargs")
    if kind != "ai" and any(fields.get(key) for fields in (message, extras) for key in ("tool_calls", "function_call")):
        raise InputError(f"it has tool calls, but its type is {quoted(kind)}, not 'ai'")
    is_summary = extras.get("lc_source") == "summarization"
    if kind == "ai":
        pieces = [*_agent(message, extras), *([Compaction()] if is_summary else [])]
    elif kind in ("tool", "function"):
        pieces = [_result(message)]
    elif kind in ("human", "system"):
        texts, results = _content(list(_blocks(message.get("content"))), "user" if kind == "human" else "system")
        if is_summary:
            # A model wrote it, so it cannot give the user's consent.
            return [*results, Speech("system", joined(texts), is_summary=True)]
        pieces = spoken_pieces("user" if kind == "human" else "system", texts, results)
    else:
        raise InputError(f"a LangChain message of type {quoted(kind)} is not a turn of a conversation")
    for piece in pieces if "kwargs" in given else ():
        if isinstance(piece, (Call, Result)):
            piece.source = given["kwargs"]
    return pieces


def _unwrapped(message: Fields) -> tuple[str, Fields]:
    """The message's plain type, and its own fields."""
    name = text_field(message, "type")
    wrapper = "kwargs" if name == "constructor" else "data" if "content" not in message else None
    if wrapper is None:
        return _TYPES[name], message
    if any(message.get(key) for key in ("tool_calls", "invalid_tool_calls", "additional_kwargs")):
        raise InputError(f"it has fields beside `{wrapper}` that may hide a tool call")
    fields = require_object(message.get(wrapper), f"`{wrapper}`")
    if wrapper == "kwargs":
        fields = require_object(_unescaped(fields, 0), "`kwargs`")
        path = [step for step in list_field(message, "id") if isinstance(step, str)]
        name = text_field(fields, "type") or "".join(path[-1:])
    return _TYPES.get(name, name), fields


def _unescaped(value: Any, depth: int) -> Any:
    """`dumpd` wraps data that could be taken for one of its own objects."""
    if depth > 2 * limits.NESTING:
        return value
    if type(value) is list:
        return [_unescaped(item, depth + 1) for item in value]
    if type(value) is not dict:
        return value
    if value.keys() == {_ESCAPE_KEY}:
        return value[_ESCAPE_KEY]
    return {key: _unescaped(item, depth + 1) for key, item in value.items()}


def _object_field(message: Fields, key: str) -> Fields:
    return require_object(message.get(key) or {}, f"`{key}`")


def _agent(message: Fields, extras: Fields) -> list[Piece]:
    valid = list_field(message, "tool_calls")
    calls = [_call(call) for call in (*valid, *list_field(message, "invalid_tool_calls"))]
    for chunk in map(_call, list_field(message, "tool_call_chunks")):
        parsed = next((call for call in calls if call.id == chunk.id), None)
        if parsed is None:
            calls.append(chunk)
        elif read_arguments(chunk.payload)[1]:
            # LangChain closes the brackets of streamed arguments that were cut off.
            parsed.payload = chunk.payload
    # The provider's own fields repeat the calls, and count only where LangChain has parsed none.
    calls = calls or [chat.tool_call(call) for call in list_field(extras, "tool_calls")]
    if not calls and extras.get("function_call"):
        calls = [base.call_piece(_object_field(extras, "function_call"), "", "arguments")]
    blocks = [*_blocks(message.get("content")), *_blocks(extras.get("tool_outputs"))]
    texts, others = _content([block for block in blocks if not _repeats_a_call(block, calls)], "assistant")
    count = CallCount(len(valid), _object_field(message, "response_metadata").get(base.CALL_COUNT_KEY))
    return [AgentText("".join([*texts, text_field(extras, "refusal")]), continues=False), count, *calls, *others]


def _call(value: Any) -> Call:
    call = require_object(value, "a tool call")
    if call.get("function") or call.get("custom"):
        return chat.tool_call(call)
    # A call that could not be parsed may have no name. No policy knows this one, so it is not taken for a read.
    return base.call_piece({**call, "name": call.get("name") or "?"}, id_field(call, "id"), "args")


def _blocks(content: Any) -> Iterator[Fields]:
    """The blocks of a content, each with a type. They may be LangChain's own, or those of any provider."""
    for given in content if isinstance(content, (list, tuple)) else [content] if content else []:
        block = {"type": "text", "text": given} if isinstance(given, str) else require_object(given, "a block")
        if block.get("type") == "non_standard":
            block = require_object(block.get("value"), "a block's `value`")
        # Bedrock's blocks are named by their one key.
        yield block if text_field(block, "type") else {**block, "type": str(next(iter(block), "text"))}


def _repeats_a_call(block: Fields, calls: list[Call]) -> bool:
    if block["type"] != "tool_use" and not block["type"].endswith(("_call", "_call_chunk")):
        return False
    block_id = id_field(block, "call_id", "id")
    return any(call.id == block_id if block_id else call.name == block.get("name") for call in calls)


def _content(blocks: list[Fields], role: str) -> tuple[list[str], list[Piece]]:
    pieces: list[Piece] = []
    rest = []
    for block in blocks:
        kind = block["type"]
        if kind == "compaction":
            pieces.append(Compaction(keeps_history=True))
        elif role == "assistant" and kind in _CALL_BLOCKS:
            pieces.append(_call(block))
        elif kind == "mcp_approval_response" or (role == "assistant" and kind in responses.AGENTS_ITEMS):
            pieces += responses.read(block)
        elif kind not in _PROVIDERS_OWN:
            rest.append(block)
    texts, others = anthropic.read_blocks(rest, role)
    return texts, [*pieces, *others]


def _result(message: Fields) -> Result:
    content = message.get("content")
    result = base.result_with_status(message, id_field(message, "tool_call_id"), content)
    if isinstance(content, (list, tuple)):
        result.source = content
        result.payload = [_result_part(block) for block in content if _type_of(block) not in _MEDIA]
    if result.flagged and _MCP_UNANSWERED.match(_opening_text(result.payload)):
        base.set_outcome(result, "unknown")
    structured = (fields_of(message.get("artifact")) or {}).get("structured_content")
    if structured is not None:
        result.payload, result.source = {"structuredContent": structured}, structured
    base.set_outcome(result, _object_field(message, "response_metadata").get(base.CALL_OUTCOME_KEY))
    return result


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _result_part(block: Any) -> Any:
    """A text block without LangChain's own fields, which would make it look like a record."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    return {"type": "text", "text": block["text"]} if _type_of(block) == "text" and "text" in block else block


def _opening_text(content: Any) -> str:
    if isinstance(content, list) and content and _type_of(content[0]) == "text":
        content = content[0].get("text")
    return content if isinstance(content, str) else ""


def reply(proposal: Any, text: str) -> Any:
    return _message_like(proposal, "ai", text)


def add_feedback(last: Any, text: str) -> list[Any]:
    return [last, _message_like(last, "human", text)]


def _message_like(example: Any, kind: str, text: str) -> Any:
    if not isinstance(example, dict) and (module := sys.modules.get("langchain_core.messages")):
        # The caller holds one of its objects, so the module is loaded.
        return getattr(module, _CLASSES[kind])(content=text)
    given, fields = require_object(example, "a message"), {"type": kind, "content": text}
    if given["type"] == "constructor":
        path = ["langchain", "schema", "messages", _CLASSES[kind]]
        return {"lc": 1, "type": "constructor", "id": path, "kwargs": fields}
    return fields if "content" in given else {"type": kind, "data": fields}


def tools(entry: Any) -> list[Fields] | None:
    """A tool's schema as the model is given it, which leaves out the arguments that LangChain injects."""
    if not hasattr(type(entry), "tool_call_schema"):
        return None
    if entry.args_schema is None and any(cls.__name__ == "Tool" for cls in type(entry).__mro__):
        schema: Any = _ONE_TEXT
    elif not isinstance(schema := entry.tool_call_schema, dict):
        schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema.schema()
    return [{"name": entry.name, "description": entry.description, "parameters": schema}]


FORMAT = base.Format("LangChain", recognises, read, reply, add_feedback, tools)
