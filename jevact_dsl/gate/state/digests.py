"""Hashes that name a call or a history. Stores hold them, so a change here needs a migration."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from jevact_dsl.conversation import ToolCall, Turn

EMPTY_HISTORY = ""

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def digest(*parts: Any) -> str:
    """128 bits that stand for some JSON values."""
    return hashlib.blake2b(_CANONICAL.encode(parts).encode(), digest_size=16).hexdigest()


def call_digest(call: ToolCall) -> str:
    """The same for the same tool and arguments, however they are spelt and whatever the call's id is."""
    return arguments_digest(call.name, call.raw_arguments if call.problem else call.arguments)


def arguments_digest(tool: str, arguments: Any) -> str:
    return digest(tool, _with_whole_numbers(arguments))


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_instruction(turn: Turn) -> bool:
    """A system message is no part of what happened. It may be written anew for each request."""
    return turn.role == "system" and not turn.cut


def history_digest(turns: Sequence[Turn], length: int) -> str:
    """Stands for the first `length` turns, less the instructions. Each turn is hashed once."""
    start = length
    while start and history_digest not in turns[start - 1].memo:
        start -= 1
    so_far: str = turns[start - 1].memo[history_digest] if start else EMPTY_HISTORY
    for turn in turns[start:length]:
        if not is_instruction(turn):
            so_far = digest(so_far, *_content(turn))
        turn.memo[history_digest] = so_far
    return so_far


def _content(turn: Turn) -> tuple[Any, ...]:
    calls = [(call.id, call_digest(call)) for call in turn.calls]
    result = turn.result
    ending = result and (result.call.id if result.call else None, result.flagged, result.running, result.timed_out)
    return turn.role, turn.message, turn.cut, turn.text, calls, ending
