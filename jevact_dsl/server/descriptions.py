"""What the OpenAPI document says of each route: its models, an example and its errors."""

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from jevact_dsl.judge import systemone
from jevact_dsl.providers.wire import Json
from jevact_dsl.server import api_models

_SCHEMAS = "#/components/schemas/{model}"
_MODELS = (
    api_models.ChatCompletionsRequest,
    api_models.ResponsesRequest,
    api_models.MessagesRequest,
    api_models.ProxyReply,
    api_models.CheckRequest,
    api_models.CheckReply,
    systemone.RequestBody,
    api_models.SystemOneReply,
    api_models.ErrorReply,
)
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-Jevact-Key"},
}
_CONTEXT_HEADER = {
    "name": "X-Jevact-Context",
    "in": "header",
    "description": "The policy's `context`, as a JSON object.",
    "schema": {"type": "string"},
}
_ERRORS = {
    400: "The request cannot be read.",
    401: "The server has a key, and the request lacks it.",
    413: "The request is too large.",
    429: "The server is full; see `retry-after`.",
}
_UPSTREAM_ERRORS = {
    502: "The upstream cannot be reached, or its reply cannot be checked.",
    504: "The upstream took too long.",
}

# The examples use a write of the bundled airline policy, which blocks it until the reservation has been looked up.
_TOOL = {
    "name": "cancel_reservation",
    "parameters": {"type": "object", "properties": {"reservation_id": {"type": "string"}}},
}
_USER = {"role": "user", "content": "Please cancel reservation RES001."}
_CALL = {"name": "cancel_reservation", "arguments": '{"reservation_id": "RES001"}'}
_PROPOSAL = {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": _CALL}]}
_CHAT_TOOLS = [{"type": "function", "function": _TOOL}]


def add_components(document: Json) -> None:
    """Adds the schemas that the routes refer to, and the ways of sending the server's key."""
    _, schemas = models_json_schema([(model, "validation") for model in _MODELS], ref_template=_SCHEMAS)
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(schemas["$defs"])
    components["securitySchemes"] = _KEYS
    document["security"] = [{}, *({name: []} for name in _KEYS)]


def _content(model: type[BaseModel], **more: Json) -> Json:
    return {"application/json": {"schema": {"$ref": _SCHEMAS.format(model=model.__name__)}, **more}}


def _operation(
    request: type[BaseModel], reply: type[BaseModel], example: Json, errors: dict[int, str], *parameters: Json
) -> Json:
    failures = {
        str(status): {"description": meaning, "content": _content(api_models.ErrorReply)}
        for status, meaning in (_ERRORS | errors).items()
    }
    return {
        "parameters": list(parameters),
        "requestBody": {"required": True, "content": _content(request, example=example)},
        "responses": {"200": {"content": _content(reply)}, **failures},
    }


def _gated(request: type[BaseModel], example: Json) -> Json:
    return _operation(request, api_models.ProxyReply, example, _UPSTREAM_ERRORS, _CONTEXT_HEADER)


CHAT = _gated(api_models.ChatCompletionsRequest, {"model": "gpt-4.1", "messages": [_USER], "tools": _CHAT_TOOLS})
RESPONSES = _gated(
    api_models.ResponsesRequest, {"model": "gpt-4.1", "input": [_USER], "tools": [{"type": "function", **_TOOL}]}
)
MESSAGES = _gated(
    api_models.MessagesRequest,
    {
        "model": "claude-sonnet-4-5",
        "max_tokens": 1024,
        "messages": [_USER],
        "tools": [{"name": _TOOL["name"], "input_schema": _TOOL["parameters"]}],
    },
)
CHECK = _operation(
    api_models.CheckRequest,
    api_models.CheckReply,
    {"messages": [_USER, _PROPOSAL], "tools": _CHAT_TOOLS},
    {},
    _CONTEXT_HEADER,
)
SYSTEMONE = _operation(
    systemone.RequestBody,
    api_models.SystemOneReply,
    {"state": "User: Yes, go ahead.", "questions": {"agreed": {"type": "noul", "instructions": "Did the user agree?"}}},
    {501: "The server's engine answers no questions.", 502: "The judge failed."},
)
