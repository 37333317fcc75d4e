"""Pydantic AI's messages as ones that the gate reads."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic_ai import messages as ai


def history(messages: Sequence[ai.ModelMessage], prompt: Any, outputs: Collection[str]) -> list[dict[str, Any]]:
    """`prompt` is what the user said to start this run, and `outputs` are the tools that end a run."""
    read: list[dict[str, Any]] = []
    for message in messages:
        read += [assistant(message)] if isinstance(message, ai.ModelResponse) else _request(message, prompt, outputs)
    return read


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
                "is_error": part.outcome != "success",
            }
        elif isinstance(part, ai.UserPromptPart):
            # A tool's `ToolReturn.content` is stored as a user's prompt too, but it cannot give the user's consent.
            spoken = not after_a_tool or part.content == prompt
            yield {"role": "user" if spoken else "system", "content": _content(part.content)}
        elif isinstance(part, ai.SystemPromptPart):
            yield {"role": "system", "content": part.content}
        elif isinstance(part, ai.SpeechPart) and part.speaker == "user":
            yield {"role": "user", "content": part.transcript or "[audio]"}


def _content(content: str | Sequence[ai.UserContent]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(_text(item) for item in content if not isinstance(item, ai.CachePoint))


def _text(item: ai.UserContent) -> str:
    if isinstance(item, str):
        return item
    return item.content if isinstance(item, ai.TextContent) else "[file]"
