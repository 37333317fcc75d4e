"""The gate in Pydantic AI, as a capability that wraps whichever model serves a request."""

from copy import copy
from typing import Any, Unpack

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Binding, Options
from jevact_dsl.integrations.extras import needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import SkipToolExecution
    from pydantic_ai.messages import ModelMessage
    from pydantic_ai.models import Model, ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset

    from jevact_dsl.integrations.pydantic_ai.model import GatedModel, RunState, calls_in
    from jevact_dsl.integrations.pydantic_ai.tools import ToolWatcher, WatchedToolset

__all__ = ["GateCapability"]


class GateCapability(AbstractCapability[Any]):
    """Gates each model request of an agent. A `context` function gets the run's `deps`."""

    def __init__(self, gate: Gate, **options: Unpack[Options]) -> None:
        super().__init__()
        self._binding = Binding(gate, **options)
        self._state, self._tools = RunState(), ToolWatcher()

    async def for_run(self, ctx: RunContext[Any]) -> "GateCapability":
        own = copy(self)
        own._state, own._tools = RunState(), ToolWatcher()
        return own

    @classmethod
    def get_serialization_name(cls) -> None:
        """A gate cannot be built from an agent's spec file."""

    def get_ordering(self) -> CapabilityOrdering:
        # A wrapper that sends requests itself, as batching does, skips those inside it.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return GatedModel(model, self._binding, self._state)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return WatchedToolset(toolset, self._tools)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            result = await handler(args)
        except SkipToolExecution as skipped:
            self._tools.answered(call.tool_call_id, skipped.result)
            raise
        self._tools.answered(call.tool_call_id, result)
        return result

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        self._tools.mark_results(messages)
        _, self._state.calls = calls_in(messages)
        return messages

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # A model's `request` is not given the run.
        self._state.run = ctx
        return request_context

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        # A run that pauses for an approval, or ends on an output tool, has results that no request has followed.
        self._tools.mark_results(result.all_messages())
        return result

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if output_context.has_function and output_context.mode in ("native", "prompted"):
            raise InputError("the gate sees an output function's arguments only in a tool call; use ToolOutput for it")
        return output
