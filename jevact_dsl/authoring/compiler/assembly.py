"""Holds the parts of a policy that a model wrote, and puts them together as a policy file and its test files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from jevact_dsl.authoring.compiler.model import file_name
from jevact_dsl.authoring.yaml_writer import comment_of, commented
from jevact_dsl.language import REPLY, VERSION

PolicyDraft: TypeAlias = dict[str, Any]
"""A part of a policy as the model wrote it, as plain data."""

POLICY_FILE, PROSE_FILE, TOOLS_FILE = "policy.yaml", "policy.md", "tools.json"
HANDOFF = "hand-off"
REPLIES = "replies"
DECLARATIONS = ("context", "results", "records", "define", "questions")
HELPERS = ("records", "define")
"""The declarations that a tool's part may add to."""
RULE_SECTIONS = ("derive", "questions", "rules", "quotas")

_COMMENTS = {
    "on_unknown": "A field that a result leaves out does not block. A missing, stale or unreadable record does.",
    "second_opinion": "One open question for what no rule foresaw. It advises the agent once, and never stops a call.",
    "reads": "These change nothing. One with no rules is never checked.",
    "context": "Facts that the application supplies with each check. A rule that lacks one blocks.",
    "results": "How tools report failure, and where their data lies.",
    "records": "Typed views of the tool results. The latest result for a key wins.",
    "define": "Helpers for every tool.",
    "questions": "Asked for the tools whose rules name them.",
    "writes": "Each call of these is checked before it runs. A false rule blocks it, and the agent reads the message.",
    "replies": "Each text is checked before the user sees it, so none is streamed.",
    "handoff": "Passing the user to a person.",
}
NOT_COMPILED: PolicyDraft = {
    "rules": {
        commented("not_compiled", "The model gave no usable rules, so every call is blocked. Write them here."): {
            "require": "false",
            "message": "This action cannot be checked yet, so it cannot be carried out.",
        }
    }
}


@dataclass(frozen=True)
class Parts:
    """The parts so far: shared declarations, rules for tools and replies, and a hand-off's problems and checklist."""

    shared: PolicyDraft
    rules: dict[str, PolicyDraft] = field(default_factory=dict)
    """By subject: a write, a checked read, or `REPLY`."""
    problems: PolicyDraft = field(default_factory=dict)
    checklist: PolicyDraft = field(default_factory=dict)

    def names(self, kind: str) -> list[str]:
        """The tools under `reads`, `checked_reads`, `writes` or `handoffs`."""
        return list(dict.fromkeys(listed(self.shared.get(kind) or None)))

    @property
    def subjects(self) -> list[str]:
        """What gets rules of its own."""
        replies = [REPLY] if self.shared.get("about_replies") else []
        return [*self.names("writes"), *self.names("checked_reads"), *replies]

    def with_rules(self, subject: str, part: PolicyDraft) -> "Parts":
        return replace(self, rules=self.rules | {subject: part})

    def with_shared(self, patch: PolicyDraft) -> "Parts":
        return replace(self, shared=patched(self.shared, patch))

    @property
    def declarations(self) -> PolicyDraft:
        """The shared ones, and those that the other parts have added. A shared entry wins, as reviews change those."""
        declared = dict(self.shared)
        for section in HELPERS:
            own = declared.get(section) or {}
            added = {name: entry for part in self.rules.values() for name, entry in entries(part, section).items()}
            declared[section] = own | {name: entry for name, entry in added.items() if name not in own}
        return {"timezone": self.shared.get("timezone", "UTC"), **sections(declared, *DECLARATIONS)}

    def policy(self, *, with_files: bool = False) -> PolicyDraft:
        declarations = self.declarations
        policy = {
            "version": VERSION,
            **({"text": PROSE_FILE, "tools": TOOLS_FILE} if with_files else {}),
            "timezone": declarations.pop("timezone"),
            "on_unknown": "allow",
            "second_opinion": True,
            "reads": self._reads(),
            **declarations,
            "writes": self._writes(),
            "replies": self._section(REPLY),
            "handoff": self._handoff(),
        }
        return {commented(key, _COMMENTS.get(key, "")): value for key, value in policy.items() if value}

    @property
    def tested(self) -> dict[str, PolicyDraft]:
        """The parts that have tests, by subject."""
        return {name: part for name, part in {**self.rules, HANDOFF: self.checklist}.items() if entries(part, "tests")}

    def _section(self, subject: str) -> PolicyDraft:
        return sections(self.rules.get(subject, {}), *RULE_SECTIONS)

    def _reads(self) -> PolicyDraft | list[str]:
        reads = {tool: self._section(tool) for tool in self.names("reads")}
        return reads if any(reads.values()) else list(reads)

    def _writes(self) -> PolicyDraft:
        """A quota that tools share stands under one key that names them all."""
        writes = {tool: self._section(tool) for tool in self.names("writes")}
        for name, written in entries(self.shared, "quotas").items():
            quota = {key: value for key, value in written.items() if key != "tools"}
            tools = ", ".join(listed(written.get("tools")))
            writes[tools] = patched(writes.get(tools, {}), {"quotas": {name: quota}})
        return writes

    def _handoff(self) -> PolicyDraft:
        handoff = {
            "tools": self.names("handoffs"),
            "give_up_keywords": self.checklist.get("give_up_keywords"),
            "derive": entries(self.checklist, "derive"),
            "allow_if": self.checklist.get("allow_if"),
            "problems": {name: problem["description"] for name, problem in self.problems.items() if self.checklist},
            "checklist": [self._step(name, step) for name, step in entries(self.checklist, "checklist").items()],
        }
        return {key: value for key, value in handoff.items() if value}

    def _step(self, name: str, written: PolicyDraft) -> PolicyDraft:
        step = {"id": str(name)} | {key: value for key, value in written.items() if value not in (None, [])}
        if own := listed(step.get("problems")):
            dependent = [problem for problem in self.problems if set(own) & prerequisites(problem, self.problems)]
            step["problems"] = list(dict.fromkeys([*own, *dependent]))
        return step


def part_name(subject: str) -> str:
    return REPLIES if subject == REPLY else subject


def helper_suffix(subject: str) -> str:
    """Parts are written side by side, so the names that each one declares must be its own."""
    return "_for_" + re.sub(r"\W", "_", part_name(subject), flags=re.ASCII)


def listed(value: Any) -> list[str]:
    """A value that may be one name, a list of them or nothing, as a list."""
    if value is None:
        return []
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def prerequisites(problem: str, problems: PolicyDraft) -> set[str]:
    """The problems that must be fixed before this one, however indirectly."""
    found: set[str] = set()
    waiting = [problem]
    while waiting:
        new = set(listed(problems.get(waiting.pop(), {}).get("after"))) - found
        found |= new
        waiting += new
    return found


def suite(part: PolicyDraft) -> PolicyDraft:
    """A part's tests, as their file has them."""
    cases = [{"name": name, **case} | {"name": str(name)} for name, case in entries(part, "tests").items()]
    return {"version": VERSION, **defaults_of_tests(part), "tests": cases}


def defaults_of_tests(part: PolicyDraft) -> PolicyDraft:
    return {key: part[key] for key in ("now", "context") if part.get(key)} | sections(part, "conversations")


def suite_file(name: str) -> Path:
    return Path(f"{file_name(part_name(name))}_test.yaml")


def patched(draft: PolicyDraft, patch: PolicyDraft) -> PolicyDraft:
    """Each entry of a section in `patch` replaces the one of its name. A null entry stays, to mark a removal."""
    merged = dict(draft)
    for section, change in patch.items():
        before = draft.get(section)
        if isinstance(before, dict) and isinstance(change, dict):
            keys = {key: key for key in change if comment_of(key)}
            merged[section] = {keys.get(key, key): value for key, value in (before | change).items()}
        elif not (isinstance(before, dict) and change == []):
            merged[section] = change
    return merged


def entries(draft: PolicyDraft, section: str) -> PolicyDraft:
    """A section, less the entries that were removed."""
    return {key: value for key, value in (draft.get(section) or {}).items() if value is not None}


def sections(draft: PolicyDraft, *names: str) -> PolicyDraft:
    """Those of the sections that hold anything."""
    return {name: found for name in names if (found := entries(draft, name))}
