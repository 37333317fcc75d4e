"""A Pydantic AI model whose one response is a whole gated step."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, assert_never

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestAttempt,
    ModelResponse,
    ModelResponsePart,
    ModelResponseStreamEvent,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.settings import ModelSettings

from jevact_dsl import Policy
from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Deliver, Hold, Propose, Refuse, Wait
from jevact_dsl.integrations.binding import Attempts
from jevact_dsl.integrations.evidence import as_proposal, readable
from jevact_dsl.integrations.guard import HOLDS_KEY, CallGuard, ProposedCall, calls_of
from jevact_dsl.integrations.pydantic_ai.private_api import RelayedResponse
from jevact_dsl.integrations.pydantic_ai.run import GatedRun, definitions
from jevact_dsl.integrations.pydantic_ai.streaming import PartRelay
from jevact_dsl.providers.ungateable import refuse_hosted_read, refuse_remote_writes, refuse_ungateable


class GatedModel(WrapperModel):
    """Asks the wrapped model until the gate delivers, holds or refuses its response."""

    def __init__(self, wrapped: Model, run: GatedRun) -> None:
        super().__init__(wrapped)
        self._run = run

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        step = self._step(messages, model_settings, model_request_parameters)
        while isinstance(step.attempts.move, Propose):
            await step.review(await self.wrapped.request(*step.next_request()))
        return step.response()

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
        if self._run.binding.stream_text and prepared.output_mode not in ("native", "prompted"):
            relay = RelayedResponse(ModelResponse([], model_name=self.model_name), model_request_parameters=prepared)
            async with aclosing(self._relay_text(step, relay, run_context)) as relay.events:
                yield relay
            return
        while isinstance(step.attempts.move, Propose):
            async with self.wrapped.request_stream(*step.next_request(), run_context) as stream:
                async for _ in stream:
                    pass
            await step.review(stream.get())
        response = step.response()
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
            if not await step.review(relay.source.get()):
                for shown in parts.discard_draft():
                    yield shown
            step.attempts.shown_text = parts.shown_text
        relay.response = step.response(text_is_out=True)
        for shown in parts.rest(relay.response):
            yield shown

    def _step(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> "_Step":
        step = _Step(self._run, messages, settings, parameters)
        _refuse_ungateable({**(self.settings or {}), **(settings or {})}, parameters, step.attempts.policy)
        return step


class _Step:
    """The drafts for one request, and the response that comes of them."""

    def __init__(
        self,
        run: GatedRun,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> None:
        if run.context is None:
            raise InputError("the gate needs the messages of an agent's run, and this request is outside one")
        self._run, self._context = run, run.context
        self._messages, self._settings, self._parameters = messages, settings, parameters
        # In `messages`, notes from the framework and from tools have been dressed as the user's for the model.
        self._history, self._earlier_calls = run.history(run.context)
        self.attempts = Attempts(run.binding, self._history, run.context.deps, self._definitions)
        self._answers = run.unchecked(run.context)
        self._drafts: list[ModelResponse] = []
        self.replacement: str | None = None
        """The text that goes out in the last draft's place."""

    def next_request(self) -> tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]:
        feedback = [ModelRequest.user_text_prompt(message["content"]) for message in self.attempts.feedback]
        return [*self._messages, *feedback], self._settings, self._parameters

    async def review(self, draft: ModelResponse) -> bool:
        """Whether the draft goes out. A held one does if the run can pause, as the guard stops its calls."""
        self._drafts.append(draft)
        was_cut = draft.finish_reason in ("length", "content_filter", "error")
        proposal = as_proposal(self._as_read(draft), self._answers, was_cut, {})
        await self.attempts.areview(proposal, draft.usage)
        match move := self.attempts.move:
            case Propose():
                return False
            case Deliver():
                pass
            case Wait() if self._can_pause(calls_of(proposal), move.holds):
                pass
            case Refuse() | Wait():
                self.replacement = move.text
                return False
            case _:
                assert_never(move)
        run, decision = self._run, self.attempts.decisions[-1]
        # A response that a hook has rejected leaves its guard behind.
        await run.close()
        run.guard = CallGuard(run.binding, self._context.deps, self._definitions, self._history, proposal, decision)
        return True

    def response(self, *, text_is_out: bool = False) -> ModelResponse:
        *discarded, last = self._drafts
        if self.replacement is not None:
            kept = {name: getattr(last, name) for name in ("usage", "model_name", "provider_name", "provider_url")}
            response = ModelResponse([TextPart(self.replacement)], finish_reason="stop", **kept)
        elif isinstance(self.attempts.move, Wait):
            response = replace(last, parts=[part for part in last.parts if not self._ends_the_run(part, text_is_out)])
        else:
            response = replace(last)
        earlier = [attempt for draft in discarded for attempt in (*(draft.failed_attempts or ()), _as_rejected(draft))]
        response.failed_attempts = [*earlier, *(last.failed_attempts or ())] or None
        if calls := self._earlier_calls + len(response.tool_calls):
            # Only the gate says which holds a person has been shown.
            given = {key: value for key, value in (response.metadata or {}).items() if key != HOLDS_KEY}
            response.metadata = {**given, CALL_COUNT_KEY: calls}
        return response

    def _as_read(self, draft: ModelResponse) -> ModelResponse:
        if self._parameters.output_object is None:
            return draft
        parts = [TextPart(readable(part.content)) if isinstance(part, TextPart) else part for part in draft.parts]
        return replace(draft, parts=parts)

    def _definitions(self) -> list[dict[str, Any]]:
        return definitions(list(self._parameters.tool_defs.values()))

    def _can_pause(self, calls: Sequence[ProposedCall], holds: Sequence[Hold]) -> bool:
        """An external tool cannot ask for approval, and an output function would end the run."""
        kinds = {name: tool.kind for name, tool in self._parameters.tool_defs.items()}
        return (
            all(kinds.get(hold.tool) in ("function", "unapproved") for hold in holds)
            and all(kinds.get(call.name) != "output" for call in calls)
            and self._run.can_pause(self._context)
        )

    def _ends_the_run(self, part: ModelResponsePart, text_is_out: bool) -> bool:
        """Pydantic AI may take this part for the run's output, and then skips a deferred call without asking anyone."""
        if isinstance(part, ToolCallPart):
            return any(tool.name == part.tool_name for tool in self._parameters.output_tools)
        return isinstance(part, TextPart) and not text_is_out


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
        else:
            refuse_hosted_read(tool.kind, policy)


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
