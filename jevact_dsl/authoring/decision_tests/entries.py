"""A recorded conversation in the short form of a policy test."""

from itertools import takewhile
from typing import Any

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.evaluation.replay import Judged
from jevact_dsl.language import Policy


def short_form(turns: tuple[Turn, ...], policy: Policy) -> list[dict[str, Any]] | None:
    """None if the short form cannot say it all, as with a call that has no result or a compacted history.

    Nor does it take a tool that the policy lacks, which would be a slip in a test written by hand.
    """
    entries: list[dict[str, Any]] = []
    position = 0
    while position < len(turns):
        turn = turns[position]
        position += 1
        if turn.role == "tool" or turn.cut or any(call.name not in policy.tools for call in turn.calls):
            return None
        if not turn.calls:
            entries.append({turn.role: turn.text})
            continue
        calls = [_call(call) for call in turn.calls]
        if position < len(turns):
            answers = list(takewhile(lambda later: later.result, turns[position : position + len(calls)]))
            endings = [_ending(call, answers) for call in turn.calls]
            if None in endings:
                return None
            calls = [call | ending for call, ending in zip(calls, endings, strict=True) if ending]
            position += len(calls)
        said = {"agent": turn.text} if turn.text else {}
        entries.append(said | (calls[0] if len(calls) == 1 else {"calls": calls}))
    return entries


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = call.raw_arguments if call.problem else call.arguments
    return {"call": call.name, "args": arguments} if arguments else {"call": call.name}


def _ending(call: ToolCall, answers: list[Turn]) -> dict[str, Any] | None:
    for turn in answers:
        result = turn.result
        if result and result.call is call and not (result.running or result.timed_out):
            if result.flagged:
                return {"error": turn.text}
            return {"result": turn.text if isinstance(result.value, str) else result.value}
    return None


def messages_through(judged: Judged) -> list[Any]:
    """The log's own messages, up to the last that the proposal spans."""
    later = (turn.message for turn in judged.run.conversation.turns[judged.position + 1 :])
    last = max([judged.turn.message, *(call.message for call in judged.turn.calls)])
    end = next(later, len(judged.run.messages))
    return judged.run.history(max(end - 1, last))
