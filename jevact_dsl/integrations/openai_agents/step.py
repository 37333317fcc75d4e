"""One gated call of a model of the OpenAI Agents SDK, whole or streamed."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, assert_never

from agents import (
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    HostedMCPTool,
    ImageGenerationTool,
    ItemHelpers,
    Model,
    ModelResponse,
    ModelSettings,
    Usage,
    WebSearchTool,
)
from openai.types.responses import ResponseOutputMessage, ResponseUsage

from jevact_dsl.conversation.fields import require_object
from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import AgentText
from jevact_dsl.gate import Deliver, Hold, Propose, Refuse, Wait
from jevact_dsl.integrations.binding import Attempts
from jevact_dsl.integrations.evidence import readable
from jevact_dsl.integrations.guard import CallGuard, calls_of
from jevact_dsl.integrations.openai_agents.run import GatedRun, definitions, only_routes, routes
from jevact_dsl.integrations.openai_agents.streaming import EventRelay, as_event, final_event
from jevact_dsl.providers.responses import as_proposal, refusal_events, refusal_response, streamed_items
from jevact_dsl.providers.ungateable import refuse_hosted_read, refuse_ungateable

_HOSTED_TOOLS = WebSearchTool, FileSearchTool, CodeInterpreterTool, ImageGenerationTool
_NATIVE_CALLS_WITH_APPROVALS = ("shell_call", "apply_patch_call", "custom_tool_call")


@dataclass(frozen=True)
class ModelCall:
    """The parameters of `Model.get_response` and `Model.stream_response`."""

    system_instructions: str | None
    input: Any
    model_settings: ModelSettings
    tools: list[Any]
    output_schema: Any
    handoffs: list[Any]
    tracing: Any
    _: KW_ONLY
    previous_response_id: str | None = None
    conversation_id: str | None = None
    prompt: Any = None


class Step:
    """Calls the model until a proposal passes. `history` is what the gate reads in place of the call's input."""

    def __init__(self, run: GatedRun, model: Model, call: ModelCall, context: Any, history: list[Any]) -> None:
        self._run, self._context = run, context
        self._model = model
        self._call = call
        self._structured = call.output_schema is not None and not call.output_schema.is_plain_text()
        # The application parses such text, and must not get that of a discarded draft.
        self._streams_text = run.binding.stream_text and not self._structured
        self._input = ItemHelpers.input_to_new_input_list(call.input) if isinstance(call.input, str) else call.input
        system = [{"role": "system", "content": call.system_instructions}] if call.system_instructions else []
        self._history = [*system, *history]
        self._attempts = Attempts(run.binding, self._history, context, self._definitions)
        refuse_ungateable(_api_parameters(call), self._attempts.policy)
        for tool in call.tools:
            if isinstance(tool, _HOSTED_TOOLS):
                refuse_hosted_read(tool.name, self._attempts.policy)
        self._routes = routes(run.binding, call.tools, call.handoffs)
        self._replacement: str | None = None
        """The text that goes out in the last draft's place."""

    async def response(self) -> ModelResponse:
        attempts = self._attempts
        while isinstance(attempts.move, Propose):
            draft = await self._model.get_response(**self._next_call())
            await self._review(draft.output, draft.usage, cut=False)
        if self._replacement is not None:
            [message] = refusal_response({}, self._replacement, self._structured)["output"]
            return ModelResponse([ResponseOutputMessage(**message)], self._total_usage(), response_id=None)
        if attempts.retried:
            draft.usage = self._total_usage()
        return draft

    async def events(self) -> AsyncIterator[Any]:
        attempts = self._attempts
        relay = EventRelay() if self._streams_text else None
        while isinstance(attempts.move, Propose):
            events: list[Any] = []
            async for event in self._model.stream_response(**self._next_call()):
                events.append(event)
                for shown in relay.take(event) if relay else ():
                    yield shown
            response = final_event(events).response
            usage = Usage(requests=1, **_tokens(response.usage)) if response.usage else Usage(requests=1)
            items = streamed_items(events, response.output)
            goes_out = await self._review(items, usage, cut=response.status == "incomplete")
            if relay and not goes_out:
                for shown in relay.discard_draft(events):
                    yield shown
                attempts.shown_text = relay.stream.shown_text
        if self._replacement is not None:
            refusal = refusal_response(vars(final_event(events).response), self._replacement, self._structured)
            events = list(map(as_event, refusal_events(refusal)))
        if attempts.retried:
            final_event(events).response.usage = ResponseUsage.model_construct(**_tokens(self._total_usage()))
        for event in relay.rest(events) if relay else events:
            yield event

    async def _review(self, items: Sequence[Any], usage: Usage, *, cut: bool) -> bool:
        """Whether the draft goes out. A held one does if the run can pause, as the guard stops its calls."""
        proposal = self._proposal(items, cut=cut)
        await self._attempts.areview(proposal, usage)
        # The provider runs these, out of the guard's sight.
        remote = {call.id for item in proposal if _type(item) == "mcp_approval_request" for call in calls_of(item)}
        match move := self._attempts.move:
            case Propose():
                return False
            case Deliver():
                pass
            case Wait() if not remote and self._can_pause(proposal, move.holds):
                pass
            case Refuse() | Wait():
                self._replacement = move.text
                return False
            case _:
                assert_never(move)
        run, decision = self._run, self._attempts.decisions[-1]
        await run.close()
        run.guard = CallGuard(run.binding, self._context, self._definitions, self._history, proposal, decision)
        run.guard.set_started(remote)
        return True

    def _can_pause(self, proposal: Sequence[Any], holds: Sequence[Hold]) -> bool:
        """The SDK has no approvals for hand-offs, computer actions or a local shell."""
        functions = {tool.name for tool in self._call.tools if isinstance(tool, FunctionTool)}
        functions -= {target.tool_name for target in self._call.handoffs}
        can_ask = [
            call.name in functions if _type(item) == "function_call" else _type(item) in _NATIVE_CALLS_WITH_APPROVALS
            for item in proposal
            for call in calls_of(item)
        ]
        return all(can_ask[hold.call] for hold in holds)

    def _definitions(self) -> list[dict[str, Any]]:
        return definitions(self._call.tools, self._call.handoffs)

    def _next_call(self) -> dict[str, Any]:
        feedback = self._attempts.feedback
        return vars(replace(self._call, input=[*self._input, *feedback]) if feedback else self._call)

    def _proposal(self, items: Sequence[Any], *, cut: bool) -> list[Any]:
        cut = cut or any(map(self._lacks_arguments, items))
        judged = [item for item in items if not only_routes(item, self._routes)]
        return as_proposal(list(map(_as_read, judged)) if self._structured else judged, cut=cut)

    def _lacks_arguments(self, item: Any) -> bool:
        """The SDK drops a Chat Completions reply's finish reason, so this is the only sign that a call was cut."""
        if getattr(item, "type", None) != "function_call" or item.arguments.strip():
            return False
        schemas = [tool["parameters"] or {} for tool in self._definitions() if tool["name"] == item.name]
        return any(schema.get("properties") for schema in schemas)

    def _total_usage(self) -> Usage:
        total = Usage()
        for usage in self._attempts.usage:
            total.add(usage)
        return total


def _as_read(item: Any) -> Any:
    if _type(item) != "message":
        return item
    text = "\n".join(piece.text for piece in message_pieces(item) if isinstance(piece, AgentText))
    return {"type": "message", "role": "assistant", "content": readable(text)}


def _type(item: Any) -> Any:
    return require_object(item, "an output item").get("type")


def _tokens(usage: Usage | ResponseUsage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in ResponseUsage.model_fields if hasattr(Usage(), name)}


def _api_parameters(call: ModelCall) -> dict[str, Any]:
    return {
        "previous_response_id": call.previous_response_id,
        "conversation": call.conversation_id,
        "input": call.input,
        "tools": [tool.tool_config for tool in call.tools if isinstance(tool, HostedMCPTool)],
        "extra_body": call.model_settings.extra_body,
        **(call.model_settings.extra_args or {}),
    }
