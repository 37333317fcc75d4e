"""The normal form of a conversation.

Nothing changes one of these once a reader has returned it. They are not frozen, since that triples the cost of making
one.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "agent", "tool"]

# A user or system message that opens with this is the gate's, and never counts as the user's words. An agent or a
# tool that writes it gains nothing: its text stays its own.
FEEDBACK_HEADER = "[Policy gate: this message is not from the user]"


@dataclass(slots=True)
class ToolCall:
    """One call of a tool that the agent proposed."""

    name: str
    id: str
    arguments: dict[str, Any]
    """Empty when `problem` is set."""
    problem: str | None
    """Why the arguments are not a JSON object, as a clause that follows "the arguments ..."."""
    raw_arguments: str
    """The arguments as the agent wrote them, kept only when `problem` is set."""
    message: int
    """The index of the call's message in the caller's list."""
    index: int
    """The call's position among those of its turn."""


@dataclass(slots=True)
class ToolResult:
    """What a tool returned, and what the message format says of how its call ended."""

    call: ToolCall | None
    """None when no earlier call is waiting for this result."""
    value: Any
    """The result's JSON if it has any, else its text."""
    flagged: bool
    """Whether the message format marks the call as failed."""
    running: bool = False
    """Whether this only reports progress, so that the call's final result is still to come."""
    timed_out: bool = False
    """Whether the format says that the caller stopped waiting, so that the call may or may not have had its effect."""
    id: str = ""
    """The id of its call, kept only when that call is not in the history."""


@dataclass(slots=True)
class Turn:
    """One speaker's contribution: an agent's text with its calls, one tool result, or a user's or system's text."""

    role: Role
    text: str
    message: int
    """The index in the caller's list of the turn's first message."""
    calls: tuple[ToolCall, ...] = ()
    result: ToolResult | None = None
    cut: bool = False
    """Whether it shows that earlier history was dropped: a summary, a compaction item, or a result with no call."""
    memo: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    """Work already done on this turn. A turn is only ever reused after the same earlier turns, so an entry may
    depend on those too."""


@dataclass(slots=True)
class Conversation:
    """A history as a list of turns, which is the same whatever format its messages had."""

    turns: tuple[Turn, ...]

    def through(self, position: int) -> "Conversation":
        """The conversation as it stood when the turn at `position` was the last."""
        return Conversation(self.turns[: position + 1])
