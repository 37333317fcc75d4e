"""A LangChain chat model whose one reply is a whole gated step.

The real model is called with none of the application's callbacks. So streams, events and traces all see one model call,
with the accepted message and the tokens of every attempt.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from functools import reduce
from typing import Any, assert_never

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.runtime import get_runtime

from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Deliver, Propose, Refuse
from jevact_dsl.integrations.binding import Attempts, Binding
from jevact_dsl.integrations.evidence import HISTORY_CUT, as_proposal, count_calls
from jevact_dsl.integrations.langchain.drafts import DraftWatcher, RelayingWatcher, take_callbacks
from jevact_dsl.integrations.langchain.private_api import only_handler
from jevact_dsl.integrations.langchain.streaming import REASONING, TextRelay, arelayed, as_chunk, relayed
from jevact_dsl.providers.messages import OUT_OF_TOKENS
from jevact_dsl.providers.reasoning import binds_thinking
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
    on_rewrite: Any = None
    """Is given the final message's content, if `runnable` returned other text than it had streamed."""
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
        return ChatResult(generations=[ChatGeneration(message=_Step(self, messages, stop, kwargs).run())])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=await _Step(self, messages, stop, kwargs).arun())])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        step = _Step(self, messages, stop, kwargs)
        if step.streams_text:
            yield from relayed(step.run)
        else:
            yield as_chunk(step.run())

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        step = _Step(self, messages, stop, kwargs)
        if step.streams_text:
            async with aclosing(arelayed(step.arun)) as chunks:
                async for chunk in chunks:
                    yield chunk
        else:
            yield as_chunk(await step.arun())


class _Step:
    """One call of a gated model. Given a relay, it passes each draft's text to that as it is written."""

    def __init__(self, model: GatedChatModel, messages: list[BaseMessage], stop: Any, kwargs: dict[str, Any]) -> None:
        kwargs.pop("stream", None)
        self._model, self._messages, self._kwargs = model, messages, {**kwargs, "stop": stop}
        history = model.uncut or messages
        replies = [message for message in history if isinstance(message, AIMessage)]
        shown, made = count_calls((len(m.tool_calls), m.response_metadata.get(CALL_COUNT_KEY, 0)) for m in replies)
        self._earlier_calls = max(made, model.known_calls)
        # A history that is sent again gets new ids, and with them the gate's cache would not know it.
        said = [{**vars(message), "id": None} for message in history]
        fields = vars(model.original)
        settings = {**fields, **(fields.get("model_kwargs") or {}), **getattr(model.runnable, "kwargs", {}), **kwargs}
        self._attempts = Attempts(
            model.binding,
            [HISTORY_CUT, *said] if shown < self._earlier_calls else said,
            _graph_context(),
            lambda: [convert_to_openai_tool(tool) for tool in model.tools or settings.get("tools") or ()],
        )
        refuse_ungateable(settings, self._attempts.policy)
        # The texts of two drafts would not add up to one JSON value.
        self.streams_text = model.binding.stream_text and not settings.get("response_format")
        self._was_rewritten = False

    def run(self, relay: TextRelay | None = None) -> AIMessage:
        attempts = self._attempts
        while isinstance(attempts.move, Propose):
            with only_handler(watcher := self._watcher(relay)):
                draft = self._model.runnable.invoke(self._with_feedback(), **self._kwargs)
            attempts.review(self._proposal(draft, watcher), draft.usage_metadata)
            self._note_shown(draft, relay)
        return self._result(attempts.move, draft)

    async def arun(self, relay: TextRelay | None = None) -> AIMessage:
        attempts = self._attempts
        while isinstance(attempts.move, Propose):
            with only_handler(watcher := self._watcher(relay)):
                draft = await self._model.runnable.ainvoke(self._with_feedback(), **self._kwargs)
            await attempts.areview(self._proposal(draft, watcher), draft.usage_metadata)
            self._note_shown(draft, relay)
        return self._result(attempts.move, draft)

    def _watcher(self, relay: TextRelay | None) -> DraftWatcher:
        policy = self._attempts.policy
        if relay is None:
            return DraftWatcher(policy)
        return RelayingWatcher(policy, relay, self._unchained if self._attempts.feedback else lambda same: same)

    def _with_feedback(self) -> list[BaseMessage]:
        return [*self._messages, *(HumanMessage(message["content"]) for message in self._attempts.feedback)]

    def _proposal(self, draft: Any, watcher: DraftWatcher) -> Any:
        if not isinstance(draft, AIMessage):
            raise InputError(
                f"the gate needs the model's message and got {type(draft).__name__}: "
                "wrap the model first, then add `with_structured_output` or a parser"
            )
        answers = self._attempts.unchecked(self._model.answers)
        return as_proposal(draft, answers, _was_cut(draft), watcher.cut_off_arguments())

    def _note_shown(self, draft: AIMessage, relay: TextRelay | None) -> None:
        if relay is None:
            return
        self._was_rewritten |= not draft.text.startswith(relay.shown.removeprefix(self._attempts.shown_text))
        if not isinstance(self._attempts.move, Deliver):
            relay.next_draft()
        self._attempts.shown_text = relay.shown

    def _result(self, move: Deliver | Refuse, draft: AIMessage) -> AIMessage:
        attempts = self._attempts
        match move:
            case Deliver():
                message = self._unchained(draft) if attempts.retried else draft
            case Refuse(text):
                kept = {key: value for key, value in draft.response_metadata.items() if key == "model_name"}
                message = AIMessage(text, name=draft.name, response_metadata={**kept, OUTCOME: "refused"})
            case _:
                assert_never(move)
        if message is not draft and any(attempts.usage):
            message.usage_metadata = reduce(add_usage, attempts.usage)
        if calls := self._earlier_calls + len(message.tool_calls):
            metadata = {**message.response_metadata, CALL_COUNT_KEY: calls}
            message = message.model_copy(update={"response_metadata": metadata})
        if self._was_rewritten and self._model.on_rewrite:
            self._model.on_rewrite(message.content)
        return message

    def _unchained(self, message: AIMessage) -> AIMessage:
        """A retry's message, without what ties it to the request that held the feedback."""
        content = message.content
        is_claude = message.response_metadata.get("model_provider") == "anthropic"
        if is_claude and isinstance(content, list) and binds_thinking(getattr(self._model.original, "thinking", None)):
            content = [part for part in content if isinstance(part, str) or part["type"] not in REASONING]
        # `use_previous_response_id` continues from the latest message with this key.
        metadata = {key: value for key, value in message.response_metadata.items() if key != "id"}
        return message.model_copy(update={"content": content, "response_metadata": metadata})


def _was_cut(message: AIMessage) -> bool:
    """Whether the token limit or a content filter stopped the model. Each provider's package uses its API's words."""
    keys = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
    reasons = {str(message.response_metadata.get(key)).lower() for key in keys}
    filtered = ("content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety")
    return not reasons.isdisjoint(("length", "incomplete", *OUT_OF_TOKENS, *filtered))


def _graph_context() -> Any:
    """The context of the graph that is running, or None outside one."""
    with suppress(RuntimeError, KeyError):
        return getattr(get_runtime(), "context", None)
    return None


def _unbound(model: Any) -> Any:
    return _unbound(model.bound) if isinstance(model, RunnableBindingBase) else model
