"""Turns the ways in which providers wrap and spell a tool's schema into plain JSON Schema."""

from typing import Any

from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import quoted, require_object
from jevact_dsl.errors import InputError

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_WRAPPERS = ("json", "jsonSchema", "json_schema", "schema")
_COMBINERS = ("$ref", "allOf", "anyOf", "oneOf")
# The keywords whose values are schemas: one or a list of them, and a table of them.
_INNER = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "contains", "propertyNames"}
_INNER |= {"additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"}
_TABLES = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_KEYWORDS = _INNER | _TABLES | {"type", "required", "dependentRequired", "minProperties", "maxProperties", "enum"}
_KEYWORDS |= {"const", "title", "description", "default", "example", "examples", "deprecated", "nullable", "strict"}


def plain_schema(given: Any) -> dict[str, Any]:
    """A private copy of a tool's schema, unwrapped. Raises `InputError` where it cannot be told what is meant."""
    schema, problem, _ = read_arguments(require_object(given, "its schema"))
    if problem:
        raise InputError(f"the contents of its schema {problem}")
    while not schema.get("properties") and (wrapper := next((key for key in _WRAPPERS if key in schema), None)):
        # Bedrock's streaming API gives the schema as JSON text.
        schema, problem, _ = read_arguments(schema[wrapper])
        if problem:
            raise InputError(f"the contents of {quoted(wrapper)} in its schema {problem}")
    _refuse_unread_keys(schema)
    _respell(schema)
    return schema


def holds_a_schema(value: Any) -> bool:
    """Whether there is something in this JSON that describes arguments."""
    if isinstance(value, str):
        return value.lstrip().startswith("{") and holds_a_schema(read_arguments(value)[0])
    if isinstance(value, list):
        return any(map(holds_a_schema, value))
    if not isinstance(value, dict):
        return False
    if str(value.get("type")).lower() in _TYPES or any(key in value for key in ("properties", *_COMBINERS)):
        return True
    return any(map(holds_a_schema, value.values()))


def _refuse_unread_keys(schema: dict[str, Any]) -> None:
    """A validator ignores keys that it does not know, so a schema made of them would accept any arguments."""
    if schema.get("properties") or any(key in schema for key in _COMBINERS):
        return
    for key, value in schema.items():
        if key in _KEYWORDS or key.startswith("$"):
            continue
        if holds_a_schema(value) or not schema.keys() & {"type", "properties"}:
            raise InputError(
                f"its schema has {quoted(key)}, which is not JSON Schema; list the arguments under `properties`"
            )


def _respell(schema: Any) -> None:
    """Rewrites OpenAPI's `nullable` and Gemini's `STRING` in place, so that a `$ref` still finds its target."""
    if isinstance(schema, list):
        for part in schema:
            _respell(part)
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key in _INNER:
            _respell(value)
        elif key in _TABLES and isinstance(value, dict):
            _respell(list(value.values()))
    if isinstance(name := schema.get("type"), str) and name.lower() in _TYPES:
        schema["type"] = name.lower()
    if schema.get("nullable") is True:
        del schema["nullable"]
        _allow_null(schema)


def _allow_null(schema: dict[str, Any]) -> None:
    for key, null in (("type", "null"), ("enum", None)):
        if key in schema:
            allowed = schema[key] if isinstance(schema[key], list) else [schema[key]]
            schema[key] = allowed if null in allowed else [*allowed, null]
    if others := {key: schema.pop(key) for key in (*_COMBINERS, "const", "not") if key in schema}:
        schema["anyOf"] = [others, {"type": "null"}]
