"""One whole history out of the turns that the gate remembers and those that a check is given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jevact_dsl.conversation import ToolCall, Turn, opens_as_summary
from jevact_dsl.gate.state.alignment import Alignment


class LastProposal(NamedTuple):
    """What the previous check judged. Only a later history can show that it went out."""

    turn: Turn
    was_allowed: bool
    was_replay: bool
    """Whether it repeated remembered calls that its history lacked, as when a run goes back to a checkpoint."""


class Merged(NamedTuple):
    """A whole history, with the proposal as its last turn."""

    turns: list[Turn]
    kept: int
    """How many turns at the start are the remembered ones, unchanged."""
    is_continuous: bool
    """Whether the given history carries on from the end of the remembered one, rather than from some earlier point."""
    is_replay: bool


class _Source(NamedTuple):
    """Where a turn of the whole history stands among the remembered turns, the given ones, or both."""

    remembered: int | None
    given: int | None


def merge(remembered: Sequence[Turn], last: LastProposal, given: Sequence[Turn]) -> Merged:
    """No remembered turn is ever dropped, since a call that ran has had its effect even if the history is rewound."""
    *history, proposal = given
    known = [*remembered, last.turn]
    alignment = Alignment(known, history)
    if last.was_allowed:
        alignment.prefer_the_last(proposal, was_replay=last.was_replay)
    pairs, history = alignment.pairs, alignment.given
    new = history[pairs[-1][0] + 1 :] if pairs else history
    is_shown = bool(pairs) and pairs[-1][1] == len(remembered)
    is_shown |= last.was_allowed and alignment.last_begins_at is not None
    if not is_shown and not _is_answered(last.turn, history) and not may_have_gone_out(last, new):
        known.pop()
    stands_in = len(pairs) < len(known)
    sources = [*_sources(pairs, len(known), history, stands_in), _Source(None, len(history))]
    turns = _Numbering(known, [*history, proposal], alignment, stands_in).turns_of(sources)
    kept = next((n for n, turn in enumerate(remembered) if turns[n] is not turn), len(remembered))
    reaches_the_end = bool(pairs) and pairs[-1][1] >= len(remembered) - 1
    is_continuous = reaches_the_end and not any(map(_is_summary, new))
    return Merged(turns, kept, is_continuous, alignment.is_replay(proposal, len(known)))


def may_have_gone_out(last: LastProposal, new: Sequence[Turn]) -> bool:
    """For a proposal that the history does not show: whether it may have been dropped, rather than never sent."""
    if not last.was_allowed or not new:
        return False
    if not last.turn.calls:
        return new[0].role != "agent"
    tools = {call.name for call in last.turn.calls}
    return not new[0].calls and not any(call.name in tools for turn in new for call in turn.calls)


def _is_answered(proposal: Turn, history: Sequence[Turn]) -> bool:
    return any(turn.result and turn.result.call is call for call in proposal.calls for turn in history)


def _is_summary(turn: Turn) -> bool:
    if not turn.cut or turn.calls or turn.result:
        return False
    return turn.role != "agent" or opens_as_summary(turn.text)


def _sources(pairs: list[tuple[int, int]], known: int, history: Sequence[Turn], stands_in: bool) -> Iterator[_Source]:
    """Every remembered turn in order, with the new ones among them. A summary of remembered turns is left out."""
    next_given = next_known = 0
    for given, remembered in [*pairs, (len(history), known)]:
        yield from (_Source(position, None) for position in range(next_known, remembered))
        # Text in the place of remembered turns is some retelling of them, which nobody said.
        retells = remembered > next_known and given < len(history)
        for position in range(next_given, given):
            turn = history[position]
            if turn.calls or turn.result or not (retells or (stands_in and _is_summary(turn))):
                yield _Source(None, position)
        if given < len(history):
            yield _Source(remembered, given)
        next_given, next_known = given + 1, remembered + 1


class _Numbering:
    """Gives each turn the message index that it would have in the untrimmed history, which orders calls and results."""

    def __init__(self, known: Sequence[Turn], given: Sequence[Turn], alignment: Alignment, stands_in: bool) -> None:
        self._known, self._given, self._alignment, self._stands_in = known, given, alignment, stands_in
        self._calls: dict[int, ToolCall] = {}
        """The calls of the whole history, by the identity of those that they stand for."""

    def turns_of(self, sources: Sequence[_Source]) -> list[Turn]:
        turns: list[Turn] = []
        before, highest, is_unchanged = _Source(-1, None), -1, True
        for source in sources:
            old = self._turn(source)
            message = self._message(source, before, turns[-1].message if turns else None, highest)
            # A turn's memo rests on the turns before it, so it can be used again only after the same ones.
            is_unchanged = is_unchanged and source.remembered == len(turns) and message == old.message
            turn = old if is_unchanged else self._moved(old, message - old.message, is_new=source.remembered is None)
            self._calls |= {id(call): moved for call, moved in zip(old.calls, turn.calls, strict=True)}
            if turn.calls and source.remembered is not None and source.given is not None:
                self._pair_calls(self._given[source.given], turn)
            turns.append(turn)
            before, highest = source, max(highest, message, *(call.message for call in turn.calls))
        return turns

    def _turn(self, source: _Source) -> Turn:
        if source.remembered is not None:
            return self._known[source.remembered]
        assert source.given is not None
        return self._given[source.given]

    def _message(self, source: _Source, before: _Source, last: int | None, highest: int) -> int:
        """Turns that were neighbours stay as far apart as they were, since several can share one message."""
        if last is None:
            return self._turn(source).message
        for turns, position, previous in zip((self._known, self._given), source, before, strict=True):
            if position is not None and previous == position - 1:
                return last + turns[position].message - turns[position - 1].message
        return highest + 1

    def _moved(self, turn: Turn, shift: int, *, is_new: bool) -> Turn:
        calls = tuple(replace(call, message=call.message + shift) for call in turn.calls)
        result, cut = turn.result, turn.cut and not (is_new and self._stands_in)
        if result:
            result = replace(result, call=self._calls.get(id(result.call)))
            cut = result.call is None
        return Turn(turn.role, turn.text, turn.message + shift, calls, result, cut)

    def _pair_calls(self, given: Turn, whole: Turn) -> None:
        """So that a new result of a given call becomes the result of the remembered one."""
        if len(whole.calls) == 1:
            self._calls[id(given.calls[0])] = whole.calls[0]
            return
        key, left = self._alignment.call_key, list(whole.calls)
        for call in given.calls:
            if same := next((other for other in left if key(other) == key(call)), None):
                self._calls[id(call)] = same
                left.remove(same)
