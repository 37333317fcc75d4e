"""What the exchange needs to know of a model API: its requests, its replies and its streams."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jevact_dsl.conversation import read_request, tool_entries
from jevact_dsl.conversation.fields import list_field
from jevact_dsl.errors import InputError
from jevact_dsl.providers.failures import Failure, UpstreamError, unusable_reply
from jevact_dsl.providers.wire import JSON_TYPE, Event, Json, data_of_events, field, json_bytes, read_to_pass_on

BETWEEN_DRAFTS = "\n\n"
"""In a stream, it follows the text of a draft that was discarded."""

CONVERSATION_HEADER = "X-Jevact-Conversation"
"""Names a request's conversation to the gate. The model's provider is never sent it."""

_UP_TO_A_BLANK_LINE = re.compile(rb".*(\n\n|\r\r|\n\r\n)", re.DOTALL)
_WITH_TOOLS = ("additional_tools", "tool_search_output")


class Draft(ABC):
    """One reply of the agent's model, held back until the gate has judged it.

    What it gives the client is one object for a whole reply, and a list of events for a stream.
    """

    proposal: Any
    usage: Any
    events: Sequence[Json] = ()

    @abstractmethod
    def accepted(self, report: Json) -> Json | list[Json]:
        """The reply, with the calls exactly as they were judged. `report` is its `jevact` field."""

    @abstractmethod
    def refused(self, text: str, report: Json) -> Json | list[Json]:
        """A reply that says `text` and holds nothing that the model wrote."""


class Stream(ABC):
    """The one stream that a client gets for a request, however many attempts it takes.

    If text is streamed, `show` lets an attempt's events out as far as its latest text, and no further once a call has
    begun. So reasoning goes out only with the text that follows it, and is never left without what it led to.
    """

    def __init__(self, request: Json) -> None:
        self._request = request
        self.shown_text = ""
        """What the user has read in this step."""
        self._is_retry = False
        self._continues = False
        """Whether the client has text of an earlier attempt."""
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._unread = bytearray()
        self._waiting: list[Json] = []
        self._shown = 0
        self._is_holding = False

    def show(self, part: bytes) -> bytes:
        """What may go out unjudged, now that this part of the model's reply has come."""
        if self._is_holding:
            return b""
        ready: list[Json] = []
        for event in self._read(self._whole_events(part)):
            if not self._is_free_of_calls(event):
                self._is_holding = True
                break
            self._waiting.append(event)
            if self._text_in(event):
                ready += self._waiting
                self._waiting = []
        self._shown += len(ready)
        return self._write_with_text(ready)

    def discard(self, draft: Draft) -> bytes:
        """Ends an attempt that did not pass. The client gets only the rest of any text that it has begun to get."""
        held = draft.events[self._shown :] if self._shown else ()
        events = [event for event in held if self._is_of_shown_text(event)]
        if events:
            last_text = [event for event in (*draft.events[: self._shown], *events) if self._text_in(event)][-1]
            after = next((place + 1 for place, event in enumerate(events) if event is last_text), 0)
            events[after:] = self._with_break(last_text, events[after:])
        rest = self._write_with_text(events)
        self._is_retry, self._continues = True, bool(self.shown_text)
        self._begin_attempt()
        return rest

    def end(self, events: list[Json]) -> bytes:
        """Those of the last attempt's events that the client does not have yet."""
        return self._write(events[self._shown :])

    def _whole_events(self, part: bytes) -> bytes:
        # The line ends of a blank line may be split between two parts.
        searched = max(len(self._unread) - 2, 0)
        self._unread += part
        found = _UP_TO_A_BLANK_LINE.match(self._unread, searched)
        end = found.end() if found else 0
        whole, self._unread[:end] = bytes(self._unread[:end]), b""
        return whole

    def _with_break(self, last_text: Json, closing: list[Json]) -> list[Json]:
        """The events that close a discarded attempt's text, with `BETWEEN_DRAFTS` added to that text."""
        return closing

    def _write_with_text(self, events: list[Json]) -> bytes:
        self.shown_text += "".join(map(self._text_in, events))
        return self._write(events)

    @abstractmethod
    def error(self, failure: Failure) -> bytes:
        """An event that the API's clients raise, for a failure after the status has gone."""

    @abstractmethod
    def _read(self, data: bytes) -> Iterable[Json]: ...

    @abstractmethod
    def _write(self, events: list[Json]) -> bytes:
        """The events, as a valid continuation of those that the client has."""

    @abstractmethod
    def _is_free_of_calls(self, event: Json) -> bool:
        """False for anything that is not known to be harmless, and for the reply's end."""

    @abstractmethod
    def _text_in(self, event: Json) -> str: ...

    @abstractmethod
    def _is_of_shown_text(self, event: Json) -> bool: ...


@dataclass(frozen=True, slots=True)
class Api:
    """One API through which a model proposes tool calls."""

    path: str
    """Below `/v1`."""
    messages_key: str
    """The request's key for the conversation."""
    system_key: str | None
    """Its key for instructions that are apart from the conversation."""
    text_type: str
    """The type of a part of a user's message that holds text."""
    key_headers: Callable[[str], dict[str, str]]
    """The headers that carry an API key."""
    draft: Callable[[Json, bytes], Draft]
    """Reads the reply to a request."""
    stream: Callable[[Json], Stream]
    wants_json: Callable[[Json], bool]
    """Whether the client of a request will parse the reply's text."""
    error_body: Callable[[Failure], Json]

    def messages(self, request: Json) -> list[Any]:
        return read_request({self.messages_key: request.get(self.messages_key) or []}, "the request").messages

    def history(self, request: Json) -> list[Any]:
        """The conversation for the gate, with the instructions as its first message."""
        system = request.get(self.system_key) if self.system_key else None
        return [{"role": "system", "content": system}, *self.messages(request)] if system else self.messages(request)

    def error_bytes(self, failure: Failure) -> bytes:
        return failure.body if isinstance(failure, UpstreamError) else json_bytes(self.error_body(failure))


def offered_tools(request: Json) -> Any:
    """The request's tools. In the Responses API, items of the input can add more, or list some again."""
    listed, items = tool_entries(request) or request.get("functions") or [], request.get("input")
    if not (isinstance(listed, list) and isinstance(items, list)):
        return listed
    added = [tool for item in items if field(item, "type") in _WITH_TOOLS for tool in list_field(item, "tools")]
    if not added:
        return listed
    latest = {}
    for entry in (*listed, *added):
        is_namespace = field(entry, "type") == "namespace"
        for tool in list_field(entry, "tools") if is_namespace else [entry]:
            latest[str(field(entry, "name") or entry), str(field(tool, "name"))] = tool
    return list(latest.values())


def read_object(data: bytes) -> Event:
    """A whole reply, or one event of a stream. Some servers report a failure in one, under HTTP 200."""
    try:
        found, data = read_to_pass_on(data, "it")
    except InputError as error:
        raise unusable_reply(str(error)) from None
    if not isinstance(found, dict):
        raise unusable_reply("it is not a JSON object")
    if found.get("error"):
        kind = {"type": "error"} if found.get("type") == "error" else {}
        raise UpstreamError(502, [JSON_TYPE], json_bytes({**kind, "error": found["error"]}))
    event = Event(found)
    event.data = data
    return event


def read_named_events(body: bytes) -> Iterator[Json]:
    for event in map(read_object, data_of_events(body)):
        if not (isinstance(event.get("type"), str) and event["type"].isprintable()):
            raise unusable_reply("an event of its stream has no type")
        yield event
