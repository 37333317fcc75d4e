"""One message of any supported format, taken apart into pieces."""

import re
from typing import Any

from jevact_dsl.conversation.content import FORMATS, agent_content, spoken_content
from jevact_dsl.conversation.fields import Fields, fields_of, id_field, quoted, require_list, require_object, text_field
from jevact_dsl.conversation.items import custom_call, function_call, item_pieces
from jevact_dsl.conversation.model import FEEDBACK_HEADER
from jevact_dsl.conversation.pieces import AgentText, Call, Piece, Speech, result_piece
from jevact_dsl.conversation.summaries import holds_summary, opens_as_summary
from jevact_dsl.errors import InputError

_CALL_KEYS = ("tool_calls", "function_call")
_KNOWN_KEYS = {"role", "content", "tool_call_id", "call_id", *_CALL_KEYS}
_WHOLE_REPLIES = {"chat.completion": "choices[0].message", "response": "output"}
_FOREIGN_CONTENT_KEYS = ("parts", "contents", "text", "message", "output", "result")
_FOREIGN_CALL_KEY = re.compile(r"(tool|function).?(calls?|uses?|invocations?)$|^(function|parts|arguments)$", re.I)


def message_pieces(message: Any) -> list[Piece]:
    if isinstance(message, list | tuple):
        # `history.append(step.message)` leaves the items of a Responses proposal in a list of their own.
        return [piece for item in message for piece in _object_pieces(item)]
    return _object_pieces(message)


def _object_pieces(value: Any) -> list[Piece]:
    message = require_object(value, "a message")
    kind = text_field(message, "type")
    role = text_field(message, "role")
    if not role and (inner := _WHOLE_REPLIES.get(text_field(message, "object"))):
        raise InputError(f"it is the API's whole reply; give its `{inner}`")
    if kind in ("", "message") and not message.keys() <= _KNOWN_KEYS:
        _refuse_foreign_keys(message, role)
    if role == "assistant" and kind in ("", "message"):
        return _assistant(message, continues=bool(kind))
    if message.get("tool_calls") or message.get("function_call"):
        return _users_own_calls(message, role)
    if kind not in ("", "message"):
        return _item(message, kind, role)
    if role in ("tool", "function"):
        return _tool(message)
    if role in ("user", "system", "developer"):
        return _speech(message, role)
    raise InputError(f"the role {quoted(role)} is unknown; {FORMATS}" if role else f"it has no `role`; {FORMATS}")


def _item(item: Fields, kind: str, role: str) -> list[Piece]:
    if role and item.get("content"):
        raise InputError(f"a message with a `role` has the type {quoted(kind)}, not 'message'; {FORMATS}")
    return item_pieces(kind, item)


def _refuse_foreign_keys(message: Fields, role: str) -> None:
    """Another format's message would otherwise be read as one that says nothing and calls nothing."""
    keys = [] if message.get("content") else [key for key in _FOREIGN_CONTENT_KEYS if message.get(key)]
    if role == "assistant":
        keys += [key for key, value in message.items() if _is_foreign_call_key(key) and value]
        if not any(map(message.get, _CALL_KEYS)):
            wrapped = fields_of(message.get("additional_kwargs")) or {}
            keys += [f"additional_kwargs.{key}" for key in _CALL_KEYS if wrapped.get(key)]
    if keys:
        raise InputError(f"the field {quoted(min(keys))} is from another format and may hide a tool call; {FORMATS}")


def _is_foreign_call_key(key: Any) -> bool:
    return isinstance(key, str) and key not in _KNOWN_KEYS and _FOREIGN_CALL_KEY.search(key) is not None


def _assistant(message: Fields, continues: bool) -> list[Piece]:
    texts, actions = agent_content(message.get("content"))
    texts.append(text_field(message, "refusal"))
    if audio := fields_of(message.get("audio") or {}):
        texts.append(text_field(audio, "transcript"))
    if calls := message.get("tool_calls"):
        actions += map(_tool_call, require_list(calls, "`tool_calls`"))
    if legacy := message.get("function_call"):
        actions.append(function_call(require_object(legacy, "`function_call`"), ""))
    return [AgentText(_joined(texts), continues), *actions]


def _tool_call(value: Any) -> Call:
    call = require_object(value, "a tool call")
    call_id = id_field(call, "id")
    kind = text_field(call, "type")
    if kind not in ("", "function", "custom"):
        raise InputError(f"the tool call type {quoted(kind)} is unknown; {FORMATS}")
    function, custom = call.get("function"), call.get("custom")
    if function and custom:
        raise InputError("a tool call has both `function` and `custom`")
    if custom:
        return custom_call(require_object(custom, "`custom`"), call_id)
    if not function:
        return function_call(call, call_id)
    inner = function_call(require_object(function, "`function`"), call_id)
    if call.get("arguments") or call.get("name") not in (None, inner.name):
        raise InputError("a tool call has another `name` or `arguments` beside `function`")
    return inner


def _users_own_calls(message: Fields, role: str) -> list[Piece]:
    """In tau2 the user has tools too. The agent sees neither their calls nor their results."""
    if role == "user" and not message.get("function_call"):
        calls = require_list(message["tool_calls"], "`tool_calls`")
        if all(require_object(call, "a tool call").get("requestor") == "user" for call in calls):
            return []
    raise InputError(f"it has tool calls, but its role is {quoted(role)}, not 'assistant'; {FORMATS}")


def _tool(message: Fields) -> list[Piece]:
    several = message.get("tool_messages")
    if several is None:
        results = [message]
    else:
        results = [require_object(result, "a tool message") for result in require_list(several, "`tool_messages`")]
    return [_result(result) for result in results if result.get("requestor") != "user"]


def _result(message: Fields) -> Piece:
    structured = message.get("structuredContent")
    content = message.get("content") if structured is None else structured
    piece = result_piece(message, id_field(message, "tool_call_id", "call_id", "id"), content)
    piece.structured = structured is not None
    return piece


def _speech(message: Fields, role: str) -> list[Piece]:
    texts, results = spoken_content(message.get("content"), role)
    pieces: list[Piece] = [*results]
    # Anthropic lets feedback follow the user's own words in one message.
    split = next((at for at, text in enumerate(texts) if text.lstrip().startswith(FEEDBACK_HEADER)), len(texts))
    words, feedback = _joined(texts[:split]), _joined(texts[split:])
    if opens_as_summary(words) or (role != "user" and holds_summary(words)):
        # A model wrote it, so it is not the user speaking.
        pieces.append(Speech("system", words, is_summary=True))
    elif words.strip() or not (results or feedback):
        pieces.append(Speech("user" if role == "user" else "system", words))
    if feedback:
        pieces.append(Speech("system", feedback.lstrip()))
    return pieces


def _joined(texts: list[str]) -> str:
    return "\n".join(filter(None, texts))
