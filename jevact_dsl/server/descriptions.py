"""What the OpenAPI document says of each route. The routes read their bodies themselves, to keep unknown fields."""

from jevact_dsl.server.wire import Json

_OBJECTS = {"type": "array", "items": {"type": "object"}}
_NAMES = {"type": "array", "items": {"type": "string"}}
_TOOLS = {**_OBJECTS, "description": "Tool definitions. The gate reads them only if its policy has no tools file."}
_HELLO = {"role": "user", "content": "Please cancel my booking."}
_CONTEXT_HEADER = {
    "name": "X-Jevact-Context",
    "in": "header",
    "description": "The policy's `context`, as a JSON object.",
    "schema": {"type": "string"},
}
_ERRORS = {
    "400": "The request cannot be read.",
    "401": "The server has a key, and the request lacks it.",
    "413": "The request is too large.",
    "429": "The server is full; see `retry-after`.",
}
_VIOLATIONS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {
            "rule": {"type": "string"},
            "tool": {"type": ["string", "null"]},
            "call": {"type": ["integer", "null"]},
            "by": {"enum": ["code", "judge", "gate"]},
            "message": {"type": "string"},
        },
    },
}

_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-Jevact-Key"},
}


def describe_keys(document: Json) -> None:
    document.setdefault("components", {})["securitySchemes"] = _KEYS
    document["security"] = [{}, *({name: []} for name in _KEYS)]


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": properties}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _operation(request: Json, example: Json, reply: Json, *parameters: Json, **errors: str) -> Json:
    error = _json(_object("error", error=_object("message", message={"type": "string"}, code={})))
    meanings = _ERRORS | {name.removeprefix("http_"): meaning for name, meaning in errors.items()}
    return {
        "parameters": list(parameters),
        "requestBody": {"required": True, "content": _json({**request, "examples": [example]})},
        "responses": {"200": {"content": _json(reply)}}
        | {status: {"description": meaning, "content": error} for status, meaning in meanings.items()},
    }


CHAT = _operation(
    _object("messages", model={"type": "string"}, messages=_OBJECTS, tools=_TOOLS, stream={"type": "boolean"}),
    {"model": "gpt-4.1", "messages": [_HELLO]},
    _object(
        "choices",
        choices=_OBJECTS,
        jevact=_object(
            outcome={"enum": ["passed", "revised", "refused", "released"]},
            attempts={"type": "integer"},
            rules={**_NAMES, "description": "The rules that blocked an attempt."},
            unknown={**_NAMES, "description": "If any, the rules that passed only because a value is missing."},
            unasked={**_NAMES, "description": "If any, those that passed because the engine answers no such question."},
            earlier_usage={"type": "array", "description": "The `usage` of each attempt before the last."},
        ),
    ),
    _CONTEXT_HEADER,
    http_502="The upstream cannot be reached, or its reply cannot be checked.",
    http_504="The upstream took too long.",
)

CHECK = _operation(
    _object(
        "messages",
        messages={**_OBJECTS, "description": "The conversation, ending in the proposal."},
        now={"type": "string", "description": "The clock. The default is the server's."},
        context={"type": "object"},
        tools=_TOOLS,
        explain={"type": "boolean", "description": "Adds `explanation`: each rule's outcome and trace."},
    ),
    {"messages": [_HELLO, {"role": "assistant", "content": "Which one?"}]},
    _object(
        "verdict",
        "check",
        "violations",
        verdict={"enum": ["allow", "block"]},
        check={"enum": ["write", "handoff", "end_of_turn", "none"]},
        violations=_VIOLATIONS,
        unknown=_OBJECTS,
        answers={"type": "object"},
        facts={"type": "object"},
        feedback={"type": ["string", "null"], "description": "What to tell the model before it tries again."},
        usage={"type": "object"},
    ),
    _CONTEXT_HEADER,
)

SYSTEMONE = _operation(
    _object(
        "state",
        "questions",
        state={"description": "What the judge reads."},
        questions={
            "type": "object",
            "additionalProperties": _object(
                "type", type={"enum": ["noul", "choice", "score"]}, instructions={}, criteria={}
            ),
        },
    ),
    {"state": "User: Yes, go ahead.", "questions": {"agreed": {"type": "noul", "instructions": "Did the user agree?"}}},
    _object("answers", model={"type": "string"}, answers={"type": "object"}, usage={"type": "object"}),
    http_501="The server's engine answers no questions.",
    http_502="The judge failed.",
)
