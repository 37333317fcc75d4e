"""The id of a replayed decision. It is made from what the log says, so it outlasts edits of the policy."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.logs.runs import Run

ID_LENGTH = 12

_MEMO_KEY = "digest for decision ids"
_as_json = json.JSONEncoder(sort_keys=True, default=str).encode


def decision_id(run: Run, position: int, call: ToolCall | None) -> str:
    """The id of one call of the turn at `position`, or of its text.

    Later turns play no part, so a conversation that has gone on since an earlier export keeps its ids. Nor does the
    place of the run in its file, which stands in for the name of a run that has none.
    """
    turns = run.conversation.through(position).turns
    name = None if run.id == run.origin else run.id
    about = [name, run.task, run.trial, run.agent, run.now_at(turns[-1].message), run.context]
    return _digest(_as_json([about, _history_digest(turns), call and call.index]))[:ID_LENGTH]


def identified(run: Run) -> Iterator[tuple[str, int, ToolCall | None]]:
    """Each of the agent's texts and calls, gated or not: its id, the position of its turn, and the call."""
    for position, turn in enumerate(run.conversation.turns):
        for call in (None, *turn.calls) if turn.role == "agent" else ():
            yield decision_id(run, position, call), position, call


def _history_digest(turns: Sequence[Turn]) -> str:
    """Each turn keeps the digest of the history up to it, so all the ids of a run take one pass."""
    start = len(turns) - 1
    while start >= 0 and _MEMO_KEY not in turns[start].memo:
        start -= 1
    digest: str = turns[start].memo[_MEMO_KEY] if start >= 0 else ""
    for turn in turns[start + 1 :]:
        calls = [[call.name, call.id, call.arguments, call.raw_arguments] for call in turn.calls]
        content = f"{digest} {turn.role} {_as_json(calls) if calls else ''}\n{turn.text}"
        digest = turn.memo[_MEMO_KEY] = _digest(content)
    return digest


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
