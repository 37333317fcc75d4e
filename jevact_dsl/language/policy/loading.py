"""Finding a policy, and reading it with its prose and tool schemas."""

import hashlib
import json
from collections.abc import Callable, Mapping
from datetime import UTC, tzinfo
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from jevact_dsl import limits
from jevact_dsl.conversation import Tool, read_tools
from jevact_dsl.errors import InputError
from jevact_dsl.files import read_json, read_text, user_path
from jevact_dsl.language.policy.builder import PolicyBuilder
from jevact_dsl.language.policy.model import Policy, ToolSource
from jevact_dsl.language.policy.spec import PolicySpec
from jevact_dsl.language.policy.toolbox import Toolbox
from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport, PolicyError, nearest, suggest
from jevact_dsl.language.syntax.source import SourceFile
from jevact_dsl.language.syntax.validation import salvage
from jevact_dsl.language.syntax.yaml_document import Document, KeyPath, parse_yaml
from jevact_dsl.language.times import find_zone
from jevact_dsl.language.typecheck.session import Session

_Content = TypeVar("_Content")
_FILE_NAMES = ("policy.yaml", "policy.yml")


def bundled_policies() -> dict[str, Path]:
    folder = Path(import_module("jevact_dsl.policies").__path__[0])
    return {path.parent.name: path for path in sorted(folder.glob("*/policy.yaml"))}


def find_policy(name: str | Path) -> Path:
    """A file, the policy in a folder, or a bundled policy, in that order."""
    path = user_path(name)
    for candidate in (path, *(path / file for file in _FILE_NAMES)):
        if candidate.exists() and not candidate.is_dir():
            return candidate
    bundled = bundled_policies()
    if name in bundled:
        return bundled[str(name)]
    if path.is_dir():
        raise InputError(f"there is no policy.yaml in {name}")
    match = nearest(str(name), bundled)
    hint = f"did you mean {match}?" if match else f"give a file, a folder, or one of {', '.join(bundled)}"
    raise InputError(f"there is no policy {name}; {hint}")


def load_policy(policy: str | Path, tools: ToolSource | None = None) -> Policy:
    """Load a file, a folder's policy.yaml, or a bundled policy. `tools` takes the place of its `tools:` file.

    Raises `PolicyError` with every mistake found.
    """
    path = find_policy(policy)
    return parse_policy(read_text(path, limits.YAML_BYTES), path, tools)


def parse_policy(text: str, path: str | Path, tools: ToolSource | None = None, *, subset: bool = False) -> Policy:
    """The policy that a file at `path` with this text would be. With `subset`, it may name tools that are not given."""
    path, report = Path(path), DiagnosticReport()
    document = parse_yaml(SourceFile(str(path), text), report)
    spec, removed = salvage(document, PolicySpec, report)
    if spec.handoff and any(len(entry) == 3 and entry[1] == "checklist" for entry in removed):
        # The steps that are left no longer stand where the document has them.
        spec = spec.model_copy(update={"handoff": spec.handoff.model_copy(update={"checklist": []})})
    session = Session(document, report, _zone(spec, document, report), _names_within(removed, document))

    def beside(key: str, name: str | None, read: Callable[[Path], _Content]) -> _Content | None:
        try:
            return None if name is None else read(path.parent / name)
        except (InputError, ValueError) as error:
            help = "correct the file, or its path, which is relative to the policy"
            report.add(Code.UNREADABLE_FILE, document.value(key).span, str(error), help)
            return None

    prose = beside("text", spec.text, read_text) or ""
    schemas = beside("tools", spec.tools, load_tools) if tools is None else load_tools(tools)
    toolbox = Toolbox(schemas or {}, session.zone, report, complete=schemas is not None and not subset)
    try:
        built = PolicyBuilder(spec, session, toolbox)
    except RecursionError:
        message = "derives and defines depend on each other too deeply"
        report.add(Code.TOO_LARGE, document.key("version").span, message, "shorten the longest chain")
        raise PolicyError(report.diagnostics) from None
    report.raise_errors()
    described = [[tool.name, tool.schema, tool.read_only] for tool in (schemas or {}).values()]
    has_a_window = any(quota.within for rules in built.writes.values() for quota in rules.quotas)
    return Policy(
        name=spec.name or path.resolve().parent.name,
        path=path,
        files=(path, *(path.parent / name for name in (spec.text, spec.tools) if name)),
        digest=hashlib.sha256(json.dumps([text, prose, described]).encode()).hexdigest(),
        text=prose,
        zone=session.zone,
        spec=spec,
        tools=schemas or {},
        needs_tools=schemas is None,
        reads=built.kinds.reads,
        read_rules=built.read_rules,
        writes=built.writes,
        replies=built.replies,
        refusal=built.refusal,
        holding=built.holding,
        handoff=built.handoff,
        reviewed_tools=built.reviewed_tools,
        misnamed=built.misnamed,
        context=built.context,
        outcomes=built.outcomes,
        uses_clock=("input", "now") in session.used or has_a_window,
        warnings=report.diagnostics,
        rebuild=partial(parse_policy, text, path),
    )


def load_tools(source: ToolSource) -> dict[str, Tool]:
    if isinstance(source, str | Path):
        return read_tools(read_json(source), str(source))
    if isinstance(source, Mapping) and all(isinstance(tool, Tool) for tool in source.values()):
        return dict(source)
    return read_tools(source)


def _zone(spec: PolicySpec, document: Document, report: DiagnosticReport) -> tzinfo:
    try:
        return find_zone(spec.timezone)
    except ValueError as error:
        from zoneinfo import available_timezones

        names = {name for name in available_timezones() if "/" in name}
        by_city = {name.rpartition("/")[2]: name for name in sorted(names)}
        match = nearest(spec.timezone, names) or by_city.get(nearest(spec.timezone, by_city) or "")
        help = suggest(match, [match]) if match else "write one such as America/New_York"
        report.add(Code.INVALID_VALUE, document.value("timezone").span, str(error), help)
        return UTC


def _names_within(removed: set[KeyPath], document: Document) -> set[str]:
    """The names that entries at fault would have declared."""
    entries = [path for path in document.keys if any(path[:length] in removed for length in range(1, len(path) + 1))]
    return {str(path[-1]).partition("(")[0].strip() for path in entries}
