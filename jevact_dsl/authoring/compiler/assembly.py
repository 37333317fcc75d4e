"""The parts that a model wrote, put together as a policy file and its test files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jevact_dsl.authoring.compiler.drafts import Draft, entries, patched, sections
from jevact_dsl.authoring.compiler.model import file_name
from jevact_dsl.authoring.yaml_writer import commented
from jevact_dsl.language import VERSION

POLICY_FILE, PROSE_FILE, TOOLS_FILE = "policy.yaml", "policy.md", "tools.json"
HANDOFF = "hand-off"
DECLARATIONS = ("results", "records", "define", "questions")

_COMMENTS = {
    "on_unknown": "A field that a result leaves out does not block. A missing, stale or unreadable record does.",
    "reads": "These change nothing, and are never checked.",
    "results": "How tools report failure, and where their data lies.",
    "records": "Typed views of the tool results. The latest result for a key wins.",
    "define": "Helpers for every tool.",
    "questions": "Asked for the tools whose rules name them.",
    "writes": "Each call of these is checked before it runs. A false rule blocks it, and the agent reads the message.",
    "handoff": "Passing the user to a person.",
}
NOT_COMPILED: Draft = {
    "rules": {
        commented("not_compiled", "The model gave no usable rules, so every call is blocked. Write them here."): {
            "require": "false",
            "message": "This action cannot be checked yet, so it cannot be carried out.",
        }
    }
}


@dataclass(frozen=True)
class Parts:
    shared: Draft
    writes: dict[str, Draft] = field(default_factory=dict)
    problems: Draft = field(default_factory=dict)
    checklist: Draft = field(default_factory=dict)

    def names(self, kind: str) -> list[str]:
        """The tools under `reads`, `writes` or `handoffs`."""
        listed = self.shared.get(kind) or []
        return [listed] if isinstance(listed, str) else list(dict.fromkeys(map(str, listed)))

    def with_write(self, tool: str, part: Draft) -> "Parts":
        return replace(self, writes=self.writes | {tool: part})

    def with_shared(self, patch: Draft) -> "Parts":
        return replace(self, shared=patched(self.shared, patch))

    @property
    def declarations(self) -> Draft:
        return {"timezone": self.shared.get("timezone", "UTC"), **sections(self.shared, *DECLARATIONS)}

    def policy(self, *, with_files: bool = False) -> Draft:
        declarations = self.declarations
        policy = {
            "version": VERSION,
            **({"text": PROSE_FILE, "tools": TOOLS_FILE} if with_files else {}),
            "timezone": declarations.pop("timezone"),
            "on_unknown": "allow",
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
    def tested(self) -> dict[str, Draft]:
        """The parts that have tests, by tool."""
        return {name: part for name, part in {**self.writes, HANDOFF: self.checklist}.items() if entries(part, "tests")}

    def _handoff(self) -> Draft:
        handoff = {
            "tools": self.names("handoffs"),
            "give_up_keywords": self.checklist.get("give_up_keywords"),
            "derive": entries(self.checklist, "derive"),
            "allow_if": self.checklist.get("allow_if"),
            "problems": {name: problem["description"] for name, problem in self.problems.items() if self.checklist},
            "checklist": [self._step(name, step) for name, step in entries(self.checklist, "checklist").items()],
        }
        return {key: value for key, value in handoff.items() if value}

    def _step(self, name: str, written: Draft) -> Draft:
        step = {"id": str(name)} | {key: value for key, value in written.items() if value not in (None, [])}
        if own := listed(step.get("problems")):
            dependent = [problem for problem in self.problems if set(own) & prerequisites(problem, self.problems)]
            step["problems"] = list(dict.fromkeys([*own, *dependent]))
        return step


def listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [] if value is None else [value])]


def prerequisites(problem: str, problems: Draft) -> set[str]:
    """The problems that must be fixed before this one, however indirectly."""
    found: set[str] = set()
    waiting = [problem]
    while waiting:
        new = set(listed(problems.get(waiting.pop(), {}).get("after"))) - found
        found |= new
        waiting += new
    return found


def suite(part: Draft) -> Draft:
    """A part's tests, as their file has them."""
    cases = [{"name": name, **case} | {"name": str(name)} for name, case in entries(part, "tests").items()]
    clock = {"now": part["now"]} if part.get("now") else {}
    return {"version": VERSION, **clock, **sections(part, "conversations"), "tests": cases}


def suite_file(name: str) -> Path:
    return Path(f"{file_name(name)}_test.yaml")
