"""What one message says, before it is set beside the others. A `payload` is still the caller's own data."""

from dataclasses import dataclass
from typing import Any, Literal

from jevact_dsl.conversation.fields import Fields, text_field
from jevact_dsl.errors import InputError


@dataclass(slots=True)
class Speech:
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
    name: str
    id: str
    payload: Any
    key: str | None = None
    """For a tool whose input is not an object: the name of the one argument that the payload becomes."""
    hosted: bool = False
    """Whether the provider has already run it, which makes it history and no part of the proposal."""


@dataclass(slots=True)
class Result:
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


def call_name(fields: Fields) -> str:
    name = text_field(fields, "name")
    if not name.strip():
        raise InputError("a tool call has no name")
    return name


def result_piece(fields: Fields, call_id: str, payload: Any, hosted: bool = False) -> Result:
    """A result with the failure and progress marks of every format."""
    status = fields.get("status")
    flagged = fields.get("is_error") or fields.get("isError") or fields.get("error") or status in ("failed", "error")
    running = status in ("running", "in_progress", "calling")
    timed_out = status in ("timeout", "timed_out", "incomplete", "cancelled")
    return Result(call_id, payload, bool(flagged), running, text_field(fields, "name"), hosted, timed_out)
