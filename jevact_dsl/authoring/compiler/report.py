"""What a person should know before trusting a compiled policy."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from jevact_dsl.authoring.compiler.coverage import Coverage
from jevact_dsl.authoring.compiler.effect import Effect
from jevact_dsl.authoring.compiler.review import Change, Verdict
from jevact_dsl.evaluation.policy_tests.running import SuiteResult
from jevact_dsl.language import Policy

REPORT_FILE = "coverage.md"


@dataclass(frozen=True)
class Report:
    policy: Policy
    files: list[Path]
    coverage: Coverage
    tests: SuiteResult
    effect: Effect | None
    verdicts: list[Verdict]
    changes: list[Change]
    flaws: dict[str, list[str]]
    """By part: what was still wrong after its repair."""
    failures: dict[str, str]

    @property
    def rules(self) -> dict[str, dict[str, int]]:
        return {
            tool: {"rules": len(rule_set.rules), "questions": len(rule_set.questions)}
            for tool, rule_set in self.policy.writes.items()
        }

    @property
    def steps(self) -> list[str]:
        return [step.id for step in self.policy.handoff.spec.checklist] if self.policy.handoff else []

    @property
    def untested(self) -> list[str]:
        """The rules that no passing test has seen block."""
        return [f"{', '.join(e.tools)}: {e.name}" for e in self.tests.coverage if e.kind == "rule" and not e.blocks]

    def to_dict(self) -> dict[str, Any]:
        review = {"verdicts": list(map(asdict, self.verdicts)), "changes": list(map(asdict, self.changes))}
        return {
            "files": list(map(str, self.files)),
            "reads": sorted(self.policy.reads),
            "writes": self.rules,
            "steps": self.steps,
            "coverage": asdict(self.coverage),
            "tests": {
                "passed": len(self.tests.cases) - len(self.tests.failures),
                "failed": [case.name for case in self.tests.failures],
                "untested": self.untested,
            },
            "review": self.effect and asdict(self.effect) | review,
            "flaws": self.flaws,
        }

    def to_markdown(self) -> str:
        environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
        environment.filters |= {"plain": _plain, "code": _code}
        template = environment.from_string(Path(__file__).with_name("coverage.md.jinja").read_text("utf-8"))
        return template.render(report=self, plain=_plain, code=_code)


def _plain(text: str) -> str:
    """On one line, and with nothing that Markdown would take for a link, a tag or a cell's end."""
    return re.sub(r"([\\\[\]<|])", r"\\\1", _one_line(text))


def _code(text: str) -> str:
    return f"`{_one_line(text).replace('`', chr(39))}`"


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
