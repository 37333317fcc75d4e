"""The gate's state in one run of a Pydantic AI agent, and its part in each tool call."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any, assert_never

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, ModelRetry, ToolFailed
from pydantic_ai.messages import ModelMessage, ToolCallPart, ToolReturnPart
from pydantic_ai.tools import ToolDefinition

from jevact_dsl.gate import Hold
from jevact_dsl.integrations.binding import Binding
from jevact_dsl.integrations.evidence import RAN_BEFORE, ToolRun, as_proposal
from jevact_dsl.integrations.guard import HOLDS_KEY, Blocked, CallGuard, Held, Passed, ProposedCall, record_rejection
from jevact_dsl.integrations.pydantic_ai import private_api
from jevact_dsl.integrations.pydantic_ai.history import calls_in, for_the_gate, latest_exchange


class NotAdmitted(ToolFailed):
    """The gate has stopped a call where it would have run."""


class GatedRun:
    """What the capability's hooks, its model and its toolsets share."""

    def __init__(self, binding: Binding, capability: type[AbstractCapability[Any]]) -> None:
        self.binding, self._capability = binding, capability
        self.context: RunContext[Any] | None = None
        """That of the current request, since a model's `request` is not given it."""
        self.guard: CallGuard | None = None
        self.changed: dict[str, Any] = {}
        """The arguments of the latest message's calls that ran with others than the model wrote."""
        self._calls = 0
        self._unprocessed: list[ModelMessage] = []

    async def end_step(self, messages: Sequence[ModelMessage]) -> None:
        """Comes after a message's calls, and before any history processor can drop them."""
        _, self._calls = calls_in(messages)
        self._unprocessed = list(messages)
        self.changed.clear()
        await self.close()
        for part in latest_exchange(messages)[1]:
            is_denial = isinstance(part, ToolReturnPart) and part.outcome == "denied"
            if is_denial and (holds := _shown(messages, part.tool_call_id)):
                by = getattr(part, "answered_by", None)
                await asyncio.to_thread(record_rejection, self.binding.gate.store, holds, str(part.content), by)

    async def close(self) -> None:
        guard, self.guard = self.guard, None
        if guard:
            await guard.close()

    def history(self, ctx: RunContext[Any]) -> tuple[list[dict[str, Any]], int]:
        """What the gate reads, and how many calls the conversation has had."""
        messages = ctx.messages
        if self.binding.gate.store:
            # The store remembers only what the gate has read, and a processor may already have dropped the news.
            kept = latest_exchange(messages)[1]
            if any(part not in kept for part in latest_exchange(self._unprocessed)[1]):
                messages = self._unprocessed
        return self._read(messages, ctx.prompt)

    def _read(self, messages: Sequence[ModelMessage], prompt: Any) -> tuple[list[dict[str, Any]], int]:
        shown, made = calls_in(messages)
        made = max(made, self._calls)
        return for_the_gate(messages, prompt, is_cut=shown < made), made

    def unchecked(self, ctx: RunContext[Any]) -> frozenset[str]:
        return self.binding.unchecked(_tools_that_run_nothing(ctx))

    def checks(self, ctx: RunContext[Any], name: str) -> bool:
        """Whether the policy has anything to say of a call of this name. An offered tool that it lacks is blocked."""
        policy = self.binding.gate_for(lambda: definitions(_tools(ctx))).policy
        return name in policy.rules_by_tool or (name in policy.tools and name not in policy.reads)

    def can_pause(self, ctx: RunContext[Any]) -> bool:
        return private_api.can_pause(ctx, self._capability)

    def guard_for(self, ctx: RunContext[Any]) -> CallGuard:
        """In a resumed run, and for a response that a hook supplied, the gate has yet to see the message."""
        if self.guard is None:
            read, _ = self._read(ctx.messages, ctx.prompt)
            responses = [position for position, message in enumerate(read) if message.get("kind") == "response"]
            last = responses[-1] if responses else len(read)
            message = as_proposal(read[last : last + 1], self.unchecked(ctx), False, {})
            self.guard = CallGuard(self.binding, ctx.deps, lambda: definitions(_tools(ctx)), read[:last], message)
            results = [part for part in latest_exchange(ctx.messages)[1] if isinstance(part, ToolReturnPart)]
            self.guard.set_started({part.tool_call_id for part in results if part.outcome != "denied"})
        return self.guard

    async def admit(self, ctx: RunContext[Any], run: ToolRun, *, may_pause: bool = True) -> None:
        """Returns if this run of the current call may go ahead. Otherwise it fails the call or pauses the agent."""
        if run.name in self.unchecked(ctx):
            return
        call = ProposedCall.of(run.id or "", run.name, run.arguments)
        # An approval serves one run. A resumed call begins again, so a pause would also repeat the earlier runs.
        match clearance := await self.guard_for(ctx).clear(call, () if run.is_repeat else _approved(ctx)):
            case Passed():
                written = call_in_history(ctx.messages, call.id)
                if written and ProposedCall.of(call.id, call.name, written.args) != call:
                    self.changed[call.id] = run.arguments
                else:
                    self.changed.pop(call.id, None)
            case Held() | Blocked() if run.is_repeat:
                raise NotAdmitted(f"{RAN_BEFORE}\n{clearance.text}")
            case Held(holds) if may_pause and self.can_pause(ctx):
                raise ask_for_approval(ctx, holds)
            case Held() | Blocked():
                raise NotAdmitted(clearance.text)
            case _:
                assert_never(clearance)

    async def admit_output(self, ctx: RunContext[Any], arguments: Any) -> None:
        """As `admit`, for an output function, which can neither be deferred nor fail without a retry."""
        try:
            await self.admit(ctx, ToolRun(ctx.tool_call_id, 0, ctx.tool_name or "", arguments), may_pause=False)
        except NotAdmitted as failure:
            raise ModelRetry(failure.message) from None
        self.guard_for(ctx).set_started({ctx.tool_call_id or ""})

    async def hand_out(self, ctx: RunContext[Any], requests: DeferredToolRequests) -> DeferredToolResults | None:
        """Checks the calls that the application will run itself, and fails those that may not run."""
        guard, failed = self.guard_for(ctx), {}
        for call in requests.calls:
            if call.tool_name in self.unchecked(ctx) or guard.has_started(call.tool_call_id):
                continue
            clearance = await guard.clear(ProposedCall.of(call.tool_call_id, call.tool_name, call.args))
            if isinstance(clearance, Passed):
                guard.set_started({call.tool_call_id})
            else:
                failed[call.tool_call_id] = ToolFailed(clearance.text)
        return DeferredToolResults(calls=dict(failed)) if failed else None


def ask_for_approval(ctx: RunContext[Any], holds: Sequence[Hold]) -> ApprovalRequired:
    """Notes in the call's message which holds the person is shown, since an approval lifts no other."""
    shown = [hold.to_dict() for hold in holds]
    response, _ = latest_exchange(ctx.messages)
    if response is not None:
        # A call that a wrapper changes may be held in both its forms, and needs the earlier approval to get this far.
        noted = shown + [hold.to_dict() for hold in _approved(ctx) if hold not in holds]
        metadata = response.metadata or {}
        response.metadata = {**metadata, HOLDS_KEY: {**metadata.get(HOLDS_KEY, {}), ctx.tool_call_id: noted}}
    return ApprovalRequired({HOLDS_KEY: shown})


def _approved(ctx: RunContext[Any]) -> list[Hold]:
    if not ctx.tool_call_approved:
        return []
    # An application that does not store the changed message hands back the request's metadata.
    given = ctx.tool_call_metadata.get(HOLDS_KEY) if isinstance(ctx.tool_call_metadata, dict) else None
    return [*(Hold(**fields) for fields in given or ()), *_shown(ctx.messages, ctx.tool_call_id)]


def _shown(messages: Sequence[ModelMessage], call_id: str | None) -> list[Hold]:
    response, _ = latest_exchange(messages)
    by_call = (response.metadata or {}).get(HOLDS_KEY, {}) if response else {}
    return [Hold(**fields) for fields in by_call.get(call_id, ())]


def call_in_history(messages: Sequence[ModelMessage], call_id: str) -> ToolCallPart | None:
    response, _ = latest_exchange(messages)
    return next((call for call in response.tool_calls if call.tool_call_id == call_id), None) if response else None


def definitions(tools: Sequence[ToolDefinition]) -> list[dict[str, Any]]:
    return [{"name": tool.name, "parameters": tool.parameters_json_schema} for tool in tools]


def _tools(ctx: RunContext[Any]) -> list[ToolDefinition]:
    return ctx.tool_manager.tool_defs if ctx.tool_manager else []


def _tools_that_run_nothing(ctx: RunContext[Any]) -> Iterator[str]:
    """Output tools for plain types, as against output functions, and the framework's tools for finding others."""
    for tool in _tools(ctx):
        is_answer = tool.kind == "output" and private_api.is_plain_output_tool(ctx, tool.name)
        if is_answer or tool.tool_kind in ("tool-search", "capability-load"):
            yield tool.name
