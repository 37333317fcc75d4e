"""The gate in Pydantic AI, as a capability that wraps whichever model serves a request."""

from copy import copy
from typing import Any, Unpack

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Binding, Options
from jevact_dsl.integrations.extras import needs_extra
from jevact_dsl.integrations.guard import HOLDS_KEY, in_conversation

with needs_extra("pydantic-ai"):
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ApprovalRequired, SkipToolExecution
    from pydantic_ai.messages import ModelMessage
    from pydantic_ai.models import Model, ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset

    from jevact_dsl.integrations.pydantic_ai.model import GatedModel
    from jevact_dsl.integrations.pydantic_ai.private_api import guard_output_functions
    from jevact_dsl.integrations.pydantic_ai.run import GatedRun, ask_for_approval, call_in_history
    from jevact_dsl.integrations.pydantic_ai.tools import VALIDATING, ToolWatcher, guarded

__all__ = ["GateCapability"]


class GateCapability(AbstractCapability[Any]):
    """Gates each model request and tool call of an agent. A `context` function gets the run's `deps`."""

    def __init__(self, gate: Gate, **options: Unpack[Options]) -> None:
        super().__init__()
        self._binding = Binding(gate, **options)
        self._run, self._tools = GatedRun(self._binding, GateCapability), ToolWatcher()

    async def for_run(self, ctx: RunContext[Any]) -> "GateCapability":
        own = copy(self)
        binding = in_conversation(self._binding, ctx.deps, ctx.conversation_id)
        own._run, own._tools = GatedRun(binding, GateCapability), ToolWatcher()
        return own

    @classmethod
    def get_serialization_name(cls) -> None:
        """A gate cannot be built from an agent's spec file."""

    def get_ordering(self) -> CapabilityOrdering:
        # A wrapper that sends requests itself, as batching does, skips those inside it.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return GatedModel(model, self._run)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return guarded(toolset, self._run, self._tools)

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self._tools.validations.pop(call.tool_call_id, None)
        token = VALIDATING.set(call.tool_call_id)
        try:
            return await handler(args)
        finally:
            VALIDATING.reset(token)

    async def after_tool_validate(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        # A tool that always needs approval pauses before it gets to a toolset, and that pause can show the holds too.
        is_paused = tool_def.kind == "unapproved" and not ctx.tool_call_approved
        if is_paused and (holds := self._run.guard_for(ctx).holds_on(call.tool_call_id)):
            raise ask_for_approval(ctx, holds)
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            result = await handler(args)
        except ApprovalRequired as request:
            # If a person's edit is what is held, the next person must see the edited call.
            if HOLDS_KEY in (request.metadata or {}) and (written := call_in_history(ctx.messages, call.tool_call_id)):
                written.args = call.args
            raise
        except SkipToolExecution as skipped:
            self._answered(ctx, call.tool_call_id, skipped.result)
            raise
        self._answered(ctx, call.tool_call_id, result)
        return result

    def _answered(self, ctx: RunContext[Any], call_id: str, result: Any) -> None:
        self._tools.answered(call_id, result)
        # A hook that answers in the tool's place may have done the tool's work.
        self._run.guard_for(ctx).set_started({call_id})

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        return await self._run.hand_out(ctx, requests)

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        await self._end_step(messages)
        return messages

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._run.context = ctx
        guard_output_functions(ctx, self._run.admit_output)
        return request_context

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        try:
            return await handler()
        finally:
            await self._run.close()

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        # A run that pauses for an approval, or ends on an output tool, has results that no request has followed.
        await self._end_step(result.all_messages())
        return result

    async def _end_step(self, messages: list[ModelMessage]) -> None:
        self._tools.mark_results(messages, self._run.changed)
        await self._run.end_step(messages)

    async def before_output_validate(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        # A resumed run has made no request, and loading a capability builds the step's tools anew.
        guard_output_functions(ctx, self._run.admit_output)
        return output

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if output_context.has_function and output_context.mode in ("native", "prompted"):
            raise InputError("the gate sees an output function's arguments only in a tool call; use ToolOutput for it")
        return output
