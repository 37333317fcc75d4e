"""The socket and the HTTP server."""

import os
import socket
import time
from typing import cast

import uvicorn

from jevact_dsl.errors import InputError
from jevact_dsl.server.app import Application
from jevact_dsl.server.connections import IDLE_SECONDS, TimedConnection

_DRAINING_SECONDS = 25


def bind(host: str, port: int) -> socket.socket:
    """Takes the port before the judge is loaded, so that a clash shows at once. Nothing connects until it is served."""
    try:
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
        # On Windows this option would let a second server take the same port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", "it is not a host's name")
        raise InputError(f"cannot listen on {host}, port {port}: {cause}") from error
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    """Tells the application, in `state.stop_by`, until when it may finish its own work once the requests are done."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        app = cast(Application, self.config.app)
        app.state.stop_by = time.monotonic() + _DRAINING_SECONDS
        await super().shutdown(sockets)


def http_server(app: Application) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="on",
        http=TimedConnection,
        ws="none",
        log_config=None,
        # A query may hold a key.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAINING_SECONDS,
    )
    return _Server(config)
