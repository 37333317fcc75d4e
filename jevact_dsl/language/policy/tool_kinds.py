"""Sorting a policy's tools. Each is exactly one of read, write and hand-off."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from jevact_dsl.conversation import Tool
from jevact_dsl.language.history import HISTORY_FUNCTIONS
from jevact_dsl.language.policy.rule_sets import RulesSection
from jevact_dsl.language.policy.spec import PolicySpec, RulesSpec, WriteSpec
from jevact_dsl.language.policy.tool_names import is_a_slip_for, is_respelt, names_a_server, resembles
from jevact_dsl.language.policy.toolbox import Toolbox, patterns_in
from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.syntax.yaml_document import Document
from jevact_dsl.language.typecheck.session import Session

_LIST_IT = "list it under `reads`, `writes` or `handoff.tools`"


class ToolKinds(NamedTuple):
    """The tools of each kind. One that the policy gives no kind is unlisted."""

    reads: frozenset[str]
    read_sections: dict[str, list[RulesSection]]
    """For the reads that an entry says something about."""
    writes: dict[str, list[RulesSection]]
    handoffs: list[str]
    misnamed: dict[str, str]
    """Tools that would escape their rules by going under another name, each with the policy's name for it."""


class _Entry(NamedTuple):
    """The names and globs that the policy gives in one place."""

    patterns: list[str]
    has_rules: bool
    is_read: bool = False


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

    read_sections: dict[str, list[RulesSection]] = {}
    for patterns, entry in spec.reads.items():
        for name in sort(patterns, _place_of_read(patterns, document), "read"):
            if entry.derive or _has_rules(entry):
                read_sections.setdefault(name, []).append(RulesSection(("reads", patterns), entry))
    writes: dict[str, list[RulesSection]] = {}
    for patterns, section in spec.writes.items():
        for name in sort(patterns, document.key("writes", patterns).span, "write"):
            writes.setdefault(name, []).append(RulesSection(("writes", patterns), section))
    for position, pattern in enumerate(spec.handoff.tools if spec.handoff else ()):
        sort(pattern, document.value("handoff", "tools", position).span, "hand-off")

    misnamed = _misnamed(spec, toolbox, kinds) if spec.tools is None else {}
    has_generic_checks = spec.generic.unrequested_action or spec.generic.end_of_turn
    at_writes = document.key("writes" if spec.writes else "version").span
    for name, tool in toolbox.tools.items():
        if name in misnamed:
            kinds.pop(name, None)
            writes.pop(name, None)
            read_sections.pop(name, None)
            _warn_of_misnaming(name, misnamed[name], at_writes, report)
        elif name in kinds:
            continue
        elif spec.tools is not None:
            if not (mistakes_before and session.excused):
                message = f"{name} is not a read, a write or a hand-off"
                report.add(Code.TOOL_KIND, document.value("tools").span, message, _LIST_IT, about=name)
        elif tool.read_only:
            kinds[name] = "read"
        elif has_generic_checks:
            kinds[name], writes[name] = "write", []
        elif spec.unlisted == "block" and not report.has_errors:
            message = f"the policy does not name {name}, so its calls are blocked"
            report.add(Code.UNLISTED_TOOL, at_writes, message, _LIST_IT, about=name)

    for name, tool in toolbox.tools.items():
        if tool.fault:
            effect = "its arguments have no types" if kinds.get(name) == "read" else "its calls are blocked"
            place = document.value("tools").span if spec.tools else at_writes
            report.add(Code.BAD_SCHEMA, place, f"{name}: {tool.fault}", f"correct it; until then {effect}", about=name)
    reads = frozenset(tool for tool, kind in kinds.items() if kind == "read")
    handoffs = [tool for tool, kind in kinds.items() if kind == "hand-off"]
    return ToolKinds(reads, read_sections, writes, handoffs, misnamed)


def _place_of_read(patterns: str, document: Document) -> Span:
    if isinstance(listed := document.data["reads"], list):
        return document.value("reads", [str(name) for name in listed].index(patterns)).span
    return document.keys.get(("reads", patterns), document.value("reads")).span


def _has_rules(entry: RulesSpec) -> bool:
    return bool(entry.rules or entry.questions or (isinstance(entry, WriteSpec) and entry.quotas))


def uncounted_tools(kinds: ToolKinds, toolbox: Toolbox, session: Session) -> dict[str, str]:
    """Tools that would escape a limit which counts them by another name, as `calls('refund')` does `shop.refund`."""
    found = {}
    for function, asked in sorted(session.used):
        if function not in HISTORY_FUNCTIONS or asked in toolbox.tools:
            continue
        for name, sections in (kinds.read_sections | kinds.writes).items():
            if name not in toolbox.tools or (function, name) in session.used:
                continue
            tool, own = toolbox.tools[name], patterns_in(*(str(section.path[-1]) for section in sections))
            is_read = name in kinds.reads
            is_alike = resembles(tool, asked, names_a_read=is_read) and any(fnmatchcase(asked, p) for p in own)
            if is_alike or is_respelt(tool, asked):
                found[name] = asked
                place = session.document.key("reads" if is_read else "writes").span
                _warn_of_misnaming(name, asked, place, session.report)
    return found


def _warn_of_misnaming(tool: str, pattern: str, place: Span, report: DiagnosticReport) -> None:
    message = f"{tool} looks like `{pattern}` under another name, so its calls are blocked"
    help = "use that name wherever the policy means it, or list it under `reads` or `writes`"
    report.add(Code.UNLISTED_TOOL, place, message, help, about=tool)


def _misnamed(spec: PolicySpec, toolbox: Toolbox, kinds: dict[str, str]) -> dict[str, str]:
    """A tool that the policy spells out is as the policy says. One that only a glob takes in may still be misnamed."""
    entries = [_Entry(patterns_in(key), _has_rules(section)) for key, section in spec.writes.items()]
    entries += [_Entry(patterns_in(key), True, is_read=True) for key, entry in spec.reads.items() if _has_rules(entry)]
    if spec.handoff:
        entries.append(_Entry(patterns_in(*spec.handoff.tools), True))
    spelt_out = {*patterns_in(*spec.reads), *(pattern for entry in entries for pattern in entry.patterns)}
    found = {}
    for patterns, has_rules, is_read in entries:
        for pattern in patterns:
            is_present = any(fnmatchcase(name, pattern) for name in toolbox.tools)
            for name, tool in toolbox.tools.items():
                is_settled = name in spelt_out or any(fnmatchcase(name, own) for own in patterns)
                # An entry with no rules has none to escape, but still says that such a tool is no read.
                matters = has_rules or (name not in kinds and tool.read_only)
                if matters and not is_settled and _stands_for(tool, kinds.get(name), pattern, is_present, is_read):
                    found[name] = pattern
    return _misspelt(spec, toolbox, kinds) | found


def _misspelt(spec: PolicySpec, toolbox: Toolbox, kinds: dict[str, str]) -> dict[str, str]:
    """A request may lack some of the policy's tools, so a slip in a name would pass for one of those.

    The tool that was meant would then go without that entry, if a glob or a shared key gives it a kind. An entry under
    its own name alone shows that it is another tool.
    """
    listed = set(patterns_in(*spec.reads, *spec.writes, *(spec.handoff.tools if spec.handoff else ())))
    sections: list[tuple[Mapping[str, object], list[str], set[str]]] = [
        (spec.writes, [key for key, entry in spec.writes.items() if _has_rules(entry)], {"write"}),
        (spec.reads, [key for key, entry in spec.reads.items() if _has_rules(entry)], {"read"}),
        (spec.results, [key for key in spec.results if listed.isdisjoint(patterns_in(key))], {"read", "write"}),
    ]
    return {
        name: pattern
        for section, keys, wanted in sections
        for pattern in patterns_in(*keys)
        if not any(fnmatchcase(name, pattern) for name in toolbox.tools)
        for name in toolbox.tools
        if kinds.get(name) in wanted and name not in section and is_a_slip_for(pattern, name)
    }


def _stands_for(tool: Tool, kind: str | None, pattern: str, is_present: bool, names_a_read: bool) -> bool:
    """Beside the pattern's own tool, a like name (`cancel_refund`) or another named server's is another tool."""
    if is_present:
        return is_respelt(tool, pattern) and not names_a_server(pattern)
    is_listed_otherwise = kind is not None and (kind == "read") != names_a_read
    is_alike = not is_listed_otherwise and resembles(tool, pattern, names_a_read=names_a_read)
    return is_alike or is_respelt(tool, pattern)
