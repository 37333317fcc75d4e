"""The message formats that jevact reads and writes.

A new format is one file here, which defines a `Format`, and its line in `FORMATS`.
"""

from collections.abc import Sequence
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, require_object
from jevact_dsl.conversation.formats import anthropic, bedrock, chat, gemini, langchain, pydantic_ai, responses
from jevact_dsl.conversation.formats.base import TURN_KEY, Format, NotUnderstood, Piece, SavedTurn
from jevact_dsl.conversation.model import FEEDBACK_HEADER
from jevact_dsl.errors import InputError

FORMATS = (
    bedrock.FORMAT,
    anthropic.FORMAT,
    pydantic_ai.FORMAT,
    gemini.FORMAT,
    langchain.FORMAT,
    responses.FORMAT,
    chat.FORMAT,
)
"""A message has the first format that recognises it. The last one takes any."""


def format_of(message: Fields) -> Format:
    if chat.is_plain(message):
        return chat.FORMAT  # The usual message, which need not be shown to every format.
    for known in FORMATS:
        if known.recognises(message):
            break
    return known


def is_message(value: Any) -> bool:
    """Whether some JSON in a log is one message, rather than a run or a tool's definition."""
    if not isinstance(value, dict):
        return False
    if "role" in value or "call_id" in value or TURN_KEY in value:
        return True
    return "messages" not in value and format_of(value) not in (chat.FORMAT, responses.FORMAT)


def message_pieces(message: Any) -> list[Piece]:
    """What one entry of a history says, whatever its format."""
    if isinstance(message, (list, tuple)):
        # `history.append(step.message)` leaves the items of a Responses proposal in a list of their own.
        return [piece for item in message for piece in _object_pieces(item)]
    return _object_pieces(message)


def _object_pieces(value: Any) -> list[Piece]:
    message = require_object(value, "a message")
    if len(message) == 1 and TURN_KEY in message:
        return [SavedTurn(message[TURN_KEY])]
    try:
        return format_of(message).read(message)
    except NotUnderstood as error:
        names = ", ".join(sorted(known.name for known in FORMATS))
        raise InputError(f"{error}; jevact reads these formats: {names}") from None


def feedback_message(text: str) -> dict[str, Any]:
    """Feedback for OpenAI's and Anthropic's APIs. Its role is `user`, which every API takes at the end."""
    content = text if text.startswith(FEEDBACK_HEADER) else f"{FEEDBACK_HEADER}\n{text}"
    return {"role": "user", "content": content}


def with_feedback(history: Sequence[Any], text: str) -> list[Any]:
    """A copy of the history for a retry, which ends with the gate's feedback in the history's own format."""
    message = feedback_message(text)
    last = fields_of(history[-1]) if history else None
    if last is None:
        return [*history, message]
    return [*history[:-1], *format_of(last).add_feedback(history[-1], message["content"])]


def reply_like(proposal: Any, text: str) -> Any:
    """An assistant message with only `text`, in the format and of the type of `proposal`."""
    if isinstance(proposal, (list, tuple)):
        reply = reply_like(proposal[-1] if proposal else {}, text)
        return [reply] if isinstance(proposal, list) else (reply,)
    return format_of(require_object(proposal, "a proposal")).reply(proposal, text)
