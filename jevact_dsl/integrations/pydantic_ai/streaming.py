"""Joins the drafts of a step into one stream of parts, in which text goes out before the step is decided."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic_ai import messages as ai

from jevact_dsl.providers.api import BETWEEN_DRAFTS


class PartRelay:
    """Passes on each draft's text, and never a call until `rest` is given the final response."""

    def __init__(self) -> None:
        self.shown_text = ""
        self._count = 0
        self._places: dict[int, int] = {}
        """For each of the draft's parts that has gone out, its index in the stream."""
        self._held: dict[int, ai.ModelResponsePart] = {}

    def take(self, event: ai.ModelResponseStreamEvent) -> Iterator[ai.ModelResponseStreamEvent]:
        match event:
            case ai.PartStartEvent(part=ai.TextPart() as text):
                # Providers want their parts back in order, so thinking goes out with the text that it leads to.
                held, self._held = self._held, {}
                for index, part in (*held.items(), (event.index, text)):
                    if index not in self._places:
                        self._places[index] = self._next_place()
                    yield ai.PartStartEvent(index=self._places[index], part=part)
                self.shown_text += text.content
            case ai.PartStartEvent() | ai.PartEndEvent():
                if event.index not in self._places and not isinstance(event.part, ai.ToolCallPart):
                    self._held[event.index] = event.part
            case ai.PartDeltaEvent() if event.index in self._places:
                if isinstance(event.delta, ai.TextPartDelta):
                    self.shown_text += event.delta.content_delta
                yield replace(event, index=self._places[event.index])

    def discard_draft(self) -> Iterator[ai.ModelResponseStreamEvent]:
        if self._places:
            self.shown_text += BETWEEN_DRAFTS
            yield ai.PartDeltaEvent(index=self._count - 1, delta=ai.TextPartDelta(BETWEEN_DRAFTS))
        self._places, self._held = {}, {}

    def rest(self, response: ai.ModelResponse) -> Iterator[ai.ModelResponseStreamEvent]:
        """The response's calls, and its other parts after those that have gone out."""
        gone = len(self._places)
        for part in response.parts:
            if gone and not isinstance(part, ai.ToolCallPart):
                gone -= 1
            else:
                yield ai.PartStartEvent(index=self._next_place(), part=part)

    def _next_place(self) -> int:
        self._count += 1
        return self._count - 1
