"""The private parts of LangChain that the adapter needs. Check each when the extra's bounds move."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langsmith import tracing_context


@contextmanager
def only_handler(handler: BaseCallbackHandler) -> Iterator[None]:
    """Hides every other handler from the model calls made inside: the run's, the process's and LangSmith's.

    A call's own config can add handlers but not remove them. LangChain takes them from these context variables.
    """
    hidden: dict[Any, Any] = {variable: None for variable, *_ in _configure_hooks}
    hidden |= {tracing_v2_callback_var: None, var_child_runnable_config: {**ensure_config(), "callbacks": [handler]}}
    tokens = [variable.set(value) for variable, value in hidden.items()]
    try:
        with tracing_context(enabled=False, parent=False):
            yield
    finally:
        for token in tokens:
            token.var.reset(token)
