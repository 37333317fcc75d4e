"""A span of any tracing tool, reduced to what it says of a conversation."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from jevact_dsl.conversation.fields import quoted, well_formed
from jevact_dsl.conversation.formats.base import Result
from jevact_dsl.errors import InputError
from jevact_dsl.logs.items import Item

Kind = Literal["model", "tool", "other"]
Extent = Literal["history", "news"]
"""Whether a request is logged with the history, or only with what is new."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# The year 5138 in seconds, and 1973 in milliseconds.
_SECONDS_BELOW = 1e11
# The caller stopped waiting, so the tool may have had its effect.
_UNANSWERED = re.compile(
    r"time[d ]*out|deadline.?exceeded|CancelledError|Connection ?Reset|Disconnected|ReadError|RemoteProtocolError", re.I
)


@dataclass(slots=True)
class ModelCall:
    """One request to a model, and its reply."""

    prompt: str
    """The system prompt."""
    history: list[Item]
    reply: list[Item]
    tools: list[Any]
    is_retry: bool
    """Whether the request ended with the gate's feedback, which is left out of `history`."""

    @property
    def agent(self) -> int:
        """Tells agents apart: by their tools where they have any, since a prompt often holds the time."""
        return hash(frozenset(map(tool_name, self.tools)) or self.prompt)

    @property
    def extent(self) -> Extent | None:
        """None for a request that could as well be the first of a conversation."""
        if any(item.role == "agent" for item in self.history[1:]):
            return "history"
        return "news" if self.history and self.history[0].results else None


def tool_name(definition: dict[str, Any]) -> str:
    inner = definition.get("function")
    return str((inner if isinstance(inner, dict) else definition).get("name"))


@dataclass(slots=True)
class ToolRun:
    """One run of a tool."""

    name: str
    arguments: Any
    result: Result
    """Its id is the call's, or empty. Its payload is None if the span has no output."""
    definition: dict[str, Any] | None = None


@dataclass(slots=True)
class Span:
    """One step of a trace. Times are microseconds since 1970, or 0."""

    trace: str
    id: str
    parent: str
    session: str
    start: int
    end: int
    kind: Kind = "other"
    content: ModelCall | ToolRun | None = None
    """None for a model call whose messages were not recorded. A span of the kind `other` may have a `ToolRun`, which
    counts only if the model called a tool of that name."""
    origin: str = ""

    @property
    def time(self) -> str | None:
        return time_text(self.end)


def time_text(microseconds: int) -> str | None:
    return (_EPOCH + microseconds * _MICROSECOND).isoformat() if microseconds else None


def read_times(start: Any, end: Any) -> tuple[int, int]:
    began = _time(start)
    return began, max(began, _time(end))


def _time(value: Any) -> int:
    """From ISO 8601, in UTC unless it says otherwise, or from a count since 1970 in the unit that its size shows."""
    if not value:
        return 0
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            time = datetime.fromisoformat(value.strip())
            return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MICROSECOND
        count = int(value) if str(value).isdigit() else float(value)
        per_second = next(unit for unit in (1, 10**3, 10**6, 10**9) if 0 <= count < _SECONDS_BELOW * unit)
        return int(count * 10**6 // per_second)
    except (ValueError, TypeError, StopIteration):
        raise InputError(f"the time {quoted(str(value))} cannot be read") from None


def first_name(*values: Any) -> str:
    """The first of the values that is an id or a name, as text."""
    return next((well_formed(str(value)) for value in values if value and isinstance(value, str | int)), "")


def mark_failed(result: Result, error: str) -> None:
    """`error` is what the span says of the failure. A traceback's code is no part of that."""
    said = error.partition("Traceback (most recent call last)")[0].strip()
    result.timed_out = _UNANSWERED.search(said or error.rstrip().rpartition("\n")[2]) is not None
    result.flagged = not result.timed_out
    if result.payload is None:
        result.payload = said or error
