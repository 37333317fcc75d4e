"""Gemini's `contents` and function declarations, as the SDK's objects, in its snake_case or in REST's camelCase."""

from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from jevact_dsl import limits
from jevact_dsl.conversation.fields import Fields, fields_of, id_field, list_field, quoted, require_object, text_field
from jevact_dsl.conversation.formats import base
from jevact_dsl.conversation.formats.base import AgentText, Call, NotUnderstood, Piece, Result
from jevact_dsl.conversation.formats.content import refuse_if_call_like, spoken_pieces
from jevact_dsl.errors import InputError

_ROLES = {"": "user", "user": "user", "model": "assistant", "system": "system", "function": "system", "tool": "system"}
_PROVIDERS_OWN = ("executable_code", "code_execution_result", "tool_call", "tool_response")
# The fields of a `Tool` that stand for tools which the provider runs or names.
_PROVIDERS_TOOLS = {
    *("google_search", "google_search_retrieval", "google_maps", "enterprise_web_search", "url_context", "retrieval"),
    *("file_search", "code_execution", "computer_use", "mcp_servers", "parallel_ai_search", "exa_ai_search"),
}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def recognises(message: Fields) -> bool:
    return ("parts" in message or message.get("role") == "model") and "content" not in message


def _set_fields(value: Any, what: str) -> dict[str, Any]:
    """The fields that are not null, by their snake_case names."""
    given = {key: item for key, item in require_object(value, what).items() if item is not None}
    fields = {_snake_case(str(key)): item for key, item in given.items()}
    if len(fields) < len(given):
        raise InputError(f"{what} has a field in both snake_case and camelCase")
    return fields


def _snake_case(key: str) -> str:
    return key if key.islower() else to_snake(key)


def read(given: Fields) -> list[Piece]:
    name = text_field(given, "role")
    role = _ROLES.get(name)
    if role is None:
        raise NotUnderstood(f"a message with 'parts' has the unknown role {quoted(name)}")
    refuse_if_call_like("content", given, role)
    texts: list[str] = []
    pieces: list[Piece] = []
    for value in list_field(given, "parts"):
        part = _set_fields({"text": value} if isinstance(value, str) else value, "a part")
        if "type" in part or "part_kind" in part:
            raise NotUnderstood("its `parts` have a type, as Gemini's do not, and may hide a tool call")
        if role == "assistant" and "function_call" in part:
            pieces.append(_call(part.pop("function_call")))
        elif role != "assistant" and "function_response" in part:
            pieces.append(_result(part.pop("function_response")))
        for key in part.keys() - _PROVIDERS_OWN:
            refuse_if_call_like(key, {key: True}, role)
        if not part.get("thought"):
            texts.append(text_field(part, "text") or ("" if role == "assistant" else _placeholder(part)))
    if role == "assistant":
        # A chat's history keeps each chunk of a streamed reply as a content of its own.
        return [AgentText("".join(texts), continues=True), *pieces]
    return spoken_pieces(role, texts, pieces)


def _placeholder(part: Fields) -> str:
    attachment = part.get("inline_data") or part.get("file_data")
    if attachment is None:
        return ""
    medium = text_field(_set_fields(attachment, "an attachment"), "mime_type").partition("/")[0]
    return f"[{medium}]" if medium in ("image", "audio", "video") else "[file]"


def _call(value: Any) -> Call:
    call = _set_fields(value, "a function call")
    if call.get("partial_args") or call.get("will_continue"):
        raise InputError("a function call is only a piece of a stream; join its arguments into `args`")
    return base.call_piece(call, id_field(call, "id"), "args")


def _result(value: Any) -> Result:
    given = _set_fields(value, "a function response")
    response = given.get("response", {})
    result = Result(id_field(given, "id"), response, name=text_field(given, "name"), needs_its_name=True)
    result.running = bool(given.get("will_continue"))
    fields = fields_of(response) or {}
    # The API documents `output` and `error`, and the SDK's automatic calling writes `result` and `error`.
    if fields and fields.keys() <= {"output", "result", "error"}:
        values = [fields[key] for key in ("output", "result") if key in fields]
        if fields.get("error"):
            result.flagged = True
        elif len(values) == 1:
            result.payload = "null" if values[0] is None else values[0]
        elif fields.get("error") == "":
            # The SDK writes an exception's text, and a `TimeoutError` has none.
            result.timed_out = True
    return result


def reply(proposal: Any, text: str) -> Any:
    return _content_like(proposal, "model", text)


def add_feedback(last: Any, text: str) -> list[Any]:
    return [last, _content_like(last, "user", text)]


def _content_like(example: Any, role: str, text: str) -> Any:
    content = {"role": role, "parts": [{"text": text}]}
    # The SDK's `UserContent` and `ModelContent` each have a fixed role, so their base class is used.
    classes = [cls for cls in type(example).__mro__ if "parts" in getattr(cls, "model_fields", ())]
    return classes[-1](**content) if classes else content


def tools(entry: Any) -> list[Fields] | None:
    given = require_object(entry, "a tool")
    fields = {_snake_case(str(key)): value for key, value in given.items() if value is not None}
    if "function_declarations" in fields or (fields and fields.keys() <= _PROVIDERS_TOOLS):
        return [_declaration(declared) for declared in list_field(fields, "function_declarations")]
    kind = (fields_of(fields.get("parameters")) or {}).get("type")
    is_declaration = (kind == "OBJECT" and "type" not in given) or "parametersJsonSchema" in given
    return [_declaration(entry)] if is_declaration else None


def _declaration(value: Any) -> Fields:
    fields = _set_fields(value, "a function declaration")
    if "parameters" in fields:
        fields["parameters"] = _json_schema(fields["parameters"], 0)
    return fields


def _json_schema(given: Any, depth: int) -> Any:
    """Gemini's `Schema` with JSON Schema's keywords. Types in capitals and `nullable` are read for every format."""
    if isinstance(given, (list, tuple)) and depth <= limits.NESTING:
        return [_json_schema(item, depth + 1) for item in given]
    fields = fields_of(given)
    if fields is None or depth > limits.NESTING:
        return given
    schema = {}
    for name, value in require_object(fields, "a schema").items():
        key = {"ref": "$ref", "defs": "$defs"}.get(name) or (to_camel(name) if "_" in str(name) else name)
        if value is None or (key == "type" and value == "TYPE_UNSPECIFIED"):
            continue
        if key in ("items", "anyOf", "additionalProperties"):
            value = _json_schema(value, depth + 1)
        elif key in ("properties", "$defs") and isinstance(value, dict):
            value = {inner: _json_schema(item, depth + 1) for inner, item in value.items()}
        elif key == "$ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/", 1)
        elif key in _COUNTS:
            value = _number(value)
        elif key == "enum" and fields.get("type") in ("INTEGER", "NUMBER") and isinstance(value, list):
            value = list(map(_number, value))
        schema[key] = value
    return schema


def _number(value: Any) -> Any:
    """Gemini writes counts, and the options of a numeric enum, as text."""
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return int(number) if isinstance(number, float) and number.is_integer() else number


def request(body: Fields) -> list[Any] | None:
    """A request's `contents`, then the reply of a logged exchange."""
    contents = body.get("contents")
    if contents is None:
        return None
    if body.get("messages") is not None or body.get("input") is not None:
        raise InputError("it has both `contents` and `messages` or `input`")
    given = contents if isinstance(contents, (list, tuple)) else [contents]
    messages = [{"role": "user", "parts": [item]} if isinstance(item, str) else item for item in given]
    candidates = list_field(body, "candidates")
    if len(candidates) > 1:
        raise InputError("the reply has several `candidates`; check one at a time")
    return messages + [require_object(candidate, "a candidate").get("content") for candidate in candidates]


FORMAT = base.Format("Gemini", recognises, read, reply, add_feedback, tools, request, tools_under="config")
