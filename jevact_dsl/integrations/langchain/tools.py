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
from jevact_dsl.integrations.langchain.history import RAN_KEY


class ToolWatcher(BaseCallbackHandler):
    """Learns from LangChain's callbacks how one tool call ended. `on_start` may raise, to stop the tool."""

    raise_error = True
    run_inline = True

    def __init__(self, call_id: str | None, on_start: Callable[[str, Any], None]) -> None:
        self._call_id, self._on_start = call_id, on_start
        self._run_id = None
        self._execution = Execution()

    @property
    def outcome(self) -> CallOutcome | None:
        """None until the tool has started."""
        return self._execution.outcome

    def refused(self) -> None:
        """The gate kept the tool from running, whatever middleware makes of its answer."""
        if self.outcome is None:
            self._execution.failed()

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: Any, tool_call_id: str | None = None, **keywords: Any
    ) -> None:
        if tool_call_id == self._call_id:
            self._on_start(serialized["name"], keywords.get("inputs"))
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

    def marked(self, result: Any, ran: dict[str, Any] | None) -> Any:
        """The result to store. Its metadata has the outcome if `status` does not tell it, and a changed call."""
        if isinstance(result, ToolMessage):
            result = self._with_outcome(result)
        return self._with_call(result, ran) if ran else result

    def _with_call(self, result: Any, ran: dict[str, Any]) -> Any:
        if isinstance(result, ToolMessage) and result.tool_call_id == self._call_id:
            return result.model_copy(update={"response_metadata": {**result.response_metadata, RAN_KEY: ran}})
        if isinstance(result, list):
            return [self._with_call(item, ran) for item in result]
        if isinstance(result, Command) and isinstance(result.update, dict):
            return replace(result, update={key: self._with_call(value, ran) for key, value in result.update.items()})
        return result

    def _with_outcome(self, result: ToolMessage) -> ToolMessage:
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
def watched_tool(watcher: ToolWatcher) -> Iterator[None]:
    """Gives the watcher to whichever tool the later middleware runs."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)
