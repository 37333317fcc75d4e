"""Holds the parts of a policy that a model wrote, and puts them together as a policy file and its test files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from jevact_dsl.authoring.compiler.model import file_name
from jevact_dsl.authoring.yaml_writer import comment_of, commented
from jevact_dsl.language import VERSION

PolicyDraft: TypeAlias = dict[str, Any]
"""A part of a policy as the model wrote it, as plain data."""

POLICY_FILE, PROSE_FILE, TOOLS_FILE = "policy.yaml", "policy.md", "tools.json"
HANDOFF = "hand-off"
DECLARATIONS = ("results", "records", "define", "questions")

_COMMENTS = {
    "on_unknown": "A field that a result leaves out does not block. A missing, stale or unreadable record does.",
    "second_opinion": "One open question for what no rule foresaw. It advises the agent once, and never stops a call.",
    "reads": "These change nothing, and are never checked.",
    "results": "How tools report failure, and where their data lies.",
    "records": "Typed views of the tool results. The latest result for a key wins.",
    "define": "Helpers for every tool.",
    "questions": "Asked for the tools whose rules name them.",
    "writes": "Each call of these is checked before it runs. A false rule blocks it, and the agent reads the message.",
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
    """The parts so far: the shared declarations, each write's rules, and the hand-off's problems and checklist."""

    shared: PolicyDraft
    writes: dict[str, PolicyDraft] = field(default_factory=dict)
    problems: PolicyDraft = field(default_factory=dict)
    checklist: PolicyDraft = field(default_factory=dict)

    def names(self, kind: str) -> list[str]:
        """The tools under `reads`, `writes` or `handoffs`."""
        return list(dict.fromkeys(listed(self.shared.get(kind) or None)))

    def with_write(self, tool: str, part: PolicyDraft) -> "Parts":
        return replace(self, writes=self.writes | {tool: part})

    def with_shared(self, patch: PolicyDraft) -> "Parts":
        return replace(self, shared=patched(self.shared, patch))

    @property
    def declarations(self) -> PolicyDraft:
        return {"timezone": self.shared.get("timezone", "UTC"), **sections(self.shared, *DECLARATIONS)}

    def policy(self, *, with_files: bool = False) -> PolicyDraft:
        declarations = self.declarations
        policy = {
            "version": VERSION,
            **({"text": PROSE_FILE, "tools": TOOLS_FILE} if with_files else {}),
            "timezone": declarations.pop("timezone"),
            "on_unknown": "allow",
            "second_opinion": True,
            "reads": self.names("reads"),
            **declarations,
            "writes": {
                tool: sections(self.writes.get(tool, {}), "derive", "questions", "rules")
                for tool in self.names("writes")
            },
            "handoff": self._handoff(),
        }
        return {commented(key, _COMMENTS.get(key, "")): value for key, value in policy.items() if value}

    @property
    def tested(self) -> dict[str, PolicyDraft]:
        """The parts that have tests, by tool."""
        return {name: part for name, part in {**self.writes, HANDOFF: self.checklist}.items() if entries(part, "tests")}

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
    clock = {"now": part["now"]} if part.get("now") else {}
    return {"version": VERSION, **clock, **sections(part, "conversations"), "tests": cases}


def suite_file(name: str) -> Path:
    return Path(f"{file_name(name)}_test.yaml")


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
