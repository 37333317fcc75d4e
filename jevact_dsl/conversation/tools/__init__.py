"""Any provider's tool definitions in one form, and what a tool's schema says of a call's arguments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import Fields, fields_of, quoted, require_list, require_object, text_field
from jevact_dsl.conversation.formats import FORMATS
from jevact_dsl.conversation.tools.dialects import holds_a_schema, plain_schema
from jevact_dsl.conversation.tools.validation import Schema
from jevact_dsl.errors import InputError

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "params_json_schema", "parameters_json_schema")
_NOT_SCHEMAS = ("type", "description", "function", "custom", "toolSpec", "annotations", "input_examples")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
# These stand for a remote server's tools without listing them.
_SERVERS = ("mcp", "mcp_toolset")
_BUILT_IN_NAMES = {"computer_use_preview": "computer"}


@dataclass(frozen=True)
class Tool:
    """One of the agent's tools: its name, and what its arguments must be."""

    name: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of the arguments. A tool that has none takes any object."""
    read_only: bool | None = None
    """What the definition itself says, which only MCP's can."""
    fault: str | None = None
    """Why its schema cannot be used. No arguments then pass, and the other tools are not affected."""
    _compiled: Schema | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.fault is None:
            try:
                object.__setattr__(self, "_compiled", Schema(self.schema))
            except InputError as error:
                object.__setattr__(self, "fault", str(error))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tool, (self.name, self.description, self.schema, self.read_only, self.fault)

    @property
    def usable_schema(self) -> dict[str, Any]:
        """The schema, or an empty one if it is at fault."""
        return {} if self.fault else self.schema

    def definition(self) -> dict[str, Any]:
        """As an entry of a tools file, in MCP's form."""
        hints = {} if self.read_only is None else {"annotations": {"readOnlyHint": self.read_only}}
        return {"name": self.name, "description": self.description, "inputSchema": self.schema, **hints}

    def problems(self, arguments: dict[str, Any]) -> list[str]:
        """How the arguments break the schema, as short sentences for the agent."""
        if self._compiled is None:
            return [f"No call of this tool can be checked until its definition is corrected: {self.fault}."]
        return self._compiled.problems(arguments)


def read_tools(data: Any, origin: str = "tools") -> dict[str, Tool]:
    """Tools by name, from a list of definitions or an object with `tools`. `origin` names the data in an error."""
    entries = tool_entries(data)
    if entries is None and fields_of(data) is not None:
        raise InputError(f"{origin} must be a list of tools, or an object with `tools`")
    tools: dict[str, Tool] = {}
    for position, entry in enumerate(require_list(entries, origin)):
        try:
            for tool in _tools_in(entry):
                if tools.setdefault(tool.name, tool) is not tool:
                    raise InputError(f"{quoted(tool.name)} is defined twice")
        except InputError as error:
            raise InputError(f"{origin}, tool {position}: {error}") from None
    return tools


def tool_entries(data: Any) -> Any:
    """The list of tools in a tools file or in any format's request body, as it was given. None if there is none."""
    body = fields_of(data)
    if body is None:
        return data
    if body.get("function_declarations") or body.get("functionDeclarations"):
        return [data]
    holders = [body, *(fields_of(body.get(known.tools_under)) or {} for known in FORMATS if known.tools_under)]
    return next((holder["tools"] for holder in holders if holder.get("tools") is not None), None)


def merge_tools(sets: Iterable[tuple[str, dict[str, Tool]]]) -> dict[str, Tool]:
    """The tools of several named sources. One that is in two must be the same in both."""
    merged: dict[str, Tool] = {}
    origins: dict[str, str] = {}
    for origin, tools in sets:
        for name, tool in tools.items():
            first = origins.setdefault(name, origin)
            if merged.setdefault(name, tool) != tool:
                raise InputError(f"{first} and {origin} define {quoted(name)} differently; remove or rename one")
    return merged


def _tools_in(given: Any) -> Iterator[Tool]:
    entry = require_object(given, "a tool")
    for known in FORMATS:
        if (definitions := known.tools(given)) is not None:
            yield from map(_tool, definitions)
            return
    kind = text_field(entry, "type")
    if kind == "namespace":
        yield from (_tool(require_object(member, "a tool")) for member in require_list(entry.get("tools"), "`tools`"))
    elif kind not in _SERVERS:
        yield _tool(entry)


def _tool(entry: Fields) -> Tool:
    kind = text_field(entry, "type")
    inner = entry.get("function") or entry.get("custom") or entry.get("toolSpec")
    definition = require_object(inner or entry, "a tool's definition")
    name = text_field(definition, "name")
    if not name and kind not in ("function", "custom"):
        name = _BUILT_IN_NAMES.get(kind, kind)
    if not name.strip():
        raise InputError("it has no name")
    hints = fields_of(definition.get("annotations")) or {}
    hint = hints.get("readOnlyHint", hints.get("read_only_hint"))
    destructive = hints.get("destructiveHint", hints.get("destructive_hint")) is True
    read_only = hint if isinstance(hint, bool) else False if destructive else None
    description = text_field(definition, "description")
    given = [definition[key] for key in _SCHEMA_KEYS if definition.get(key) is not None]
    if not any(given) and (key := _misplaced_schema({**entry, **definition})):
        fault = f"its schema is under {quoted(key)}; use `parameters`, `input_schema` or `inputSchema`"
        return Tool(name, description, read_arguments(entry)[0], read_only, fault)
    default = _FREE_TEXT if kind == "custom" else {"type": "object"}
    schema = next(filter(None, given), given[0]) if given else default
    try:
        return Tool(name, description, plain_schema(schema), read_only)
    except InputError as error:
        return Tool(name, description, read_arguments(schema)[0], read_only, str(error))


def _misplaced_schema(definition: Fields) -> str | None:
    """The key under which a tool that seems to have no schema has one. Overlooked, any arguments would pass."""
    for key, value in definition.items():
        if not isinstance(key, str) or key in _NOT_SCHEMAS or "output" in key or "response" in key:
            continue
        if holds_a_schema(read_arguments({key: value})[0]):
            return key
    return None
