"""Pydantic AI's messages as the gate reads them."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY, CALL_OUTCOME_KEY
from jevact_dsl.integrations.evidence import HISTORY_CUT, RUNS_KEY, count_calls

ARGUMENTS_KEY = "jevact_arguments"
"""In a result's metadata: the arguments that the call ran with, if they are not those that the model wrote."""


def calls_in(messages: Sequence[ModelMessage]) -> tuple[int, int]:
    """How many tool calls the messages show, and how many their conversation has had."""
    replies = [message for message in messages if isinstance(message, ModelResponse)]
    return count_calls((len(reply.tool_calls), (reply.metadata or {}).get(CALL_COUNT_KEY, 0)) for reply in replies)


def latest_exchange(messages: Sequence[ModelMessage]) -> tuple[ModelResponse | None, list[Any]]:
    """The last response, and the parts of the requests after it."""
    parts: list[Any] = []
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return message, parts
        parts[:0] = message.parts
    return None, parts


def for_the_gate(messages: Sequence[ModelMessage], prompt: Any, *, is_cut: bool) -> list[dict[str, Any]]:
    """The messages without their times, which are new whenever a history is rebuilt and would defeat the gate's cache.

    What the user said gets a request of its own, since beside a tool's result it is read as that tool's addition.
    """
    read = [*_instructions(messages), *([HISTORY_CUT] if is_cut else [])]
    calls: dict[str, dict[str, Any]] = {}
    response: dict[str, Any] = {}
    for message in messages:
        parts: list[dict[str, Any]] = []
        if isinstance(message, ModelResponse):
            response = {"parts": parts, "metadata": message.metadata or {}}
        for part in message.parts:
            fields = {**vars(part), "timestamp": None}
            if parts and isinstance(part, UserPromptPart):
                after_a_tool = any(earlier["part_kind"] == "tool-return" for earlier in parts)
                if part.content == prompt or not after_a_tool:
                    read.append({"kind": message.kind, "parts": parts})
                    parts = []
            elif isinstance(part, ToolCallPart):
                calls[part.tool_call_id] = fields
            elif isinstance(part, ToolReturnPart) and part.tool_call_id in calls:
                noted = part.metadata if isinstance(part.metadata, dict) else {}
                if ARGUMENTS_KEY in noted:
                    calls[part.tool_call_id]["args"] = noted[ARGUMENTS_KEY]
                if runs := noted.get(RUNS_KEY) or response["metadata"].get(f"{RUNS_KEY}/{part.tool_call_id}"):
                    response["parts"] += [_call(run) for run in runs if run["id"] != part.tool_call_id]
                    parts += map(_result, runs[:-1])
                    fields["tool_call_id"] = runs[-1]["id"]
            parts.append(fields)
        read.append({"kind": message.kind, "parts": parts})
    return read


def _instructions(messages: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    """The `instructions` of the last request, which the model is given as a system prompt but are in no part."""
    was_answered = False
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            was_answered = True
        elif message.instructions:
            return [{"kind": "request", "parts": [{"part_kind": "system-prompt", "content": message.instructions}]}]
        elif was_answered or any(isinstance(part, UserPromptPart) for part in message.parts):
            break  # Only a request of results that is yet to be sent takes those of the one before.
    return []


def _call(run: dict[str, Any]) -> dict[str, Any]:
    return {"part_kind": "tool-call", "tool_name": run["name"], "tool_call_id": run["id"], "args": run["args"]}


def _result(run: dict[str, Any]) -> dict[str, Any]:
    """For a run whose result the model was not given."""
    fields = {"part_kind": "tool-return", "tool_name": run["name"], "tool_call_id": run["id"], "content": ""}
    return fields | {"metadata": {CALL_OUTCOME_KEY: run["outcome"]}}
