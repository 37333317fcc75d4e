"""The gate in Pydantic AI, as a capability that wraps whichever model serves a request."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Unpack

from jevact_dsl import Gate, Policy
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Attempts, Binding, Options
from jevact_dsl.integrations.evidence import CALL_COUNT_KEY, HISTORY_CUT
from jevact_dsl.integrations.extras import needs_extra
from jevact_dsl.server.drafts import as_proposal
from jevact_dsl.server.ungateable import refuse_remote_writes, refuse_ungateable

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai._genai_prices import fill_response_cost
    from pydantic_ai._run_context import get_current_run_context
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import SkipToolExecution
    from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestAttempt, ModelResponse, TextPart
    from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.native_tools import MCPServerTool
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.toolsets import AbstractToolset

    from jevact_dsl.integrations.pydantic_ai_messages import assistant, calls_in, history
    from jevact_dsl.integrations.pydantic_ai_tools import ToolWatcher, WatchedToolset

__all__ = ["GateCapability"]


@dataclass
class _RunState:
    tools: ToolWatcher = field(default_factory=ToolWatcher)
    calls: int = 0
    """The number of tool calls in the conversation, counted before any history processor could drop them."""


class GateCapability(AbstractCapability[Any]):
    """A `context` function gets the run's `deps`."""

    def __init__(self, gate: Gate, **options: Unpack[Options]) -> None:
        super().__init__()
        self._binding = Binding(gate, **options)
        self._state = _RunState()

    async def for_run(self, ctx: RunContext[Any]) -> "GateCapability":
        own = copy(self)
        own._state = _RunState()
        return own

    @classmethod
    def get_serialization_name(cls) -> None:
        """A gate cannot be built from an agent's spec file."""

    def get_ordering(self) -> CapabilityOrdering:
        # A wrapper that sends requests itself, as batching does, skips those inside it.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _GatedModel(model, self._binding, self._state)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return WatchedToolset(toolset, self._state.tools)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            result = await handler(args)
        except SkipToolExecution as skipped:
            self._state.tools.answered(call.tool_call_id, skipped.result)
            raise
        self._state.tools.answered(call.tool_call_id, result)
        return result

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        self._state.tools.mark_results(messages)
        _, self._state.calls = calls_in(messages)
        return messages

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        # A run that pauses for an approval, or ends on an output tool, has results that no request has followed.
        self._state.tools.mark_results(result.all_messages())
        return result

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if output_context.has_function and output_context.mode in ("native", "prompted"):
            raise InputError("the gate sees an output function's arguments only in a tool call; use ToolOutput for it")
        return output


class _GatedModel(WrapperModel):
    def __init__(self, wrapped: Model, binding: Binding, state: _RunState) -> None:
        super().__init__(wrapped)
        self._state = state
        self._binding = binding

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._step(self.wrapped.request, messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        async def propose(sent: list[ModelMessage], settings: Any, parameters: Any) -> ModelResponse:
            async with self.wrapped.request_stream(sent, settings, parameters, run_context) as stream:
                async for _ in stream:
                    pass
            return stream.get()

        response = await self._step(propose, messages, model_settings, model_request_parameters, run_context)
        _, prepared = self.prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=prepared, replay_events=True)

    async def _step(
        self,
        propose: Callable[..., Awaitable[ModelResponse]],
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        run: RunContext[Any] | None = None,
    ) -> ModelResponse:
        run = run or get_current_run_context()
        if run is None:
            raise InputError("the gate needs the messages of an agent's run, and this request is outside one")
        # In `messages`, notes from the framework and from tools have been dressed as the user's for the model.
        said = history(run.messages, run.prompt, [tool.name for tool in parameters.output_tools])
        shown, made = calls_in(run.messages)
        made = max(made, self._state.calls)
        if shown < made:
            said.insert(0, HISTORY_CUT)
        attempts = Attempts(self._binding, said, run.deps, lambda: _definitions(parameters))
        _refuse_ungateable({**(self.settings or {}), **(settings or {})}, parameters, attempts.policy)
        answers = attempts.unchecked(_tools_that_run_nothing(run, parameters))
        drafts = []
        while not attempts.done:
            feedback = [ModelRequest.user_text_prompt(message["content"]) for message in attempts.feedback]
            drafts.append(draft := await propose([*messages, *feedback], settings, parameters))
            proposal = as_proposal(assistant(draft, answers), cut=draft.finish_reason == "length")
            await attempts.areview(proposal, draft.usage)
        response = _response(drafts, attempts.refusal)
        if calls := made + len(response.tool_calls):
            response.metadata = {**(response.metadata or {}), CALL_COUNT_KEY: calls}
        return response


def _definitions(parameters: ModelRequestParameters) -> list[dict[str, Any]]:
    return [{"name": name, "parameters": tool.parameters_json_schema} for name, tool in parameters.tool_defs.items()]


def _refuse_ungateable(settings: dict[str, Any], parameters: ModelRequestParameters, policy: Policy) -> None:
    # With "auto" the history is all here, and a chain that holds feedback fails the SDK's digest and is not continued.
    previous = settings.get("openai_previous_response_id")
    api_parameters = {
        "previous_response_id": settings.get("xai_previous_response_id") or (previous != "auto" and previous),
        "conversation": settings.get("openai_conversation_id"),
        "background": settings.get("openai_background"),
        "tools": [*settings.get("openai_native_tools", ()), *settings.get("google_interactions_native_tools", ())],
        "extra_body": settings.get("extra_body"),
    }
    refuse_ungateable(api_parameters, policy)
    for tool in parameters.native_tools:
        if isinstance(tool, MCPServerTool):
            refuse_remote_writes(tool.id, tool.allowed_tools or None, policy)


def _tools_that_run_nothing(run: RunContext[Any], parameters: ModelRequestParameters) -> Iterator[str]:
    """Output tools for plain types, as against output functions, and the framework's tools for finding others."""
    known = (run.tool_manager.tools if run.tool_manager else None) or {}
    for definition in parameters.output_tools:
        processors = getattr(getattr(known.get(definition.name), "toolset", None), "processors", {})
        if getattr(processors.get(definition.name), "_function_schema", True) is None:
            yield definition.name
    yield from (tool.name for tool in parameters.function_tools if tool.tool_kind in ("tool-search", "capability-load"))


def _response(drafts: list[ModelResponse], refusal: str | None) -> ModelResponse:
    *blocked, last = drafts
    earlier = [attempt for draft in blocked for attempt in (*(draft.failed_attempts or ()), _as_rejected(draft))]
    failed = [*earlier, *(last.failed_attempts or ())] or None
    if refusal is None:
        return replace(last, failed_attempts=failed) if blocked else last
    return ModelResponse(
        [TextPart(refusal)],
        usage=last.usage,
        model_name=last.model_name,
        provider_name=last.provider_name,
        provider_url=last.provider_url,
        finish_reason="stop",
        failed_attempts=failed,
    )


def _as_rejected(draft: ModelResponse) -> ModelRequestAttempt:
    """The run counts the tokens of such an attempt, and stores none of its content."""
    fill_response_cost(draft)
    return ModelRequestAttempt(
        model_name=draft.model_name or "",
        provider_name=draft.provider_name,
        outcome="rejected",
        kind="retry",
        timestamp=draft.request_timestamp or draft.timestamp,
        duration=draft.duration or timedelta(),
        usage=draft.usage,
    )
