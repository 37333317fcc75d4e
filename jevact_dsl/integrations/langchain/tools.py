"""Watches a LangChain tool run, since middleware can turn its exception into a message that looks like a success."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook

from jevact_dsl.conversation.formats.base import CALL_OUTCOME_KEY
from jevact_dsl.integrations.evidence import CallOutcome, Execution, outcome_of_substitute


class ToolWatcher(BaseCallbackHandler):
    """Learns from LangChain's callbacks how one tool call ended."""

    run_inline = True

    def __init__(self, call_id: str | None) -> None:
        self._call_id = call_id
        self._run_id = None
        self._execution = Execution()

    def on_tool_start(self, *arguments: Any, run_id: Any, tool_call_id: str | None = None, **keywords: Any) -> None:
        if tool_call_id == self._call_id:
            self._run_id = run_id
            self._execution.started()

    def on_tool_end(self, output: Any, *, run_id: Any, **keywords: Any) -> None:
        if run_id != self._run_id:
            return
        if isinstance(output, ToolMessage) and output.status == "error":
            self._execution.failed()
        else:
            self._execution.succeeded()

    def on_tool_error(self, error: BaseException, *, run_id: Any, **keywords: Any) -> None:
        if run_id == self._run_id:
            self._execution.failed(error)

    def marked(self, result: Any) -> Any:
        """The result to store, with the outcome in its metadata if its `status` does not tell it."""
        if not isinstance(result, ToolMessage):
            return result
        claimed = CallOutcome.FAILED if result.status == "error" else CallOutcome.SUCCEEDED
        outcome = self._execution.outcome
        if outcome is None:
            outcome = claimed if claimed is CallOutcome.FAILED else outcome_of_substitute(str(result.text))
        elif outcome is CallOutcome.SUCCEEDED and claimed is CallOutcome.FAILED:
            # The tool ran, and middleware rejected its result.
            outcome = CallOutcome.UNKNOWN
        if outcome is claimed:
            return result
        metadata = {**result.response_metadata, CALL_OUTCOME_KEY: outcome.value}
        return result.model_copy(update={"response_metadata": metadata})


_WATCHER: ContextVar[ToolWatcher | None] = ContextVar("jevact_tool_watcher", default=None)
register_configure_hook(_WATCHER, inheritable=False)


@contextmanager
def watched_tool(call_id: str | None) -> Iterator[ToolWatcher]:
    """Gives a watcher to whichever tool the later middleware runs for this call."""
    watcher = ToolWatcher(call_id)
    token = _WATCHER.set(watcher)
    try:
        yield watcher
    finally:
        _WATCHER.reset(token)
