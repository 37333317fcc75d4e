"""Summaries of a history that grow with it, so that a check reads only the turns that are new."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jevact_dsl.conversation import Turn
from jevact_dsl.language.runtime.frame import Situation

_Summary = TypeVar("_Summary")


def fold(
    situation: Situation,
    key: object,
    empty: _Summary,
    advance: Callable[[_Summary, Sequence[Turn]], _Summary],
    *,
    lasting: bool = True,
) -> _Summary:
    """The summary of every turn before the proposal.

    `advance` must leave its input as it is, since other threads may hold it. A summary that is not `lasting` depends
    on more than the turns, and serves one check only. It must hold no turn, or the turn that keeps it is never freed
    without a full garbage collection.
    """
    summary: _Summary | None = situation.cache.get(key)
    if summary is not None:
        return summary
    turns = situation.conversation.turns
    start = end = len(turns) - 1 if turns else 0
    while start and (summary := turns[start - 1].memo.get(key)) is None:
        start -= 1
    if summary is None:
        summary = empty
    if start < end:
        summary = advance(summary, turns[start:end])
        if lasting:
            turns[end - 1].memo[key] = summary
            if start:
                turns[start - 1].memo.pop(key, None)
    situation.cache[key] = summary
    return summary
