"""What a format must define, and the pieces into which it takes a message apart.

A piece's `payload` is still the caller's own data. `reader.py` copies it, and joins the pieces into turns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from jevact_dsl.conversation.fields import Fields, text_field
from jevact_dsl.errors import InputError

CALL_COUNT_KEY = "jevact_calls"
"""In a reply's metadata, an adapter's note of how many tool calls the conversation had, up to the end of that reply."""

CALL_OUTCOME_KEY = "jevact_call_outcome"
"""In a result's metadata, an adapter's note of how the call ended, where the framework's own flag says otherwise."""

TURN_KEY = "jevact_turn"
"""The only key of a message that the gate has saved."""


@dataclass(slots=True)
class Speech:
    """What the user or the system said."""

    role: Literal["system", "user"]
    text: str
    is_summary: bool = False


@dataclass(slots=True)
class Compaction:
    """A provider's opaque stand-in for earlier history."""

    keeps_history: bool = False
    """Whether the framework leaves the earlier messages in place, so that it is a cut only if they are not there."""


@dataclass(slots=True)
class CallCount:
    """Shows that calls were dropped from the history, if a reply's note counts more of them than there are."""

    held: int
    """The calls in this reply."""
    noted: Any
    """What is under `CALL_COUNT_KEY`."""


@dataclass(slots=True)
class AgentText:
    """Opens what the agent wrote in one message, so it comes before that message's calls, even with no text."""

    text: str
    continues: bool
    """Whether the format spreads one proposal over several messages."""


@dataclass(slots=True)
class Call:
    """A tool call, with its arguments as the payload."""

    name: str
    id: str
    payload: Any
    key: str | None = None
    """For a tool whose input is not an object: the name of the one argument that the payload becomes."""
    hosted: bool = False
    """Whether the provider has already run it, which makes it history and no part of the proposal."""
    source: Any = None
    """The caller's data that the payload was made from, if the payload is not itself the caller's."""


@dataclass(slots=True)
class Result:
    """What a tool returned, and how its call ended."""

    id: str
    payload: Any
    flagged: bool = False
    running: bool = False
    name: str = ""
    hosted: bool = False
    """Whether it came from the provider, in the middle of a proposal."""
    timed_out: bool = False
    structured: bool = False
    """Whether the payload is MCP's `structuredContent`."""
    needs_its_name: bool = False
    """Whether it can only answer a call of the tool that it names."""
    source: Any = None
    """As for a call."""


@dataclass(slots=True)
class SavedTurn:
    """A whole turn, as `saved_turns.py` writes it."""

    payload: Any
    source: None = None


Piece = Speech | Compaction | CallCount | AgentText | Call | Result | SavedTurn


def _add_user_message(last: Any, text: str) -> list[Any]:
    return [last, {"role": "user", "content": text}]


@dataclass(frozen=True, slots=True)
class Format:
    """How one provider's or framework's messages are told from others, read and written."""

    name: str
    recognises: Callable[[Fields], bool]
    """Whether a message is in this format. It runs on every message, so it must be quick."""
    read: Callable[[Fields], list[Piece]]
    """A message's pieces. It raises `InputError` for whatever could hide a call."""
    reply: Callable[[Any, str], Any]
    """Given a proposal and a text, an assistant message of the proposal's type with only that text."""
    add_feedback: Callable[[Any, str], list[Any]] = _add_user_message
    """Given a history's last message and a text, what to put in its place so that the text follows as the user's."""
    tools: Callable[[Any], list[Fields] | None] = lambda entry: None
    """The plain definitions in an entry of a list of tools. None if the entry is plain, or not of this format."""
    request: Callable[[Fields], list[Any] | None] = lambda body: None
    """The messages of a request body. None if they are just its `messages`, or it is not of this format."""
    tools_under: str | None = None
    """The key of a request body under which its `tools` lie, if they are not at the top."""


class NotUnderstood(InputError):
    """Something in a message that its format does not have. The user is then told which formats there are."""


def call_piece(fields: Fields, call_id: str, key: str, name_key: str = "name") -> Call:
    """A call whose arguments are under `key`."""
    if fields.get(key) is None:
        # Arguments under another key would be read as no arguments, and every rule about them would be unknown.
        for other in ("arguments", "args", "input", "parameters", "params", "kwargs"):
            if fields.get(other):
                raise NotUnderstood(f"a tool call has its arguments under `{other}`, where its format has none")
    name = text_field(fields, name_key)
    if not name.strip():
        raise InputError("a tool call has no name")
    return Call(name, call_id, fields.get(key))


def result_piece(fields: Fields, call_id: str, payload: Any, hosted: bool = False) -> Result:
    """A result with the failure and progress marks of every format."""
    status = fields.get("status")
    flagged = fields.get("is_error") or fields.get("isError") or fields.get("error") or status in ("failed", "error")
    running = status in ("running", "in_progress", "calling")
    timed_out = status in ("timeout", "timed_out", "incomplete", "cancelled")
    return Result(call_id, payload, bool(flagged), running, text_field(fields, "name"), hosted, timed_out)


def result_with_status(fields: Fields, call_id: str, payload: Any) -> Result:
    """For a format whose `status` is "success" or "error". Any other status leaves the outcome unknown."""
    result = result_piece(fields, call_id, payload)
    if fields.get("status") not in (None, "success") and not (result.flagged or result.running):
        result.timed_out = True
    return result


def set_outcome(result: Result, outcome: Any) -> None:
    """Marks a call as "failed" or "unknown". Nothing can turn a failure into a success."""
    if outcome in ("failed", "unknown"):
        result.flagged, result.timed_out = outcome == "failed", outcome == "unknown"
