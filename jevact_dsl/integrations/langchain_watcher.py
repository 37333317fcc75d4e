"""The one callback that sees a draft being written, by whichever model a fallback or a later middleware chose."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langsmith import tracing_context

from jevact_dsl import Policy
from jevact_dsl.server.ungateable import refuse_ungateable


class Watcher(BaseCallbackHandler):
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


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


@contextmanager
def watched_alone(policy: Policy) -> Iterator[Watcher]:
    """Hides every other handler that LangChain would give a model call: the run's, the process's and LangSmith's."""
    watcher = Watcher(policy)
    hidden: dict[Any, Any] = {variable: None for variable, *_ in _configure_hooks}
    hidden |= {tracing_v2_callback_var: None, var_child_runnable_config: {**ensure_config(), "callbacks": [watcher]}}
    tokens = [variable.set(value) for variable, value in hidden.items()]
    try:
        with tracing_context(enabled=False, parent=False):
            yield watcher
    finally:
        for token in tokens:
            token.var.reset(token)
