"""What a span's attributes say, in the GenAI, flat, OpenInference, Langfuse, Google ADK and Vercel conventions."""

from collections import defaultdict
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.logs.traces.payloads import decoded, model_call, tool_run, whole_json
from jevact_dsl.logs.traces.span import Kind, ModelCall, Span, ToolRun, first_name

Attributes = dict[str, Any]

_SESSION = (
    *("gen_ai.conversation.id", "session.id", "langfuse.session.id", "gcp.vertex.agent.session_id"),
    *("traceloop.association.properties.thread_id", "traceloop.association.properties.session_id"),
    *("langsmith.metadata.thread_id", "langsmith.metadata.session_id", "ai.telemetry.metadata.sessionId"),
    "langfuse.observation.metadata.thread_id",
)
_KIND = (
    *("langfuse.observation.type", "openinference.span.kind", "gen_ai.operation.name", "langsmith.span.kind"),
    *("traceloop.span.kind", "llm.request.type"),
)
_MODEL_KINDS = ("chat", "completion", "text_completion", "generate_content", "llm", "generation")
_INPUT = ("langfuse.observation.input", "gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages")
_OUTPUT = ("langfuse.observation.output", "gen_ai.output.messages", "gcp.vertex.agent.llm_response")
_TOOLS = ("gen_ai.tool.definitions", "ai.prompt.tools", "langfuse.observation.metadata.tools")
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_ID = (
    *("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id"),
    *("langfuse.observation.metadata.tool_call_id", "traceloop.association.properties.lc_tool_call_id"),
)
_ARGUMENTS = (
    *("langfuse.observation.input", "gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"),
    *("tool_arguments", "ai.toolCall.args", "traceloop.entity.input", "input.value"),
)
_RESULT = (
    *("langfuse.observation.output", "gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"),
    *("tool_response", "ai.toolCall.result", "traceloop.entity.output", "output.value"),
)
# The start of a numbered attribute -> the list that it is an entry of.
_LISTS = {
    **{"gen_ai.prompt.": "input", "gen_ai.completion.": "output", "llm.request.functions.": "tools"},
    **{"llm.input_messages.": "input", "llm.output_messages.": "output", "llm.tools.": "tools"},
}
_LIST_STARTS = tuple(_LISTS)
_CUT = {"type": "compaction"}


def describe(span: Span, name: str, attributes: Attributes, error: str | None, *, dropped: bool = False) -> Span:
    """Fills in the span. `error` is None if it did not fail, and `dropped` says that it lost attributes."""
    span.session = span.session or first_name(*map(attributes.get, _SESSION))
    span.kind = _kind(attributes)
    if attributes.get("langfuse.observation.level") == "ERROR":
        error = error or first_name(attributes.get("langfuse.observation.status_message"))
    if span.kind == "tool" or (span.kind == "other" and _is_plain(attributes)):
        span.content = _tool_run(name, attributes, error)
    elif span.kind == "model":
        span.content = _model_call(attributes, dropped)
        if span.content is None and error is not None:
            span.kind = "other"
    return span


def _first(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    return next((attributes[key] for key in keys if attributes.get(key) is not None), None)


def _declared_kinds(attributes: Attributes) -> list[str]:
    return [str(attributes[key]).strip().lower() for key in _KIND if key in attributes]


def _is_plain(attributes: Attributes) -> bool:
    """Whether it says nothing of what it is, as when an application traces a function of its own."""
    return all(kind == "span" for kind in _declared_kinds(attributes))


def _kind(attributes: Attributes) -> Kind:
    declared = _declared_kinds(attributes)
    if "tool" in declared or "execute_tool" in declared or "ai.toolCall.name" in attributes:
        return "tool"
    if any(kind in _MODEL_KINDS for kind in declared):
        return "model"
    if "gcp.vertex.agent.llm_request" in attributes or "ai.prompt.messages" in attributes:
        return "model"
    if not declared and "gen_ai.tool.name" in attributes:
        return "tool"
    has_messages = "gen_ai.input.messages" in attributes or any(key.startswith(_LIST_STARTS) for key in attributes)
    return "model" if not declared and (has_messages or "gen_ai.request.model" in attributes) else "other"


def _tool_run(name: str, attributes: Attributes, error: str | None) -> ToolRun:
    run = tool_run(
        first_name(*map(attributes.get, _TOOL_NAME), name.removeprefix("execute_tool ")),
        first_name(*map(attributes.get, _CALL_ID)),
        _first(attributes, _ARGUMENTS),
        _first(attributes, _RESULT),
        error,
    )
    if isinstance(schema := decoded(attributes.get("tool.parameters")), dict) and "properties" in schema:
        run.definition = {"name": run.name, "description": attributes.get("tool.description"), "parameters": schema}
    return run


def _model_call(attributes: Attributes, dropped: bool) -> ModelCall | None:
    lists = _numbered(attributes)
    listed = [lists["tools"][at].get("tool.json_schema", lists["tools"][at]) for at in sorted(lists["tools"])]
    settings = decoded(attributes.get("llm.invocation_parameters"))
    settings = settings if isinstance(settings, dict) else {}
    given = _first(attributes, _INPUT) or _side(lists["input"], attributes, "input.value", "gen_ai.prompt", dropped)
    replied = _first(attributes, _OUTPUT) or _vercel_reply(attributes)
    replied = replied or _side(lists["output"], attributes, "output.value", "gen_ai.completion", dropped)
    tools = _first(attributes, _TOOLS) or listed or settings.get("tools")
    return model_call(given, replied, attributes.get("gen_ai.system_instructions"), tools)


def _vercel_reply(attributes: Attributes) -> list[Any]:
    """Its text and its calls are in an attribute each."""
    text = attributes.get("ai.response.text")
    calls = whole_json(attributes.get("ai.response.toolCalls") or [], "its output")
    if not isinstance(calls, list):
        raise InputError("its `ai.response.toolCalls` are not a list")
    return [text, *calls] if text else calls


def _side(numbered: dict[int, Attributes], attributes: Attributes, key: str, other: str, dropped: bool) -> Any:
    """The request or the reply. A span keeps 128 attributes by default, so a long list loses some of its entries."""
    whole = attributes.get(key) or attributes.get(other)
    if not numbered or (dropped and whole):
        return whole
    numbers = sorted(numbered)
    if dropped and numbers[0] > 0:
        # The oldest attributes go first, so the first message that is left may be only part of one.
        return [_CUT, *(_flat_message(numbered[number]) for number in numbers[1:])]
    messages = [_flat_message(numbered[number]) for number in numbers]
    return [{"role": "assistant", **message} for message in messages] if key == "output.value" else messages


def _numbered(attributes: Attributes) -> dict[str, dict[int, Attributes]]:
    lists: dict[str, dict[int, Attributes]] = defaultdict(lambda: defaultdict(dict))
    for key, value in attributes.items():
        if key.startswith(_LIST_STARTS):
            start = next(start for start in _LIST_STARTS if key.startswith(start))
            number, _, rest = key[len(start) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                lists[_LISTS[start]][int(number)][rest.removeprefix("message.")] = value
    return lists


def _flat_message(fields: Attributes) -> dict[str, Any]:
    """A Chat message, from the attributes of one entry."""
    inner: dict[str, dict[int, Attributes]] = defaultdict(lambda: defaultdict(dict))
    for key, value in fields.items():
        steps = key.split(".")
        if len(steps) > 2 and steps[1].isdecimal() and len(steps[1]) < 10:
            inner[steps[0]][int(steps[1])][steps[-1]] = value
    message: dict[str, Any] = {key: fields[key] for key in ("role", "tool_call_id", "name") if key in fields}
    texts = [str(part["text"]) for _, part in sorted(inner["contents"].items()) if _is_text(part)]
    message["content"] = _flat_content(fields["content"]) if "content" in fields else "\n".join(texts)
    calls = [call for _, call in sorted(inner["tool_calls"].items())]
    for legacy in ("function_call.name", "function_call_name"):
        if legacy in fields:
            arguments = fields.get("function_call.arguments", fields.get("function_call_arguments_json"))
            calls.append({"name": fields[legacy], "arguments": arguments})
    if calls:
        message["tool_calls"] = [{"id": call.get("id"), "function": call} for call in calls]
    elif message.get("tool_call_id"):
        message["role"] = "tool"
    return message


def _is_text(part: Attributes) -> bool:
    return "text" in part and part.get("type", "text") == "text"


def _flat_content(content: Any) -> Any:
    """OpenLLMetry writes a message's list of blocks as JSON."""
    blocks = decoded(content) if isinstance(content, str) and content.startswith("[{") else None
    kinds = [block.get("type") if isinstance(block, dict) else None for block in blocks or ()]
    if isinstance(blocks, list) and all(kind in ("text", "image_url", "tool_use", "tool_result") for kind in kinds):
        return blocks
    return content
