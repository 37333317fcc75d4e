"""Pydantic AI's messages as ones that the gate reads."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai._tool_status import DEFERRED_CALL_FINAL_ALREADY_PROCESSED

from jevact_dsl.integrations.evidence import CALL_COUNT_KEY, CALL_OUTCOME_KEY, HISTORY_CUT, CallOutcome, count_calls


def calls_in(messages: Sequence[ai.ModelMessage]) -> tuple[int, int]:
    """How many tool calls the messages show, and how many their conversation has had."""
    replies = [message for message in messages if isinstance(message, ai.ModelResponse)]
    return count_calls((len(reply.tool_calls), (reply.metadata or {}).get(CALL_COUNT_KEY, 0)) for reply in replies)


def history(messages: Sequence[ai.ModelMessage], prompt: Any, outputs: Collection[str]) -> list[dict[str, Any]]:
    """`prompt` is what the user said to start this run, and `outputs` are the tools that end a run."""
    read: list[dict[str, Any]] = []
    for message in messages:
        # A provider's compaction leaves the earlier messages in the history. Only without them is it a cut.
        if _is_compaction(message) and (isinstance(message, ai.ModelRequest) or not _has_reply(read)):
            read.append(HISTORY_CUT)
        read += [assistant(message)] if isinstance(message, ai.ModelResponse) else _request(message, prompt, outputs)
    return read


def _is_compaction(message: ai.ModelMessage) -> bool:
    return any(isinstance(part, ai.CompactionPart) for part in message.parts)


def _has_reply(read: list[dict[str, Any]]) -> bool:
    return any(message.get("role") == "assistant" for message in read)


def assistant(response: ai.ModelResponse, answers: Collection[str] = ()) -> dict[str, Any]:
    """Calls of the tools in `answers` run nothing, so they are the agent's text."""
    texts, calls = [], []
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            texts.append(part.content)
        elif isinstance(part, ai.ToolCallPart) and part.tool_name in answers:
            texts.append(part.args_as_json_str())
        elif isinstance(part, ai.ToolCallPart):
            calls.append({"id": part.tool_call_id, "name": part.tool_name, "arguments": part.args})
    return {"role": "assistant", "content": "\n".join(texts), "tool_calls": calls}


def _request(request: ai.ModelRequest, prompt: Any, outputs: Collection[str]) -> Iterator[dict[str, Any]]:
    after_a_tool = False
    for part in request.parts:
        if isinstance(part, ai.ToolReturnPart):
            after_a_tool |= part.tool_name not in outputs
            yield {
                "role": "tool",
                "tool_call_id": part.tool_call_id,
                "content": part.model_response_str(wrap_if_error=False),
                **_outcome(part).fields,
            }
        elif isinstance(part, ai.UserPromptPart):
            # A tool's `ToolReturn.content` is stored as a user's prompt too, but it cannot give the user's consent.
            spoken = not after_a_tool or part.content == prompt
            yield {"role": "user" if spoken else "system", "content": _content(part.content)}
        elif isinstance(part, ai.SystemPromptPart):
            yield {"role": "system", "content": part.content}
        elif isinstance(part, ai.SpeechPart) and part.speaker == "user":
            yield {"role": "user", "content": part.transcript or "[audio]"}


def _outcome(part: ai.ToolReturnPart) -> CallOutcome:
    if isinstance(part.metadata, dict) and CALL_OUTCOME_KEY in part.metadata:
        return CallOutcome(part.metadata[CALL_OUTCOME_KEY])
    if part.outcome == "success":
        return CallOutcome.SUCCEEDED
    if part.outcome == "interrupted" or part.content == DEFERRED_CALL_FINAL_ALREADY_PROCESSED:
        return CallOutcome.UNKNOWN
    return CallOutcome.FAILED


def _content(content: str | Sequence[ai.UserContent]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(_text(item) for item in content if not isinstance(item, ai.CachePoint))


def _text(item: ai.UserContent) -> str:
    if isinstance(item, str):
        return item
    return item.content if isinstance(item, ai.TextContent) else "[file]"
