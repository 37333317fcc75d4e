"""OpenAI's Chat Completions, and the variants of it in tau-bench and tau2.

Other formats whose messages have a `role` and a `content` use `read` with their own way to read the content.
"""

import re
from collections.abc import Callable
from typing import Any

from jevact_dsl.conversation.fields import (
    Fields,
    fields_of,
    id_field,
    is_pydantic,
    quoted,
    require_list,
    require_object,
    text_field,
)
from jevact_dsl.conversation.formats.base import AgentText, Call, Format, NotUnderstood, Piece, call_piece, result_piece
from jevact_dsl.conversation.formats.content import joined, read_content, spoken_pieces
from jevact_dsl.errors import InputError

ContentReader = Callable[[Any, str], tuple[list[str], list[Piece]]]

_TEXT_OR_NULL = (str, type(None))
_CALL_KEYS = ("tool_calls", "function_call")
_KNOWN_KEYS = {"role", "content", "tool_call_id", "call_id", *_CALL_KEYS}
# A whole reply's `object`, or one of its keys -> where its message is.
_WHOLE_REPLIES = {"chat.completion": "choices[0].message", "response": "output"}
_WHOLE_REPLIES |= {"candidates": "candidates[0].content", "stopReason": "output.message"}
_FOREIGN_CONTENT_KEYS = ("parts", "contents", "text", "message", "output", "result")
_FOREIGN_CALL_KEY = re.compile(r"(tool|function).?(calls?|uses?|invocations?)$|^(function|parts|arguments)$", re.I)


def is_plain(message: Fields) -> bool:
    """Whether the message has only Chat's own fields, and no parts."""
    if "content" not in message and "tool_calls" not in message:
        return False
    return message.keys() <= _KNOWN_KEYS and isinstance(message.get("content"), _TEXT_OR_NULL)


def read(message: Fields, content_reader: ContentReader = read_content) -> list[Piece]:
    role = text_field(message, "role")
    if not role and (inner := _message_of_a_whole_reply(message)):
        raise InputError(f"it is the API's whole reply; give its `{inner}`")
    if not message.keys() <= _KNOWN_KEYS:
        _refuse_foreign_keys(message, role)
    if role == "assistant":
        return _assistant(message, *content_reader(message.get("content"), role))
    if message.get("tool_calls") or message.get("function_call"):
        return _users_own_calls(message, role)
    if role in ("tool", "function"):
        return _tool(message)
    if role in ("user", "system", "developer"):
        return spoken_pieces(role, *content_reader(message.get("content"), role))
    raise NotUnderstood(f"the role {quoted(role)} is unknown" if role else "it has no `role`")


def _message_of_a_whole_reply(reply: Fields) -> str | None:
    inner = (path for key, path in _WHOLE_REPLIES.items() if key in reply or key == reply.get("object"))
    return next(inner, None)


def _refuse_foreign_keys(message: Fields, role: str) -> None:
    """Another format's message would otherwise be read as one that says nothing and calls nothing."""
    keys = [] if message.get("content") else [key for key in _FOREIGN_CONTENT_KEYS if message.get(key)]
    if role == "assistant":
        keys += [key for key, value in message.items() if _is_foreign_call_key(key) and value]
        if not any(map(message.get, _CALL_KEYS)):
            wrapped = fields_of(message.get("additional_kwargs")) or {}
            keys += [f"additional_kwargs.{key}" for key in _CALL_KEYS if wrapped.get(key)]
    if keys:
        raise NotUnderstood(f"the field {quoted(min(keys))} is from another format and may hide a tool call")


def _is_foreign_call_key(key: Any) -> bool:
    return isinstance(key, str) and key not in _KNOWN_KEYS and _FOREIGN_CALL_KEY.search(key) is not None


def _assistant(message: Fields, texts: list[str], actions: list[Piece]) -> list[Piece]:
    if "refusal" in message:
        texts.append(text_field(message, "refusal"))
    if "audio" in message and (audio := fields_of(message["audio"] or {})):
        texts.append(text_field(audio, "transcript"))
    if calls := message.get("tool_calls"):
        actions += map(tool_call, require_list(calls, "`tool_calls`"))
    if legacy := message.get("function_call"):
        actions.append(call_piece(require_object(legacy, "`function_call`"), "", "arguments"))
    return [AgentText(joined(texts), continues=bool(message.get("type"))), *actions]


def tool_call(value: Any) -> Call:
    call = require_object(value, "a tool call")
    call_id = id_field(call, "id")
    kind = text_field(call, "type")
    if kind not in ("", "function", "custom"):
        raise NotUnderstood(f"the tool call type {quoted(kind)} is unknown")
    function, custom = call.get("function"), call.get("custom")
    if function and custom:
        raise InputError("a tool call has both `function` and `custom`")
    if custom:
        return custom_call(require_object(custom, "`custom`"), call_id)
    if not function:
        return call_piece(call, call_id, "arguments")
    inner = call_piece(require_object(function, "`function`"), call_id, "arguments")
    if call.get("arguments") or call.get("name") not in (None, inner.name):
        raise InputError("a tool call has another `name` or `arguments` beside `function`")
    return inner


def custom_call(custom: Fields, call_id: str) -> Call:
    return Call(call_piece(custom, call_id, "input").name, call_id, text_field(custom, "input"), key="input")


def _users_own_calls(message: Fields, role: str) -> list[Piece]:
    """In tau2 the user has tools too. The agent sees neither their calls nor their results."""
    if role == "user" and not message.get("function_call"):
        calls = require_list(message["tool_calls"], "`tool_calls`")
        if all(require_object(call, "a tool call").get("requestor") == "user" for call in calls):
            return []
    raise NotUnderstood(f"it has tool calls, but its role is {quoted(role)}, not 'assistant'")


def _tool(message: Fields) -> list[Piece]:
    several = message.get("tool_messages")
    if several is None:
        return _result(message)
    results = [require_object(result, "a tool message") for result in require_list(several, "`tool_messages`")]
    return [piece for result in results for piece in _result(result)]


def _result(message: Fields) -> list[Piece]:
    if message.get("requestor") == "user":
        return []
    structured = message.get("structuredContent")
    content = message.get("content") if structured is None else structured
    piece = result_piece(message, id_field(message, "tool_call_id", "call_id", "id"), content)
    piece.structured = structured is not None
    return [piece]


def reply(proposal: Any, text: str) -> Any:
    message = {"role": "assistant", "content": text}
    return type(proposal)(**message) if is_pydantic(proposal) else message


FORMAT = Format("OpenAI Chat", lambda message: True, read, reply)
