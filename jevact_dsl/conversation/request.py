"""A conversation file or request body: the messages, with the time and context to judge them in."""

from typing import Any, NamedTuple

from jevact_dsl.conversation.fields import Fields, fields_of, kind_of, require_list
from jevact_dsl.errors import InputError


class Request(NamedTuple):
    """The messages to check, with the time and the context that came with them."""

    messages: list[Any]
    now: Any = None
    """As the file gave it."""
    context: Any = None


def read_request(data: Any, origin: str = "the conversation") -> Request:
    """From a list of messages, or an object with `messages` or `input`. Indexes into the list are kept."""
    if isinstance(data, list | tuple):
        return Request(list(data))
    body = fields_of(data)
    if body is None:
        raise InputError(f"{origin} must be a list of messages or an object with `messages`, not {kind_of(data)}")
    return Request(_messages(body, origin), body.get("now"), body.get("context"))


def _messages(body: Fields, origin: str) -> list[Any]:
    given = [key for key in ("messages", "input") if body.get(key) is not None]
    if len(given) != 1:
        raise InputError(f"{origin} has both `messages` and `input`" if given else f"{origin} has no `messages`")
    [key] = given
    if key == "input" and isinstance(body[key], str):
        messages = [{"role": "user", "content": body[key]}]
    else:
        messages = list(require_list(body[key], f"`{key}` in {origin}"))
    # A logged Responses exchange has the proposal apart from the input. Without it the wrong message would be judged.
    if key == "input" and body.get("output"):
        messages += require_list(body["output"], f"`output` in {origin}")
    return messages
