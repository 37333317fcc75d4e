"""Sorting a policy's tools. Each is exactly one of read, write and hand-off."""

from typing import NamedTuple

from jevact_dsl.language.diagnostics import Code
from jevact_dsl.language.rule_sets import Section
from jevact_dsl.language.session import Session
from jevact_dsl.language.source import Span
from jevact_dsl.language.spec import PolicySpec
from jevact_dsl.language.toolbox import Toolbox


class ToolKinds(NamedTuple):
    reads: frozenset[str]
    writes: dict[str, list[Section]]
    handoffs: list[str]


def sort_tools(spec: PolicySpec, toolbox: Toolbox, session: Session) -> ToolKinds:
    document, report = session.document, session.report
    mistakes_before = report.has_errors
    kinds: dict[str, str] = {}

    def sort(patterns: str, span: Span, kind: str) -> list[str]:
        tools = toolbox.expand(patterns, span)
        for tool in tools:
            if kinds.setdefault(tool, kind) != kind:
                message = f"{tool} is both a {kinds[tool]} and a {kind}"
                report.add(Code.TOOL_KIND, span, message, "list it once, and check the globs", about=tool)
        return tools

    for position, pattern in enumerate(spec.reads):
        sort(pattern, document.value("reads", position).span, "read")
    writes: dict[str, list[Section]] = {}
    for patterns, section in spec.writes.items():
        for tool in sort(patterns, document.key("writes", patterns).span, "write"):
            writes.setdefault(tool, []).append(Section(("writes", patterns), section))
    for position, pattern in enumerate(spec.handoff.tools if spec.handoff else ()):
        sort(pattern, document.value("handoff", "tools", position).span, "hand-off")

    for name, schema in toolbox.tools.items():
        if name in kinds:
            continue
        if spec.tools is None:
            # Tools that arrive at run time cannot all be listed, and the safe guess is a write.
            kinds[name] = "read" if schema.read_only else "write"
            writes |= {} if schema.read_only else {name: []}
        elif not (mistakes_before and session.excused):
            message = f"{name} is not a read, a write or a hand-off"
            help = "list it under `reads`, `writes` or `handoff.tools`"
            report.add(Code.TOOL_KIND, document.value("tools").span, message, help, about=name)
    reads = frozenset(tool for tool, kind in kinds.items() if kind == "read")
    return ToolKinds(reads, writes, [tool for tool, kind in kinds.items() if kind == "hand-off"])
