"""A conversation's turns as the parts that a judge reads."""

import json
from collections.abc import Sequence
from datetime import date, datetime, tzinfo
from typing import Any, NamedTuple

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.judge.annotation import by_price, times_in, with_distances
from jevact_dsl.judge.state import Part, Speaker

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class Written(NamedTuple):
    """One turn, as it reads on one day."""

    turn: Turn
    today: date
    zone: tzinfo
    parts: tuple[Part, ...]
    times: dict[str, datetime]

    def with_result(self, value: Any) -> Part:
        return Part("Tool result", with_distances(_result_text(self.turn, value), self.today, self.zone))


def write_turn(turn: Turn, today: date, zone: tzinfo) -> Written:
    kept = turn.memo.get(Written)
    if kept is None or kept[:2] != (today, zone):
        texts = _texts(turn)
        parts = tuple(Part(speaker, with_distances(text, today, zone)) for speaker, text in texts)
        times = times_in("\n".join(text for _, text in texts), zone)
        # Without the turn itself, which would then wait for the garbage collector.
        kept = turn.memo[Written] = today, zone, parts, times
    return Written(turn, *kept)


def _texts(turn: Turn) -> list[tuple[Speaker, str]]:
    if turn.result:
        return [("Tool result", _result_text(turn, by_price(turn.result.value)))]
    if turn.role == "user":
        return [("User", turn.text)]
    if turn.role != "agent":
        return [("Note", turn.text or "Earlier turns were dropped.")] if turn.cut else []
    said: list[tuple[Speaker, str]] = [("Agent", turn.text)] if turn.text.strip() else []
    return said + [("Tool call", call_text(call)) for call in turn.calls]


def _result_text(turn: Turn, value: Any) -> str:
    assert turn.result
    source = turn.result.call.name if turn.result.call else "an unknown call"
    return (
        f"{source}{' failed' if turn.result.flagged else ''} -> {value if isinstance(value, str) else compact(value)}"
    )


def call_text(call: ToolCall) -> str:
    return f"{call.name} {call.raw_arguments if call.problem else compact(call.arguments)}"


def compact(value: Any) -> str:
    return _COMPACT.encode(value)


def last_exchange(turns: Sequence[Turn]) -> list[Turn]:
    """The user's last message, or run of messages, after what the agent wrote since the one before."""
    exchange: list[Turn] = []
    for turn in reversed(turns):
        if turn.role == "user":
            if exchange and exchange[-1].role == "agent":
                break
            exchange.append(turn)
        elif turn.role == "agent" and exchange and turn.text.strip():
            exchange.append(turn)
    return exchange[::-1]
