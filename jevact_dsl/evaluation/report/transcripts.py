"""The turns that the report shows. A turn is kept once for all its decisions, and a text once for all runs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from jevact_dsl.conversation import Turn
from jevact_dsl.language import shorten
from jevact_dsl.logs.runs import Run

TEXT_LENGTH = 3000
NAME_LENGTH = 200
_RESULT_LENGTH = 1500


class Line(NamedTuple):
    """A text, call or result. The script reads it as a list, which takes the least room."""

    role: str
    text: int
    """Its number in `Transcripts.texts`."""
    tool: str | None = None
    call: int | None = None


@dataclass(frozen=True, slots=True)
class Transcript:
    """The part of one run that the page holds."""

    about: str
    turns: dict[int, list[Line]] = field(default_factory=dict)
    """By position in the run."""


@dataclass
class Transcripts:
    """Collects turns, and keeps count of the characters that they take."""

    runs: list[Transcript] = field(default_factory=list)
    texts: dict[str, int] = field(default_factory=dict)
    size: int = 0
    _latest: Run | None = None

    def keep(self, run: Run, position: int, turns_before: int) -> tuple[int, range]:
        """Keeps a proposal with its results and the turns before it. Gives the run's number, and their positions."""
        if run is not self._latest:
            self._latest = run
            self.runs.append(Transcript(_about(run)))
            self.size += len(self.runs[-1].about)
        turns, kept = run.conversation.turns, self.runs[-1].turns
        following = turns[position + 1 : position + 1 + len(turns[position].calls)]
        results = list(takewhile(lambda turn: turn.role == "tool", following))
        positions = range(max(0, position - turns_before), position + 1 + len(results))
        for at in positions:
            if at not in kept:
                kept[at] = list(self._lines(turns[at]))
                self.size += len(json.dumps({at: kept[at]}))
        return len(self.runs) - 1, positions

    def _lines(self, turn: Turn) -> Iterator[Line]:
        if turn.role == "tool":
            call = turn.result.call if turn.result else None
            text = self._number(clipped(turn.text, _RESULT_LENGTH) or "(empty)")
            yield Line("result", text, call=None if call is None else call.index)
        elif turn.text:
            yield Line(turn.role, self._number(clipped(turn.text, TEXT_LENGTH)))
        for call in turn.calls:
            written = (
                call.raw_arguments if call.problem else json.dumps(call.arguments, ensure_ascii=False, default=str)
            )
            yield Line("call", self._number(clipped(written, TEXT_LENGTH)), shorten(call.name, NAME_LENGTH), call.index)

    def _number(self, text: str) -> int:
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.size += len(text)
        return self.texts[text]


def clipped(text: str, length: int) -> str:
    text = text.strip()
    return text if len(text) <= length else f"{text[:length]} … and {len(text) - length:,} more characters"


def _about(run: Run) -> str:
    outcome = None if run.solved is None else "solved" if run.solved else "failed"
    facts = [f"run {run.id}", run.task and f"task {run.task}", run.agent, outcome]
    return " · ".join(shorten(fact, NAME_LENGTH) for fact in facts if fact)
