"""A Pydantic AI model whose one response is a whole gated step."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, assert_never

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestAttempt, ModelResponse, TextPart
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.settings import ModelSettings

from jevact_dsl import Policy
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Deliver, Propose, Refuse
from jevact_dsl.integrations.binding import Attempts, Binding
from jevact_dsl.integrations.evidence import CALL_COUNT_KEY, HISTORY_CUT
from jevact_dsl.integrations.pydantic_ai.messages import assistant, calls_in, history
from jevact_dsl.integrations.pydantic_ai.private_api import is_plain_output_tool
from jevact_dsl.providers.chat import as_proposal
from jevact_dsl.providers.ungateable import refuse_remote_writes, refuse_ungateable


@dataclass
class RunState:
    """What the capability's hooks tell the model about the run."""

    run: RunContext[Any] | None = None
    calls: int = 0
    """The number of tool calls in the conversation, counted before any history processor could drop them."""


class GatedModel(WrapperModel):
    """Asks the wrapped model until the gate delivers or refuses its response."""

    def __init__(self, wrapped: Model, binding: Binding, state: RunState) -> None:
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

        response = await self._step(propose, messages, model_settings, model_request_parameters)
        _, prepared = self.prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=prepared, replay_events=True)

    async def _step(
        self,
        propose: Callable[..., Awaitable[ModelResponse]],
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ModelResponse:
        run = self._state.run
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
        while isinstance(attempts.move, Propose):
            feedback = [ModelRequest.user_text_prompt(message["content"]) for message in attempts.feedback]
            drafts.append(draft := await propose([*messages, *feedback], settings, parameters))
            proposal = as_proposal(assistant(draft, answers), cut=draft.finish_reason == "length")
            await attempts.areview(proposal, draft.usage)
        response = _response(attempts.move, drafts)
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
    yield from (tool.name for tool in parameters.output_tools if is_plain_output_tool(run, tool.name))
    yield from (tool.name for tool in parameters.function_tools if tool.tool_kind in ("tool-search", "capability-load"))


def _response(move: Deliver | Refuse, drafts: list[ModelResponse]) -> ModelResponse:
    *blocked, last = drafts
    earlier = [attempt for draft in blocked for attempt in (*(draft.failed_attempts or ()), _as_rejected(draft))]
    failed = [*earlier, *(last.failed_attempts or ())] or None
    match move:
        case Deliver():
            return replace(last, failed_attempts=failed) if blocked else last
        case Refuse(text):
            kept = {name: getattr(last, name) for name in ("usage", "model_name", "provider_name", "provider_url")}
            return ModelResponse([TextPart(text)], finish_reason="stop", failed_attempts=failed, **kept)
        case _:
            assert_never(move)


def _as_rejected(draft: ModelResponse) -> ModelRequestAttempt:
    """The run counts the tokens of such an attempt, and stores none of its content."""
    if draft.usage.cost is None:
        # A limit on the run's cost counts this. Not every model has a known price.
        with suppress(LookupError, ValueError):
            draft.usage.cost = draft.cost().total_price
    return ModelRequestAttempt(
        model_name=draft.model_name or "",
        provider_name=draft.provider_name,
        outcome="rejected",
        kind="retry",
        timestamp=draft.request_timestamp or draft.timestamp,
        duration=draft.duration or timedelta(),
        usage=draft.usage,
    )
