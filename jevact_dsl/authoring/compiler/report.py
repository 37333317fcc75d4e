"""Reports what a person should know before trusting a compiled policy."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from jevact_dsl.authoring.compiler.coverage import ProseCoverage
from jevact_dsl.authoring.compiler.findings import replayed
from jevact_dsl.authoring.compiler.review import ReviewChange, RuleVerdict
from jevact_dsl.evaluation.figures import Table
from jevact_dsl.evaluation.policy_tests.running import SuiteResult
from jevact_dsl.evaluation.replay.tally import CORRECT
from jevact_dsl.language import Policy
from jevact_dsl.logs.runs import Run

REPORT_FILE = "coverage.md"
_ALL = "all"
_COLUMNS = {_ALL: "blocked", CORRECT: "correct, blocked", "wrong": "wrong, caught", "rejected": "rejected, caught"}


@dataclass
class BlockCounts:
    """How many of some logged calls were blocked before the review, and after it."""

    calls: int = 0
    before: int = 0
    after: int = 0


@dataclass
class ReviewEffect:
    """What the review changed on the logs. Labels, which the model never sees, show which blocks were false alarms."""

    by_tool: dict[str, dict[str, BlockCounts]] = field(default_factory=dict)
    """By tool and then by label, each with `all`."""

    def table(self) -> Table:
        labels = [label for label in _COLUMNS if label in self.by_tool.get(_ALL, ())]
        rows = [[tool, *(_cell(by_label.get(label)) for label in labels)] for tool, by_label in self.by_tool.items()]
        return Table(["before -> after review", *(_COLUMNS[label] for label in labels)], rows)


def measure_effect(before: Policy, after: Policy, runs: Sequence[Run], now: str | None) -> ReviewEffect:
    counts: dict[tuple[str, str], BlockCounts] = defaultdict(BlockCounts)
    for run in replayed([before, after], runs, now):
        writes = [[judged for judged in side if judged.decision.check == "write"] for side in run.by_gate]
        for old, new in zip(*writes, strict=True):
            for key in {(tool, label) for tool in (str(old.tool), _ALL) for label in (old.label or _ALL, _ALL)}:
                counts[key].calls += 1
                counts[key].before += old.verdict == "block"
                counts[key].after += new.verdict == "block"
    effect = ReviewEffect()
    for tool, label in sorted(counts, key=lambda key: (key[0] == _ALL, key)):
        effect.by_tool.setdefault(tool, {})[label] = counts[tool, label]
    return effect


def _cell(blocks: BlockCounts | None) -> str:
    return f"{blocks.before:,} -> {blocks.after:,} of {blocks.calls:,}" if blocks else "-"


@dataclass(frozen=True)
class CompileReport:
    """The result of a compile, for the terminal, for JSON and for coverage.md."""

    policy: Policy
    files: list[Path]
    coverage: ProseCoverage
    tests: SuiteResult
    effect: ReviewEffect | None
    verdicts: list[RuleVerdict]
    changes: list[ReviewChange]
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
            "review": asdict(self.effect) | review if self.effect else None,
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
