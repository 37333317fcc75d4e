"""Gives each call what its tool's span knows: whether it failed, and its result if no later request holds that."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace
from operator import attrgetter

from jevact_dsl.logs.items import Item, LoggedCall, call_key
from jevact_dsl.logs.traces.joining import Followed
from jevact_dsl.logs.traces.span import Span, ToolRun, time_text, tool_name


@dataclass(slots=True, eq=False)
class _Proposed:
    """One call in a thread."""

    followed: Followed
    node: int
    index: int
    since: int
    """The earliest time at which its tool can have started."""


_Calls = dict[tuple[str | int, ...], list[_Proposed]]


def add_outcomes(threads: list[Followed], runs: list[tuple[Span, ToolRun]]) -> None:
    calls = _by_description(threads)
    ran: dict[_Proposed, ToolRun] = {}
    by_a_tool_span: set[_Proposed] = set()
    # A plain span speaks only for a call that has no tool's span, so those go first.
    for span, run in sorted(runs, key=lambda pair: (pair[0].kind != "tool", pair[0].start)):
        proposed = _call_of(span, run, calls, ran)
        if span.kind != "tool" and (proposed is None or proposed in by_a_tool_span):
            continue
        if proposed:
            ran[proposed] = run
            if span.kind == "tool":
                by_a_tool_span.add(proposed)
            if proposed.followed.spans[proposed.node][1] > span.start > 0:
                proposed.followed.thread.times[proposed.node] = time_text(span.start)
        elif threads:
            _add_unlogged_call(max(threads, key=lambda each: each.last.end if each.last else 0), span, run)
    for proposed, run in ran.items():
        _conclude(proposed.followed.thread.items[proposed.node], proposed.index, run)
        tools = proposed.followed.thread.tools
        if run.definition and run.name not in map(tool_name, tools):
            tools.append(run.definition)


def _by_description(threads: list[Followed]) -> _Calls:
    """The calls in time order, under each thing that a span may know of them."""
    calls: _Calls = defaultdict(list)
    for followed in threads:
        for node, (since, _) in followed.spans.items():
            for index, call in enumerate(followed.thread.items[node].calls):
                proposed = _Proposed(followed, node, index, since)
                for description in ((call.id, call.key), (call.id, call.name), (call.key,), (call.name,)):
                    calls[description].append(proposed)
    for alike in calls.values():
        alike.sort(key=attrgetter("since"))
    return calls


def _call_of(span: Span, run: ToolRun, calls: _Calls, ran: Container[_Proposed]) -> _Proposed | None:
    """The latest call that fits. Where the fit is exact, it may have run before: a retried tool's last run stands."""
    key, call_id = call_key(run.name, run.arguments), run.result.id
    exact: list[tuple[str | int, ...]] = [(call_id, key), (call_id, run.name)] if call_id else [(key,)]
    for description in (*exact, (key,) if call_id else (run.name,)):
        alike = calls.get(description, [])
        end = bisect_right(alike, span.start, key=attrgetter("since"))
        if call_id and description in exact and alike and not end:
            end = 1  # The clocks of two services differ.
        if end:
            start = bisect_right(alike, alike[end - 1].since - 1, key=attrgetter("since"))
            waiting = next((proposed for proposed in alike[start:end] if proposed not in ran), None)
            if waiting or description in exact:
                return waiting or alike[end - 1]
    return None


def _conclude(item: Item, index: int, run: ToolRun) -> None:
    """The result that the model was given is the one that the gate saw, so its content stands."""
    result = item.results.setdefault(index, run.result)
    if run.result.flagged or run.result.timed_out:
        item.results[index] = replace(result, flagged=run.result.flagged, timed_out=run.result.timed_out)


def _add_unlogged_call(followed: Followed, span: Span, run: ToolRun) -> None:
    """A tool that ran after the last reply on record. Without a call's id, the application itself may have run it."""
    last, thread = followed.last, followed.thread
    lacks_reply = thread.tip >= 0 and thread.items[thread.tip].role != "agent"
    if last and span.start >= last.start and run.arguments is not None and (run.result.id or lacks_reply):
        call = LoggedCall(run.result.id, run.name, run.arguments, call_key(run.name, run.arguments))
        thread.add(Item("agent", calls=[call], results={0: run.result}), time_text(span.start))
