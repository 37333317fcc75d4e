"""`/v1/chat/completions`: the I/O round the gate's decision loop."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import Response
from starlette.types import Scope

from jevact_dsl.errors import InputError
from jevact_dsl.gate.loop import Loop
from jevact_dsl.server.backlog import Backlog
from jevact_dsl.server.drafts import Draft
from jevact_dsl.server.failures import UpstreamError, as_failure, log, unusable_reply
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.keep_alive import abandon, kept_alive
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.offloading import BODY, is_large, offloaded
from jevact_dsl.server.relay import Relayed
from jevact_dsl.server.requests import forwarded, offered_tools, read_chat, read_context
from jevact_dsl.server.responses import response_with
from jevact_dsl.server.settings import Settings
from jevact_dsl.server.streams import chat_draft
from jevact_dsl.server.templates import TEMPLATE_REFUSALS, with_feedback_joined
from jevact_dsl.server.upstream import Outgoing, Upstream
from jevact_dsl.server.wire import Headers, Json, json_bytes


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
            step = self._step(scope, request, body, await self._begin(scope, body), first)
            if body.get("stream"):
                return await kept_alive(step, self._settings.keep_alive_seconds)
            return await step
        except BaseException:
            abandon(first)
            raise

    async def _read(self, scope: Scope) -> tuple[Json, Outgoing]:
        return await offloaded(scope, partial(read_chat, scope, self._gates.current.policy))

    async def _begin(self, scope: Scope, body: Json) -> Loop:
        gate = await self._gates.for_tools(offered_tools(body))
        begin = partial(gate.loop, body["messages"], now=self._settings.now, context=read_context(scope))
        return await offloaded(scope, begin)

    async def _step(
        self, scope: Scope, request: Outgoing, body: Json, loop: Loop, first: Awaitable[tuple[Headers, bytes]]
    ) -> Response:
        usages: list[Any] = []
        while not loop.done:
            headers, reply = await (self._retry(request, body, loop.messages) if usages else first)
            draft = await self._review(scope, loop, body, reply)
            usages.append(draft.usage)
        self._metrics.count_step(loop.outcome)
        report = _report(loop, usages)
        content = draft.accepted(report) if loop.refusal is None else draft.refused(loop.refusal, report)
        return response_with(content, 200, [*headers, (b"x-jevact-outcome", str(loop.outcome).encode())])

    async def _attempt(self, request: Outgoing) -> tuple[Headers, bytes]:
        async with self._upstream.open(request) as reply:
            return reply.headers, await reply.whole()

    async def _retry(self, first: Outgoing, body: Json, messages: list[Any]) -> tuple[Headers, bytes]:
        # Under the same key, an upstream would give the blocked draft again.
        headers = [(name, value) for name, value in first.headers if name != b"idempotency-key"]

        def request(messages: list[Any]) -> Outgoing:
            return replace(first, headers=headers, body=json_bytes({**body, "messages": messages}))

        try:
            return await self._attempt(request(messages))
        except UpstreamError as error:
            if error.status not in TEMPLATE_REFUSALS or (joined := with_feedback_joined(messages)) is None:
                raise
        return await self._attempt(request(joined))

    async def _review(self, scope: Scope, loop: Loop, body: Json, reply: bytes) -> Draft:
        draft = await offloaded(scope, partial(chat_draft, body, reply), reply)
        try:
            if is_large(scope, reply):
                await offloaded(scope, partial(loop.review, draft.proposal), reply)
            else:
                await loop.areview(draft.proposal)
        except InputError as error:
            raise unusable_reply(str(error)) from None
        self._metrics.count_decision(loop.decisions[-1], self._gates.current.policy)
        return draft

    def _check_later(self, scope: Scope, reply: bytes) -> None:
        """In shadow the client already has the reply, and a slow judge must not fill the server."""
        # The check has its own copy of the scope, so that the request does not wait for the check's thread.
        if not self._shadow_checks.offer(lambda: self._observe(dict(scope), reply), len(scope[BODY]) + len(reply)):
            self._metrics.count_step("unchecked")

    async def _observe(self, scope: Scope, reply: bytes) -> None:
        try:
            body, _ = await self._read(scope)
            loop = await self._begin(scope, body)
            await self._review(scope, loop, body, reply)
            self._metrics.count_step(loop.outcome)
        except Exception as error:
            failure = as_failure(error)
            self._metrics.count_step("unchecked")
            log.warning("a reply went unchecked in shadow: %s", failure.error["code"])


def _report(loop: Loop, usages: list[Any]) -> Json:
    """The reply's `jevact` field."""
    report = {
        "outcome": loop.outcome,
        "attempts": len(usages),
        "rules": list(dict.fromkeys(violation.rule for d in loop.decisions for violation in d.violations)),
        "earlier_usage": usages[:-1],
    }
    if loop.refusal is None:
        for key, unasked in (("unknown", False), ("unasked", True)):
            if rules := [entry.rule for entry in loop.decisions[-1].unknown if entry.unasked == unasked]:
                report[key] = list(dict.fromkeys(rules))
    return report
