"""What the history visibly lacks: an earlier part that was dropped, and the results of some calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from jevact_dsl.conversation import ToolCall, Turn, summary_heading
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.runtime.frame import Situation
from jevact_dsl.language.runtime.values import Cause, Unknown

_CUT = Unknown("earlier parts of the conversation are missing from its history", cause=Cause.UNREADABLE)


@dataclass(frozen=True, slots=True)
class Holes:
    """What a conversation lacks: where it was cut, and the calls that have no result."""

    cut: Unknown | None = None
    """The reason to give for the last cut."""
    unanswered: tuple[tuple[ToolCall, int], ...] = ()
    """Each call that has no final result, with the index of the first message after its turn."""


def holes_in(situation: Situation) -> Holes:
    return fold(situation, Holes, _NONE, _advance)


def missing_history(situation: Situation) -> Unknown | None:
    """Why the history may hold more than the gate can see, if it was cut."""
    return _CUT if situation.conversation.turns[-1].cut else holes_in(situation).cut


def _cut_at(turn: Turn) -> Unknown:
    """Quotes what was taken for a summary, so that a developer can find it in a long prompt."""
    heading = summary_heading(turn.text) if turn.role == "system" else None
    return Unknown(f'{_CUT.why} (a message has "{heading}")', cause=Cause.UNREADABLE) if heading else _CUT


def _advance(holes: Holes, turns: Sequence[Turn]) -> Holes:
    cut = holes.cut
    waiting = {id(entry[0]): entry for entry in holes.unanswered}
    for turn in turns:
        if turn.cut:
            cut = _cut_at(turn)
        for call in turn.calls:
            waiting[id(call)] = call, turn.calls[-1].message + 1
        if turn.result and not turn.result.running:
            waiting.pop(id(turn.result.call), None)
    return Holes(cut, tuple(waiting.values())) if cut or waiting else _NONE


_NONE = Holes()
