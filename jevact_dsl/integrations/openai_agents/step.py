"""One gated call of a model of the OpenAI Agents SDK, whole or streamed."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, assert_never

from agents import HostedMCPTool, ItemHelpers, Model, ModelResponse, ModelSettings, Usage
from openai.types.responses import ResponseOutputMessage, ResponseUsage

from jevact_dsl.gate import Deliver, Propose, Refuse
from jevact_dsl.integrations.binding import Attempts, Binding
from jevact_dsl.integrations.openai_agents.streaming import EventRelay, as_event, final_event
from jevact_dsl.providers.responses import as_proposal, refusal_events, refusal_response, streamed_items
from jevact_dsl.providers.ungateable import refuse_ungateable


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

    def __init__(self, binding: Binding, model: Model, call: ModelCall, context: Any, history: list[Any]) -> None:
        self._model = model
        self._call = call
        self._structured = call.output_schema is not None and not call.output_schema.is_plain_text()
        # The application parses such text, and must not get that of a discarded draft.
        self._streams_text = binding.stream_text and not self._structured
        self._input = ItemHelpers.input_to_new_input_list(call.input) if isinstance(call.input, str) else call.input
        system = [{"role": "system", "content": call.system_instructions}] if call.system_instructions else []
        self._attempts = Attempts(binding, [*system, *history], context, lambda: _definitions(call))
        refuse_ungateable(_api_parameters(call), self._attempts.policy)
        # A transfer to another agent that takes arguments may act on them, so it is a tool like any other.
        bare = {handoff.tool_name for handoff in call.handoffs if not handoff.input_json_schema.get("properties")}
        self._routes = self._attempts.unchecked(bare - {getattr(tool, "name", None) for tool in call.tools})

    async def response(self) -> ModelResponse:
        attempts = self._attempts
        while isinstance(attempts.move, Propose):
            draft = await self._model.get_response(**self._next_call())
            await attempts.areview(self._proposal(draft.output, cut=False), draft.usage)
        match attempts.move:
            case Deliver():
                if attempts.retried:
                    draft.usage = self._total_usage()
                return draft
            case Refuse(text):
                [message] = refusal_response({}, text, self._structured)["output"]
                return ModelResponse([ResponseOutputMessage(**message)], self._total_usage(), response_id=None)
            case _:
                assert_never(attempts.move)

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
            await attempts.areview(self._proposal(items, cut=response.status == "incomplete"), usage)
            if relay and not isinstance(attempts.move, Deliver):
                for shown in relay.discard_draft(events):
                    yield shown
                attempts.shown_text = relay.stream.shown_text
        events = self._last_events(attempts.move, events)
        for event in relay.rest(events) if relay else events:
            yield event

    def _last_events(self, move: Deliver | Refuse, draft: list[Any]) -> list[Any]:
        match move:
            case Deliver():
                events = draft
            case Refuse(text):
                refusal = refusal_response(vars(final_event(draft).response), text, self._structured)
                events = list(map(as_event, refusal_events(refusal)))
            case _:
                assert_never(move)
        if self._attempts.retried:
            final_event(events).response.usage = ResponseUsage.model_construct(**_tokens(self._total_usage()))
        return events

    def _next_call(self) -> dict[str, Any]:
        feedback = self._attempts.feedback
        return vars(replace(self._call, input=[*self._input, *feedback]) if feedback else self._call)

    def _proposal(self, items: Sequence[Any], *, cut: bool) -> list[Any]:
        cut = cut or any(map(self._lacks_arguments, items))
        return as_proposal([item for item in items if not self._only_routes(item)], cut=cut)

    def _lacks_arguments(self, item: Any) -> bool:
        """The SDK drops a Chat Completions reply's finish reason, so this is the only sign that a call was cut."""
        if getattr(item, "type", None) != "function_call" or item.arguments.strip():
            return False
        schemas = [tool["parameters"] or {} for tool in _definitions(self._call) if tool["name"] == item.name]
        return any(schema.get("properties") for schema in schemas)

    def _only_routes(self, item: Any) -> bool:
        is_call = getattr(item, "type", None) == "function_call" and not getattr(item, "namespace", None)
        return is_call and item.name in self._routes

    def _total_usage(self) -> Usage:
        total = Usage()
        for usage in self._attempts.usage:
            total.add(usage)
        return total


def _definitions(call: ModelCall) -> list[dict[str, Any]]:
    tools = [{"name": tool.name, "parameters": getattr(tool, "params_json_schema", None)} for tool in call.tools]
    return tools + [{"name": handoff.tool_name, "parameters": handoff.input_json_schema} for handoff in call.handoffs]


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
