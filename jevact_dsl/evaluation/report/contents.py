"""The decisions that the report lists. All are counted, and as many are shown as a budget of size allows."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from jevact_dsl.evaluation.replay.judged import Judged
from jevact_dsl.evaluation.replay.tables import subject_title
from jevact_dsl.evaluation.report.cards import Card, CardWriter
from jevact_dsl.evaluation.report.tags import Tag, TagCounts, kinds_of, tags_of
from jevact_dsl.evaluation.report.transcripts import Transcripts
from jevact_dsl.gate import Decision, Gate
from jevact_dsl.language import REPLY
from jevact_dsl.logs.runs import Run, place_of

UNKNOWN_TOOL = "(unknown tool)"

# The characters that each kind of decision may take, in the order of the list. With a budget of its own, a rare
# false block at the end of a log is never crowded out by calls that passed.
_BUDGETS = {
    "wrongly_blocked": 3_000_000,
    "unscored": 4_000_000,
    "error": 500_000,
    "held": 1_500_000,
    "advised": 1_500_000,
    "missed": 2_000_000,
    "caught": 2_000_000,
    "shadow": 2_000_000,
    "allowed": 4_000_000,
}
# An agent that repeats one call for ever must not take a whole budget.
_ALIKE_IN_A_RUN = 250
_TURNS_BEFORE = 100
# Past its budget, a kind still gets a few short examples for each tool and rule.
_EXAMPLES = 3
_TURNS_BEFORE_AN_EXAMPLE = 10

_Sort = tuple[str, str, str | None]
"""A kind of decision, a tool, and a rule that spoke against the call if any did."""


@dataclass(frozen=True, slots=True)
class _Entry:
    card: Card
    tags: frozenset[Tag]
    run: int
    turns: range


class Contents:
    """Collects the decisions of a replay for the page."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._cards = CardWriter(gate.policy)
        self._transcripts = Transcripts()
        self._entries: list[_Entry] = []
        self._groups: Counter[frozenset[Tag]] = Counter()
        self._spent: Counter[str] = Counter()
        self._shown: Counter[_Sort] = Counter()

    def add(self, run: Run, proposals: Sequence[Judged]) -> None:
        in_run: Counter[_Sort] = Counter()
        for judged in (*proposals, *self._not_gated(run, proposals)):
            tool = self.tool_title(judged.subject)
            tags = tags_of(judged, tool)
            self._groups[tags] += 1
            kind = kinds_of(judged.outcome, judged.label)[0]
            sorts: set[_Sort] = {(kind, tool, flag.rule) for flag in judged.flags} or {(kind, tool, None)}
            if self._spent[kind] < _BUDGETS[kind] and any(in_run[sort] < _ALIKE_IN_A_RUN for sort in sorts):
                self._keep(judged, tags, _TURNS_BEFORE)
            elif any(self._shown[sort] < _EXAMPLES for sort in sorts):
                self._keep(judged, tags, _TURNS_BEFORE_AN_EXAMPLE)
            else:
                continue
            in_run.update(sorts)
            self._shown.update(sorts)

    def tool_title(self, subject: str | None) -> str:
        """An agent can invent any number of tools, so all of those count as one."""
        is_known = subject in (None, REPLY) or subject in self._gate.policy.tools
        return subject_title(subject) if is_known else UNKNOWN_TOOL

    @property
    def left_out(self) -> int:
        return self._groups.total() - len(self._entries)

    @property
    def ids(self) -> set[str]:
        return {entry.card.id for entry in self._entries}

    def counts(self) -> TagCounts:
        return TagCounts(self._groups)

    def to_dict(self) -> dict[str, Any]:
        """What the script reads. A block in a run that ended well comes before others of its kind."""
        numbers = {tags: number for number, tags in enumerate(self._groups)}
        order = list(_BUDGETS)
        entries = sorted(self._entries, key=lambda e: (order.index(e.card.kind), ("run", "solved") not in e.tags))
        return {
            "groups": [{"tags": sorted(map("=".join, tags)), "count": count} for tags, count in self._groups.items()],
            "cards": [
                {**asdict(e.card), "group": numbers[e.tags], "run": e.run, "first": e.turns[0], "last": e.turns[-1]}
                for e in entries
            ],
            "runs": [asdict(run) for run in self._transcripts.runs],
            "texts": list(self._transcripts.texts),
        }

    def _keep(self, judged: Judged, tags: frozenset[Tag], turns_before: int) -> None:
        card = self._cards.card(judged, judged.tool or self.tool_title(judged.subject))
        size = self._transcripts.size
        self._entries.append(_Entry(card, tags, *self._transcripts.keep(judged.run, judged.position, turns_before)))
        self._spent[card.kind] += self._transcripts.size - size + len(json.dumps(asdict(card)))

    def _not_gated(self, run: Run, proposals: Sequence[Judged]) -> Iterator[Judged]:
        """The labelled calls and texts that no check applies to. A wrong one is a miss like any other."""
        places = {(label.message, label.call) for label in run.labels} - {judged.place for judged in proposals}
        for position, turn in enumerate(run.conversation.turns if places else ()):
            for call in (None, *turn.calls) if turn.role == "agent" else ():
                if place_of(turn, call) in places:
                    yield Judged(run, position, call, Decision("allow", "none"), datetime.min, None, self._gate.cutoffs)
