"""The private parts of Pydantic AI that the adapter needs. Check each when the extra's bounds move."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import CompletedStreamedResponse, StreamedResponse

from jevact_dsl.integrations.pydantic_ai.arguments import SKIPPED, Validation

Admit = Callable[[RunContext[Any], Any], Awaitable[None]]


class RelayedResponse(CompletedStreamedResponse):
    """A stream whose parts come from `events`, and whose other fields come from `response`.

    Every stream must define `_get_event_iterator` and feed `_parts_manager`, as each provider's does.
    """

    events: AsyncGenerator[ModelResponseStreamEvent]
    source: StreamedResponse | None = None
    """The provider's stream that is being read."""

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async with aclosing(self.events):
            async for event in self.events:
                self._parts_manager.apply_event(event)
                yield event
        self.state = self.response.state

    def get(self) -> ModelResponse:
        so_far = StreamedResponse.get(self)
        return replace(super().get(), parts=so_far.parts, state=so_far.state)

    async def close_stream(self) -> None:
        if self.source is not None:
            await self.source.cancel()


def is_plain_output_tool(run: RunContext[Any], name: str) -> bool:
    """Whether an output tool runs no function. The public hooks tell that only after the call has been delivered."""
    known = (run.tool_manager.tools if run.tool_manager else None) or {}
    processors = getattr(getattr(known.get(name), "toolset", None), "processors", {})
    return getattr(processors.get(name), "_function_schema", True) is None


def can_pause(run: Any, own: type[AbstractCapability[Any]]) -> bool:
    """Whether anything will take a request for approval. Nothing public has a run's own `output_type`."""
    if run._output_submitter.deps().output_schema.allows_deferred_tools:
        return True
    leaves: list[Any] = []
    run.root_capability.apply(leaves.append)
    others = (leaf for leaf in leaves if not isinstance(_unwrapped(leaf), own))
    return any(leaf._handles_deferred_tool_calls(run) for leaf in others)


def _unwrapped(capability: Any) -> Any:
    return _unwrapped(capability.wrapped) if hasattr(capability, "wrapped") else capability


def calling_first(tool: Any, before: Callable[[dict[str, Any], set[str]], Awaitable[None]]) -> Any:
    """A copy of a function tool that first awaits `before`, with the values and the function's own parameters.

    Nothing public lies beneath a wrapper toolset.
    """
    if hasattr(tool, "source_tool"):
        return replace(tool, source_tool=calling_first(tool.source_tool, before))
    if not hasattr(tool, "call_func"):
        return tool
    schema = getattr(tool.call_func, "__self__", None)
    parameters = {*getattr(schema, "parameter_fields", ()), *getattr(schema, "json_schema", {}).get("properties", ())}

    async def call(values: dict[str, Any], run: RunContext[Any]) -> Any:
        await before(values, parameters)
        return await tool.call_func(values, run)

    return replace(tool, call_func=call)


def guard_output_functions(run: RunContext[Any], admit: Admit) -> None:
    """Has this step's output functions call `admit` first. They pass no toolset wrapper, and no hook is the last."""
    tools: Any = (run.tool_manager.tools if run.tool_manager else None) or {}
    for name, tool in tools.items():
        if tool.tool_def.kind == "output" and not is_plain_output_tool(run, name):
            processor = tool.toolset.processors[name]
            if not isinstance(processor, _GuardedOutput):
                # The toolset is the agent's, and other runs share it.
                tool.toolset = copy(tool.toolset)
                guarded = _GuardedOutput(processor, tool.tool_def.parameters_json_schema, admit)
                tool.toolset.processors = {**tool.toolset.processors, name: guarded}


class _GuardedOutput:
    def __init__(self, processor: Any, schema: dict[str, Any], admit: Admit) -> None:
        self._processor, self._schema, self._admit = processor, schema, admit
        self._validations: dict[str | None, Validation] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._processor, name)

    def hook_validate(self, data: Any, *, run_context: RunContext[Any], **options: Any) -> Any:
        value, state = self._processor.hook_validate(data, run_context=run_context, **options)
        self._validations[run_context.tool_call_id] = Validation.of(data, self._by_parameter(value))
        return value, state

    async def hook_execute(self, value: Any, state: Any, *, run_context: RunContext[Any], **options: Any) -> Any:
        validation = self._validations.get(run_context.tool_call_id, SKIPPED)
        await self._admit(run_context, validation.arguments_for(self._by_parameter(value), self._schema))
        return await self._processor.hook_execute(value, state, run_context=run_context, **options)

    def _by_parameter(self, value: Any) -> Any:
        key = self._processor.hook_unwrap_key
        return value if key is None else {key: value}
