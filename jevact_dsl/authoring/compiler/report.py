"""Reports what a person should know before trusting a compiled policy."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from jevact_dsl.authoring.compiler.assembly import part_name
from jevact_dsl.authoring.compiler.coverage import ProseCoverage
from jevact_dsl.authoring.compiler.findings import replayed
from jevact_dsl.authoring.compiler.review import ReviewChange, RuleVerdict
from jevact_dsl.evaluation.figures import Table
from jevact_dsl.evaluation.policy_tests.running import SuiteResult
from jevact_dsl.evaluation.replay.tally import CORRECT
from jevact_dsl.language import REPLY, OnFail, Policy, Quota, Rule, RuleSet
from jevact_dsl.logs.runs import Run

REPORT_FILE = "coverage.md"
_ALL = "all"
_REVIEWED = ("write", "read", "reply")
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
    """By tool and then by label, each with `all`. The tool `all` is the total of the writes."""

    def table(self) -> Table:
        labels = [label for label in _COLUMNS if any(label in by_label for by_label in self.by_tool.values())]
        rows = [[tool, *(_cell(by_label.get(label)) for label in labels)] for tool, by_label in self.by_tool.items()]
        return Table(["before -> after review", *(_COLUMNS[label] for label in labels)], rows)


def measure_effect(before: Policy, after: Policy, runs: Sequence[Run], now: str | None) -> ReviewEffect:
    counts: dict[tuple[str, str], BlockCounts] = defaultdict(BlockCounts)
    for run in replayed([before, after], runs, now):
        # A read whose last rule was removed is no longer judged.
        still_blocked = {judged.place for judged in run.by_gate[1] if judged.verdict == "block"}
        for old in run.by_gate[0]:
            if old.decision.check not in _REVIEWED:
                continue
            rows = [part_name(str(old.subject)), *([_ALL] if old.decision.check == "write" else [])]
            for key in {(row, label) for row in rows for label in (old.label or _ALL, _ALL)}:
                counts[key].calls += 1
                counts[key].before += old.verdict == "block"
                counts[key].after += old.place in still_blocked
    effect = ReviewEffect()
    for tool, label in sorted(counts, key=lambda key: (key[0] == _ALL, key)):
        effect.by_tool.setdefault(tool, {})[label] = counts[tool, label]
    return effect


def _cell(blocks: BlockCounts | None) -> str:
    return f"{blocks.before:,} -> {blocks.after:,} of {blocks.calls:,}" if blocks else "-"


@dataclass(frozen=True)
class Control:
    """A hold, a quota, or a rule on a read or on replies. Each changes how the agent runs, so all are listed."""

    tool: str
    name: str
    kind: str
    on_fail: OnFail
    source: str | None


def _counts(rule_set: RuleSet) -> dict[str, int]:
    return {"rules": len(rule_set.rules), "questions": len(rule_set.questions), "quotas": len(rule_set.quotas)}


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
    def rule_sets(self) -> dict[str, RuleSet]:
        """For the writes, the checked reads, and replies."""
        policy = self.policy
        return {**policy.writes, **policy.read_rules, **({REPLY: policy.replies} if policy.replies else {})}

    def table(self) -> Table:
        rows = [[name, *map(str, _counts(rule_set).values())] for name, rule_set in self.rule_sets.items()]
        return Table(["checked", "rules", "questions", "quotas"], rows)

    @property
    def unchecked(self) -> list[str]:
        return sorted(self.policy.reads - self.policy.read_rules.keys())

    @property
    def controls(self) -> list[Control]:
        found = []
        for name, rule_set in self.rule_sets.items():
            checks: list[Rule | Quota] = [*rule_set.rules, *rule_set.quotas]
            for check in checks:
                if isinstance(check, Quota):
                    kind = "quota"
                elif name in self.policy.writes:
                    kind = "rule"
                else:
                    kind = "rule on replies" if name == REPLY else "rule on a read"
                if kind != "rule" or check.on_fail == "hold":
                    found.append(Control(name, check.name, kind, check.on_fail, check.source))
        return found

    @property
    def needs(self) -> dict[str, str]:
        """What the operator must supply or allow for, before the policy can run."""
        policy, needs = self.policy, {}
        if policy.has_quotas:
            needs["store"] = 'A store, to count the quotas: `Gate(..., store="jevact.db")`, or `--store`.'
        if policy.spec.context:
            shapes = json.dumps(policy.spec.context, ensure_ascii=False)
            needs["context"] = f"`context` with each check, of the shape {_code(shapes)}. What lacks it is blocked."
        if policy.can_hold:
            needs["approvals"] = (
                "A person to decide held calls: through the framework's own pause, `approved=`, or a store and "
                "`jevact approvals`."
            )
        if policy.replies:
            needs["replies"] = "A wait for whole replies: each is checked before the user sees it, so none is streamed."
        return needs

    @property
    def steps(self) -> list[str]:
        return [step.id for step in self.policy.handoff.spec.checklist] if self.policy.handoff else []

    @property
    def untested(self) -> list[str]:
        """The rules and quotas that no passing test has seen block or hold."""
        return [f"{', '.join(e.tools)}: {e.name}" for e in self.tests.coverage if e.kind != "step" and not e.blocks]

    def to_dict(self) -> dict[str, Any]:
        review = {"verdicts": list(map(asdict, self.verdicts)), "changes": list(map(asdict, self.changes))}
        return {
            "files": list(map(str, self.files)),
            "reads": sorted(self.policy.reads),
            "writes": {tool: _counts(rule_set) for tool, rule_set in self.policy.writes.items()},
            "controls": list(map(asdict, self.controls)),
            "needs": self.needs,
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
