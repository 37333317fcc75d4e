"""What a format must define, and the pieces into which it takes a message apart.

A piece's `payload` is still the caller's own data. `reader.py` copies it, and joins the pieces into turns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from jevact_dsl.conversation.fields import Fields, text_field
from jevact_dsl.errors import InputError


@dataclass(slots=True)
class Speech:
    """What the user or the system said."""

    role: Literal["system", "user"]
    text: str
    is_summary: bool = False


class Compaction:
    """A provider's opaque stand-in for earlier history."""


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


Piece = Speech | Compaction | AgentText | Call | Result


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
