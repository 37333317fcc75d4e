"""The toolsets through which the gate admits each call of a Pydantic AI tool, and sees how it ends."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ModelMessage, ToolReturnPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from jevact_dsl.conversation.formats.base import CALL_OUTCOME_KEY
from jevact_dsl.integrations.evidence import CallOutcome, Execution, outcome_of_substitute
from jevact_dsl.integrations.guard import inside_a_tool
from jevact_dsl.integrations.pydantic_ai.arguments import SKIPPED, Validation
from jevact_dsl.integrations.pydantic_ai.history import ARGUMENTS_KEY, latest_exchange
from jevact_dsl.integrations.pydantic_ai.private_api import calling_first
from jevact_dsl.integrations.pydantic_ai.run import GatedRun, NotAdmitted, call_in_history

VALIDATING: ContextVar[str | None] = ContextVar("jevact_validating", default=None)
"""The id of the call whose arguments are being validated, which a validator is not told."""


class ToolWatcher:
    """Holds how the calls of a run's latest step ended, until their results are stored.

    Pydantic AI itself stores a time-out as a retry, and a recovered error as a success.
    """

    def __init__(self) -> None:
        self.executions: defaultdict[str | None, Execution] = defaultdict(Execution)
        self.validations: dict[str | None, Validation] = {}

    def answered(self, call_id: str, result: Any) -> None:
        """Notes the result that the other capabilities settled on, with or without running the tool."""
        execution = self.executions[call_id]
        if execution.outcome is None:
            execution.outcome = outcome_of_substitute(result)

    def mark_results(self, messages: Sequence[ModelMessage], changed: Mapping[str, Any]) -> None:
        """Writes to each result's metadata what the history would not tell: its outcome, and changed arguments."""
        for part in latest_exchange(messages)[1]:
            if not isinstance(part, ToolReturnPart):
                continue
            _mark(part, self.executions[part.tool_call_id].outcome)
            if part.tool_call_id not in changed:
                continue
            if part.metadata is None or isinstance(part.metadata, dict):
                part.metadata = {**(part.metadata or {}), ARGUMENTS_KEY: changed[part.tool_call_id]}
            elif call := call_in_history(messages, part.tool_call_id):
                call.args = changed[part.tool_call_id]
        self.executions.clear()
        self.validations.clear()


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


def guarded(toolset: AbstractToolset[Any], run: GatedRun, watcher: ToolWatcher) -> AbstractToolset[Any]:
    """The toolset with the gate round it, and beneath the other capabilities' wrappers, which may change a call.

    Those wrappers were made for this run. The agent's own toolsets lie further down, in a combined one.
    """
    lowest = outermost = _OuterToolset(toolset, run, watcher)
    while isinstance(lowest.wrapped, WrapperToolset):
        lowest = lowest.wrapped  # type: ignore[assignment]
    lowest.wrapped = _InnerToolset(lowest.wrapped, run, watcher)
    return outermost


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    run: GatedRun
    watcher: ToolWatcher

    async def admit(self, values: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> None:
        validation = self.watcher.validations.get(ctx.tool_call_id, SKIPPED)
        await self.run.admit(ctx, validation.arguments_for(values, tool.tool_def.parameters_json_schema))


class _OuterToolset(_GuardedToolset):
    """Sees every tool, a wrapper's own included, and a tool's exception before any capability's error hook does."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: replace(tool, args_validator=_WatchedValidator(tool.args_validator, self.watcher))
            for name, tool in (await super().get_tools(ctx)).items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        await self.admit(tool_args, ctx, tool)
        call_id, guard = ctx.tool_call_id or "", self.run.guard_for(ctx)
        execution, ran_before, refused = self.watcher.executions[call_id], guard.has_started(call_id), False
        execution.started()
        try:
            with inside_a_tool(self.run.binding):
                result = await super().call_tool(name, tool_args, ctx, tool)
        except (ApprovalRequired, CallDeferred) as deferral:
            # The application gives this call's result later.
            execution.outcome = None
            refused = isinstance(deferral, ApprovalRequired)
            raise
        except Exception as error:
            execution.failed(error)
            refused = isinstance(error, NotAdmitted)
            raise
        finally:
            guard.set_started({call_id}, ran_before or not refused)
        execution.succeeded()
        return result


class _InnerToolset(_GuardedToolset):
    """Sees a call as the capabilities leave it, and then as the agent's own toolsets hand it to a function."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call_id, guard = ctx.tool_call_id or "", self.run.guard_for(ctx)
        given, has_run = dict(tool_args), guard.has_started(call_id)

        async def at_the_function(values: dict[str, Any], parameters: set[str]) -> None:
            nonlocal has_run
            # What the function has no parameter for is the toolset's own to act on, and still part of the call.
            for_the_toolset = {name: value for name, value in given.items() if name not in parameters}
            guard.set_started({call_id}, has_run)
            await self.admit(for_the_toolset | values, ctx, tool)
            guard.set_started({call_id})
            has_run = True

        await self.admit(tool_args, ctx, tool)
        guard.set_started({call_id})
        return await super().call_tool(name, tool_args, ctx, calling_first(tool, at_the_function))


@dataclass(frozen=True)
class _WatchedValidator:
    """Notes a call's values as its validator gives them, before any hook can change them."""

    validator: Any
    watcher: ToolWatcher

    def validate_json(self, input: Any, **options: Any) -> Any:
        return self._noted(input, self.validator.validate_json(input, **options))

    def validate_python(self, input: Any, **options: Any) -> Any:
        return self._noted(input, self.validator.validate_python(input, **options))

    def _noted(self, given: Any, values: Any) -> Any:
        self.watcher.validations[VALIDATING.get()] = Validation.of(given, values)
        return values
