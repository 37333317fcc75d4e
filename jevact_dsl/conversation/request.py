"""A conversation file or request body: the messages, with the time and context to judge them in."""

from typing import Any, NamedTuple

from jevact_dsl.conversation.fields import Fields, fields_of, kind_of, require_list
from jevact_dsl.conversation.formats import FORMATS
from jevact_dsl.errors import InputError


class CheckInput(NamedTuple):
    """The messages to check, with the time and the context that came with them."""

    messages: list[Any]
    now: Any = None
    """As the file gave it."""
    context: Any = None


def read_request(data: Any, origin: str = "the conversation") -> CheckInput:
    """From a list of messages, or any format's request body. Indexes into the list are kept."""
    if isinstance(data, (list, tuple)):
        return CheckInput(list(data))
    body = fields_of(data)
    if body is None:
        raise InputError(f"{origin} must be a list of messages or an object with `messages`, not {kind_of(data)}")
    return CheckInput(_messages(body, origin), body.get("now"), body.get("context"))


def _messages(body: Fields, origin: str) -> list[Any]:
    try:
        for known in FORMATS:
            if (messages := known.request(body)) is not None:
                return messages
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    if body.get("messages") is None:
        raise InputError(f"{origin} has no `messages`")
    return list(require_list(body["messages"], f"`messages` in {origin}"))
