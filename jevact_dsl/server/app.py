"""The ASGI application, put together."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp, Receive, Scope, Send

from jevact_dsl import Gate, Policy
from jevact_dsl.gate.audit import AuditFile
from jevact_dsl.server.admission import Admission
from jevact_dsl.server.descriptions import add_components
from jevact_dsl.server.gates import Gates
from jevact_dsl.server.holds import HoldRoutes
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.proxy import Proxy
from jevact_dsl.server.requests import GATED_ROUTES
from jevact_dsl.server.routes import Routes
from jevact_dsl.server.settings import Settings
from jevact_dsl.server.store_health import StoreHealth
from jevact_dsl.server.upstream import Upstream


class Application:
    """An agent's every step takes a gated route, which needs none of FastAPI's middleware, routing or parameters."""

    def __init__(self, gated: ASGIApp, others: FastAPI) -> None:
        self._gated, self._others = gated, others
        self.state = others.state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_gated = scope.get("method") == "POST" and scope["path"] in GATED_ROUTES
        await (self._gated if is_gated else self._others)(scope, receive, send)


def create_app(
    gate: Gate, settings: Settings, reload: Callable[[], Policy] | None = None, audit: AuditFile | None = None
) -> Application:
    """The application for a gate, which the caller closes.

    `reload` reads the policy again, and is called when its files change. `audit` is the gate's log, for `/healthz`.
    """
    gates, metrics = Gates(gate, settings), Metrics()
    metrics.stale.set_function(lambda: gates.problem is not None)
    store_health = StoreHealth(gate.store) if gate.store else None
    routes = Routes(gates, settings, metrics, audit, store_health)
    metrics.audit_failing.set_function(routes.audit_is_failing)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # Checks wait for the store in these threads. With asyncio's few, a locked store would hold up every request,
        # since the upstream's address is looked up in them too. Shadow's checks may be as many again.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * settings.max_requests + 1))
        if store_health:
            # A mistyped location shows in the log now, and not at the first write.
            await store_health.pending_holds()
        async with AsyncExitStack() as stack:
            if settings.upstream:
                routes.proxy = proxy = Proxy(gates, Upstream(settings.upstream, settings), settings, metrics)
                stack.push_async_callback(lambda: proxy.close(app.state.stop_by - time.monotonic()))
            if reload:
                stack.callback(asyncio.create_task(gates.follow(reload, settings.reload_seconds)).cancel)
            yield

    app = FastAPIOffline(
        title="jevact",
        summary="Checks an LLM agent's writes and hand-offs against a policy before they run.",
        version=version("jevact"),
        lifespan=lifespan,
        redoc_url=None,
        # Swagger UI would otherwise be free to show the document to its makers' validator.
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.stop_by = 0
    HoldRoutes(gate.store, settings).add_to(app)
    routes.add_to(app)
    admission = Admission(settings, metrics)
    app.add_middleware(admission.around)
    add_components(app.openapi())
    return Application(admission.around(routes.gated), app)
