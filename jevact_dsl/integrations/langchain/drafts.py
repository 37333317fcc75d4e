"""Callbacks and drafts: the gate's own handler sees each draft being written, and the application's do not."""

import json
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langgraph.constants import TAG_NOSTREAM

from jevact_dsl import Policy
from jevact_dsl.integrations.langchain.private_api import AsksForTokens
from jevact_dsl.integrations.langchain.streaming import TextRelay
from jevact_dsl.providers.ungateable import refuse_ungateable

_INNER_FIELDS = {
    RunnableBindingBase: ("bound",),
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    DynamicRunnable: ("default",),
}


class DraftWatcher(BaseCallbackHandler):
    """Sees one draft being written, by whichever model a fallback or a later middleware chose."""

    raise_error = True
    run_inline = True

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._chunks: dict[Any, list[AIMessageChunk]] = {}

    def on_chat_model_start(self, *arguments: Any, **keywords: Any) -> None:
        refuse_ungateable(keywords.get("invocation_params") or {}, self._policy)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: Any, **keywords: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self._chunks.setdefault(run_id, []).append(chunk.message)

    def cut_off_arguments(self) -> dict[str | None, str]:
        """By call id. LangChain closes their brackets, and so makes a whole call of `{"amount": 4`."""
        calls = (call for chunks in self._chunks.values() for call in add_ai_message_chunks(*chunks).tool_call_chunks)
        texts = {call["id"]: call["args"] for call in calls}
        return {id: text for id, text in texts.items() if text and not _is_json(text)}


class RelayingWatcher(DraftWatcher, AsksForTokens):
    """Also gives the draft to a relay as it is written. `edit` is what will be done to the draft if it passes."""

    def __init__(self, policy: Policy, relay: TextRelay, edit: Callable[[AIMessage], AIMessage]) -> None:
        super().__init__(policy)
        self._relay, self._edit = relay, edit
        self._run_id = None

    def on_chat_model_start(self, *arguments: Any, **keywords: Any) -> None:
        super().on_chat_model_start(*arguments, **keywords)
        # Middleware puts this tag on its own model calls, and on a reply that it has yet to redact.
        if TAG_NOSTREAM not in (keywords.get("tags") or ()):
            self._run_id = keywords["run_id"]
            self._relay.next_draft()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: Any, **keywords: Any) -> None:
        super().on_llm_new_token(token, chunk=chunk, run_id=run_id, **keywords)
        if run_id == self._run_id and isinstance(getattr(chunk, "message", None), AIMessageChunk):
            self._relay.take(self._edit(chunk.message).content)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


def take_callbacks(model: Any) -> tuple[Any, list[Any]]:
    """A copy of the model with no handlers on it or on the models inside it, and those handlers."""
    taken: dict[int, Any] = {}

    def take(callbacks: Any) -> None:
        taken.update({id(handler): handler for handler in getattr(callbacks, "handlers", callbacks or ())})

    def without(model: Any) -> Any:
        if isinstance(model, list | tuple):
            return list(map(without, model))
        names = next((names for kind, names in _INNER_FIELDS.items() if isinstance(model, kind)), ())
        update = {name: without(getattr(model, name)) for name in names}
        if isinstance(model, RunnableBindingBase):
            update["config"] = dict(model.config)
            take(update["config"].pop("callbacks", None))
        elif isinstance(model, BaseChatModel) and model.callbacks:
            update["callbacks"] = None
            take(model.callbacks)
        return model.model_copy(update=update) if update else model

    return without(model), list(taken.values())
