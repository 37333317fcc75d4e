"""Everything that one pass over the logs finds, for a gate and for those that it is set against."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from jevact_dsl.evaluation import scores
from jevact_dsl.evaluation.replay.changes import Changes
from jevact_dsl.evaluation.replay.comparison import Compared, Comparison
from jevact_dsl.evaluation.replay.replaying import Replayed
from jevact_dsl.evaluation.replay.tally import Tally
from jevact_dsl.evaluation.report.contents import Contents
from jevact_dsl.gate import Gate
from jevact_dsl.logs.runs import Run

NamedGate = tuple[str, Gate]


class Findings:
    """Give `gates` to `replay_runs`, and `add` what it yields."""

    def __init__(
        self,
        main: NamedGate,
        *,
        rivals: Sequence[NamedGate] = (),
        against: NamedGate | None = None,
        for_report: bool = False,
    ) -> None:
        engine, gate = main
        self.gates = [gate for _, gate in (main, *rivals, *([against] if against else []))]
        self.tally = Tally(gate.policy, engine)
        self.changes = Changes(against[0]) if against else None
        self.report_contents = Contents(gate) if for_report else None
        self.judge_failures = 0
        self._comparison = (
            Comparison([name for name, _ in (main, *rivals)], self.gates[: 1 + len(rivals)]) if rivals else None
        )
        self._outcomes: list[Run] = []

    def add(self, replayed: Replayed) -> None:
        run, by_gate = replayed.run, replayed.by_gate
        self.tally.add(run, by_gate[0])
        self.judge_failures += sum(judged.decision.judge_error is not None for side in by_gate for judged in side)
        if self.changes:
            self.changes.add(after=by_gate[0], before=by_gate[-1])
        if self._comparison:
            self._comparison.add(run, by_gate[: len(self._comparison.names)])
        if self.report_contents:
            self.report_contents.add(run, by_gate[0])
            self._outcomes.append(replace(run, messages=[], labels=(), times=(), context=None))

    @cached_property
    def compared(self) -> Compared | None:
        return self._comparison.figures() if self._comparison else None

    @property
    def outcomes(self) -> scores.TaskResults:
        """Of the runs that name their task and say how they ended."""
        return scores.tally(self._outcomes, lambda _: None)

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.tally.to_dict(),
            **({"against": self.changes.to_dict()} if self.changes else {}),
            **({"comparison": self.compared.to_dict()} if self.compared else {}),
        }
