"""A policy's tools: which ones a name or glob means, and their arguments as typed values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from fnmatch import fnmatchcase
from typing import Any

from jevact_dsl.conversation import Tool, ToolCall
from jevact_dsl.language.runtime.conversion import UNDECLARED, Converter, Origin, converter
from jevact_dsl.language.runtime.frame import Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport, suggest
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.syntax.yaml_document import Document, KeyPath
from jevact_dsl.language.typecheck.argument_types import argument_type
from jevact_dsl.language.typecheck.types import Type, join_loosely


def patterns_in(*keys: str) -> list[str]:
    """The names and globs in keys such as `refund, cancel_*`."""
    return [pattern.strip() for key in keys for pattern in key.split(",")]


@dataclass(eq=False)
class Toolbox:
    """Expands tool names and globs, and converts a call's arguments to the types that its schema declares."""

    tools: Mapping[str, Tool]
    zone: tzinfo
    report: DiagnosticReport
    complete: bool = True
    """If False, a name or glob that matches nothing stands for a tool that takes any arguments."""
    _types: dict[tuple[str, ...], Type] = field(default_factory=dict)
    _converters: dict[str, Converter] = field(default_factory=dict)

    def expand(self, patterns: str, span: Span) -> list[str]:
        """The tools that comma-separated names and globs stand for."""
        found: list[str] = []
        for pattern in patterns_in(patterns):
            matches = (
                [pattern] if pattern in self.tools else [name for name in self.tools if fnmatchcase(name, pattern)]
            )
            if matches or not self.complete:
                found += matches or [pattern]
            else:
                start = span.fragment.text.find(pattern, span.start, span.end)
                place = Span(span.fragment, start, start + len(pattern)) if start >= 0 else span
                self.report.add(Code.UNKNOWN_TOOL, place, f"no tool matches `{pattern}`", suggest(pattern, self.tools))
        return list(dict.fromkeys(found))

    def expand_all(self, listed: Sequence[str], document: Document, path: KeyPath) -> list[str]:
        places = (document.value(*path, position).span for position in range(len(listed)))
        return list(dict.fromkeys(tool for pair in zip(listed, places, strict=True) for tool in self.expand(*pair)))

    def argument_type(self, tools: Sequence[str]) -> Type:
        """For several tools, the arguments that any of them takes."""
        if (key := tuple(tools)) not in self._types:
            self._types[key] = self._read_type(key)
        return self._types[key]

    def _read_type(self, tools: Sequence[str]) -> Type:
        if len(tools) != 1:
            return join_loosely(*(self.argument_type([name]) for name in tools))
        [name] = tools
        schema = self.tools[name].usable_schema if name in self.tools else {}
        return replace(argument_type(schema), label=f"the arguments of {name}")

    def arguments(self, call: ToolCall, *, own: bool, undeclared: dict[int, list[Any]] | None = None) -> Value:
        origin = Origin(f"the arguments of {call.name}", own, undeclared)
        if call.problem:
            return Unknown(f"{origin.label} {call.problem}", cause=Cause.UNREADABLE)
        if call.name not in self._converters:
            self._converters[call.name] = converter(self.argument_type([call.name]), self.zone)
        return self._converters[call.name](call.arguments, origin)

    def proposed_arguments(self, call: ToolCall, situation: Situation) -> Value:
        key = self, call.index
        if key not in situation.cache:
            undeclared = situation.cache.setdefault(UNDECLARED, {})
            situation.cache[key] = self.arguments(call, own=True, undeclared=undeclared)
        return situation.cache[key]
