"""The message formats that jevact reads and writes.

A new format is one file here, which defines a `Format`, and its line in `FORMATS`.
"""

from typing import Any

from jevact_dsl.conversation.fields import Fields, require_object
from jevact_dsl.conversation.formats import anthropic, chat, responses
from jevact_dsl.conversation.formats.base import Format, NotUnderstood, Piece
from jevact_dsl.conversation.model import FEEDBACK_HEADER
from jevact_dsl.errors import InputError

FORMATS = (
    anthropic.FORMAT,
    responses.FORMAT,
    chat.FORMAT,
)
"""A message has the first format that recognises it. The last one takes any."""


def format_of(message: Fields) -> Format:
    for known in FORMATS:
        if known.recognises(message):
            break
    return known


def message_pieces(message: Any) -> list[Piece]:
    """What one entry of a history says, whatever its format."""
    if isinstance(message, list | tuple):
        # `history.append(step.message)` leaves the items of a Responses proposal in a list of their own.
        return [piece for item in message for piece in _object_pieces(item)]
    return _object_pieces(message)


def _object_pieces(value: Any) -> list[Piece]:
    message = require_object(value, "a message")
    try:
        return format_of(message).read(message)
    except NotUnderstood as error:
        names = ", ".join(sorted(known.name for known in FORMATS))
        raise InputError(f"{error}; jevact reads these formats: {names}") from None


def feedback_message(text: str) -> dict[str, Any]:
    """A message to put last in a retry. Its role is `user` because that is the one that every API takes there."""
    content = text if text.startswith(FEEDBACK_HEADER) else f"{FEEDBACK_HEADER}\n{text}"
    return {"role": "user", "content": content}


def reply_like(proposal: Any, text: str) -> Any:
    """An assistant message with only `text`, in the format and of the type of `proposal`."""
    if isinstance(proposal, list | tuple):
        reply = reply_like(proposal[-1] if proposal else {}, text)
        return [reply] if isinstance(proposal, list) else (reply,)
    return format_of(require_object(proposal, "a proposal")).reply(proposal, text)
