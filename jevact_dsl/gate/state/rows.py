"""Turns as the texts that a store keeps. A change here needs a migration."""

import json
from collections.abc import Iterable
from typing import Any

from jevact_dsl.conversation import ToolCall, ToolResult, Turn


def write_row(turn: Turn) -> str:
    row: dict[str, Any] = {"role": turn.role, "text": turn.text, "message": turn.message, "cut": turn.cut}
    row["calls"] = [
        [call.name, call.id, call.arguments, call.problem, call.raw_arguments, call.message, call.index]
        for call in turn.calls
    ]
    if result := turn.result:
        call = result.call and _place(result.call)
        row["result"] = [call, result.value, result.flagged, result.running, result.timed_out, result.id]
    return json.dumps(row)


def read_rows(rows: Iterable[str]) -> list[Turn]:
    """Each result is paired again with its call, which is in an earlier row."""
    turns = []
    earlier: dict[tuple[int, int, str], ToolCall] = {}
    for row in map(json.loads, rows):
        calls = tuple(ToolCall(*fields) for fields in row["calls"])
        earlier |= {_place(call): call for call in calls}
        result = None
        if "result" in row:
            place, *fields = row["result"]
            result = ToolResult(earlier[tuple(place)] if place else None, *fields)
        turns.append(Turn(row["role"], row["text"], row["message"], calls, result, row["cut"]))
    return turns


def _place(call: ToolCall) -> tuple[int, int, str]:
    return call.message, call.index, call.id
