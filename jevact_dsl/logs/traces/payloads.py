"""The inputs and outputs that spans hold: any provider's request or reply, or a tracing tool's version of one."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jevact_dsl.conversation import tool_entries
from jevact_dsl.conversation.fields import id_field, list_field, require_object, text_field
from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import AgentText, Piece, Result, call_piece, result_piece
from jevact_dsl.conversation.formats.content import joined, part_text, spoken_pieces
from jevact_dsl.errors import InputError
from jevact_dsl.files import parse_json
from jevact_dsl.logs.items import Item, items_from
from jevact_dsl.logs.traces.span import ModelCall, ToolRun, mark_failed

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_KNOWN_ROLES = ("user", "assistant", "system", "tool")
_REDACTED = "__REDACTED__"
_HISTORY_KEYS = ("messages", "input", "contents", "prompt", "prompts")
_SCHEMA_HOLDERS = {"function", "parameters", "input_schema", "inputSchema", "parameters_json_schema", "toolSpec"}
_SCHEMA_HOLDERS |= {"function_declarations", "functionDeclarations", "custom", "format", "tools"}
_PROVIDERS_OWN = ("reasoning", "thinking", "server_tool_call", "server_tool_call_response")


class NotRecorded(Exception):
    """The instrumentation left out what the messages said."""


def decoded(value: Any) -> Any:
    """Spans hold JSON as text, and plain text in the same place."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(InputError):
            return parse_json(value, "it")
    return value


def model_call(given: Any, replied: Any, system: Any = None, tools: Any = None) -> ModelCall | None:
    """None if the messages were not recorded."""
    request, reply = whole_json(given, "its input"), whole_json(replied, "its output")
    offered = [tools, *(tool_entries(body) for body in (request, reply) if isinstance(body, dict))]
    messages = _request_messages(request)
    # Langfuse's handler for LangChain lists each tool's definition as a tool's message.
    offered.append([message["content"] for message in messages if _is_definition(message)])
    try:
        history = _items([message for message in messages if not _is_definition(message)], "user")
        answer = _items(_reply_messages(reply), "assistant")
        prompt = [item.text for item in _items(_instructions(system, request, reply), "system")]
    except NotRecorded:
        return None
    while history and history[0].role == "system" and not history[0].is_feedback:
        prompt.append(history.pop(0).text)
    if not history and not prompt:
        return None
    # The gate judges a retry without its feedback. An application that keeps the blocked message keeps both.
    kept = [item for at, item in enumerate(history) if not item.is_feedback or _awaits_results(history[at - 1])]
    definitions = next(filter(None, map(_definitions, offered)), [])
    is_retry = bool(history) and history[-1].is_feedback
    return ModelCall(joined(list(dict.fromkeys(prompt))), kept, answer, definitions, is_retry)


def _awaits_results(item: Item) -> bool:
    return bool(item.calls) and not item.results


def whole_json(value: Any, what: str) -> Any:
    """A limit on the length of attributes cuts JSON off. Read as text, it would hide its calls."""
    if isinstance(value, str) and "".join(value[:40].split()).startswith(('[{"', '[[{"', '{"')):
        return parse_json(value, what)
    return decoded(value)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        # LangChain takes a batch of conversations, and gives a batch of replies.
        return value[0] if len(value) == 1 and isinstance(value[0], list) else value
    return [] if value in (None, "", {}) else [value]


def _request_messages(request: Any) -> list[Any]:
    if isinstance(request, dict) and "role" not in request:
        request = next((request[key] for key in _HISTORY_KEYS if request.get(key)), request)
    return _listed(request)


def _instructions(system: Any, *bodies: Any) -> list[Any]:
    """The system prompt of the APIs that keep it apart from the messages."""
    for body in bodies:
        if isinstance(body, dict):
            config = body["config"] if isinstance(body.get("config"), dict) else {}
            system = system or body.get("instructions") or body.get("system") or config.get("system_instruction")
    parts = _listed(decoded(system))
    texts = [part.get("text", part.get("content")) if isinstance(part, dict) else part for part in parts]
    return [text for text in texts if isinstance(text, str)]


def _reply_messages(reply: Any) -> list[Any]:
    """Of several choices, the first."""
    if not isinstance(reply, dict) or "role" in reply:
        return _listed(reply)
    for key, inner in (("choices", "message"), ("generations", "message"), ("candidates", "content")):
        if key in reply:
            choices = [require_object(choice, "a choice") for choice in _listed(reply[key])[:1]]
            return [choice.get(inner) or text_field(choice, "text") for choice in choices]
    for key in ("output", "message", "messages"):
        if isinstance(reply.get(key), list | dict):
            return _reply_messages(reply[key])
    if isinstance(reply.get("content"), dict):
        return [reply["content"]]
    if reply.keys() & {"content", "tool_calls"} and "type" not in reply:
        return [{"role": "assistant", **reply}]
    # Any other object is a structured answer, which calls nothing.
    return [reply] if reply.keys() & {"lc", "call_id", "toolName", "additional_kwargs", "data"} else []


def _is_definition(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool" or message.get("tool_call_id"):
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & _SCHEMA_HOLDERS)


def _definitions(listed: Any) -> list[Any]:
    """Those with a schema. Some instrumentation records only names, which would let any arguments pass."""
    entries = [decoded(entry) for entry in _listed(decoded(listed))]
    found = [entry for entry in entries if isinstance(entry, dict) and entry.keys() & _SCHEMA_HOLDERS]
    return [
        {**entry, "parameters": decoded(entry["parameters"])} if "parameters" in entry else entry for entry in found
    ]


def _items(messages: list[Any], speaker: str) -> list[Item]:
    return items_from(piece for message in messages for piece in _pieces(message, speaker))


def _pieces(message: Any, speaker: str) -> list[Piece]:
    """`speaker` is the role of a message that is only text."""
    if isinstance(message, str):
        message = {"role": speaker, "content": message}
    if not isinstance(message, dict):
        return message_pieces(message)
    if _REDACTED in (message.get("content"), message.get("role")):
        raise NotRecorded
    if "toolName" in message:
        return _part_pieces("assistant", [{**message, "type": "tool-call"}])
    given = text_field(message, "role")
    role = _ROLES.get(given, given)
    parts = message.get("parts")
    if isinstance(parts, list) and "content" not in message and all(map(_is_typed, parts)) and role:
        return _part_pieces(role, parts)
    if "parts" in message or not role or "type" in message:
        return message_pieces(message)
    content = message.get("content")
    if isinstance(content, list) and any(isinstance(part, dict) and "toolName" in part for part in content):
        return _part_pieces(role, content)
    if role not in _KNOWN_ROLES:
        # Langfuse's handler for LangChain.js puts the tool's name in the place of the role.
        return [result_piece({**message, "name": given}, id_field(message, "tool_call_id"), content)]
    extras = require_object(message.get("additional_kwargs") or {}, "`additional_kwargs`")
    calls = list_field(message, "tool_calls")
    if role == "assistant" and (extras or any(isinstance(call, dict) and "args" in call for call in calls)):
        return message_pieces({"content": "", **_without(message, "role"), "type": "ai"})
    return message_pieces({**extras, **message, "role": role})


def _without(fields: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != key}


def _is_typed(part: Any) -> bool:
    return isinstance(part, dict) and "type" in part


def _part_pieces(role: str, parts: list[Any]) -> list[Piece]:
    """From the parts of OpenTelemetry's GenAI conventions, or of the Vercel AI SDK."""
    texts: list[str] = []
    others: list[Piece] = []
    for given in parts:
        part = require_object(given, "a part")
        kind = text_field(part, "type")
        if kind == "text":
            if not part.keys() & {"content", "text"}:
                raise NotRecorded
            texts.append(text_field(part, "content") or text_field(part, "text"))
        elif kind == "tool_call":
            others.append(call_piece(part, id_field(part, "id"), "arguments"))
        elif kind == "tool_call_response":
            others.append(result_piece(part, id_field(part, "id"), part.get("response", part.get("result"))))
        elif kind == "tool-call":
            key = "input" if "input" in part else "args"
            others.append(call_piece(part, id_field(part, "toolCallId"), key, "toolName"))
        elif kind == "tool-result":
            others.append(_vercel_result(dict(part)))
        elif kind not in _PROVIDERS_OWN:
            texts.append(part_text(kind, part, role))
    if role == "assistant":
        return [AgentText(joined(texts), continues=False), *others]
    if role == "tool" and not others:
        return [Result("", joined(texts))]
    return spoken_pieces(role, texts, others)


def _vercel_result(part: dict[str, Any]) -> Result:
    output = part.get("output", part.get("result"))
    result = result_piece(part, id_field(part, "toolCallId"), output)
    if isinstance(output, dict) and output.keys() == {"type", "value"}:
        result.payload, result.flagged = output["value"], str(output["type"]).startswith("error")
    return result


def tool_run(name: str, call_id: str, given: Any, returned: Any, error: str | None) -> ToolRun:
    """`error` is None if the span did not fail."""
    arguments = decoded(given)
    if isinstance(arguments, dict) and "input_str" in arguments:
        arguments = arguments.get("inputs")  # OpenLLMetry records all that LangChain's callback is given.
    if isinstance(arguments, dict) and arguments.keys() == {"args", "kwargs"}:
        # As Langfuse's `observe` records a function's. Those that were passed by position have no names.
        arguments = None if arguments["args"] else arguments["kwargs"]
    result = next(_tool_messages(decoded(returned)), None) or Result("", returned)
    result.id, result.source = call_id or result.id, None
    if error is not None:
        mark_failed(result, error)
    return ToolRun(name, arguments if isinstance(arguments, dict) else None, result)


def _tool_messages(output: Any) -> Iterator[Result]:
    """LangChain's tools return a whole message."""
    if not isinstance(output, dict):
        return
    if "output" in output and output.keys() <= {"output", "kwargs"}:
        yield from _tool_messages(output["output"])
    elif output.get("type") in ("tool", "constructor") and output.keys() & {"tool_call_id", "data", "kwargs"}:
        with suppress(InputError):
            yield from (piece for piece in message_pieces(output) if isinstance(piece, Result))
