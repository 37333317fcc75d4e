"""The toolsets through which the gate admits each call of a Pydantic AI tool, and sees how it ends."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolReturnPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from jevact_dsl.conversation.formats.base import CALL_OUTCOME_KEY
from jevact_dsl.integrations.evidence import RUNS_KEY, CallOutcome, ToolRun, note_of, outcome_of_substitute
from jevact_dsl.integrations.guard import inside_a_tool
from jevact_dsl.integrations.pydantic_ai.arguments import SKIPPED, Validation, as_data
from jevact_dsl.integrations.pydantic_ai.history import ARGUMENTS_KEY, latest_exchange
from jevact_dsl.integrations.pydantic_ai.private_api import Target, at_each_target, listed_names
from jevact_dsl.integrations.pydantic_ai.run import GatedRun, NotAdmitted, call_in_history

VALIDATING: ContextVar[str | None] = ContextVar("jevact_validating", default=None)
"""The id of the call whose arguments are being validated, which a validator is not told."""


class _Level(IntEnum):
    """The places at which the gate sees a call on its way down."""

    OUTER = 1
    INNER = 2
    TARGET = 3


class _Run(ToolRun):
    level = _Level.OUTER
    """How far down it has come. A call that passes the same place again is another run."""
    was_refused = False


_RUN: ContextVar[_Run | None] = ContextVar("jevact_tool_run", default=None)


class ToolWatcher:
    """Holds how the calls of a run's latest step ended, until their results are stored.

    Pydantic AI itself stores a time-out as a retry, and a recovered error as a success.
    """

    def __init__(self) -> None:
        self.validations: dict[str | None, Validation] = {}
        self._runs: defaultdict[str | None, list[_Run]] = defaultdict(list)
        self._substitutes: dict[str, CallOutcome] = {}

    def run_at(self, level: _Level, call_id: str | None, name: str) -> _Run:
        """The run that has come down to this level: the one from above, a failed one again, or a new one."""
        runs, run = self._runs[call_id], _RUN.get()
        if run is None or run not in runs or run.name != name or run.level >= level:
            run = next((old for old in runs if old.name == name and not old.may_have_had_effect), None)
        if run is None:
            runs.append(run := _Run(call_id, len(runs), name, None))
        run.level, run.was_refused = level, False
        run.started()
        return run

    def answered(self, call_id: str, result: Any) -> None:
        """Notes the result that the other capabilities settled on, with or without running the tool."""
        self._substitutes[call_id] = outcome_of_substitute(result)

    def mark_results(self, messages: Sequence[ModelMessage], changed: Mapping[str, Any]) -> None:
        """Writes to each result's metadata what the history would not tell: its outcome, and what really ran."""
        response, parts = latest_exchange(messages)
        for part in parts:
            if not isinstance(part, ToolReturnPart):
                continue
            call_id, runs = part.tool_call_id, self._runs[part.tool_call_id]
            last = next((run for run in reversed(runs) if run.name == runs[0].name), None)
            _mark(part, (last and last.outcome) or self._substitutes.get(call_id))
            call = call_in_history(messages, call_id)
            if call_id in changed and not _note(part, ARGUMENTS_KEY, changed[call_id]) and call:
                call.args = changed[call_id]
            if last and len(runs) > 1 and not _note(part, RUNS_KEY, note_of(runs, last)) and response:
                _note(response, f"{RUNS_KEY}/{call_id}", note_of(runs, last))
        self._runs.clear()
        self._substitutes.clear()
        self.validations.clear()


def _note(owner: ToolReturnPart | ModelResponse, key: str, value: Any) -> bool:
    """False if the application has put an object of its own in the metadata."""
    if has_room := owner.metadata is None or isinstance(owner.metadata, dict):
        owner.metadata = {**(owner.metadata or {}), key: value}
    return has_room


def _mark(part: ToolReturnPart, outcome: CallOutcome | None) -> None:
    claimed = CallOutcome.SUCCEEDED if part.outcome == "success" else CallOutcome.FAILED
    if outcome is None or outcome is claimed:
        return
    if outcome is CallOutcome.SUCCEEDED:
        # The tool ran, and a capability rejected its result.
        outcome = CallOutcome.UNKNOWN
    if not _note(part, CALL_OUTCOME_KEY, outcome.value):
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

    def arguments(self, values: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        validation = self.watcher.validations.get(ctx.tool_call_id, SKIPPED)
        return validation.arguments_for(values, tool.tool_def.parameters_json_schema)

    @asynccontextmanager
    async def admitted(self, level: _Level, ctx: RunContext[Any], name: str, arguments: Any) -> AsyncIterator[None]:
        """Goes round a call's way down from this level, if the gate lets it go on, and notes how it ends."""
        run, guard = self.watcher.run_at(level, ctx.tool_call_id, name), self.run.guard_for(ctx)
        run.arguments, ids = arguments, {run.id or ""}

        def knows_the_outcome() -> bool:
            # What a wrapper raises cannot undo a run beneath it, but it may have made up for one that failed.
            return run.level is level or (run.outcome is CallOutcome.FAILED and not run.was_refused)

        token = _RUN.set(run)
        try:
            guard.set_started(ids, False)
            await self.run.admit(ctx, run)
            guard.set_started(ids)
            yield
        except (ApprovalRequired, CallDeferred) as deferral:
            if knows_the_outcome():
                # The application gives this call's result later.
                run.outcome = None
                guard.set_started(ids, isinstance(deferral, CallDeferred))
            raise
        except Exception as error:
            if run.level is level:
                run.was_refused = isinstance(error, NotAdmitted)
                # A refusal's context may be the time-out that led to this run.
                run.failed(None if run.was_refused else error)
                guard.set_started(ids, run.may_have_had_effect)
            raise
        else:
            if knows_the_outcome():
                run.succeeded()
                guard.set_started(ids)
        finally:
            _RUN.reset(token)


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
        async with self.admitted(_Level.OUTER, ctx, ctx.tool_name or "", self.arguments(tool_args, ctx, tool)):
            with inside_a_tool(self.run.binding):
                return await super().call_tool(name, tool_args, ctx, tool)


class _InnerToolset(_GuardedToolset):
    """Sees a call as the capabilities leave it, and then as the agent's own toolsets hand it to its target."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        given, own_name = dict(tool_args), ctx.tool_name or ""

        async def at_the_target(target: Target, values: dict[str, Any], run: Callable[[], Awaitable[Any]]) -> Any:
            reached = self._name_of(target, ctx, tool)
            if reached is None:
                return await run()
            if reached == own_name:
                # What the target has no parameter for is the toolset's own to act on, and still part of the call.
                parameters = await target.parameters() if given.keys() - values.keys() else values
                for_the_toolset = {key: value for key, value in given.items() if key not in parameters}
                values = self.arguments(for_the_toolset | values, ctx, tool)
            async with self.admitted(_Level.TARGET, ctx, reached, as_data(values)):
                return await run()

        async with self.admitted(_Level.INNER, ctx, own_name, self.arguments(tool_args, ctx, tool)):
            with at_each_target(ctx, tool, at_the_target):
                return await super().call_tool(name, tool_args, ctx, tool)

    def _name_of(self, target: Target, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> str | None:
        """The target's name in the policy. None for another tool that the policy does not check."""
        own = ctx.tool_name or ""
        if (target.name, target.ctx.tool_call_id) == (target.ctx.tool_name, ctx.tool_call_id):
            return own
        # A toolset of the application's own may add a prefix too, which it then gives to all its tools.
        words = own.split("_")
        prefixed = ["_".join([*words[:length], target.name]) for length in reversed(range(len(words)))]
        for name in (*listed_names(tool, target.name), *prefixed):
            if name == own or self.run.checks(ctx, name):
                return name
        return own if target.is_given else None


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
