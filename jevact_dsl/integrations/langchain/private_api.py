"""The private parts of LangChain that the adapter needs. Check each when the extra's bounds move."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langsmith import tracing_context


class AsksForTokens(BaseCallbackHandler):
    """A model that can stream does so, even in `invoke`, for a handler with these two methods.

    The public `stream=True` would be sent on to the provider by a model, such as a fallback, that must not stream.
    """

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    def tap_output_aiter(self, run_id: Any, output: Any) -> Any:
        return output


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
