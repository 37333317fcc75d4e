"""What the exchange needs to know of a model API, and the readers that the APIs share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jevact_dsl.conversation import read_request
from jevact_dsl.errors import InputError
from jevact_dsl.providers.failures import UpstreamError, unusable_reply
from jevact_dsl.providers.wire import JSON_TYPE, Json, data_of_events, json_bytes, read_to_pass_on


class Draft(ABC):
    """One reply of the agent's model, held back until the gate has judged it."""

    proposal: Any
    usage: Any

    @abstractmethod
    def accepted(self, report: Json) -> bytes:
        """The reply's body, with the calls exactly as they were judged."""

    @abstractmethod
    def refused(self, text: str, report: Json) -> bytes:
        """A body that says `text` and holds nothing that the model wrote."""


@dataclass(frozen=True, slots=True)
class Api:
    """One API through which a model proposes tool calls."""

    messages_key: str
    """The request's key for the conversation."""
    system_key: str | None
    """Its key for instructions that are apart from the conversation."""
    draft: Callable[[Json, bytes], Draft]
    """Reads the reply to a request."""

    def messages(self, request: Json) -> list[Any]:
        return read_request({self.messages_key: request.get(self.messages_key) or []}, "the request").messages

    def history(self, request: Json) -> list[Any]:
        """The conversation for the gate, with the instructions as its first message."""
        system = request.get(self.system_key) if self.system_key else None
        return [{"role": "system", "content": system}, *self.messages(request)] if system else self.messages(request)


def offered_tools(request: Json) -> Any:
    return request.get("tools") or request.get("functions") or []


def read_object(data: bytes) -> Json:
    """A whole reply, or one event of a stream. Some servers report a failure in one, under HTTP 200."""
    return read_object_to_pass_on(data)[0]


def read_object_to_pass_on(data: bytes) -> tuple[Json, bytes]:
    """As `read_object`, with bytes in which the client will find what the gate found."""
    try:
        found, data = read_to_pass_on(data, "it")
    except InputError as error:
        raise unusable_reply(str(error)) from None
    if not isinstance(found, dict):
        raise unusable_reply("it is not a JSON object")
    if found.get("error"):
        raise UpstreamError(502, [JSON_TYPE], json_bytes({"error": found["error"]}))
    return found, data


def read_events(body: bytes) -> list[Json]:
    """Events that name their type."""
    events = [read_object(data) for data in data_of_events(body)]
    if not all(isinstance(event.get("type"), str) and event["type"].isprintable() for event in events):
        raise unusable_reply("an event of its stream has no type")
    return events
