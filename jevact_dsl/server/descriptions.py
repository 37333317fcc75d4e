"""What the OpenAPI document says of each route: its models, an example and its errors."""

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from jevact_dsl.judge import systemone
from jevact_dsl.providers.api import CONVERSATION_HEADER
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
    api_models.Approval,
    api_models.Denial,
    api_models.HoldsReply,
    api_models.ForgetReply,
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
_CONVERSATION_HEADER = {
    "name": CONVERSATION_HEADER,
    "in": "header",
    "description": "The conversation's id, under which the store remembers its turns and holds.",
    "schema": {"type": "string"},
}
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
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
_APPROVERS_ERRORS = {
    403: "The request lacks the approver's key, or the server has none.",
    404: "The server has no store, or the store no such hold.",
    503: "The store cannot be used.",
}
_DECIDING_ERRORS = _APPROVERS_ERRORS | {409: "The hold has expired, or was decided before."}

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


def _without_a_body(reply: type[BaseModel], errors: dict[int, str], *parameters: Json) -> Json:
    failures = {
        str(status): {"description": meaning, "content": _content(api_models.ErrorReply)}
        for status, meaning in (_ERRORS | errors).items()
    }
    return {"parameters": list(parameters), "responses": {"200": {"content": _content(reply)}, **failures}}


def _operation(
    request: type[BaseModel], reply: type[BaseModel], example: Json, errors: dict[int, str], *parameters: Json
) -> Json:
    is_required = any(field.is_required() for field in request.model_fields.values())
    body = {"required": is_required, "content": _content(request, example=example)}
    return {**_without_a_body(reply, errors, *parameters), "requestBody": body}


def _in_the_query(model: type[BaseModel]) -> list[Json]:
    fields = model.model_json_schema()["properties"]
    return [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]


def _gated(request: type[BaseModel], example: Json) -> Json:
    return _operation(request, api_models.ProxyReply, example, _UPSTREAM_ERRORS, _CONTEXT_HEADER, _CONVERSATION_HEADER)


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
    {403: "The request has `approved`, and lacks the approver's key."},
    _CONTEXT_HEADER,
    _CONVERSATION_HEADER,
)
LIST_HOLDS = _without_a_body(api_models.HoldsReply, _APPROVERS_ERRORS, *_in_the_query(api_models.HoldsQuery))
SHOW_HOLD = _without_a_body(api_models.HoldReply, _APPROVERS_ERRORS, _ID)
APPROVE = _operation(api_models.Approval, api_models.HoldReply, {"by": "Ann"}, _DECIDING_ERRORS, _ID)
DENY = _operation(
    api_models.Denial, api_models.HoldReply, {"by": "Ann", "reason": "Offer a voucher."}, _DECIDING_ERRORS, _ID
)
FORGET = _without_a_body(api_models.ForgetReply, _APPROVERS_ERRORS, _ID)
SYSTEMONE = _operation(
    systemone.RequestBody,
    api_models.SystemOneReply,
    {"state": "User: Yes, go ahead.", "questions": {"agreed": {"type": "noul", "instructions": "Did the user agree?"}}},
    {501: "The server's engine answers no questions.", 502: "The judge failed."},
)
