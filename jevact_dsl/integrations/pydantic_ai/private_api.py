"""The private parts of Pydantic AI that the adapter needs. Check each when the extra's bounds move."""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic_ai import RunContext
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import CompletedStreamedResponse, StreamedResponse
from pydantic_ai.toolsets import CombinedToolset, PrefixedToolset, RenamedToolset, WrapperToolset
from pydantic_ai.toolsets._dynamic import DynamicToolset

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


class Target(NamedTuple):
    """The function or MCP tool that a call has reached, beneath every wrapper toolset and `process_tool_call`."""

    name: str
    ctx: RunContext[Any]
    """As the wrappers have left it. Those that rename a tool change its `tool_name`."""
    is_given: bool
    """Whether it was reached through the tool that the toolsets were given."""
    parameters: Callable[[], Awaitable[Collection[str]]]


def listed_names(tool: Any, name: str) -> list[str]:
    """What the agent may call a tool of the same toolset as `tool`, which is `name` beneath all its wrappers."""
    return _listed_names(getattr(tool, "source_toolset", tool.toolset), name)


def _listed_names(toolset: Any, name: str) -> list[str]:
    match toolset:
        case PrefixedToolset():
            return [f"{toolset.prefix}_{inner}" for inner in _listed_names(toolset.wrapped, name)]
        case RenamedToolset():
            renamed = {old: new for new, old in toolset.name_map.items()}
            return [renamed.get(inner, inner) for inner in _listed_names(toolset.wrapped, name)]
        case WrapperToolset():
            return _listed_names(toolset.wrapped, name)
        case DynamicToolset():
            return _listed_names(toolset._toolset, name)
        case CombinedToolset():
            return [listed for part in toolset.toolsets for listed in _listed_names(part, name)]
        case _:
            return [name]


Around = Callable[[Target, dict[str, Any], Callable[[], Awaitable[Any]]], Awaitable[Any]]


class _Watch(NamedTuple):
    around: Around
    tool: Any
    ctx: RunContext[Any]
    mcp_name: str | None = None


_WATCH: ContextVar[_Watch | None] = ContextVar("jevact_watch", default=None)


def at_each_target(ctx: RunContext[Any], tool: Any, around: Around) -> AbstractContextManager[None]:
    """Has the functions and MCP tools that are reached inside run through `around(target, values, run)`.

    Nothing public lies beneath the agent's own toolsets, so three methods are wrapped, once for the process.
    """
    # The module needs an extra and is slow to import. An application that has an MCP toolset has imported it.
    if toolset := getattr(sys.modules.get("pydantic_ai.mcp"), "MCPToolset", None):
        _wrap_mcp(toolset)
    return _watching(_Watch(around, tool, ctx))


@contextmanager
def _watching(watch: _Watch | None) -> Iterator[None]:
    token = _WATCH.set(watch)
    try:
        yield
    finally:
        _WATCH.reset(token)


def _watch_for(ctx: RunContext[Any]) -> _Watch | None:
    """A wrapper may run an agent of its own, whose calls are not this run's."""
    watch = _WATCH.get()
    return watch if watch and watch.ctx.run_id == ctx.run_id else None


def _wrap_functions() -> None:
    original = FunctionSchema.call

    async def call(function: FunctionSchema, args_dict: dict[str, Any], ctx: RunContext[Any]) -> Any:
        async def parameters() -> Collection[str]:
            return {*function.parameter_fields, *function.json_schema.get("properties", ())}

        watch, run = _watch_for(ctx), partial(original, function, args_dict, ctx)
        # What a tool does inside is its own work.
        with _watching(None):
            if watch is None:
                return await run()
            target = Target(function.name, ctx, function is _function_of(watch.tool), parameters)
            return await watch.around(target, args_dict, run)

    FunctionSchema.call = call  # type: ignore[method-assign, assignment]


def _function_of(tool: Any) -> Any:
    if hasattr(tool, "source_tool"):
        return _function_of(tool.source_tool)
    return getattr(getattr(tool, "call_func", None), "__self__", None)


@cache
def _wrap_mcp(toolset_class: Any) -> None:
    original_call, original_send = toolset_class.call_tool, toolset_class._call_tool_checked

    async def call_tool(toolset: Any, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        if watch := _watch_for(ctx):
            is_given = tool.tool_def.parameters_json_schema is watch.tool.tool_def.parameters_json_schema
            watch = watch._replace(ctx=ctx, mcp_name=name if is_given else None)
        with _watching(watch):
            return await original_call(toolset, name, tool_args, ctx, tool)

    async def send(toolset: Any, name: str, args: dict[str, Any], **options: Any) -> Any:
        async def parameters() -> Collection[str]:
            tools = [tool.model_dump(by_alias=True) for tool in await toolset.list_tools() if tool.name == name]
            return {key for tool in tools for key in tool["inputSchema"].get("properties", ())}

        watch, run = _WATCH.get(), partial(original_send, toolset, name, args, **options)
        with _watching(None):
            if watch is None:
                return await run()
            return await watch.around(Target(name, watch.ctx, name == watch.mcp_name, parameters), args, run)

    toolset_class.call_tool, toolset_class._call_tool_checked = call_tool, send


_wrap_functions()
