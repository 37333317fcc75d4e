"""The private parts of LangChain that the adapter needs. Check each when the extra's bounds move."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langgraph._internal._constants import CONFIG_KEY_CALL, CONFIG_KEY_TASK_ID, INTERRUPT
from langgraph.prebuilt import ToolNode
from langsmith import tracing_context


class AsksForTokens(BaseCallbackHandler):
    """A model that can stream does so, even in `invoke`, for a handler with these two methods.

    The public `stream=True` would be sent on to the provider by a model, such as a fallback, that must not stream.
    """

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    def tap_output_aiter(self, run_id: Any, output: Any) -> Any:
        return output


@contextmanager
def only_handler(handler: BaseCallbackHandler) -> Iterator[None]:
    """Hides every other handler from the model calls made inside: the run's, the process's and LangSmith's.

    A call's own config can add handlers but not remove them. LangChain takes them from these context variables.
    """
    hidden: dict[Any, Any] = {variable: None for variable, *_ in _configure_hooks}
    hidden |= {tracing_v2_callback_var: None, var_child_runnable_config: {**ensure_config(), "callbacks": [handler]}}
    tokens = [variable.set(value) for variable, value in hidden.items()]
    try:
        with tracing_context(enabled=False, parent=False):
            yield
    finally:
        for token in tokens:
            token.var.reset(token)


@contextmanager
def configured(configurable: dict[str, Any] | None) -> Iterator[None]:
    """Makes these the `configurable` values that LangGraph and the runnables called inside find in the context."""
    token = var_child_runnable_config.set({**ensure_config(), "configurable": configurable}) if configurable else None
    try:
        yield
    finally:
        if token:
            var_child_runnable_config.reset(token)


class CheckpointedTask(NamedTuple):
    """The running node of a graph that can pause."""

    id: str
    interrupts: list[Any]
    """The values with which the graph's current step last paused."""


def checkpointed_task() -> CheckpointedTask | None:
    """LangGraph gives a node its resume values, but not the interrupts that they answer. Its loop has those.

    The loop also tells a subgraph with `checkpointer=False`, whose config still holds its parent's checkpointer.
    """
    given = ensure_config()["configurable"]
    if CONFIG_KEY_CALL not in given:
        return None
    loop = given[CONFIG_KEY_CALL].keywords["schedule_task"].__self__
    if loop.checkpointer is None:
        return None
    written = [value for _, channel, value in list(loop.checkpoint_pending_writes) if channel == INTERRUPT]
    found = [one.value for value in written for one in (value if isinstance(value, list | tuple) else [value])]
    return CheckpointedTask(given[CONFIG_KEY_TASK_ID], found)


def around_every_tool(wrapper: Callable[..., Any], async_wrapper: Callable[..., Awaitable[Any]]) -> None:
    """Has every `ToolNode` run its tools through `wrapper(node, request, config, run)`.

    The public `wrap_tool_call` has one place in a list, and any later middleware can still change the call.
    """
    execute, aexecute = ToolNode._execute_tool_sync, ToolNode._execute_tool_async

    def wrapped(node: ToolNode, request: Any, input_type: Any, config: RunnableConfig) -> Any:
        return wrapper(node, request, config, lambda: execute(node, request, input_type, config))

    async def awrapped(node: ToolNode, request: Any, input_type: Any, config: RunnableConfig) -> Any:
        return await async_wrapper(node, request, config, lambda: aexecute(node, request, input_type, config))

    ToolNode._execute_tool_sync, ToolNode._execute_tool_async = wrapped, awrapped  # type: ignore[method-assign, assignment]


def messages_key(node: ToolNode) -> str:
    return node._messages_key


def without_injected(tool: BaseTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments without those that the tool's signature hides from the model."""
    return tool._filter_injected_args(arguments)
