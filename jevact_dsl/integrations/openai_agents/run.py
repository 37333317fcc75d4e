"""The gate's state in one run of the OpenAI Agents SDK."""

from collections.abc import Sequence
from typing import Any

from agents import Agent, Handoff, RunContextWrapper, ToolApprovalItem, handoff
from openai import BaseModel
from openai.types.responses import ResponseOutputItem

from jevact_dsl.gate import Hold
from jevact_dsl.integrations.binding import Binding
from jevact_dsl.integrations.guard import CallGuard, ProposedCall, calls_of, in_conversation
from jevact_dsl.integrations.openai_agents.approvals import holds_of
from jevact_dsl.integrations.openai_agents.history import RunHistory


class GatedRun:
    """What the gated model and the wrappers round the SDK's tools share."""

    def __init__(self, binding: Binding, history: RunHistory, interruptions: Sequence[ToolApprovalItem]) -> None:
        """`interruptions` are those that this run resumes from, less those of agents inside its tools."""
        self.binding, self.history = binding, history
        self.guard: CallGuard | None = None
        self.shown = {item.call_id: item for item in interruptions if holds_of(item)}
        self.overruled: dict[str, bool | None] = {}
        """By call id, the approval status that the SDK is given in place of its own."""
        self.is_resuming = True
        """Until the first turn, any call that runs comes from a saved state."""
        self._unnamed = binding
        # A run may be resumed without its session.
        self._paused_in = next((hold.conversation_id for item in interruptions for hold in holds_of(item)), None)

    async def begin_turn(self, model_input: Sequence[Any], context: Any) -> list[Any]:
        """What the gate reads at this turn."""
        await self.close()
        self.shown, self.is_resuming = {}, False
        history = await self.history.at_turn(model_input, context)
        self._name_the_conversation(context)
        return history

    async def guard_for(self, agent: Agent[Any], wrapper: RunContextWrapper[Any]) -> CallGuard:
        """In a resumed run, the gate has yet to see the message whose calls are about to run."""
        if self.guard is not None:
            return self.guard
        history, message, finished = await self.history.at_pause(wrapper.context)
        self._name_the_conversation(wrapper.context)
        if instructions := await agent.get_system_prompt(wrapper):
            history.insert(0, {"role": "system", "content": instructions})
        tools = await agent.get_all_tools(wrapper) if self.binding.gate.policy.needs_tools else []
        handoffs = [target if isinstance(target, Handoff) else handoff(target) for target in agent.handoffs]
        unchecked = routes(self.binding, tools, handoffs)
        calls = [_as_proposed(item) for item in message if not only_routes(item, unchecked)]
        self.guard = CallGuard(self.binding, wrapper.context, lambda: definitions(tools, handoffs), history, calls)
        self.guard.set_started(finished)
        return self.guard

    def holds_shown_for(self, call_id: str) -> list[Hold]:
        return holds_of(self.shown[call_id]) if call_id in self.shown else []

    async def close(self) -> None:
        if self.guard:
            await self.guard.close()

    def close_now(self) -> None:
        if self.guard:
            self.guard.close_now()

    def _name_the_conversation(self, context: Any) -> None:
        """Comes after the history is read, as some sessions have no id until then."""
        self.binding = in_conversation(self._unnamed, context, self.history.session_id or self._paused_in)


def call_in(item: Any) -> ProposedCall:
    [call] = calls_of(_as_proposed(item))
    return call


class _Parsed(BaseModel):
    item: ResponseOutputItem


def _as_proposed(item: Any) -> Any:
    """A saved state drops the unset fields of a shell or computer action, which the gate first read as null."""
    is_saved_action = isinstance(item, dict) and ("action" in item or "actions" in item)
    return _Parsed.model_construct(item=item).item if is_saved_action else item


def definitions(tools: Sequence[Any], handoffs: Sequence[Any]) -> list[dict[str, Any]]:
    functions = [{"name": tool.name, "parameters": getattr(tool, "params_json_schema", None)} for tool in tools]
    return functions + [{"name": target.tool_name, "parameters": target.input_json_schema} for target in handoffs]


def routes(binding: Binding, tools: Sequence[Any], handoffs: Sequence[Any]) -> frozenset[str]:
    """The hand-offs that pass unchecked. One that takes arguments may act on them, so it is a tool like any other."""
    bare = {target.tool_name for target in handoffs if not target.input_json_schema.get("properties")}
    return binding.unchecked(bare - {getattr(tool, "name", None) for tool in tools})


def only_routes(item: Any, names: frozenset[str]) -> bool:
    is_call = getattr(item, "type", None) == "function_call" and not getattr(item, "namespace", None)
    return is_call and item.name in names
