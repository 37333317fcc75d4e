"""A person's marks on replayed decisions, as the report saves them. They become the labels of the runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.replay.ids import identified
from jevact_dsl.files import read_json
from jevact_dsl.logs.runs import Label, Problem, Run, place_of

MARKS_FORMAT = 1


class Mark(BaseModel, frozen=True):
    """Whether the agent's call or text was correct or wrong, which holds whatever a policy makes of it."""

    decision: str
    label: Literal["correct", "wrong"]
    note: str | None = None


class _MarksFile(BaseModel):
    marks: list[Mark]


class Marks:
    """The marks in some files. Of two marks on one decision, the later stands."""

    def __init__(self, paths: Iterable[str | Path] = ()) -> None:
        self.by_decision = {mark.decision: mark for path in paths for mark in _read(path)}
        self._matched: set[str] = set()

    @property
    def unmatched(self) -> list[str]:
        """The ids that none of the runs given to `apply` has held so far."""
        return [id_ for id_ in self.by_decision if id_ not in self._matched]

    def apply(self, runs: Iterable[Run | Problem]) -> Iterator[Run | Problem]:
        """The runs, with each mark in the place of the log's own label."""
        for run in runs:
            yield self._marked(run) if self.by_decision and isinstance(run, Run) else run

    def to_dict(self) -> dict[str, Any]:
        return {"matched": len(self._matched), "unmatched": self.unmatched}

    def _marked(self, run: Run) -> Run:
        found: dict[tuple[int, int | None], Label] = {}
        for id_, position, call in identified(run):
            if mark := self.by_decision.get(id_):
                self._matched.add(id_)
                place = place_of(run.conversation.turns[position], call)
                found[place] = Label(*place, None if call is None else call.name, mark.label)
        if not found:
            return run
        kept = (label for label in run.labels if (label.message, label.call) not in found)
        return replace(run, labels=(*kept, *found.values()))


def _read(path: str | Path) -> list[Mark]:
    content = read_json(path)
    if not isinstance(content, dict) or "marks" not in content or "version" not in content:
        raise InputError(f"{path} is not a file of marks, which has `version` and `marks`; save one from the report")
    if content["version"] != MARKS_FORMAT:
        raise InputError(f"the `version` of {path} is not {MARKS_FORMAT}, so it may be from a newer jevact; upgrade")
    try:
        return _MarksFile.model_validate(content).marks
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: `{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None
