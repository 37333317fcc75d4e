"""The private parts of the OpenAI Agents SDK that the adapter needs. Check each when the extra's bounds move.

Nine of the SDK's functions are wrapped, once for the process. In a run without the gate, each wrapper only calls the
original. Each says why no public seam will do. `RunHooks` cannot stand in for any of them: they see a failure only as
the text that the application chose for it, and a run configuration cannot carry them.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import wraps
from typing import Any, assert_never

import agents.tool
from agents import ItemHelpers, Model, RunContextWrapper, RunState, ToolApprovalItem, UserError
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.mcp.util import MCPUtil
from agents.run import AgentRunner
from agents.run_internal import tool_execution, turn_resolution

# It gives the default settings that go with a model's name, which the runner cannot find behind the gate's model.
from agents.run_internal.turn_preparation import get_model_settings

from jevact_dsl.integrations.binding import Binding
from jevact_dsl.integrations.guard import (
    Blocked,
    CallGuard,
    Held,
    Passed,
    ProposedCall,
    inside_a_tool,
    record_rejection,
)
from jevact_dsl.integrations.openai_agents import approvals
from jevact_dsl.integrations.openai_agents.history import RunHistory, SavedRun, ToolCall
from jevact_dsl.integrations.openai_agents.run import GatedRun, call_in, routes

__all__ = ["RUN", "ObservedModel", "get_model_settings", "install"]

RUN: ContextVar[GatedRun | None] = ContextVar("jevact_run", default=None)
"""The gated run that this task belongs to."""


class ObservedModel(Model):
    """The `model` of a run configuration whose runs are to be observed."""

    binding: Binding

    @abstractmethod
    def real_model(self) -> Model:
        """The model that serves this turn."""

    def _supports_default_prompt_cache_key(self) -> bool:
        """Without it, the runner sends no key for the provider's prompt cache."""
        supports = getattr(self.real_model(), "_supports_default_prompt_cache_key", None)
        return bool(supports and supports())


_sdk_run = AgentRunner.run
_sdk_run_streamed = AgentRunner.run_streamed
_sdk_execute_plan = turn_resolution._execute_tool_plan  # type: ignore[attr-defined]
_sdk_execute_handoffs = turn_resolution.execute_handoffs
_sdk_approval_status = RunContextWrapper.get_approval_status
_sdk_invoke = agents.tool._invoke_function_tool_with_metadata
_sdk_format_failure = agents.tool.maybe_invoke_function_tool_failure_error_function
_sdk_after_mcp_call = MCPUtil._extract_custom_data
_sdk_output_item = ItemHelpers.tool_call_output_item


def install() -> None:
    """Puts the wrappers in place. Doing so again changes nothing."""
    replacements = [
        (AgentRunner, "run", _run),
        (AgentRunner, "run_streamed", _run_streamed),
        (turn_resolution, "_execute_tool_plan", _execute_plan),
        (turn_resolution, "execute_handoffs", _execute_handoffs),
        (RunContextWrapper, "get_approval_status", _approval_status),
        (tool_execution, "_invoke_function_tool_with_metadata", _invoke),
        (agents.tool, "maybe_invoke_function_tool_failure_error_function", _format_failure),
        (MCPUtil, "_extract_custom_data", staticmethod(_after_mcp_call)),
        (ItemHelpers, "tool_call_output_item", staticmethod(_output_item)),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)


@wraps(_sdk_run)
async def _run(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _run_scope(input, options) as run:
        try:
            return await _sdk_run(runner, starting_agent, input, **options)
        finally:
            if run:
                await run.close()


@wraps(_sdk_run_streamed)
def _run_streamed(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    with _run_scope(input, options) as run:
        result: Any = _sdk_run_streamed(runner, starting_agent, input, **options)
    if run:
        result.run_loop_task.add_done_callback(lambda _: run.close_now())
    return result


@contextmanager
def _run_scope(run_input: Any, options: dict[str, Any]) -> Iterator[GatedRun | None]:
    """No hook is given the run's session or saved state, and a resumed run calls tools before any turn begins."""
    config = options.get("run_config")
    model = config.get("model") if isinstance(config, dict) else getattr(config, "model", None)
    run = None
    if isinstance(model, ObservedModel):
        saved, interruptions = None, []
        if isinstance(run_input, RunState):
            # A saved state has no public view of its items or responses.
            items = list(run_input._session_items or run_input._generated_items)
            saved = SavedRun(run_input._original_input, items, list(run_input._model_responses))
            interruptions = [item for item in run_input.get_interruptions() if _owner(run_input, item)[0] is run_input]
            _agree_with_the_store(run_input, model.binding.gate.store)
        run = GatedRun(model.binding, RunHistory(run_input, options.get("session"), saved), interruptions)
    token = RUN.set(run)
    try:
        yield run
    finally:
        RUN.reset(token)


def _owner(state: Any, item: ToolApprovalItem) -> tuple[Any, ToolApprovalItem]:
    """The state that keeps the decision on a request, which is another if an agent inside a tool has made it."""
    nested = state._find_nested_approval_state(item)
    return _owner(*nested) if nested else (state, item)


def _agree_with_the_store(state: RunState[Any, Any], store: Any) -> None:
    """Writes a rejection to the store, and takes from it the decisions that were made there."""
    for item in state.get_interruptions() if store else ():
        if not (holds := approvals.holds_of(item)):
            continue
        owner, own_item = _owner(state, item)
        if _status(owner._context, own_item) is False:
            reason = owner._context.get_rejection_message(item.tool_name, item.call_id, existing_pending=own_item)
            record_rejection(store, holds, reason)
            continue
        stored = approvals.stored_holds(store, item)
        if denied := next((hold for hold in stored if hold and hold.status == "denied"), None):
            state.reject(item, rejection_message=approvals.denial_text(denied))
        elif stored and all(hold and hold.status == "approved" for hold in stored) and not approvals.tool_asks(item):
            state.approve(item)


def _status(context: Any, item: ToolApprovalItem) -> Any:
    return context.get_approval_status(item.tool_name, item.call_id, existing_pending=item)


# A plan's lists of the calls that can wait for approval, and where each call has its tool.
_WITH_APPROVALS = {
    "function_runs": "function_tool",
    "shell_calls": "shell_tool",
    "apply_patch_calls": "apply_patch_tool",
    "custom_tool_calls": "custom_tool",
}


async def _execute_plan(**keywords: Any) -> Any:
    """Every kind of call but a hand-off passes here before it runs, in a fresh turn and in a resumed one.

    A tool's `needs_approval` belongs to the application, and nothing asks it after `always_approve`.
    """
    run = RUN.get()
    if run is None:
        return await _sdk_execute_plan(**keywords)
    plan, agent, context = keywords["plan"], keywords["bindings"].public_agent, keywords["context_wrapper"]
    batch = _Batch(run, await run.guard_for(agent, context), agent, context)
    try:
        for kind, tool_field in _WITH_APPROVALS.items():
            setattr(plan, kind, [await batch.vetted(planned, tool_field) for planned in getattr(plan, kind)])
        for planned in (*plan.computer_actions, *plan.local_shell_calls):
            await _require_passed(batch.guard, planned.tool_call)
        results = await _sdk_execute_plan(**keywords)
    except BaseException:
        await run.close()
        raise
    finally:
        run.overruled.clear()
    functions, _, _, *others = results
    items = [result.run_item for result in functions] + [item for kind in others for item in kind]
    requests = [item for item in items if isinstance(item, ToolApprovalItem)]
    batch.finish(requests, plan.pending_interruptions)
    if requests or plan.pending_interruptions or any(result.interruptions for result in functions):
        await run.close()
    return results


class _Batch:
    """Changes the calls of one plan so that the SDK itself pauses the held ones and rejects the blocked ones."""

    def __init__(self, run: GatedRun, guard: CallGuard, agent: Any, context: Any) -> None:
        self._run, self.guard, self._agent, self._context = run, guard, agent, context
        self._tool_asks: dict[str, bool] = {}
        """For each held call, whether its tool may want an approval too."""
        self._native: list[ToolApprovalItem] = []

    async def vetted(self, planned: Any, tool_field: str) -> Any:
        call, tool = call_in(planned.tool_call), getattr(planned, tool_field)
        is_function = tool_field == "function_tool"
        if is_function and self._run.is_resuming and self._has_paused_inside(planned.tool_call):
            self.guard.carry_on(call)
        approved = self._run.holds_shown_for(call.id) if self._is_approved_by_id(call.id) else []
        item = ToolApprovalItem(self._agent, planned.tool_call, tool.name)
        match clearance := await self.guard.clear(call, approved):
            case Held():
                self._tool_asks[call.id] = await self._asks(tool, planned.tool_call, is_function)
                return self._paused(planned, tool_field, call.id)
            case Passed() | Blocked() if is_function:
                # `_invoke` has the last word on these.
                pass
            case Passed():
                self.guard.set_started({call.id})
                self._native.append(item)
            case Blocked(text):
                self._context.reject_tool(item, rejection_message=text)
                self._run.overruled[call.id] = False
            case _:
                assert_never(clearance)
        return planned

    def finish(self, requests: list[ToolApprovalItem], undecided: list[ToolApprovalItem]) -> None:
        # On resuming, the SDK writes each undecided request anew from the model's call.
        for request in undecided:
            if (shown := self._run.shown.get(request.call_id)) and shown.agent is request.agent:
                approvals.show(request, approvals.holds_of(shown), tool_asks=approvals.tool_asks(shown))
        waiting = {request.call_id: request for request in requests}
        for call_id, tool_asks in self._tool_asks.items():
            if call_id in waiting:
                approvals.show(waiting[call_id], self.guard.holds_on(call_id), tool_asks=tool_asks)
            else:
                record_rejection(self._run.binding.gate.store, self.guard.holds_on(call_id), "always rejected")
        unrun = [item for item in self._native if item.call_id in waiting or _status(self._context, item) is False]
        self.guard.set_started({item.call_id or "" for item in unrun}, False)

    async def _asks(self, tool: Any, tool_call: Any, is_function: bool) -> bool:
        if not is_function:
            return tool.needs_approval is not False
        evaluation = await tool_execution.function_needs_approval(tool, self._context, tool_call)
        return evaluation.outcome != "invoke"

    def _paused(self, planned: Any, tool_field: str, call_id: str) -> Any:
        tool, planned = copy(getattr(planned, tool_field)), copy(planned)
        # `on_approval` would answer for the person, without being told of the holds.
        tool.needs_approval, tool.on_approval = True, None
        setattr(planned, tool_field, tool)
        planned._approval_evaluation = None
        self._run.overruled[call_id] = None
        # Whatever approved this id did so before the holds were shown.
        for record in self._context._approvals.values():
            record.approved = [] if record.approved is True else [id for id in record.approved or () if id != call_id]
            getattr(record, "live_mcp_grants", set()).discard(call_id)
        return planned

    def _is_approved_by_id(self, call_id: str) -> bool:
        """Before 0.27, `always_approve` leaves True in place of the ids, so `_paused` withdraws it there."""
        return any(
            record.approved is True or call_id in (*(record.approved or ()), *getattr(record, "live_mcp_grants", ()))
            for record in self._context._approvals.values()
        )

    def _has_paused_inside(self, tool_call: Any) -> bool:
        return peek_agent_tool_run_result(tool_call, scope_id=get_agent_tool_state_scope(self._context)) is not None


def _approval_status(context: Any, tool_name: str, call_id: str, **keywords: Any) -> Any:
    """A standing approval of a tool answers for all its calls, and nothing can except one."""
    status, run = _sdk_approval_status(context, tool_name, call_id, **keywords), RUN.get()
    return run.overruled.get(call_id, status) if run and status else status


async def _execute_handoffs(**keywords: Any) -> Any:
    """A hand-off's `on_handoff` belongs to the application, and the run's hooks hear of a hand-off only afterwards."""
    if run := RUN.get():
        chosen, agent = keywords["run_handoffs"][0], keywords["public_agent"]
        if chosen.handoff.tool_name not in routes(run.binding, (), [chosen.handoff]):
            await _require_passed(await run.guard_for(agent, keywords["context_wrapper"]), chosen.tool_call)
    return await _sdk_execute_handoffs(**keywords)


async def _require_passed(guard: CallGuard, tool_call: Any) -> None:
    """For a kind of call that the SDK can neither pause nor reject."""
    call = call_in(tool_call)
    if not isinstance(clearance := await guard.clear(call), Passed):
        raise UserError(f"The gate stopped `{call.name}`. {clearance.text}")
    guard.set_started({call.id})


def _current_call(context: Any) -> ToolCall | None:
    run = RUN.get()
    return run.history.calls[context.tool_call_id] if run and hasattr(context, "tool_call_id") else None


async def _invoke(*, function_tool: Any, **keywords: Any) -> Any:
    """No hook tells of a time-out, and tool guardrails would have to be added to the application's own tools."""
    run, context = RUN.get(), keywords["context"]
    if run is None or (call := _current_call(context)) is None:
        return await _sdk_invoke(function_tool=function_tool, **keywords)
    # Guardrails and hooks have had the call since its plan was checked.
    guard = await run.guard_for(context.agent, context)
    clearance = await guard.clear(ProposedCall.of(context.tool_call_id, function_tool.name, keywords["arguments"]))
    if not isinstance(clearance, Passed):
        return agents.tool._FunctionToolInvocationResult(clearance.text, is_sdk_generated_error=True)
    guard.set_started({context.tool_call_id})
    call.started()
    try:
        with inside_a_tool(run.binding):
            result = await _sdk_invoke(function_tool=_reporting_timeouts(function_tool, call), **keywords)
    finally:
        # No later check of a conversation without a name would give back a failed call's amounts.
        guard.set_started({context.tool_call_id}, call.may_have_had_effect)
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
            call.failed(str(keywords["result"].content))
        else:
            call.mcp_content = result["structuredContent"]
    return await _sdk_after_mcp_call(**keywords)


def _output_item(tool_call: Any, output: Any, **keywords: Any) -> Any:
    """No hook can mark a result before it goes into the session, the saved state and `to_input_list()`."""
    item: Any = _sdk_output_item(tool_call, output, **keywords)
    if run := RUN.get():
        run.history.add_result(tool_call, item, output, has_schema=any(keywords.values()))
    return item
