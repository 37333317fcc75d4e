"""The callbacks that are set on a model itself, which would see its drafts."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

_INNER_FIELDS = {
    RunnableBindingBase: ("bound",),
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    DynamicRunnable: ("default",),
}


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
