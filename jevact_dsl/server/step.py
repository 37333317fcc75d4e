"""One gated request in the proxy: the I/O round its exchange."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVarTuple, assert_never
from urllib.parse import quote

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jevact_dsl.errors import InputError
from jevact_dsl.gate import Gate, Loop, Wait
from jevact_dsl.providers.api import offered_tools
from jevact_dsl.providers.exchange import Answer, Exchange, Retry
from jevact_dsl.providers.failures import UpstreamError, unusable_reply
from jevact_dsl.providers.wire import Headers, Json, json_bytes
from jevact_dsl.server.failures import as_failure, log_store_failure
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.offloading import is_large, offloaded
from jevact_dsl.server.output import Output
from jevact_dsl.server.requests import api_of, read_context, read_conversation_id, read_gated, read_traceparent
from jevact_dsl.server.settings import Settings
from jevact_dsl.server.upstream import Outgoing, Upstream

_Arguments = TypeVarTuple("_Arguments")


class GatedStep(Response):
    """Sends a request to the upstream until a reply passes the gate or the budget is spent."""

    def __init__(self, scope: Scope, gates: Gates, upstream: Upstream, settings: Settings, metrics: Metrics) -> None:
        super().__init__()
        self._scope, self._gates, self._upstream = scope, gates, upstream
        self._settings, self._metrics = settings, metrics
        self._exchange: asyncio.Future[Exchange] = asyncio.get_running_loop().create_future()
        """Set once the history is read."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, request = await self._read()
        output = Output(send)
        first = asyncio.create_task(self._attempt(request, output))
        tasks: list[asyncio.Task[Any]] = [first]
        try:
            # The history is read while the model writes. Sending takes aiohttp two turns of the event loop.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            gate = await self._gate_for(body)
            exchange = await self._begin(gate, body)
            self._exchange.set_result(exchange)
            if body.get("stream"):
                tasks.append(asyncio.create_task(output.keep_alive(self._settings.keep_alive_seconds)))
            # A large history would hold up the event loop, so its check does this work, in a thread.
            if not is_large(self._scope):
                await _read_ahead(gate, exchange.loop, first)
            ending = await self._ending(exchange, request, first, output)
        finally:
            for task in tasks:
                _abandon(task)
        await output.end(*ending)

    async def observe(self, reply: bytes) -> None:
        """Judges a reply that the client already has, as in shadow."""
        body, _ = await self._read()
        exchange = await self._begin(await self._gate_for(body), body)
        await self._review(exchange, reply)
        self._metrics.count_step(exchange.loop.outcome)

    async def _read(self) -> tuple[Json, Outgoing]:
        return await offloaded(self._scope, partial(read_gated, self._scope, self._gates.current.policy))

    async def _gate_for(self, body: Json) -> Gate:
        return await self._gates.for_tools(offered_tools(body))

    async def _begin(self, gate: Gate, body: Json) -> Exchange:
        api = api_of(self._scope)
        begin = partial(
            gate.loop,
            api.history(body),
            now=self._settings.now,
            context=read_context(self._scope),
            conversation_id=read_conversation_id(self._scope),
            traceparent=read_traceparent(self._scope),
        )
        return Exchange(api, body, await offloaded(self._scope, begin), stream_text=self._settings.stream_text)

    async def _ending(
        self, exchange: Exchange, request: Outgoing, attempt: Awaitable[tuple[Headers, bytes]], output: Output
    ) -> tuple[bytes, Headers]:
        """The rest of the response, and its headers if none have gone."""
        try:
            while True:
                result, headers = await self._judged(exchange, attempt)
                match result:
                    case Answer(body):
                        _after_sending(self._metrics.count_step, exchange.loop.outcome)
                        return body, [*headers, *_outcome_headers(exchange.loop)]
                    case Retry(retried, shown):
                        if shown:
                            await output.write(shown, headers)
                        kept = [(name, value) for name, value in request.headers if name != b"idempotency-key"]
                        attempt = self._attempt(replace(request, headers=kept, body=json_bytes(retried)), output)
                    case _:
                        assert_never(result)
        except Exception as error:
            if not output.has_begun:
                raise
            return exchange.stream.error(as_failure(error)), []

    async def _judged(
        self, exchange: Exchange, attempt: Awaitable[tuple[Headers, bytes]]
    ) -> tuple[Retry | Answer, Headers]:
        try:
            headers, reply = await attempt
        except UpstreamError as error:
            if retry := exchange.after_an_error(error.status):
                return retry, []
            raise
        return await self._review(exchange, reply), headers

    async def _attempt(self, request: Outgoing, output: Output) -> tuple[Headers, bytes]:
        with await self._upstream.open(request) as reply:
            if not self._settings.stream_text:
                return reply.headers, await reply.whole()
            exchange, parts = await self._exchange, []
            while part := await reply.next_part():
                parts.append(part)
                if shown := exchange.show(part):
                    await output.write(shown, reply.headers)
            return reply.headers, b"".join(parts)

    async def _review(self, exchange: Exchange, reply: bytes) -> Retry | Answer:
        try:
            if is_large(self._scope, reply):
                result = await offloaded(self._scope, partial(exchange.review, reply), reply)
            else:
                result = await exchange.areview(reply)
        except InputError as error:
            raise unusable_reply(str(error)) from None
        decision = exchange.loop.decisions[-1]
        log_store_failure(decision)
        _after_sending(self._metrics.count_decision, decision, self._gates.current.policy)
        return result


async def _read_ahead(gate: Gate, loop: Loop, reply: asyncio.Task[Any]) -> None:
    """Until the model's reply has come, does the part of a check that needs only the history."""
    for _ in gate.policy.outcomes.read_ahead(loop.earlier):
        await asyncio.sleep(0)
        if reply.done():
            return


def _outcome_headers(loop: Loop) -> Headers:
    headers = [(b"x-jevact-outcome", str(loop.outcome).encode())]
    if isinstance(loop.move, Wait):
        headers.append((b"x-jevact-holds", ", ".join(hold.id for hold in loop.move.holds).encode()))
        headers.append((b"x-jevact-hold-rules", ", ".join(quote(hold.rule) for hold in loop.move.holds).encode()))
    return headers


def _after_sending(work: Callable[[*_Arguments], None], *arguments: *_Arguments) -> None:
    """The reply goes out in this turn of the event loop, and the work is done before another request is read."""
    asyncio.get_running_loop().call_soon(work, *arguments)


def _abandon(task: asyncio.Task[Any]) -> None:
    """Cancels it. If it has failed already, asyncio does not log that."""
    task.cancel()
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
