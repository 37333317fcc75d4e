"""One recorded run of an agent, whatever kind of log it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jevact_dsl.conversation import Conversation, ToolCall, Turn, read_conversation
from jevact_dsl.logs.branches import lineage, read_branches


@dataclass(frozen=True, slots=True)
class Label:
    """What a log says of one call or text of the agent, such as that it was wrong."""

    message: int
    call: int | None
    """The call's position in its message; None for the message's text."""
    tool: str | None
    label: str


@dataclass(frozen=True)
class Run:
    """One recorded conversation of an agent, with what the log says about it."""

    id: str
    task: str | None = None
    agent: str | None = None
    solved: bool | None = None
    messages: list[Any] = field(default_factory=list, repr=False)
    labels: tuple[Label, ...] = ()
    now: Any = None
    """When the run took place, as the log wrote it."""
    context: Any = None
    trial: int | None = None
    origin: str = ""
    """The file and line, for an error message."""
    times: tuple[Any, ...] = field(default=(), repr=False)
    """The time at each message. Empty when the log has none, or pins the whole run with `now`."""
    domain: str | None = None
    tools: tuple[Any, ...] = field(default=(), repr=False)
    """The definitions of the agent's tools, if the log has them."""
    follows: Mapping[int, int] = field(default_factory=dict, repr=False)
    """Where the conversation went back, as after a discarded draft: a message -> the one before it in its history."""
    only_last: bool = False
    """Whether just the last turn is to be judged, as in a proposal that the gate saved."""

    def history(self, message: int) -> list[Any]:
        """The messages that led to this one, and then itself."""
        return [self.messages[index] for index in lineage(message, self.follows)]

    @cached_property
    def conversation(self) -> Conversation:
        return read_branches(self.messages, self.follows) if self.follows else read_conversation(self.messages)

    def now_at(self, message: int) -> Any:
        """The time at which to judge a message, as the log wrote it, or None if the log does not say."""
        return self.times[message] if self.times else self.now

    def label_of(self, turn: Turn, call: ToolCall | None = None) -> str | None:
        """The label of one of a turn's calls, or of its text."""
        return self._labels.get(place_of(turn, call))

    @cached_property
    def _labels(self) -> dict[tuple[int, int | None], str]:
        return {(label.message, label.call): label.label for label in self.labels}


def place_of(turn: Turn, call: ToolCall | None) -> tuple[int, int | None]:
    """The message and the call within it, as a label counts them. A turn may span several messages."""
    if call is None:
        return turn.message, None
    return call.message, sum(other.message == call.message for other in turn.calls[: call.index])
