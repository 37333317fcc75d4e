"""Watches Pydantic AI's tools run, since a time-out is stored as a retry, and a recovered error as a success."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ModelMessage, ModelRequest, ToolReturnPart
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from jevact_dsl.conversation.formats.base import CALL_OUTCOME_KEY
from jevact_dsl.integrations.evidence import CallOutcome, Execution, outcome_of_substitute


class ToolWatcher:
    """Holds how the calls of a run's latest step ended, until their results are stored."""

    def __init__(self) -> None:
        self.executions: defaultdict[str | None, Execution] = defaultdict(Execution)

    def answered(self, call_id: str, result: Any) -> None:
        """Notes the result that the other capabilities settled on, with or without running the tool."""
        execution = self.executions[call_id]
        if execution.outcome is None:
            execution.outcome = outcome_of_substitute(result)

    def mark_results(self, messages: Sequence[ModelMessage]) -> None:
        """Writes each outcome to its result's metadata, if the part's own `outcome` does not tell it."""
        for message in reversed(messages):
            if not isinstance(message, ModelRequest):
                break
            for part in message.parts:
                if isinstance(part, ToolReturnPart):
                    _mark(part, self.executions[part.tool_call_id].outcome)
        self.executions.clear()


def _mark(part: ToolReturnPart, outcome: CallOutcome | None) -> None:
    claimed = CallOutcome.SUCCEEDED if part.outcome == "success" else CallOutcome.FAILED
    if outcome is None or outcome is claimed:
        return
    if outcome is CallOutcome.SUCCEEDED:
        # The tool ran, and a capability rejected its result.
        outcome = CallOutcome.UNKNOWN
    if part.metadata is None or isinstance(part.metadata, dict):
        part.metadata = {**(part.metadata or {}), CALL_OUTCOME_KEY: outcome.value}
    else:
        part.outcome = "failed" if outcome is CallOutcome.FAILED else "interrupted"


@dataclass
class WatchedToolset(WrapperToolset[Any]):
    """Sees a tool's exception before any capability's error hook does."""

    watcher: ToolWatcher

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        execution = self.watcher.executions[ctx.tool_call_id]
        execution.started()
        try:
            result = await super().call_tool(name, tool_args, ctx, tool)
        except (ApprovalRequired, CallDeferred):
            # The application gives this call's result later.
            execution.outcome = None
            raise
        except Exception as error:
            execution.failed(error)
            raise
        execution.succeeded()
        return result
