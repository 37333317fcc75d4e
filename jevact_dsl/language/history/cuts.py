"""What the history visibly lacks: an earlier part that was dropped, and the results of some calls."""

from collections.abc import Sequence
from typing import NamedTuple

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.runtime.frame import Situation
from jevact_dsl.language.runtime.values import Cause, Unknown

_CUT = Unknown("earlier parts of the conversation are missing from its history", cause=Cause.UNREADABLE)


class UnansweredCall(NamedTuple):
    """A call that has no final result."""

    call: ToolCall
    turn_ends: int
    """The index of the first message after the call's turn."""


class Holes(NamedTuple):
    """What a conversation lacks: where it was cut, and the calls that have no result."""

    last_cut: int = -1
    """The index of the last message that shows a cut."""
    unanswered: tuple[UnansweredCall, ...] = ()


def holes_in(situation: Situation) -> Holes:
    return fold(situation, Holes, _NONE, _advance)


def missing_history(situation: Situation) -> Unknown | None:
    """Why the history may hold more than the gate can see, if it was cut."""
    return _CUT if holes_in(situation).last_cut >= 0 or situation.conversation.turns[-1].cut else None


def _advance(holes: Holes, turns: Sequence[Turn]) -> Holes:
    last_cut = holes.last_cut
    waiting = {id(entry.call): entry for entry in holes.unanswered}
    for turn in turns:
        if turn.cut:
            last_cut = turn.message
        for call in turn.calls:
            waiting[id(call)] = UnansweredCall(call, turn.calls[-1].message + 1)
        if turn.result and not turn.result.running:
            waiting.pop(id(turn.result.call), None)
    return Holes(last_cut, tuple(waiting.values()))


_NONE = Holes()
