"""What adapters tell the gate beyond the messages' text: how a tool call ended, and whether history is missing."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

HISTORY_CUT = {"type": "compaction"}
"""The item that tells the gate that earlier messages are missing."""

CALL_COUNT_KEY = "jevact_calls"
"""In a stored reply's metadata: how many tool calls the conversation had, up to and including that reply."""

CALL_OUTCOME_KEY = "jevact_call_outcome"
"""In a stored tool result's metadata: its `CallOutcome`, where the framework's own flag says otherwise."""

# Each HTTP client has classes of its own for a request that got no answer, with no common base.
_UNANSWERED = ("Timeout", "Cancel", "ConnectionReset", "Disconnected", "ReadError", "RemoteProtocolError")
_MCP_CONNECTION_CLOSED, _MCP_REQUEST_TIMEOUT = -32000, -32001


class CallOutcome(StrEnum):
    """Whether a tool call took effect."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"

    @property
    def fields(self) -> dict[str, Any]:
        """The fields that say so on a tool message."""
        if self is CallOutcome.FAILED:
            return {"is_error": True}
        if self is CallOutcome.UNKNOWN:
            return {"status": "timeout"}
        return {}


class Execution:
    """Follows one tool call while the framework runs it, which may take several tries."""

    def __init__(self) -> None:
        self.outcome: CallOutcome | None = None
        """None until the tool has started."""
        self._earlier_try_unknown = False

    def started(self) -> None:
        self._earlier_try_unknown = self.outcome is CallOutcome.UNKNOWN
        self.outcome = CallOutcome.UNKNOWN

    def succeeded(self) -> None:
        self.outcome = CallOutcome.SUCCEEDED

    def failed(self, error: BaseException | None = None) -> None:
        unknown = self._earlier_try_unknown or any(map(_got_no_answer, _causes(error)))
        self.outcome = CallOutcome.UNKNOWN if unknown else CallOutcome.FAILED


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


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _got_no_answer(error: BaseException) -> bool:
    names = [kind.__name__ for kind in type(error).__mro__]
    if "MCPError" in names:
        return getattr(error, "code", None) in (_MCP_CONNECTION_CLOSED, _MCP_REQUEST_TIMEOUT)
    return any(word in name for name in names for word in _UNANSWERED)
