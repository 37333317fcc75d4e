"""A LangChain chat model whose one reply is a whole gated step.

The real model is called with none of the application's callbacks. So streams, events and traces all see one model call,
with the accepted message and the tokens of every attempt.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.utils.function_calling import convert_to_openai_tool

from jevact_dsl.integrations.binding import Binding
from jevact_dsl.integrations.langchain.drafts import take_callbacks
from jevact_dsl.integrations.langchain.step import ModelStep
from jevact_dsl.integrations.langchain.streaming import arelayed, as_chunk, relayed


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
    place: str | None = None
    """Names this call among those of its node, in a pause. By default it is told by its messages and tools."""
    on_rewrite: Any = None
    """Is given the final message's content, if `runnable` returned other text than it had streamed."""
    configurable: Any = None
    """Those values of the config that a call was given. LangChain does not pass them on to `_generate`."""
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

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """Tracers take the tools that a model was offered from here."""
        tools = getattr(self.runnable, "kwargs", {}).get("tools") or self.tools or ()
        # A provider's own tool is a dict that LangChain may not be able to convert.
        offered = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools]
        return {"tools": offered} if offered else {}

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "GatedChatModel":
        structured = kwargs.pop("ls_structured_output_format", None)
        names = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools] if structured else []
        runnable = self.runnable.bind_tools(tools, **kwargs)
        return self.model_copy(update={"runnable": runnable, "tools": list(tools), "answers": frozenset(names)})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return BaseChatModel.invoke(self._given(config), input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await BaseChatModel.ainvoke(self._given(config), input, config, **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return BaseChatModel.stream(self._given(config), input, config, **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return BaseChatModel.astream(self._given(config), input, config, **kwargs)

    def _given(self, config: RunnableConfig | None) -> "GatedChatModel":
        if not config:
            return self
        values = {**ensure_config()["configurable"], **ensure_config(config)["configurable"]}
        return self.model_copy(update={"configurable": values})

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=ModelStep(self, messages, stop, kwargs).run())])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=await ModelStep(self, messages, stop, kwargs).arun())])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        step = ModelStep(self, messages, stop, kwargs)
        if step.streams_text:
            yield from relayed(step.run)
        else:
            yield as_chunk(step.run())

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        step = ModelStep(self, messages, stop, kwargs)
        if step.streams_text:
            async with aclosing(arelayed(step.arun)) as chunks:
                async for chunk in chunks:
                    yield chunk
        else:
            yield as_chunk(await step.arun())


def _unbound(model: Any) -> Any:
    return _unbound(model.bound) if isinstance(model, RunnableBindingBase) else model
