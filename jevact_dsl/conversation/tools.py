"""Tool definitions of OpenAI, Anthropic and MCP in one form, and what a tool's schema says of a call's arguments."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import Fields, fields_of, quoted, require_list, require_object, text_field
from jevact_dsl.conversation.schemas import Schema
from jevact_dsl.errors import InputError

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "params_json_schema", "parameters_json_schema")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
# These stand for a remote server's tools without listing them.
_SERVERS = ("mcp", "mcp_toolset")
_BUILT_IN_NAMES = {"computer_use_preview": "computer"}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of the arguments. A tool that has none takes any object."""
    read_only: bool | None = None
    """What the definition itself says, which only MCP's can."""
    _compiled: Schema = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_compiled", Schema(self.schema))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tool, (self.name, self.description, self.schema, self.read_only)

    def problems(self, arguments: dict[str, Any]) -> list[str]:
        """How the arguments break the schema, as short sentences for the agent."""
        return self._compiled.problems(arguments)


def read_tools(data: Any, origin: str = "tools") -> dict[str, Tool]:
    """Tools by name, from a list of definitions or an object with `tools`. `origin` names the data in an error."""
    listing = fields_of(data)
    if listing is not None and "tools" not in listing:
        raise InputError(f"{origin} must be a list of tools, or an object with `tools`")
    tools: dict[str, Tool] = {}
    for position, entry in enumerate(require_list(data if listing is None else listing["tools"], origin)):
        try:
            for tool in _tools_in(require_object(entry, "a tool")):
                if tools.setdefault(tool.name, tool) is not tool:
                    raise InputError(f"{quoted(tool.name)} is defined twice")
        except InputError as error:
            raise InputError(f"{origin}, tool {position}: {error}") from None
    return tools


def _tools_in(entry: Fields) -> Iterator[Tool]:
    kind = text_field(entry, "type")
    if kind == "namespace":
        yield from (_tool(require_object(member, "a tool")) for member in require_list(entry.get("tools"), "`tools`"))
    elif kind not in _SERVERS:
        yield _tool(entry)


def _tool(entry: Fields) -> Tool:
    kind = text_field(entry, "type")
    definition = require_object(entry.get("function") or entry.get("custom") or entry, "a tool's definition")
    name = text_field(definition, "name")
    if not name and kind not in ("function", "custom"):
        name = _BUILT_IN_NAMES.get(kind, kind)
    if not name.strip():
        raise InputError("it has no name")
    hints = fields_of(definition.get("annotations")) or {}
    hint = hints.get("readOnlyHint", hints.get("read_only_hint"))
    destructive = hints.get("destructiveHint", hints.get("destructive_hint")) is True
    read_only = hint if isinstance(hint, bool) else False if destructive else None
    try:
        return Tool(name, text_field(definition, "description"), _schema(definition, kind), read_only)
    except InputError as error:
        raise InputError(f"{quoted(name)}: {error}") from None


def _schema(definition: Fields, kind: str) -> dict[str, Any]:
    given = next((definition[key] for key in _SCHEMA_KEYS if definition.get(key) is not None), None)
    if given is None:
        _refuse_misplaced_schema(definition)
        given = _FREE_TEXT if kind == "custom" else {"type": "object"}
    schema, problem, _ = read_arguments(require_object(given, "its schema"))
    if problem:
        raise InputError(f"the contents of its schema {problem}")
    return schema


def _refuse_misplaced_schema(definition: Fields) -> None:
    """Read as a tool with no schema, it would accept any arguments."""
    for key, value in definition.items():
        if isinstance(key, str) and "output" not in key and "properties" in (fields_of(value) or ()):
            raise InputError(f"its schema is under {quoted(key)}; use `parameters`, `input_schema` or `inputSchema`")
