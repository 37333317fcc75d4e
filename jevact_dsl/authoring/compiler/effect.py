"""What the review changed on the logs. Labels, which the model never sees, show which blocks were false alarms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from jevact_dsl.authoring.compiler.findings import replayed
from jevact_dsl.evaluation.figures import Table
from jevact_dsl.evaluation.replay.tally import CORRECT
from jevact_dsl.language import Policy
from jevact_dsl.logs.runs import Run

_ALL = "all"
_COLUMNS = {_ALL: "blocked", CORRECT: "correct, blocked", "wrong": "wrong, caught", "rejected": "rejected, caught"}


@dataclass
class Blocks:
    calls: int = 0
    before: int = 0
    after: int = 0


@dataclass
class Effect:
    by_tool: dict[str, dict[str, Blocks]] = field(default_factory=dict)
    """By tool and then by label, each with `all`."""

    def table(self) -> Table:
        labels = [label for label in _COLUMNS if label in self.by_tool.get(_ALL, ())]
        rows = [[tool, *(_cell(by_label.get(label)) for label in labels)] for tool, by_label in self.by_tool.items()]
        return Table(["before -> after review", *(_COLUMNS[label] for label in labels)], rows)


def measure_effect(before: Policy, after: Policy, runs: Sequence[Run], now: str | None) -> Effect:
    counts: dict[tuple[str, str], Blocks] = defaultdict(Blocks)
    for run in replayed([before, after], runs, now):
        writes = [[judged for judged in side if judged.decision.check == "write"] for side in run.by_gate]
        for old, new in zip(*writes, strict=True):
            for key in {(tool, label) for tool in (str(old.tool), _ALL) for label in (old.label or _ALL, _ALL)}:
                counts[key].calls += 1
                counts[key].before += old.verdict == "block"
                counts[key].after += new.verdict == "block"
    effect = Effect()
    for tool, label in sorted(counts, key=lambda key: (key[0] == _ALL, key)):
        effect.by_tool.setdefault(tool, {})[label] = counts[tool, label]
    return effect


def _cell(blocks: Blocks | None) -> str:
    return f"{blocks.before:,} -> {blocks.after:,} of {blocks.calls:,}" if blocks else "-"
