"""A tuning, with the figures behind it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jevact_dsl.evaluation.tuning.drops import QuestionCount, StepCount
from jevact_dsl.evaluation.tuning.evidence import Evidence
from jevact_dsl.evaluation.tuning.fitting import Fit
from jevact_dsl.evaluation.tuning.opinion import OpinionFit
from jevact_dsl.files import write_text
from jevact_dsl.judge.tuning import Tuning, dump_tuning
from jevact_dsl.logs.runs import Problem


@dataclass(frozen=True, slots=True)
class Tuned:
    """What `tune` found. `write` saves the tuning file."""

    tuning: Tuning
    evidence: Evidence
    questions: list[QuestionCount]
    steps: list[StepCount]
    fit: Fit | None
    """None when the labels do not suffice; a note says why."""
    notes: list[str]
    opinion: OpinionFit | None = None
    """None unless the second opinion was asked about labelled writes."""

    @property
    def problems(self) -> list[Problem]:
        return self.evidence.problems

    @property
    def judge_failures(self) -> int:
        return len(self.evidence.judge_errors)

    def write(self, path: str | Path) -> None:
        write_text(path, dump_tuning(self.tuning))

    def to_dict(self) -> dict[str, Any]:
        return {
            "tuning": self.tuning.model_dump(),
            "runs": self.evidence.runs,
            "labelled": self.evidence.has_labels,
            "questions": [asdict(count) for count in self.questions],
            "steps": [asdict(count) for count in self.steps],
            "fit": asdict(self.fit) if self.fit else None,
            "second_opinion": asdict(self.opinion) if self.opinion else None,
            "notes": self.notes,
            "judge_failures": self.judge_failures,
        }
