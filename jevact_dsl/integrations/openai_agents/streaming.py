"""The SDK's stream events, which are those of the Responses API whatever the model."""

from collections.abc import Sequence
from typing import Any

from agents import ModelBehaviorError
from openai import BaseModel
from openai.types.responses import ResponseStreamEvent

from jevact_dsl.providers.api import read_named_events
from jevact_dsl.providers.responses import ENDINGS, ResponsesDraft, ResponsesStream
from jevact_dsl.providers.wire import named_event_bytes

_REQUEST = {"stream": True}


class EventRelay:
    """Lets text out before the step is decided, through the same `ResponsesStream` as the proxy."""

    def __init__(self) -> None:
        self.stream = ResponsesStream(_REQUEST)
        self._first_id = None

    def take(self, event: Any) -> list[Any]:
        if event.type == "response.created":
            self._first_id = event.response.id
        return self._events_in(self.stream.show(_on_the_wire([event])))

    def discard_draft(self, events: Sequence[Any]) -> list[Any]:
        return self._events_in(self.stream.discard(ResponsesDraft(_REQUEST, _on_the_wire(events))))

    def rest(self, events: Sequence[Any]) -> list[Any]:
        """What has not gone out of the step's last events. The final response also has the earlier drafts' text."""
        rest = self._events_in(self.stream.end(list(map(_as_json, events))))
        written, ending = final_event(rest), final_event(events)
        # The SDK keeps notes of its own on the final event and its items, so those objects must go on.
        ending.response.output[:0] = written.response.output[: -len(ending.response.output) or None]
        ending.sequence_number = written.sequence_number
        return [ending if event is written else event for event in rest]

    def _events_in(self, data: bytes) -> list[Any]:
        events = list(map(as_event, read_named_events(data)))
        for event in events:
            if hasattr(event, "response") and self._first_id:
                # The stream makes up an id, so that a proxy's client cannot fetch the draft. A run has no such client.
                event.response.id = self._first_id
        return events


class _Parsed(BaseModel):
    event: ResponseStreamEvent


def as_event(fields: Any) -> Any:
    """Builds an event as the client does: of the class that its `type` names, and without validation."""
    return _Parsed.model_construct(event=fields).event


def final_event(events: Sequence[Any]) -> Any:
    endings = [event for event in events if event.type in ENDINGS]
    if len(endings) != 1:
        raise ModelBehaviorError(f"The model's stream had {len(endings)} final responses, so the gate withheld it.")
    return endings[0]


def _as_json(event: Any) -> Any:
    return event.to_dict(mode="json", warnings=False)


def _on_the_wire(events: Sequence[Any]) -> bytes:
    return b"".join(named_event_bytes(_as_json(event)) for event in events)
