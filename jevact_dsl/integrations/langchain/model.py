"""A LangChain chat model whose one reply is a whole gated step.

The real model is called with none of the application's callbacks. So streams, events and traces all see one model call,
with the accepted message and the tokens of every attempt.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, assert_never

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.runtime import get_runtime

from jevact_dsl.errors import InputError
from jevact_dsl.gate import Deliver, Propose, Refuse
from jevact_dsl.integrations.binding import Attempts, Binding
from jevact_dsl.integrations.evidence import CALL_COUNT_KEY
from jevact_dsl.integrations.langchain.drafts import DraftWatcher, take_callbacks
from jevact_dsl.integrations.langchain.messages import history, proposal
from jevact_dsl.integrations.langchain.private_api import only_handler
from jevact_dsl.providers.messages import THINKING, binds_thinking
from jevact_dsl.providers.ungateable import refuse_ungateable

OUTCOME = "jevact_outcome"


class GatedChatModel(BaseChatModel):
    """A chat model that asks the real one until the gate delivers or refuses its reply."""

    original: Any
    """The chat model, for its name and settings."""
    runnable: Any
    """What writes the proposals: the model with its tools bound, or the rest of an agent's middleware."""
    binding: Any
    answers: frozenset[str] = frozenset()
    """Tools that only carry structured output."""
    uncut: Any = None
    """The messages for the gate to read, where an agent's state has more than the model is sent."""
    known_calls: int = 0
    """The number of tool calls that an agent's state has counted, whatever has become of their messages."""
    tools: list[Any] | None = None
    streaming: bool = False
    model_name: Any = None
    """LangChain labels a call's trace with this field."""

    @classmethod
    def around(cls, model: Any, runnable: Any, binding: Binding, **fields: Any) -> "GatedChatModel":
        """Takes over the model's callbacks, which `runnable` must not have."""
        original = _unbound(model)
        kept = {name: getattr(original, name, None) for name in ("tags", "metadata", "profile")}
        kept["model_name"] = getattr(original, "model_name", None) or getattr(original, "model", None)
        kept["callbacks"] = take_callbacks(model)[1]
        if getattr(original, "streaming", False):
            kept["streaming"] = True
        name = original.get_name()
        return cls(original=original, runnable=runnable, binding=binding, name=name, cache=False, **kept, **fields)

    @property
    def _llm_type(self) -> str:
        return "jevact"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "GatedChatModel":
        structured = kwargs.pop("ls_structured_output_format", None)
        names = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools] if structured else []
        runnable = self.runnable.bind_tools(tools, **kwargs)
        return self.model_copy(update={"runnable": runnable, "tools": list(tools), "answers": frozenset(names)})

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        attempts, calls = self._start(messages, kwargs)
        while isinstance(attempts.move, Propose):
            with only_handler(watcher := DraftWatcher(attempts.policy)):
                draft = self.runnable.invoke(_with_feedback(messages, attempts), stop=stop, **kwargs)
            attempts.review(self._proposal(draft, watcher, attempts), draft.usage_metadata)
        return self._result(attempts.move, draft, attempts, calls)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        attempts, calls = self._start(messages, kwargs)
        while isinstance(attempts.move, Propose):
            with only_handler(watcher := DraftWatcher(attempts.policy)):
                draft = await self.runnable.ainvoke(_with_feedback(messages, attempts), stop=stop, **kwargs)
            await attempts.areview(self._proposal(draft, watcher, attempts), draft.usage_metadata)
        return self._result(attempts.move, draft, attempts, calls)

    def _stream(self, *arguments: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield _as_chunk(self._generate(*arguments, **kwargs))

    async def _astream(self, *arguments: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        yield _as_chunk(await self._agenerate(*arguments, **kwargs))

    def _start(self, messages: list[BaseMessage], kwargs: dict[str, Any]) -> tuple[Attempts, int]:
        """The step's attempts, and the number of tool calls before it."""
        kwargs.pop("stream", None)
        said, calls = history(self.uncut or messages, self.known_calls)
        fields = vars(self.original)
        settings = {**fields, **(fields.get("model_kwargs") or {}), **getattr(self.runnable, "kwargs", {}), **kwargs}
        attempts = Attempts(
            self.binding,
            said,
            _graph_context(),
            lambda: [convert_to_openai_tool(tool) for tool in self.tools or settings.get("tools") or ()],
        )
        refuse_ungateable(settings, attempts.policy)
        return attempts, calls

    def _proposal(self, draft: Any, watcher: DraftWatcher, attempts: Attempts) -> list[dict[str, Any]]:
        if not isinstance(draft, AIMessage):
            raise InputError(
                f"the gate needs the model's message and got {type(draft).__name__}: "
                "wrap the model first, then add `with_structured_output` or a parser"
            )
        return proposal(draft, attempts.unchecked(self.answers), watcher.cut_off_arguments())

    def _result(self, move: Deliver | Refuse, draft: AIMessage, attempts: Attempts, earlier_calls: int) -> ChatResult:
        match move:
            case Deliver() if attempts.retried:
                message = _unchained(draft, binds_thinking(getattr(self.original, "thinking", None)))
            case Deliver():
                message = draft
            case Refuse(text):
                kept = {key: value for key, value in draft.response_metadata.items() if key == "model_name"}
                message = AIMessage(text, name=draft.name, response_metadata={**kept, OUTCOME: "refused"})
            case _:
                assert_never(move)
        if message is not draft and any(attempts.usage):
            message.usage_metadata = reduce(add_usage, attempts.usage)
        if calls := earlier_calls + len(message.tool_calls):
            metadata = {**message.response_metadata, CALL_COUNT_KEY: calls}
            message = message.model_copy(update={"response_metadata": metadata})
        return ChatResult(generations=[ChatGeneration(message=message)])


def _graph_context() -> Any:
    """The context of the graph that is running, or None outside one."""
    with suppress(RuntimeError, KeyError):
        return getattr(get_runtime(), "context", None)
    return None


def _unbound(model: Any) -> Any:
    return _unbound(model.bound) if isinstance(model, RunnableBindingBase) else model


def _with_feedback(messages: list[BaseMessage], attempts: Attempts) -> list[BaseMessage]:
    return [*messages, *(HumanMessage(message["content"]) for message in attempts.feedback)]


def _unchained(message: AIMessage, drop_thinking: bool) -> AIMessage:
    """A retry's message, without what ties it to the request that held the feedback."""
    content = message.content
    if drop_thinking and message.response_metadata.get("model_provider") == "anthropic" and isinstance(content, list):
        content = [part for part in content if isinstance(part, str) or part["type"] not in (*THINKING, "reasoning")]
    # `use_previous_response_id` continues from the latest message with this key.
    metadata = {key: value for key, value in message.response_metadata.items() if key != "id"}
    return message.model_copy(update={"content": content, "response_metadata": metadata})


def _as_chunk(result: ChatResult) -> ChatGenerationChunk:
    message = result.generations[0].message
    fields = {name: getattr(message, name) for name in AIMessage.model_fields if name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))
