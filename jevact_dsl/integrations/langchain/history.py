"""A LangChain history as the gate must read it, and the conversation that it belongs to."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import ensure_config

from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY, CALL_OUTCOME_KEY
from jevact_dsl.integrations.binding import Binding
from jevact_dsl.integrations.evidence import HISTORY_CUT, RUNS_KEY, count_calls
from jevact_dsl.integrations.guard import in_conversation

RAN_KEY = "jevact_ran"
"""In a result's metadata: the name and arguments that the tool ran with, if they are not those of the model's call."""

CONVERSATION_KEY = "jevact_conversation"
"""In the metadata of a nested agent's reply: the conversation that it was judged in."""

NESTED = "|>"
"""Stands between the thread and the place in the id of a nested agent's conversation."""

_RAW_CALLS = ("tool_calls", "function_call")
_TASK_ID = re.compile(r":[0-9a-f-]{36}")


def for_the_gate(history: Sequence[BaseMessage], known_calls: int) -> tuple[list[Any], int]:
    """The messages for the gate, and the number of calls that the conversation has had, shown or not."""
    replies = [message for message in history if isinstance(message, AIMessage)]
    shown, made = count_calls((len(m.tool_calls), m.response_metadata.get(CALL_COUNT_KEY, 0)) for m in replies)
    made = max(made, known_calls)
    said: list[Any] = [HISTORY_CUT] if shown < made else []
    reply: dict[str, Any] = {"tool_calls": []}
    for message in history:
        # A history that is sent again gets new ids, and with them the gate's cache would not know it.
        fields = {**vars(message), "id": None}
        if isinstance(message, AIMessage):
            reply = fields
        elif isinstance(message, ToolMessage):
            calls, call_id = reply["tool_calls"], message.tool_call_id
            if ran := message.response_metadata.get(RAN_KEY):
                reply["tool_calls"] = calls = [{**call, **ran} if call["id"] == call_id else call for call in calls]
            if runs := message.response_metadata.get(RUNS_KEY):
                reply["tool_calls"] = [*calls, *(run for run in runs if run["id"] != call_id)]
                said += map(_result, runs[:-1])
                fields["tool_call_id"] = runs[-1]["id"]
        said.append(fields)
    return said, made


def _result(run: Mapping[str, Any]) -> dict[str, Any]:
    """For a run whose result the model was not given."""
    return vars(ToolMessage("", tool_call_id=run["id"], response_metadata={CALL_OUTCOME_KEY: run["outcome"]}))


def graph_step() -> str:
    """Stays the same when a node is retried or resumed, and not when a checkpoint is replayed."""
    return str(ensure_config()["configurable"].get("checkpoint_map"))


def thread_id() -> str | None:
    thread = ensure_config()["configurable"].get("thread_id")
    return None if thread is None else str(thread)


def in_own_conversation(binding: Binding, run: Any, history: Sequence[BaseMessage]) -> Binding:
    """The binding with its conversation's id settled. An agent inside a tool never has that of the agent round it."""
    default = _default_conversation(history)
    settled = in_conversation(binding, run, default)
    return in_conversation(settled, run, default) if settled.conversation_id is None else settled


def _default_conversation(history: Sequence[BaseMessage]) -> str | None:
    """The thread's id. A nested agent has its parent's thread and a history of its own, so its place is added.

    That place is new each time the agent is run. If the history has its earlier replies, it goes on with their id.
    """
    thread = thread_id()
    place = ensure_config()["configurable"].get("checkpoint_ns", "").rpartition("|")[0]
    if thread is None or not place:
        return thread
    path = _TASK_ID.sub("", place)
    for message in reversed(history):
        earlier = message.response_metadata.get(CONVERSATION_KEY) if isinstance(message, AIMessage) else None
        if isinstance(earlier, str):
            earlier_thread, _, earlier_place = earlier.rpartition(NESTED)
            if (earlier_thread, _TASK_ID.sub("", earlier_place)) == (thread, path):
                return earlier
    return f"{thread}{NESTED}{place}"


def with_calls(message: AIMessage, calls: list[ToolCall]) -> AIMessage:
    """The message with some of its calls changed or left out, also in the provider's own copies of them."""
    gone = {call["id"] for call in message.tool_calls if call not in calls}
    if not gone:
        return message
    now = {call["id"]: call for call in calls}
    content = message.content
    if isinstance(content, list):
        content = []
        for block in message.content:
            call_id = block.get("call_id", block.get("id", "")) if isinstance(block, dict) else ""
            if isinstance(block, str) or not call_id or call_id not in gone:
                content.append(block)
            elif call_id in now:
                content.append(_block_for(block, now[call_id]))
    extras = {key: value for key, value in message.additional_kwargs.items() if key not in _RAW_CALLS}
    return message.model_copy(update={"content": content, "tool_calls": calls, "additional_kwargs": extras})


def _block_for(block: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
    text = json.dumps(call["args"])
    fields = {
        "name": call["name"],
        "args": call["args"],
        "input": call["args"],
        "arguments": text,
        "partial_json": text,
    }
    return {key: fields.get(key, value) for key, value in block.items()}
