"""The gate in LangChain: middleware for `create_agent`, and a wrapped model for a LangGraph of your own."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, Unpack

from jevact_dsl import Gate
from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Binding, Options
from jevact_dsl.integrations.extras import needs_extra

with needs_extra("langchain"):
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        ToolCallRequest,
    )
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain.agents.structured_output import AutoStrategy, ToolStrategy
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, BaseMessage
    from langchain_core.runnables import Runnable
    from langgraph.types import Command

    from jevact_dsl.integrations.langchain.drafts import take_callbacks
    from jevact_dsl.integrations.langchain.guard import Guard
    from jevact_dsl.integrations.langchain.model import GatedChatModel
    from jevact_dsl.integrations.langchain.passes import MARK_KEY, ledger_for, without_mark
    from jevact_dsl.integrations.langchain.step import OUTCOME

__all__ = ["GateMiddleware", "gated"]


def gated(model: Runnable[Any, AIMessage], gate: Gate, **options: Unpack[Options]) -> BaseChatModel:
    """A chat model whose every reply has passed the gate. A `context` function gets the graph's runtime context."""
    if not isinstance(model, Runnable):
        raise InputError(f"`model` must be a chat model, not {type(model).__name__}")
    return GatedChatModel.around(model, take_callbacks(model)[0], Binding(gate, **options))


class _State(AgentState[Any]):
    jevact_calls: NotRequired[Annotated[int, PrivateStateAttr]]
    """The number of tool calls so far. It shows a cut that leaves none of the model's messages."""
    jevact_passed: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The id and the mark of the last reply with calls. Here it outlasts middleware that rebuilds the message."""


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Gates each model call of an agent, and checks again a call that is changed before it runs.

    List it first, so that it judges what the other middleware returns.
    """

    state_schema = _State

    def __init__(self, gate: Gate, **options: Unpack[Options]) -> None:
        super().__init__()
        self._binding = Binding(gate, **options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        rest = _Rest(request, handler)
        return rest.response_with(rest.as_model(self._binding).invoke(rest.messages))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        rest = _Rest(request, handler)
        return rest.response_with(await rest.as_model(self._binding).ainvoke(rest.messages))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        guard = Guard(self._binding, request)
        with guard.watching():
            result = handler(request)
        guard.settle(result)
        return guard.marked(result)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        guard = Guard(self._binding, request)
        with guard.watching():
            result = await handler(request)
        await guard.asettle(result)
        return guard.marked(result)


class _Rest:
    """The later middleware and the model, standing in for a model with its tools bound."""

    def __init__(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> None:
        self._request = request
        self._handler = handler
        self.messages = [request.system_message, *request.messages] if request.system_message else request.messages
        self.kwargs = {**getattr(request.model, "kwargs", {}), **request.model_settings, "tools": request.tools}
        self._rewritten: dict[str, Any] = {}
        self._response: ModelResponse[Any] | None = None
        """None if the model was not asked, because the step went on with a held proposal."""

    def as_model(self, binding: Binding) -> GatedChatModel:
        request = self._request
        fields = {"answers": _output_tools(request), "known_calls": request.state.get(CALL_COUNT_KEY, 0)}
        return GatedChatModel.around(
            request.model, self, binding, place="agent", uncut=_uncut(request), on_rewrite=self._store_instead, **fields
        )

    def _store_instead(self, content: Any) -> None:
        """The stream cannot take text back, but the state keeps what later middleware made of it."""
        self._rewritten = {"content": content}

    def invoke(self, messages: list[BaseMessage], **_: Any) -> AIMessage:
        return self._draft_in(self._handler(self._with(messages)))

    async def ainvoke(self, messages: list[BaseMessage], **_: Any) -> AIMessage:
        return self._draft_in(await self._handler(self._with(messages)))

    def response_with(self, reply: AIMessage) -> ExtendedModelResponse[Any]:
        update = {CALL_COUNT_KEY: reply.response_metadata.get(CALL_COUNT_KEY, 0)}
        if mark := reply.response_metadata.get(MARK_KEY):
            update[MARK_KEY] = {"reply": reply.id, "mark": mark}
            ledger_for(mark["id"], mark).system_message = self._request.system_message
        return ExtendedModelResponse(self._messages_with(reply), Command(update=update))

    def _messages_with(self, reply: AIMessage) -> ModelResponse[Any]:
        """The last response, or only the reply if that is the gate's own text or was held."""
        # Summarisation reads a stored message's tokens as the size of the context, so it keeps one attempt's.
        usage = self._draft.usage_metadata if self._response else reply.usage_metadata
        stored = AIMessage(**{**vars(without_mark(reply)), **self._rewritten, "type": "ai"})
        stored.usage_metadata = usage
        if self._response is None or reply.response_metadata.get(OUTCOME):
            return ModelResponse([stored])
        result = [stored if message is self._draft else message for message in self._response.result]
        return ModelResponse(result, self._response.structured_response)

    def _with(self, messages: list[BaseMessage]) -> ModelRequest[Any]:
        history: list[Any] = [*self._request.messages, *messages[len(self.messages) :]]
        return self._request.override(model=take_callbacks(self._request.model)[0], messages=history)

    def _draft_in(self, response: ModelResponse[Any]) -> AIMessage:
        """The agent runs the calls of the last message from the model."""
        drafts = [message for message in response.result if isinstance(message, AIMessage)]
        self._response, self._draft = response, drafts[-1] if drafts else AIMessage("")
        return self._draft


def _uncut(request: ModelRequest[Any]) -> list[BaseMessage] | None:
    """The state's messages, if earlier middleware has dropped or edited some of them for this request."""
    stored = request.state.get("messages", [])
    if set(map(id, stored)) <= set(map(id, request.messages)):
        return None
    return [request.system_message, *stored] if request.system_message else list(stored)


def _output_tools(request: ModelRequest[Any]) -> set[str]:
    strategy: Any = request.response_format
    if isinstance(strategy, AutoStrategy):
        strategy = ToolStrategy(strategy.schema)
    names = {spec.name for spec in strategy.schema_specs} if isinstance(strategy, ToolStrategy) else set()
    return names - {getattr(tool, "name", None) for tool in request.tools}
