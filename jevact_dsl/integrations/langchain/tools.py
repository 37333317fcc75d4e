"""Watches a LangChain tool run, since middleware can turn its exception into a message that looks like a success."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.types import Command

from jevact_dsl.conversation.formats.base import CALL_OUTCOME_KEY
from jevact_dsl.integrations.evidence import CallOutcome, Execution, outcome_of_substitute

OnStart = Callable[[str, Any], Execution]
"""Is given a tool's name and arguments, and returns where to note how it ends. It may raise, to stop the tool."""


class _ToolWatcher(BaseCallbackHandler):
    """Learns from LangChain's callbacks how each run of one tool call ended."""

    raise_error = True
    run_inline = True

    def __init__(self, call_id: str | None, on_start: OnStart) -> None:
        self._call_id, self._on_start = call_id, on_start
        self._executions: dict[Any, Execution] = {}

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: Any, tool_call_id: str | None = None, **keywords: Any
    ) -> None:
        if tool_call_id == self._call_id:
            self._executions[run_id] = self._on_start(serialized["name"], keywords.get("inputs"))
            self._executions[run_id].started()

    def on_tool_end(self, output: Any, *, run_id: Any, **keywords: Any) -> None:
        if run_id not in self._executions:
            return
        if isinstance(output, ToolMessage) and output.status == "error":
            self._executions[run_id].failed(str(output.text))
        else:
            self._executions[run_id].succeeded()

    def on_tool_error(self, error: BaseException, *, run_id: Any, **keywords: Any) -> None:
        if run_id in self._executions:
            self._executions[run_id].failed(error)


_WATCHER: ContextVar[_ToolWatcher | None] = ContextVar("jevact_tool_watcher", default=None)
register_configure_hook(_WATCHER, inheritable=False)


@contextmanager
def watched_tool(call_id: str | None, on_start: OnStart) -> Iterator[None]:
    """Watches whichever tool is run inside for the call with this id."""
    token = _WATCHER.set(_ToolWatcher(call_id, on_start))
    try:
        yield
    finally:
        _WATCHER.reset(token)


def marked(result: Any, call_id: str | None, outcome: CallOutcome | None, notes: dict[str, Any]) -> Any:
    """The result to store. Its metadata has the notes, and the outcome if `status` does not tell it."""
    if isinstance(result, ToolMessage):
        result = _with_outcome(result, outcome)
    return _with_notes(result, call_id, notes) if notes else result


def _with_notes(result: Any, call_id: str | None, notes: dict[str, Any]) -> Any:
    if isinstance(result, ToolMessage) and result.tool_call_id == call_id:
        return result.model_copy(update={"response_metadata": {**result.response_metadata, **notes}})
    if isinstance(result, list):
        return [_with_notes(item, call_id, notes) for item in result]
    if isinstance(result, Command) and isinstance(result.update, dict):
        return replace(result, update={key: _with_notes(value, call_id, notes) for key, value in result.update.items()})
    return result


def _with_outcome(result: ToolMessage, outcome: CallOutcome | None) -> Any:
    claimed = CallOutcome.FAILED if result.status == "error" else CallOutcome.SUCCEEDED
    if outcome is None:
        outcome = claimed if claimed is CallOutcome.FAILED else outcome_of_substitute(str(result.text))
    elif outcome is CallOutcome.SUCCEEDED and claimed is CallOutcome.FAILED:
        # The tool ran, and middleware rejected its result.
        outcome = CallOutcome.UNKNOWN
    return result if outcome is claimed else _with_notes(result, result.tool_call_id, {CALL_OUTCOME_KEY: outcome.value})
