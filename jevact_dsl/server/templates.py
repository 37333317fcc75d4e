"""A retry for models whose chat template takes no user message after a tool's, or after another user message."""

from typing import Any

TEMPLATE_REFUSALS = (400, 422, 500)
"""The statuses with which servers report such a template's error."""


def with_feedback_joined(messages: list[Any]) -> list[Any] | None:
    """The messages with the last one, the feedback, made the end of the one before it."""
    match messages:
        case [*earlier, {"role": "user" | "tool", "content": str(text)} as last, {"content": feedback}]:
            return [*earlier, {**last, "content": f"{text}\n\n{feedback}"}]
        case [*earlier, {"role": "user" | "tool", "content": list(parts)} as last, {"content": feedback}]:
            return [*earlier, {**last, "content": [*parts, {"type": "text", "text": feedback}]}]
    return None
