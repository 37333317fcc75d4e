"""Observes how tool calls end in a gated run of the OpenAI Agents SDK.

The SDK reduces an exception, a time-out, a rejection and an MCP error to text that the application may choose, and a
run configuration has no hook that sees them. So this module wraps the SDK's functions that do. In a run without the
gate, each wrapper only calls the original.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import agents.tool
from agents import ItemHelpers
from agents.mcp.util import MCPUtil
from agents.run import AgentRunner
from agents.run_internal import tool_execution
from pydantic_core import to_jsonable_python

from jevact_dsl.conversation.fields import require_object
from jevact_dsl.integrations.evidence import CallOutcome, Execution
from jevact_dsl.integrations.openai_agents_history import STATUSES, RunHistory

# How `Handoff.get_transfer_message` begins. A hand-off succeeds without any tool running.
_TRANSFERRED = '{"assistant":'


class ObservedModel:
    """Marks the `model` of a run configuration whose runs are to be observed."""


@dataclass
class _Call:
    execution: Execution = field(default_factory=Execution)
    reported_failure: bool = False
    returned: Any = None
    mcp_content: Any = None

    def fail(self, error: BaseException | None = None) -> None:
        self.reported_failure = True
        self.execution.failed(error)

    def outcome(self, output: Any) -> CallOutcome:
        """`output` is what the model is about to be told."""
        if self.execution.outcome is None:
            # The tool never started: a person or a guardrail rejected the call, or there is no such tool.
            transferred = isinstance(output, str) and output.startswith(_TRANSFERRED)
            return CallOutcome.SUCCEEDED if transferred else CallOutcome.FAILED
        if self.execution.outcome is CallOutcome.SUCCEEDED and output is not self.returned:
            # The tool ran, and an output guardrail rejected its result.
            return CallOutcome.UNKNOWN
        return self.execution.outcome


@dataclass
class _Run:
    history: RunHistory
    calls: defaultdict[str, _Call] = field(default_factory=lambda: defaultdict(_Call))


_RUN: ContextVar[_Run | None] = ContextVar("jevact_run", default=None)


def current_history() -> RunHistory | None:
    """The history of the gated run that this task belongs to."""
    run = _RUN.get()
    return run.history if run else None


@contextmanager
def _run_scope(run_input: Any, options: dict[str, Any]) -> Iterator[None]:
    config = options.get("run_config")
    model = config.get("model") if isinstance(config, dict) else getattr(config, "model", None)
    run = _Run(RunHistory(run_input, options.get("session"))) if isinstance(model, ObservedModel) else None
    token = _RUN.set(run)
    try:
        yield
    finally:
        _RUN.reset(token)


def _current_call(context: Any) -> _Call | None:
    run = _RUN.get()
    return run.calls[context.tool_call_id] if run and hasattr(context, "tool_call_id") else None


_sdk_run = AgentRunner.run
_sdk_run_streamed = AgentRunner.run_streamed
_sdk_invoke = agents.tool._invoke_function_tool_with_metadata
_sdk_format_failure = agents.tool.maybe_invoke_function_tool_failure_error_function
_sdk_after_mcp_call = MCPUtil._extract_custom_data
_sdk_output_item = ItemHelpers.tool_call_output_item


@wraps(_sdk_run)
async def _run(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _run_scope(input, options):
        return await _sdk_run(runner, starting_agent, input, **options)


@wraps(_sdk_run_streamed)
def _run_streamed(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _run_scope(input, options):
        return _sdk_run_streamed(runner, starting_agent, input, **options)


async def _invoke(*, function_tool: Any, **keywords: Any) -> Any:
    call = _current_call(keywords["context"])
    if call is None:
        return await _sdk_invoke(function_tool=function_tool, **keywords)
    call.reported_failure = False
    call.execution.started()
    result = await _sdk_invoke(function_tool=_reporting_timeouts(function_tool, call), **keywords)
    call.returned = result.output
    # The SDK marks its own text for a time-out, and that leaves the outcome unknown.
    if not (call.reported_failure or result.is_sdk_generated_error):
        call.execution.succeeded()
    return result


def _reporting_timeouts(tool: Any, call: _Call) -> Any:
    if tool.timeout_error_function is None:
        return tool

    def format_timeout(context: Any, error: Exception) -> Any:
        call.fail(error)
        return tool.timeout_error_function(context, error)

    reporting = copy(tool)
    reporting.timeout_error_function = format_timeout
    return reporting


async def _format_failure(**keywords: Any) -> Any:
    if call := _current_call(keywords["context"]):
        call.fail(keywords["error"])
    return await _sdk_format_failure(**keywords)


async def _after_mcp_call(**keywords: Any) -> Any:
    if call := _current_call(keywords["context"]):
        result = keywords["result"].model_dump(by_alias=True, include={"is_error", "structured_content"})
        if result["isError"]:
            call.fail()
        else:
            call.mcp_content = result["structuredContent"]
    return await _sdk_after_mcp_call(**keywords)


def _output_item(tool_call: Any, output: Any, **keywords: Any) -> Any:
    item: Any = _sdk_output_item(tool_call, output, **keywords)
    run = _RUN.get()
    if run is None:
        return item
    call = run.calls[require_object(tool_call, "a tool call")["call_id"]]
    outcome = call.outcome(output)
    value = item["output"]
    if outcome is not CallOutcome.SUCCEEDED:
        item["status"] = STATUSES[outcome]
    elif call.mcp_content is not None:
        value = {"structuredContent": call.mcp_content}
    elif isinstance(value, str) and not any(keywords.values()):
        # Without an output schema, the text is only `str(output)`.
        value = _as_json_value(output, value)
    run.history.add_result(tool_call, value, outcome)
    return item


def _as_json_value(output: Any, text: str) -> Any:
    try:
        return to_jsonable_python(output, by_alias=False, fallback=str)
    except ValueError:
        return text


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
