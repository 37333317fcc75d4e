"""`/v1/chat/completions`: the I/O round the gate's decision loop."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

from starlette.responses import Response
from starlette.types import Scope

from jevact_dsl.errors import InputError
from jevact_dsl.providers.api import offered_tools
from jevact_dsl.providers.chat import CHAT
from jevact_dsl.providers.exchange import Answer, Exchange, Retry
from jevact_dsl.providers.failures import UpstreamError, unusable_reply
from jevact_dsl.providers.wire import Headers, Json, json_bytes
from jevact_dsl.server.backlog import Backlog
from jevact_dsl.server.failures import as_failure, log
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.keep_alive import abandon, kept_alive
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.offloading import BODY, is_large, offloaded
from jevact_dsl.server.relay import Relayed
from jevact_dsl.server.requests import forwarded, read_chat, read_context
from jevact_dsl.server.responses import response_with
from jevact_dsl.server.settings import Settings
from jevact_dsl.server.upstream import Outgoing, Upstream


class Proxy:
    """Sends a request to the upstream until a reply passes the gate or the budget is spent."""

    def __init__(self, gates: Gates, upstream: Upstream, settings: Settings, metrics: Metrics) -> None:
        self._gates, self._upstream, self._settings, self._metrics = gates, upstream, settings, metrics
        self._shadow_checks = Backlog(settings.max_requests)

    async def close(self, seconds: float) -> None:
        """The checks that shadow still owes get `seconds` to finish."""
        if dropped := await self._shadow_checks.finish(seconds):
            log.warning("stopped with %d replies unchecked in shadow; they are not in the audit log", dropped)
        await self._upstream.close()

    def relay(self, scope: Scope) -> Response:
        return Relayed(self._upstream, forwarded(scope))

    async def answer(self, scope: Scope) -> Response:
        if self._gates.current.shadow:
            return Relayed(self._upstream, forwarded(scope), lambda reply: self._check_later(scope, reply))
        body, request = await self._read(scope)
        first = asyncio.create_task(self._attempt(request))
        try:
            # The history is read while the model writes. Sending takes aiohttp two turns of the event loop.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            step = self._step(scope, request, await self._begin(scope, body), first)
            if body.get("stream"):
                return await kept_alive(step, self._settings.keep_alive_seconds)
            return await step
        except BaseException:
            abandon(first)
            raise

    async def _read(self, scope: Scope) -> tuple[Json, Outgoing]:
        return await offloaded(scope, partial(read_chat, scope, self._gates.current.policy))

    async def _begin(self, scope: Scope, body: Json) -> Exchange:
        gate = await self._gates.for_tools(offered_tools(body))
        begin = partial(gate.loop, CHAT.history(body), now=self._settings.now, context=read_context(scope))
        return Exchange(CHAT, body, await offloaded(scope, begin))

    async def _step(
        self, scope: Scope, request: Outgoing, exchange: Exchange, attempt: Awaitable[tuple[Headers, bytes]]
    ) -> Response:
        while True:
            result: Retry | Answer | None
            try:
                headers, reply = await attempt
            except UpstreamError as error:
                if (result := exchange.after_an_error(error.status)) is None:
                    raise
            else:
                result = await self._review(scope, exchange, reply)
            if isinstance(result, Answer):
                outcome = str(exchange.loop.outcome)
                self._metrics.count_step(outcome)
                return response_with(result.body, 200, [*headers, (b"x-jevact-outcome", outcome.encode())])
            kept = [(name, value) for name, value in request.headers if name != b"idempotency-key"]
            attempt = self._attempt(replace(request, headers=kept, body=json_bytes(result.request)))

    async def _attempt(self, request: Outgoing) -> tuple[Headers, bytes]:
        async with self._upstream.open(request) as reply:
            return reply.headers, await reply.whole()

    async def _review(self, scope: Scope, exchange: Exchange, reply: bytes) -> Retry | Answer:
        try:
            if is_large(scope, reply):
                result = await offloaded(scope, partial(exchange.review, reply), reply)
            else:
                result = await exchange.areview(reply)
        except InputError as error:
            raise unusable_reply(str(error)) from None
        self._metrics.count_decision(exchange.loop.decisions[-1], self._gates.current.policy)
        return result

    def _check_later(self, scope: Scope, reply: bytes) -> None:
        """In shadow the client already has the reply, and a slow judge must not fill the server."""
        # The check has its own copy of the scope, so that the request does not wait for the check's thread.
        if not self._shadow_checks.offer(lambda: self._observe(dict(scope), reply), len(scope[BODY]) + len(reply)):
            self._metrics.count_step("unchecked")

    async def _observe(self, scope: Scope, reply: bytes) -> None:
        try:
            body, _ = await self._read(scope)
            exchange = await self._begin(scope, body)
            await self._review(scope, exchange, reply)
            self._metrics.count_step(exchange.loop.outcome)
        except Exception as error:
            failure = as_failure(error)
            self._metrics.count_step("unchecked")
            log.warning("a reply went unchecked in shadow: %s", failure.error["code"])
