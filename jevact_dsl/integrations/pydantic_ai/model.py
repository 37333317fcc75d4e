"""A Pydantic AI model whose one response is a whole gated step."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, assert_never

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestAttempt,
    ModelResponse,
    ModelResponseStreamEvent,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.settings import ModelSettings

from jevact_dsl import Policy
from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Deliver, Propose, Refuse
from jevact_dsl.integrations.binding import Attempts, Binding
from jevact_dsl.integrations.evidence import HISTORY_CUT, as_proposal, count_calls
from jevact_dsl.integrations.pydantic_ai.private_api import RelayedResponse, is_plain_output_tool
from jevact_dsl.integrations.pydantic_ai.streaming import PartRelay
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
        step = self._step(messages, model_settings, model_request_parameters)
        while isinstance(step.attempts.move, Propose):
            await step.review(await self.wrapped.request(*step.next_request()))
        return step.response(step.attempts.move)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        step = self._step(messages, model_settings, model_request_parameters)
        _, prepared = self.prepare_request(model_settings, model_request_parameters)
        # The texts of two drafts would not add up to one JSON value.
        if self._binding.stream_text and prepared.output_mode not in ("native", "prompted"):
            relay = RelayedResponse(ModelResponse([], model_name=self.model_name), model_request_parameters=prepared)
            async with aclosing(self._relay_text(step, relay, run_context)) as relay.events:
                yield relay
            return
        while isinstance(step.attempts.move, Propose):
            async with self.wrapped.request_stream(*step.next_request(), run_context) as stream:
                async for _ in stream:
                    pass
            await step.review(stream.get())
        response = step.response(step.attempts.move)
        yield CompletedStreamedResponse(response, model_request_parameters=prepared, replay_events=True)

    async def _relay_text(
        self, step: "_Step", relay: RelayedResponse, run_context: RunContext[Any] | None
    ) -> AsyncGenerator[ModelResponseStreamEvent]:
        parts = PartRelay()
        while isinstance(step.attempts.move, Propose):
            async with self.wrapped.request_stream(*step.next_request(), run_context) as relay.source:
                relay.response = relay.source.get()
                async for event in relay.source:
                    for shown in parts.take(event):
                        yield shown
            if relay.cancelled:
                return
            await step.review(relay.source.get())
            if not isinstance(step.attempts.move, Deliver):
                for shown in parts.discard_draft():
                    yield shown
            step.attempts.shown_text = parts.shown_text
        relay.response = step.response(step.attempts.move)
        for shown in parts.rest(relay.response):
            yield shown

    def _step(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> "_Step":
        step = _Step(self._binding, self._state, messages, settings, parameters)
        _refuse_ungateable({**(self.settings or {}), **(settings or {})}, parameters, step.attempts.policy)
        return step


class _Step:
    """The drafts for one request, and the response that comes of them."""

    def __init__(
        self,
        binding: Binding,
        state: RunState,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> None:
        run = state.run
        if run is None:
            raise InputError("the gate needs the messages of an agent's run, and this request is outside one")
        self._messages, self._settings, self._parameters = messages, settings, parameters
        # In `messages`, notes from the framework and from tools have been dressed as the user's for the model.
        said = list(_for_the_gate(run.messages, run.prompt))
        shown, made = calls_in(run.messages)
        self._earlier_calls = max(made, state.calls)
        if shown < self._earlier_calls:
            said.insert(0, HISTORY_CUT)
        self.attempts = Attempts(binding, said, run.deps, lambda: _definitions(parameters))
        self._answers = self.attempts.unchecked(_tools_that_run_nothing(run, parameters))
        self._drafts: list[ModelResponse] = []

    def next_request(self) -> tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]:
        feedback = [ModelRequest.user_text_prompt(message["content"]) for message in self.attempts.feedback]
        return [*self._messages, *feedback], self._settings, self._parameters

    async def review(self, draft: ModelResponse) -> None:
        self._drafts.append(draft)
        was_cut = draft.finish_reason in ("length", "content_filter", "error")
        proposal = as_proposal(draft, self._answers, was_cut, {})
        await self.attempts.areview(proposal, draft.usage)

    def response(self, move: Deliver | Refuse) -> ModelResponse:
        *discarded, last = self._drafts
        match move:
            case Deliver():
                response = replace(last)
            case Refuse(text):
                kept = {name: getattr(last, name) for name in ("usage", "model_name", "provider_name", "provider_url")}
                response = ModelResponse([TextPart(text)], finish_reason="stop", **kept)
            case _:
                assert_never(move)
        earlier = [attempt for draft in discarded for attempt in (*(draft.failed_attempts or ()), _as_rejected(draft))]
        response.failed_attempts = [*earlier, *(last.failed_attempts or ())] or None
        if calls := self._earlier_calls + len(response.tool_calls):
            response.metadata = {**(response.metadata or {}), CALL_COUNT_KEY: calls}
        return response


def calls_in(messages: list[ModelMessage]) -> tuple[int, int]:
    """How many tool calls the messages show, and how many their conversation has had."""
    replies = [message for message in messages if isinstance(message, ModelResponse)]
    return count_calls((len(reply.tool_calls), (reply.metadata or {}).get(CALL_COUNT_KEY, 0)) for reply in replies)


def _for_the_gate(messages: list[ModelMessage], prompt: Any) -> Iterator[dict[str, Any]]:
    """The messages without their times, which are new whenever a history is rebuilt and would defeat the gate's cache.

    What the user said gets a request of its own, since beside a tool's result it is read as that tool's addition.
    """
    for message in messages:
        parts: list[dict[str, Any]] = []
        for part in message.parts:
            if parts and isinstance(part, UserPromptPart):
                after_a_tool = any(earlier["part_kind"] == "tool-return" for earlier in parts)
                if part.content == prompt or not after_a_tool:
                    yield {"kind": message.kind, "parts": parts}
                    parts = []
            parts.append({**vars(part), "timestamp": None})
        yield {"kind": message.kind, "parts": parts}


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
