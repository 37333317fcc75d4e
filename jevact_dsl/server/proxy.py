"""The proxy in front of the agent's model. It gates a request, relays it, or in shadow checks it afterwards."""

from starlette.responses import Response
from starlette.types import Scope

from jevact_dsl.server.backlog import Backlog
from jevact_dsl.server.failures import as_failure, log
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.offloading import BODY
from jevact_dsl.server.relay import Relayed
from jevact_dsl.server.requests import forwarded
from jevact_dsl.server.settings import Settings
from jevact_dsl.server.step import GatedStep
from jevact_dsl.server.upstream import Upstream


class Proxy:
    """Makes the response to each request that goes to the upstream."""

    def __init__(self, gates: Gates, upstream: Upstream, settings: Settings, metrics: Metrics) -> None:
        self._gates, self._upstream, self._settings, self._metrics = gates, upstream, settings, metrics
        self._shadow_checks = Backlog(settings.max_requests)

    async def close(self, seconds: float) -> None:
        """The checks that shadow still owes get `seconds` to finish."""
        if dropped := await self._shadow_checks.finish(seconds):
            log.warning("stopped with %d replies unchecked in shadow; they are not in the audit log", dropped)
        await self._upstream.close()

    def relay(self, scope: Scope) -> Response:
        return Relayed(self._upstream, forwarded(scope, scope[BODY]))

    def answer(self, scope: Scope) -> Response:
        if self._gates.current.shadow:
            request = forwarded(scope, scope[BODY])
            return Relayed(self._upstream, request, lambda reply: self._check_later(scope, reply))
        return self._step(scope)

    def _step(self, scope: Scope) -> GatedStep:
        return GatedStep(scope, self._gates, self._upstream, self._settings, self._metrics)

    def _check_later(self, scope: Scope, reply: bytes) -> None:
        """In shadow the client already has the reply, and a slow judge must not fill the server."""
        # The check has its own copy of the scope, so that the request does not wait for the check's thread.
        if not self._shadow_checks.offer(lambda: self._observe(dict(scope), reply), len(scope[BODY]) + len(reply)):
            self._metrics.count_step("unchecked")

    async def _observe(self, scope: Scope, reply: bytes) -> None:
        try:
            await self._step(scope).observe(reply)
        except Exception as error:
            failure = as_failure(error)
            self._metrics.count_step("unchecked")
            log.warning("a reply went unchecked in shadow: %s", failure.error["code"])
