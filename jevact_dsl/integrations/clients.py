"""What the wrappers for the `openai` and `anthropic` clients share: the exchange, in terms of HTTP responses."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Unpack

from jevact_dsl.errors import InputError
from jevact_dsl.gate import Gate
from jevact_dsl.integrations.binding import Binding, Options
from jevact_dsl.providers.api import Api, offered_tools
from jevact_dsl.providers.exchange import Answer, Exchange, Retry
from jevact_dsl.providers.failures import Failure, UpstreamError
from jevact_dsl.providers.ungateable import refuse_ungateable
from jevact_dsl.providers.wire import Json

_OF_THE_OLD_BODY = ("content-encoding", "content-length", "transfer-encoding")

Approved = Collection[str] | Callable[[Json], Collection[str] | None] | None
"""The ids of holds that a person has approved, or a function that gives them for a request's body."""


class ClientBinding:
    """A gate with the options of a wrapped client."""

    def __init__(self, gate: Gate, approved: Approved, **options: Unpack[Options]) -> None:
        if iscoroutinefunction(approved):
            raise InputError("`approved` is called without `await`, so it cannot be an async function")
        self._binding, self._approved = Binding(gate, **options), approved

    def request(self, api: Api, body: Json, conversation_id: str | None) -> "GatedRequest":
        """`conversation_id` is the request's own, from its header, which takes the place of the option."""
        binding = self._binding if conversation_id is None else replace(self._binding, conversation_id=conversation_id)
        approved = self._approved(body) if callable(self._approved) else self._approved
        return GatedRequest(api, binding, body, approved or ())


class GatedRequest:
    """One request of a client. `send` gives the HTTP response to a body, or to the client's own request for None.

    The client gets its response with the first bytes that may go out. Until then a failure is an HTTP error, which the
    client retries and then raises in its own terms. After that it is an event of the stream.
    """

    def __init__(self, api: Api, binding: Binding, request: Json, approved: Collection[str]) -> None:
        gate = binding.gate_for(partial(offered_tools, request))
        refuse_ungateable(request, gate.policy)
        loop = binding.loop(gate, api.history(request), request, approved=approved)
        self._exchange = Exchange(api, request, loop, stream_text=binding.stream_text)
        self._api, self._binding, self._request = api, binding, request
        self._began = time.monotonic()
        self._latest: Any = None
        """The response to the attempt under way."""

    def response(self, send: Callable[[Json | None], Any]) -> Any:
        parts = self._parts(send)
        try:
            first = next(parts)
        except Failure as failure:
            return self._failed(failure)
        if self._exchange.loop.done:
            return self._response_with(first + b"".join(parts))
        response = self._response_with(self._rest(first, parts))
        response.stream.close = lambda: self._latest.close()
        return response

    async def aresponse(self, send: Callable[[Json | None], Awaitable[Any]]) -> Any:
        parts = self._aparts(send)
        try:
            first = await anext(parts)
        except Failure as failure:
            return self._failed(failure)
        if self._exchange.loop.done:
            return self._response_with(first + b"".join([part async for part in parts]))
        response = self._response_with(self._arest(first, parts))
        response.stream.aclose = lambda: self._latest.aclose()
        return response

    def _parts(self, send: Callable[[Json | None], Any]) -> Iterator[bytes]:
        request = None
        while True:
            self._latest = response = send(request)
            received = []
            try:
                if response.is_success:
                    for part in response.iter_bytes():
                        received.append(part)
                        if shown := self._exchange.show(part):
                            yield shown
                    result = self._exchange.review(b"".join(received))
                else:
                    result = self._after_an_error(response.read())
            finally:
                response.close()
            if isinstance(result, Answer):
                yield self._answer(result)
                return
            request = result.request
            if result.shown:
                yield result.shown

    async def _aparts(self, send: Callable[[Json | None], Awaitable[Any]]) -> AsyncIterator[bytes]:
        request = None
        while True:
            self._latest = response = await send(request)
            received = []
            try:
                if response.is_success:
                    async for part in response.aiter_bytes():
                        received.append(part)
                        if shown := self._exchange.show(part):
                            yield shown
                    result = await self._exchange.areview(b"".join(received))
                else:
                    result = self._after_an_error(await response.aread())
            finally:
                await response.aclose()
            if isinstance(result, Answer):
                yield self._answer(result)
                return
            request = result.request
            if result.shown:
                yield result.shown

    def _rest(self, first: bytes, parts: Iterator[bytes]) -> Iterator[bytes]:
        yield first
        try:
            yield from parts
        except Failure as failure:
            yield self._exchange.stream.error(failure)

    async def _arest(self, first: bytes, parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield first
        try:
            async for part in parts:
                yield part
        except Failure as failure:
            yield self._exchange.stream.error(failure)

    def _after_an_error(self, body: bytes) -> Retry:
        if retry := self._exchange.after_an_error(self._latest.status_code):
            return retry
        raise UpstreamError(self._latest.status_code, [], body)

    def _answer(self, answer: Answer) -> bytes:
        self._binding.report(self._exchange.loop, self._exchange.usage, self._request)
        return answer.body

    def _failed(self, failure: Failure) -> Any:
        if not self._latest.is_success:
            return self._latest
        failed = self._response_with(self._api.error_bytes(failure), failure.status)
        failed.headers["content-type"] = "application/json"
        return failed

    def _response_with(self, content: bytes | Iterator[bytes] | AsyncIterator[bytes], status: int | None = None) -> Any:
        latest = self._latest
        headers = [(name, value) for name, value in latest.headers.raw if name.decode().lower() not in _OF_THE_OLD_BODY]
        # The OpenAI client takes the responses of both httpx and httpx2.
        response = type(latest)(status or latest.status_code, headers=headers, content=content, request=latest.request)
        response.elapsed = timedelta(seconds=time.monotonic() - self._began)
        return response


def ungated_route(path: str) -> InputError:
    return InputError(f"a gated client does not send POST {path}, whose tool calls it could not check")
