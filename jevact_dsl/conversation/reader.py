"""Messages into turns: joins the pieces of one proposal, and pairs each result with its call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import require_list
from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import AgentText, Call, CallCount, Piece, Result, SavedTurn, Speech
from jevact_dsl.conversation.model import Conversation, ToolCall, ToolResult, Turn
from jevact_dsl.conversation.results import read_result
from jevact_dsl.conversation.summaries import opens_as_summary
from jevact_dsl.errors import InputError


def read_conversation(messages: Sequence[Any]) -> Conversation:
    """The normal form of messages in any of the `FORMATS`.

    Raises InputError for anything that is not understood or could hide a call.
    """
    reader = Reader()
    for message in checked_messages(messages):
        reader.add(message)
    return Conversation(reader.finish())


def checked_messages(messages: Any) -> Sequence[Any]:
    found = require_list(messages, "the messages")
    if len(found) > limits.MESSAGES:
        raise InputError(f"the conversation has {len(found):,} messages; the limit is {limits.MESSAGES:,}")
    return found


@dataclass(slots=True)
class Waiting:
    """The calls that have no result yet. Ids may repeat or be empty, so a map by id would pair them wrongly."""

    latest: tuple[ToolCall, ...] = ()
    """Those of the agent's latest turn, in order."""
    earlier: tuple[ToolCall, ...] = ()
    """Slow and hosted calls, newest first. Only a result with the same id answers one."""
    hosted: tuple[str, ...] = ()
    """The ids of the calls that the provider ran while it wrote the latest turn."""

    def call_for(self, result: Result) -> ToolCall | None:
        result_id, name = result.id, result.name
        fitting = [call for call in self.latest if call.id == result_id] if result_id else []
        if result_id and not fitting:
            fitting = [call for call in self.earlier if call.id == result_id]
        if not fitting:
            fitting = [call for call in self.latest if not (call.id and result_id)]
        if name and result.needs_its_name:
            fitting = [call for call in fitting if call.name == name]
        elif name and len(fitting) > 1:
            fitting = [call for call in fitting if call.name == name] or fitting
        return fitting[0] if fitting else None

    def without(self, answered: ToolCall) -> "Waiting":
        """An abandoned call with the same id goes too, or it would take a second result meant for this one."""
        latest = tuple([call for call in self.latest if call is not answered])
        earlier = self.earlier and tuple([call for call in self.earlier if call.id != answered.id])
        return Waiting(latest, earlier, self.hosted) if latest or earlier or self.hosted else _NO_CALLS

    def aged(self) -> "Waiting":
        """As it stands once the agent starts another turn."""
        return Waiting((), self._with_earlier(self.latest)) if self.latest or self.hosted else self

    def with_hosted(self, call: ToolCall) -> "Waiting":
        return Waiting(self.latest, self._with_earlier((call,)), (call.id, *self.hosted)[: limits.CALLS_IN_A_MESSAGE])

    def with_latest(self, calls: tuple[ToolCall, ...]) -> "Waiting":
        return Waiting(calls, self.earlier, self.hosted) if calls or self.latest else self

    def _with_earlier(self, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        return (*calls, *self.earlier)[: limits.CALLS_IN_A_MESSAGE]


_NO_CALLS = Waiting()


@dataclass(slots=True)
class Mark:
    """Where reading stood after one message."""

    turns: int
    waiting: Waiting
    calls: int = 0
    """How many calls the replies that have a `CallCount` have counted."""


@dataclass(slots=True)
class _Draft:
    """The agent's turn while more messages may still join it."""

    message: int
    texts: list[str]
    calls: list[ToolCall]
    cut: bool = False


class Reader:
    """Reads messages in order, from the start or from the turns and marks of an earlier reading."""

    def __init__(self, turns: Sequence[Turn] = (), marks: list[Mark | None] | None = None) -> None:
        self.marks = marks or []
        """One for each message; None in the middle of a turn, where reading cannot resume. The reader changes them."""
        while self.marks and self.marks[-1] is None:
            self.marks.pop()
        last = (self.marks[-1] if self.marks else None) or Mark(0, _NO_CALLS)
        self._turns = list(turns[: last.turns])
        self._waiting, self._calls = last.waiting, last.calls
        self._draft: _Draft | None = None

    def add(self, message: Any) -> list[Piece]:
        index = len(self.marks)
        try:
            pieces = message_pieces(message)
            first = True
            for piece in pieces:
                self._take(piece, index, first)
                first = False
        except InputError as error:
            raise InputError(f"message {index}: {error}") from None
        self.marks.append(None if self._draft else Mark(len(self._turns), self._waiting, self._calls))
        return pieces

    def finish(self) -> tuple[Turn, ...]:
        self._close(mark=True)
        return tuple(self._turns)

    def _take(self, piece: Piece, index: int, first: bool) -> None:
        if isinstance(piece, AgentText):
            self._write(piece, index, first)
        elif isinstance(piece, Call):
            self._call(piece, index)
        elif isinstance(piece, Speech):
            self._close(mark=first)
            self._turns.append(Turn(piece.role, piece.text, index, cut=piece.is_summary))
        elif isinstance(piece, Result):
            self._answer(piece, index, first)
        elif isinstance(piece, CallCount):
            self._count(piece, index)
        elif isinstance(piece, SavedTurn):
            self._restore(piece, index, first)
        elif not (piece.keeps_history and any(turn.role == "agent" for turn in self._turns)):
            self._cut(index)

    def _restore(self, piece: SavedTurn, index: int, first: bool) -> None:
        # Its models would slow the start of every command.
        from jevact_dsl.conversation.saved_turns import read_turn

        self._close(mark=first)
        turn = read_turn(piece.payload, index, self._turns)
        self._turns.append(turn)
        if turn.role == "agent":
            self._waiting = self._waiting.aged().with_latest(turn.calls)
        elif turn.result and turn.result.call and not turn.result.running:
            self._waiting = self._waiting.without(turn.result.call)

    def _open(self) -> _Draft | None:
        """The agent's turn, if nobody has spoken since. After a resume it has to be taken back from the turns."""
        if self._draft is None and self._turns and self._turns[-1].role == "agent":
            turn = self._turns.pop()
            self._draft = _Draft(turn.message, [turn.text], list(turn.calls), turn.cut)
            self._waiting = self._waiting.with_latest(())
            self._forget_marks(len(self._turns))
        return self._draft

    def _forget_marks(self, turns: int) -> None:
        for position in reversed(range(len(self.marks))):
            mark = self.marks[position]
            if mark is None or mark.turns <= turns:
                break
            self.marks[position] = None

    def _last_calls(self) -> Sequence[ToolCall]:
        """The calls of the agent's turn, if nobody has spoken since."""
        if self._draft:
            return self._draft.calls
        return self._turns[-1].calls if self._turns else ()

    def _write(self, piece: AgentText, index: int, first: bool) -> None:
        # Calls that nothing has answered are still proposed, so a later message must not take their place.
        draft = self._open() if piece.continues or self._last_calls() else None
        if draft is None:
            self._close(mark=first)
            draft = self._draft = _Draft(index, [], [])
            self._waiting = self._waiting.aged()
        draft.texts.append(piece.text)
        # Once it has spoken, an agent may well be summing up for the user.
        if piece.text and opens_as_summary(piece.text) and all(turn.role != "agent" for turn in self._turns):
            draft.cut = True

    def _count(self, piece: CallCount, index: int) -> None:
        self._calls += piece.held
        if isinstance(piece.noted, int) and piece.noted > self._calls:
            self._calls = piece.noted
            self._cut(index)

    def _cut(self, index: int) -> None:
        """A compaction may come in the middle of a proposal, which must stay one turn."""
        if draft := self._open():
            draft.cut = True
        else:
            self._turns.append(Turn("system", "", index, cut=True))

    def _call(self, piece: Call, index: int) -> None:
        assert self._draft is not None
        calls = self._draft.calls
        if len(calls) == limits.CALLS_IN_A_MESSAGE:
            raise InputError(f"it has more tool calls than the limit of {limits.CALLS_IN_A_MESSAGE}")
        given = piece.payload if piece.key is None else {piece.key: piece.payload}
        call = ToolCall(piece.name, piece.id, *read_arguments(given), index, 0 if piece.hosted else len(calls))
        if piece.hosted:
            self._turns.append(Turn("agent", "", index, (call,)))
            self._waiting = self._waiting.with_hosted(call)
        else:
            calls.append(call)

    def _answer(self, piece: Result, index: int, first: bool) -> None:
        draft = self._open() if self._goes_before_the_proposal(piece) else None
        if draft is None:
            self._close(mark=first)
        call = self._waiting.call_for(piece)
        if call and not piece.running:
            self._waiting = self._waiting.without(call)
        text, value, flagged = read_result(piece.payload, piece.structured)
        result = ToolResult(
            call, value, flagged or piece.flagged, piece.running, piece.timed_out, "" if call else piece.id
        )
        self._turns.append(Turn("tool", text, index, result=result, cut=call is None))

    def _goes_before_the_proposal(self, piece: Result) -> bool:
        """A provider mixes the results of calls that it ran with the calls that it proposes, which must stay last."""
        if piece.hosted:
            return True
        return piece.id in self._waiting.hosted and all(call.id != piece.id for call in self._last_calls())

    def _close(self, mark: bool) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        turn = Turn("agent", "\n".join(filter(None, draft.texts)), draft.message, tuple(draft.calls), cut=draft.cut)
        self._turns.append(turn)
        self._waiting = self._waiting.with_latest(turn.calls)
        if mark:
            self.marks[-1] = Mark(len(self._turns), self._waiting, self._calls)
