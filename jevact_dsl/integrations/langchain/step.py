"""One call of a gated model: its drafts, its pause for a person, and the message that it ends with."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any, assert_never

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.runtime import get_runtime

from jevact_dsl.conversation import read_conversation
from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Deliver, Propose, Refuse, Wait
from jevact_dsl.gate.feedback import describe_block, with_text_shown
from jevact_dsl.integrations.binding import Attempts
from jevact_dsl.integrations.evidence import as_proposal
from jevact_dsl.integrations.langchain.drafts import DraftWatcher, RelayingWatcher
from jevact_dsl.integrations.langchain.history import (
    CONVERSATION_KEY,
    NESTED,
    for_the_gate,
    in_own_conversation,
    with_calls,
)
from jevact_dsl.integrations.langchain.passes import MARK_KEY, digest, new_mark, without_mark
from jevact_dsl.integrations.langchain.pausing import Pause, Review
from jevact_dsl.integrations.langchain.private_api import configured, only_handler
from jevact_dsl.integrations.langchain.streaming import REASONING, TextRelay
from jevact_dsl.providers.messages import OUT_OF_TOKENS
from jevact_dsl.providers.reasoning import binds_thinking
from jevact_dsl.providers.ungateable import refuse_ungateable

if TYPE_CHECKING:
    from jevact_dsl.integrations.langchain.model import GatedChatModel

OUTCOME = "jevact_outcome"

_OWN_KEYS = (MARK_KEY, CONVERSATION_KEY)
_AFTER_A_REJECTION = (
    "Do not send a rejected call again. Send again any other call that is still right without it, "
    "and tell the user what was not done."
)


class ModelStep:
    """One call of a gated model. Given a relay, it passes each draft's text to that as it is written."""

    def __init__(self, model: "GatedChatModel", messages: list[BaseMessage], stop: Any, kwargs: dict[str, Any]) -> None:
        kwargs.pop("stream", None)
        self._model, self._messages, self._kwargs = model, messages, {**kwargs, "stop": stop}
        self._history = model.uncut or messages
        self._said, self._earlier_calls = for_the_gate(self._history, model.known_calls)
        fields = vars(model.original)
        settings = {**fields, **(fields.get("model_kwargs") or {}), **getattr(model.runnable, "kwargs", {}), **kwargs}
        self._tools = model.tools or settings.get("tools") or ()
        refuse_ungateable(settings, model.binding.gate.policy)
        # The texts of two drafts would not add up to one JSON value.
        self.streams_text = model.binding.stream_text and not settings.get("response_format")
        self._was_rewritten = False
        gate = model.binding.gate
        with configured(model.configurable):
            self._run = _graph_context()
            self._binding = in_own_conversation(model.binding, self._run, self._history)
            self._pause = Pause(gate, model.place or (_place(messages, self._tools) if gate.policy.can_hold else ""))
        self._rejection: str | None = None
        self._usage_before_pause: list[Any] = []

    def run(self, relay: TextRelay | None = None) -> AIMessage:
        with configured(self._model.configurable):
            return self._propose(relay)

    async def arun(self, relay: TextRelay | None = None) -> AIMessage:
        with configured(self._model.configurable):
            return await self._apropose(relay)

    def _propose(self, relay: TextRelay | None) -> AIMessage:
        draft = self._begin(self._pause.review() if self._pause.awaits_review else Review())
        attempts = self._attempts
        if draft is not None:
            attempts.review(self._proposal(draft, {}), None)
        while isinstance(attempts.move, Propose):
            with only_handler(watcher := self._watcher(relay)):
                draft = self._model.runnable.invoke(self._with_feedback(), **self._kwargs)
            attempts.review(self._proposal(draft, watcher.cut_off_arguments()), draft.usage_metadata)
            self._note_shown(draft, relay)
        assert draft is not None
        return self._result(attempts.move, draft)

    async def _apropose(self, relay: TextRelay | None) -> AIMessage:
        draft = self._begin(await asyncio.to_thread(self._pause.review) if self._pause.awaits_review else Review())
        attempts = self._attempts
        if draft is not None:
            await attempts.areview(self._proposal(draft, {}), None)
        while isinstance(attempts.move, Propose):
            with only_handler(watcher := self._watcher(relay)):
                draft = await self._model.runnable.ainvoke(self._with_feedback(), **self._kwargs)
            await attempts.areview(self._proposal(draft, watcher.cut_off_arguments()), draft.usage_metadata)
            self._note_shown(draft, relay)
        assert draft is not None
        return self._result(attempts.move, draft)

    def _begin(self, review: Review) -> AIMessage | None:
        """Starts the attempts. Returns the held proposal as a person has left it, unless they rejected a call of it."""
        kept, self._approved = self._pause.kept, review.approved
        self._attempts = Attempts(
            self._binding,
            self._said,
            self._run,
            lambda: [convert_to_openai_tool(tool) for tool in self._tools],
            approved=review.approved,
            resumed=kept is not None and not review.rejections,
        )
        if kept is None:
            return None
        self._usage_before_pause = kept["usage"]
        draft = AIMessage(**kept["proposal"])
        calls: list[Any] = [{**call, **review.edits.get(n, {})} for n, call in enumerate(draft.tool_calls)]
        draft = with_calls(draft, calls)
        if not review.rejections:
            self._attempts.shown_text = kept["shown_text"]
            return draft
        # The other calls may depend on the rejected one, as a receipt does on a refund, so they go with it.
        opening = describe_block(review.rejections, read_conversation([draft]).turns[-1], label="Rejected")
        self._rejection = with_text_shown(f"{opening}\n{_AFTER_A_REJECTION}", kept["shown_text"])
        return None

    @property
    def _feedback(self) -> list[str]:
        rejection = [self._rejection] if self._rejection else []
        texts = [*rejection, *(message["content"] for message in self._attempts.feedback)]
        return ["\n\n".join(texts)] if texts else []

    def _watcher(self, relay: TextRelay | None) -> DraftWatcher:
        policy = self._attempts.policy
        if relay is None:
            return DraftWatcher(policy)
        return RelayingWatcher(policy, relay, self._unchained if self._feedback else lambda same: same)

    def _with_feedback(self) -> list[BaseMessage]:
        return [*map(without_mark, self._messages), *map(HumanMessage, self._feedback)]

    def _proposal(self, draft: Any, cut_off_arguments: dict[str | None, str]) -> Any:
        if not isinstance(draft, AIMessage):
            raise InputError(
                f"the gate needs the model's message and got {type(draft).__name__}: "
                "wrap the model first, then add `with_structured_output` or a parser"
            )
        answers = self._attempts.unchecked(self._model.answers)
        return as_proposal(draft, answers, _was_cut(draft), cut_off_arguments)

    def _note_shown(self, draft: AIMessage, relay: TextRelay | None) -> None:
        if relay is None:
            return
        self._was_rewritten |= not draft.text.startswith(relay.shown.removeprefix(self._attempts.shown_text))
        move = self._attempts.move
        if not (isinstance(move, Deliver) or (isinstance(move, Wait) and self._pause.is_possible)):
            relay.next_draft()
        self._attempts.shown_text = relay.shown

    def _result(self, move: Deliver | Refuse | Wait, draft: AIMessage) -> AIMessage:
        attempts = self._attempts
        usage = [tokens for tokens in (*self._usage_before_pause, *attempts.usage) if tokens]
        proposal = self._unchained(draft) if attempts.retried or self._rejection else draft
        match move:
            case Deliver():
                message = proposal
            case Wait(holds=holds) if self._pause.is_possible:
                # Structured output is given again after the calls have run, since only the message outlasts the pause.
                held = with_calls(proposal, self._checked_calls(proposal))
                fields = held.model_dump(exclude={"type", "usage_metadata", "tool_call_chunks", "chunk_position"})
                kept = {"proposal": fields, "usage": usage, "shown_text": attempts.shown_text}
                self._pause.wait(holds, self._approved, editable=len(held.tool_calls), kept=kept)
            case Refuse() | Wait():
                named = {key: value for key, value in draft.response_metadata.items() if key == "model_name"}
                message = AIMessage(move.text, name=draft.name, response_metadata={**named, OUTCOME: move.outcome})
            case _:
                assert_never(move)
        update: dict[str, Any] = {"response_metadata": self._metadata(message)}
        if usage:
            # A reply from LangChain's cache may have a cost and no counts, which no message can be built with.
            nothing = UsageMetadata(input_tokens=0, output_tokens=0, total_tokens=0)
            update["usage_metadata"] = reduce(add_usage, usage, nothing)
        if self._was_rewritten and self._model.on_rewrite:
            self._model.on_rewrite(message.content)
        return message.model_copy(update=update)

    def _checked_calls(self, message: AIMessage) -> list[ToolCall]:
        answers = self._attempts.unchecked(self._model.answers)
        return [call for call in message.tool_calls if call["name"] not in answers]

    def _metadata(self, message: AIMessage) -> dict[str, Any]:
        """The message's metadata, with what later steps and the tools need to know of this one."""
        metadata = {key: value for key, value in message.response_metadata.items() if key not in _OWN_KEYS}
        gate = self._model.binding.gate
        if calls := self._earlier_calls + len(message.tool_calls):
            metadata[CALL_COUNT_KEY] = calls
        if checked := self._checked_calls(message):
            reservations = self._attempts.decisions[-1].reservations
            once = gate.store is not None and self._pause.kept is not None
            metadata[MARK_KEY] = new_mark(checked, reservations, self._earlier_calls, shadow=gate.shadow, once=once)
        if gate.store and NESTED in str(self._binding.conversation_id):
            metadata[CONVERSATION_KEY] = self._binding.conversation_id
        return metadata

    def _unchained(self, message: AIMessage) -> AIMessage:
        """A retry's message, without what ties it to the request that held the feedback."""
        content = message.content
        is_claude = message.response_metadata.get("model_provider") == "anthropic"
        if is_claude and isinstance(content, list) and binds_thinking(getattr(self._model.original, "thinking", None)):
            content = [part for part in content if isinstance(part, str) or part["type"] not in REASONING]
        # `use_previous_response_id` continues from the latest message with this key.
        metadata = {key: value for key, value in message.response_metadata.items() if key != "id"}
        return message.model_copy(update={"content": content, "response_metadata": metadata})


def _place(messages: list[BaseMessage], tools: Sequence[Any]) -> str:
    """What tells a call from others in its node. A system prompt often holds the time, so it does not count."""
    names = [convert_to_openai_tool(tool).get("function", {}).get("name") for tool in tools]
    return digest({"name": names, "args": [message.text for message in messages if message.type != "system"]})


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
