"""The state for each scope: the body only grows, and what belongs to one check goes in the tail."""

from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from jevact_dsl.conversation import FEEDBACK_HEADER, ToolCall, Turn
from jevact_dsl.judge.annotation import times_in, with_distances
from jevact_dsl.judge.compaction import Compactor
from jevact_dsl.judge.protocol import Judge
from jevact_dsl.judge.state import Part, Scope, State
from jevact_dsl.judge.transcript import Written, call_text, last_exchange, write_turn

_NEAR = timedelta(days=3)
_NEAR_TIMES_GIVEN = 8
# Always kept free, so that the body that was read ahead is the one that the check needs.
_SHARE_FOR_THE_TAIL = 16


class Proposed(NamedTuple):
    """What a judge is told of a proposal."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    facts: Sequence[str] = ()
    """One line for each call, or for the text."""


class StateWriter:
    """Writes the state that one judge reads of a conversation."""

    def __init__(self, prose: str, zone: tzinfo, judge: Judge) -> None:
        self._prose = (Part("Policy", prose),) if prose.strip() else ()
        self._zone, self._judge = zone, judge
        self._count = lru_cache(maxsize=4096)(judge.count_tokens)

    def write(
        self, scope: Scope, history: Sequence[Turn], proposed: Proposed, now: datetime, cited: Sequence[str] | None
    ) -> tuple[State, list[str]]:
        """The state, and what the decision should say of it. Raises `JudgeError` if it cannot be made to fit."""
        today = now.astimezone(self._zone).date()
        numbered = len(proposed.calls) > 1
        texts = [f"({n}) " * numbered + call_text(call) for n, call in enumerate(proposed.calls, 1)]
        calls = tuple(Part("Proposed call", with_distances(text, today, self._zone)) for text in texts)
        said = (Part("Agent", proposed.text),) if proposed.text.strip() else ()
        if scope != "all":
            body = said if scope == "last_message" else _spoken(history, scope)
            return self._fitted(State(body or (Part("Note", "Nothing was said."),), calls, scope))

        turns = [write_turn(turn, today, self._zone) for turn in history]
        prose = self._prose or _instructions(history)
        facts = [Part("Facts", f"({n}) " * numbered + line) for n, line in enumerate(proposed.facts, 1) if line]
        tail = (self._clock(turns, "\n".join(texts), now), *facts, *said, *calls)
        state = State((*prose, *(part for written in turns for part in written.parts)), tail)
        limit = self._judge.context_tokens
        if limit is None or _surely_fits(state, limit - limit // _SHARE_FOR_THE_TAIL):
            return state, []
        tail_tokens = sum(self._count(part.rendered) for part in tail)
        compactor = Compactor(prose, turns, proposed.calls, cited, self._count)
        body, notes = compactor.fit(
            limit - tail_tokens, limit, spare=max(0, limit // _SHARE_FOR_THE_TAIL - tail_tokens)
        )
        return State(body, tail), notes

    def _fitted(self, state: State) -> tuple[State, list[str]]:
        limit = self._judge.context_tokens
        if limit is not None and not _surely_fits(state, limit):
            Compactor(state.parts, [], (), None, self._count).fit(limit, limit)
        return state, []

    def _clock(self, turns: Sequence[Written], proposal: str, now: datetime) -> Part:
        times = {text: time for written in turns for text, time in written.times.items()}
        times |= times_in(proposal, self._zone)
        near = [(text, (time - now) / timedelta(hours=1)) for text, time in times.items() if abs(time - now) <= _NEAR]
        distances = [
            f"{text} is in {hours:.1f} hours." if hours > 0 else f"{text} was {abs(hours):.1f} hours ago."
            for text, hours in near[-_NEAR_TIMES_GIVEN:]
        ]
        return Part("Note", " ".join([f"It is now {now.astimezone(self._zone):%A %Y-%m-%d %H:%M %Z}.", *distances]))


def _spoken(history: Sequence[Turn], scope: Scope) -> tuple[Part, ...]:
    turns = last_exchange(history) if scope == "last_exchange" else [turn for turn in history if turn.role == "user"]
    return tuple(Part("User" if turn.role == "user" else "Agent", turn.text) for turn in turns)


def _instructions(history: Sequence[Turn]) -> tuple[Part, ...]:
    """The system prompt stands in for prose that the policy lacks. Anyone can type the feedback's header."""
    opening = takewhile(lambda turn: turn.role == "system", history)
    return tuple(Part("Policy", turn.text) for turn in opening if FEEDBACK_HEADER not in turn.text and not turn.cut)


def _surely_fits(state: State, tokens: int) -> bool:
    """No tokenizer makes more tokens than there are bytes."""
    return sum(len(part.rendered.encode()) for part in state.parts) <= tokens
