"""The private parts of the OpenAI Agents SDK that the adapter needs. Check each when the extra's bounds move.

Six of the SDK's functions are wrapped, once for the process. In a run without the gate, each wrapper only calls the
original. Each says why no public seam will do. `RunHooks` cannot stand in for any of them: they see a failure only as
the text that the application chose for it, and a run configuration cannot carry them.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import wraps
from typing import Any

import agents.tool
from agents import ItemHelpers, Model, RunState
from agents.mcp.util import MCPUtil
from agents.run import AgentRunner
from agents.run_internal import tool_execution

# It gives the default settings that go with a model's name, which the runner cannot find behind the gate's model.
from agents.run_internal.turn_preparation import get_model_settings

from jevact_dsl.integrations.openai_agents.history import RunHistory, ToolCall

__all__ = ["RUN", "ObservedModel", "get_model_settings", "install"]

RUN: ContextVar[RunHistory | None] = ContextVar("jevact_run", default=None)
"""The history of the gated run that this task belongs to."""


class ObservedModel(Model):
    """The `model` of a run configuration whose runs are to be observed."""

    @abstractmethod
    def real_model(self) -> Model:
        """The model that serves this turn."""

    def _supports_default_prompt_cache_key(self) -> bool:
        """Without it, the runner sends no key for the provider's prompt cache."""
        supports = getattr(self.real_model(), "_supports_default_prompt_cache_key", None)
        return bool(supports and supports())


_sdk_run = AgentRunner.run
_sdk_run_streamed = AgentRunner.run_streamed
_sdk_invoke = agents.tool._invoke_function_tool_with_metadata
_sdk_format_failure = agents.tool.maybe_invoke_function_tool_failure_error_function
_sdk_after_mcp_call = MCPUtil._extract_custom_data
_sdk_output_item = ItemHelpers.tool_call_output_item


def install() -> None:
    """Puts the wrappers in place. Doing so again changes nothing."""
    replacements = [
        (AgentRunner, "run", _run),
        (AgentRunner, "run_streamed", _run_streamed),
        (tool_execution, "_invoke_function_tool_with_metadata", _invoke),
        (agents.tool, "maybe_invoke_function_tool_failure_error_function", _format_failure),
        (MCPUtil, "_extract_custom_data", staticmethod(_after_mcp_call)),
        (ItemHelpers, "tool_call_output_item", staticmethod(_output_item)),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)


@wraps(_sdk_run)
async def _run(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _run_scope(input, options):
        return await _sdk_run(runner, starting_agent, input, **options)


@wraps(_sdk_run_streamed)
def _run_streamed(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _run_scope(input, options):
        return _sdk_run_streamed(runner, starting_agent, input, **options)


@contextmanager
def _run_scope(run_input: Any, options: dict[str, Any]) -> Iterator[None]:
    """No hook is given the run's session or saved state, and a resumed run calls tools before any turn begins."""
    config = options.get("run_config")
    model = config.get("model") if isinstance(config, dict) else getattr(config, "model", None)
    history = None
    if isinstance(model, ObservedModel):
        # A saved state has no public view of its responses.
        responses = run_input._model_responses if isinstance(run_input, RunState) else []
        history = RunHistory(run_input, options.get("session"), responses)
    token = RUN.set(history)
    try:
        yield
    finally:
        RUN.reset(token)


def _current_call(context: Any) -> ToolCall | None:
    run = RUN.get()
    return run.calls[context.tool_call_id] if run and hasattr(context, "tool_call_id") else None


async def _invoke(*, function_tool: Any, **keywords: Any) -> Any:
    """No hook tells of a time-out, and tool guardrails would have to be added to the application's own tools."""
    call = _current_call(keywords["context"])
    if call is None:
        return await _sdk_invoke(function_tool=function_tool, **keywords)
    call.started()
    result = await _sdk_invoke(function_tool=_reporting_timeouts(function_tool, call), **keywords)
    call.returned = result.output
    # The SDK marks its own text for a time-out, and that leaves the outcome unknown.
    if not (call.reported_failure or result.is_sdk_generated_error):
        call.succeeded()
    return result


def _reporting_timeouts(tool: Any, call: ToolCall) -> Any:
    if tool.timeout_error_function is None:
        return tool

    def format_timeout(context: Any, error: Exception) -> Any:
        call.failed(error)
        return tool.timeout_error_function(context, error)

    reporting = copy(tool)
    reporting.timeout_error_function = format_timeout
    return reporting


async def _format_failure(**keywords: Any) -> Any:
    """`tool_error_formatter` is skipped for MCP tools, agents as tools, and tools with their own error function."""
    if call := _current_call(keywords["context"]):
        call.failed(keywords["error"])
    return await _sdk_format_failure(**keywords)


async def _after_mcp_call(**keywords: Any) -> Any:
    """An MCP result's error flag goes only to a server's one `custom_data_extractor`, which is the application's."""
    if call := _current_call(keywords["context"]):
        result = keywords["result"].model_dump(by_alias=True, include={"is_error", "structured_content"})
        if result["isError"]:
            call.failed()
        else:
            call.mcp_content = result["structuredContent"]
    return await _sdk_after_mcp_call(**keywords)


def _output_item(tool_call: Any, output: Any, **keywords: Any) -> Any:
    """No hook can mark a result before it goes into the session, the saved state and `to_input_list()`."""
    item: Any = _sdk_output_item(tool_call, output, **keywords)
    if run := RUN.get():
        run.add_result(tool_call, item, output, has_schema=any(keywords.values()))
    return item
