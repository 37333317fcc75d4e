"""What a reply must keep of the model's reasoning, and lose, for the provider to accept the turn after it.

Recent Claude models refuse a thinking block once the messages before it have changed, as they have when a retry's
feedback is gone, but they accept a turn that has none. DeepSeek and Kimi refuse a turn that has none.
"""

from typing import Any

from jevact_dsl.providers.wire import field

PLACEHOLDER = " "
"""The reasoning of a refusal. DeepSeek does not take empty text."""

_NEED_REASONING_BACK = ("deepseek", "kimi")


def needs_reasoning_back(model: Any) -> bool:
    return any(family in str(model).lower() for family in _NEED_REASONING_BACK)


def binds_thinking(setting: Any, model: Any = None) -> bool:
    """Whether a retry's signed thinking must be dropped. `setting` is the request's `thinking`.

    Models that take a manual budget do not check the messages before a block, and need it beside a tool call.
    """
    return field(setting, "type") != "enabled" and not needs_reasoning_back(model)


def is_claudes(reasoning: Any, model: Any) -> bool:
    """For reasoning that a gateway gives in one of OpenAI's APIs. That of other models is not bound, and is needed."""
    return str(field(reasoning, "format")).startswith("anthropic") or "claude" in str(model).lower()
