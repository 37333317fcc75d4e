"""The private parts of Pydantic AI that the adapter needs. Check each when the extra's bounds move."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import CompletedStreamedResponse, StreamedResponse


class RelayedResponse(CompletedStreamedResponse):
    """A stream whose parts come from `events`, and whose other fields come from `response`.

    Every stream must define `_get_event_iterator` and feed `_parts_manager`, as each provider's does.
    """

    events: AsyncGenerator[ModelResponseStreamEvent]
    source: StreamedResponse | None = None
    """The provider's stream that is being read."""

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async with aclosing(self.events):
            async for event in self.events:
                self._parts_manager.apply_event(event)
                yield event
        self.state = self.response.state

    def get(self) -> ModelResponse:
        so_far = StreamedResponse.get(self)
        return replace(super().get(), parts=so_far.parts, state=so_far.state)

    async def close_stream(self) -> None:
        if self.source is not None:
            await self.source.cancel()


def is_plain_output_tool(run: RunContext[Any], name: str) -> bool:
    """Whether an output tool runs no function. The public hooks tell that only after the call has been delivered."""
    known = (run.tool_manager.tools if run.tool_manager else None) or {}
    processors = getattr(getattr(known.get(name), "toolset", None), "processors", {})
    return getattr(processors.get(name), "_function_schema", True) is None
