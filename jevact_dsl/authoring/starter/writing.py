"""A first policy for some tools: valid, commented, and tested."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jevact_dsl import limits
from jevact_dsl.authoring.starter.records import infer_records, sample_results
from jevact_dsl.authoring.starter.rules import given_ids, starter_cases
from jevact_dsl.authoring.starter.tools import SortedTools, sort_tools
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.conversation import Tool, read_tools, tool_entries
from jevact_dsl.conversation.fields import quoted
from jevact_dsl.conversation.tools import merge_tools
from jevact_dsl.errors import InputError
from jevact_dsl.files import StagedFiles, parse_json, read_text
from jevact_dsl.logs.runs import Run

POLICY, TESTS, TOOLS = "policy.yaml", "policy_test.yaml", "tools.json"

_OPENING = """\
# A starter policy from `jevact init`. After each edit, run `jevact validate` and `jevact test` on this folder.
version: 1
tools: tools.json
# text: policy.md              # your rules in prose, for the judge to read
# timezone: Europe/Paris       # of times that name no zone; the default is UTC

# A judge that reads the whole conversation advises the agent against a write that looks like a mistake. It goes by
# `text`, or else by your system prompt. The agent may send the call again, so this never stops one.
second_opinion: true
"""
_COMMENTS = {
    "reads": """\
# These are never checked. They were sorted by their names and hints: move any that changes something to `writes`.
""",
    "results": """\
# How these tools tell of failure, and where in their envelope the data lies.
""",
    "records": """\
# Typed views of what the tools returned in the logs. Drop what your rules do not use, and narrow `str` to `a | b`
# where you know the values. Keys that may be data are left out, or stand as a map, {'*': shape}: add what you miss.
# After a write in `from` that does not return it, a record must be looked up again; remove any that cannot change it.
""",
    "writes": """\
# Every call of these is checked against its schema, and then by its rules. The first rules stop made-up ids.
# A rule with `shadow: true` only logs. Add your own beside them:
#
#     rules:
#       small_enough:
#         require: args.amount <= 100
#         message: "{args.amount} is over the limit of 100."
#     questions:               # for the judge, where code cannot tell
#       confirmed:
#         ask: Did the user explicitly agree to the action that the agent just described?
#         bad_if: no
#         sees: last_exchange  # without this, it needs an engine that reads the whole conversation
""",
    "handoff": """\
# These pass the user to a person. To hold one back until the agent has tried something, add a step. Its
# `settled` question needs an engine that reads the whole conversation, which the default, `small`, does not:
#
#   checklist:
#     - id: ask_for_details
#       step: Ask the user what went wrong
#       settled: Has the user described what went wrong?
""",
}
_NO_RECORDS = """\
# Records give rules what the tools returned, as in `order(args.order_id).status == 'open'`. `jevact init --logs` infers
# them from recorded runs. By hand:
#
# records:
#   order:
#     from: [get_order]
#     key: item.order_id
#     shape: {order_id: str, status: open | closed, total: number, placed_at: time}
"""
_TESTS_OPENING = """\
# Cases for `jevact test`. The last message of each is the proposal that the gate checks.
version: 1
now: 2025-01-15T09:00
"""


@dataclass(frozen=True)
class Starter:
    """The files of a starter policy, and what was found for them."""

    files: dict[str, str]
    """The text of each file, by name."""
    tools: SortedTools
    records: list[str]
    faults: dict[str, str]
    """What is wrong with each schema that cannot be used, by tool."""


def read_schemas(*files: str | Path) -> tuple[str, dict[str, Tool]]:
    """The text of the one tools file that goes beside a new policy, and its tools."""
    texts = {str(file): read_text(file, limits.JSON_BYTES) for file in files}
    listings = {file: parse_json(text, file) for file, text in texts.items()}
    tools = merge_tools((file, read_tools(listing, file)) for file, listing in listings.items())
    if not tools:
        raise InputError(f"{', '.join(texts)} lists no tools")
    for name in tools:
        if "," in name or name != name.strip():
            raise InputError(f"a policy cannot name the tool {quoted(name)}; remove the comma or the outer spaces")
    return texts[str(files[0])] if len(texts) == 1 else _in_one_file(listings.values()), tools


def _in_one_file(listings: Iterable[Any]) -> str:
    """The definitions as they were written, each tool once."""
    by_names = {}
    for listing in listings:
        for entry in tool_entries(listing):
            by_names[tuple(read_tools([entry]))] = entry
    return json.dumps(list(by_names.values()), indent=2) + "\n"


def make_starter(tool_files: Sequence[str | Path], runs: Iterable[Run] = ()) -> Starter:
    schemas, tools = read_schemas(*tool_files)
    kinds = sort_tools(tools)
    inferred = infer_records(tools, kinds, sample_results(runs, [*kinds.reads, *kinds.writes]))
    ids = {name: given_ids(tools[name], inferred) for name in kinds.writes}
    writes = {
        name: {"rules": dict(rule for given in own for rule in given.rules().items())} for name, own in ids.items()
    }
    sections = {
        "reads": kinds.reads,
        "results": inferred.results,
        "records": inferred.records,
        "writes": writes,
        "handoff": {"tools": kinds.handoffs} if kinds.handoffs else None,
    }
    policy = [
        _COMMENTS[key] + to_yaml({key: value}) if value else _NO_RECORDS
        for key, value in sections.items()
        if value or key == "records"
    ]
    cases = [to_yaml({"tests": [case]}).partition("\n")[2] for case in starter_cases(tools, ids, inferred)]
    files = {
        POLICY: "\n".join([_OPENING, *policy]),
        TESTS: _TESTS_OPENING + "\ntests:\n" + "\n".join(cases),
        TOOLS: schemas,
    }
    if max(len(files[name].encode()) for name in (POLICY, TESTS)) > limits.YAML_BYTES:
        limit = f"{limits.YAML_BYTES // limits.MEBIBYTE} MiB"
        raise InputError(f"the starter for these tools would pass the limit of {limit} for a YAML file; give fewer")
    return Starter(
        files, kinds, list(inferred.records), {name: tool.fault for name, tool in tools.items() if tool.fault}
    )


def refuse_to_overwrite(folder: Path, tool_files: Sequence[str | Path]) -> None:
    """The tools file may be the folder's own."""
    for path in (folder / name for name in (POLICY, TESTS, TOOLS)):
        if (path.exists() or path.is_symlink()) and not _is_same(path, tool_files):
            raise InputError(f"{path} exists; choose another folder, or pass --force to overwrite it")


def write_starter(starter: Starter, folder: Path, tool_files: Sequence[str | Path]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in starter.files if not (name == TOOLS and _is_same(folder / name, tool_files))]
    with StagedFiles() as files:
        for path in paths:
            files.write(path, starter.files[path.name])
    return paths


def _is_same(path: Path, tool_files: Sequence[str | Path]) -> bool:
    return path.name == TOOLS and all(path.resolve() == Path(file).resolve() for file in tool_files)
