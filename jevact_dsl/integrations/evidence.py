"""What adapters tell the gate beyond the messages: how a call ended, and what is missing, cut off or harmless."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any

from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import AgentText, Call
from jevact_dsl.language import may_have_run
from jevact_dsl.providers import chat

HISTORY_CUT = {"type": "compaction"}
"""The item that tells the gate that earlier messages are missing."""

RUNS_KEY = "jevact_runs"
"""In a result's metadata: the runs of a call that the application ran more than once."""

RAN_BEFORE = "This call has already been run, and may have done its work. The application then made a further call."

# Each HTTP client has classes of its own for a request that got no answer, with no common base.
_UNANSWERED = ("Timeout", "Cancel", "ConnectionReset", "Disconnected", "ReadError", "RemoteProtocolError")
_MCP_CONNECTION_CLOSED, _MCP_REQUEST_TIMEOUT = -32000, -32001
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')


class CallOutcome(StrEnum):
    """Whether a tool call took effect."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Execution:
    """Follows one run of a tool."""

    def __init__(self) -> None:
        self.outcome: CallOutcome | None = None
        """None until the tool has started."""

    @property
    def may_have_had_effect(self) -> bool:
        return self.outcome in (CallOutcome.SUCCEEDED, CallOutcome.UNKNOWN)

    def started(self) -> None:
        self.outcome = CallOutcome.UNKNOWN

    def succeeded(self) -> None:
        self.outcome = CallOutcome.SUCCEEDED

    def failed(self, error: BaseException | str | None = None) -> None:
        """`error` is what the tool raised, or the words of a result that it marked as an error."""
        is_open = may_have_run(error) if isinstance(error, str) else any(map(_got_no_answer, _causes(error)))
        self.outcome = CallOutcome.UNKNOWN if is_open else CallOutcome.FAILED


class ToolRun(Execution):
    """One of the runs that the application makes of the model's call. Each is a call of its own to the gate.

    A retry after a sure failure is the same run again. After a success or a time-out, it is one more.
    """

    def __init__(self, call_id: str | None, earlier: int, name: str, arguments: Any) -> None:
        super().__init__()
        self.call_id, self.name, self.arguments = call_id, name, arguments
        self.id = f"{call_id}#{earlier + 1}" if earlier else call_id
        """The id under which the gate reads it."""

    @property
    def is_repeat(self) -> bool:
        return self.id != self.call_id


def note_of(runs: Iterable[ToolRun], answered: ToolRun) -> list[dict[str, Any]]:
    """What to store under `RUNS_KEY`. The run that the result belongs to comes last."""
    ordered = sorted(runs, key=lambda run: run is answered)
    return [
        {"id": run.id, "name": run.name, "args": run.arguments, "outcome": (run.outcome or CallOutcome.FAILED).value}
        for run in ordered
    ]


def outcome_of_substitute(result: Any) -> CallOutcome:
    """For a result that middleware gave without running the tool. Data is a cache's, but words may be a denial."""
    is_words = isinstance(result, str) and not result.lstrip().startswith(("{", "["))
    return CallOutcome.UNKNOWN if is_words else CallOutcome.SUCCEEDED


def count_calls(replies: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """How many tool calls a history shows, and how many its conversation has had.

    Each reply is given as the number of calls that it holds, and the count stored under `CALL_COUNT_KEY` or 0.
    """
    shown = made = 0
    for held, stored in replies:
        shown += held
        made = max(made + held, stored)
    return shown, made


def as_proposal(draft: Any, answers: Collection[str], cut: bool, raw_arguments: Mapping[Any, str]) -> Any:
    """A framework's message as the gate should judge it.

    Calls of the tools in `answers` run nothing, so they are the agent's text. `cut` says that the model was stopped
    early, and `raw_arguments` has, by call id, the text that the framework completed with brackets of its own.
    """
    if not (answers or cut or raw_arguments):
        return draft
    texts, calls = [], []
    for piece in message_pieces(draft):
        if isinstance(piece, AgentText):
            texts.append(piece.text)
        elif isinstance(piece, Call) and not piece.hosted:
            arguments = raw_arguments.get(piece.id, piece.payload if piece.key is None else {piece.key: piece.payload})
            if piece.name in answers:
                texts.append(readable(arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)))
            else:
                calls.append({"id": piece.id, "name": piece.name, "arguments": arguments})
    return chat.as_proposal({"content": "\n".join(filter(None, texts)), "tool_calls": calls}, cut=cut)


def readable(structured: str) -> str:
    """A structured output with the escapes of its JSON strings undone, so that rules read the words a user would."""

    def unescaped(escapes: re.Match[str]) -> str:
        return str(json.loads(f'"{escapes[0]}"').encode(errors="replace").decode())

    return _ESCAPES.sub(unescaped, structured)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _got_no_answer(error: BaseException) -> bool:
    if may_have_run(str(error)):
        return True
    names = [kind.__name__ for kind in type(error).__mro__]
    if "MCPError" in names:
        return getattr(error, "code", None) in (_MCP_CONNECTION_CLOSED, _MCP_REQUEST_TIMEOUT)
    return any(word in name for name in names for word in _UNANSWERED)
