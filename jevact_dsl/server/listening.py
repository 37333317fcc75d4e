"""The socket and the HTTP server."""

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from jevact_dsl.errors import InputError

# Longer than load balancers keep an idle connection, so that none is dropped under a request.
_IDLE_SECONDS = 75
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


def http_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="on",
        ws="none",
        log_config=None,
        # A query may hold a key.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAINING_SECONDS,
    )
    return uvicorn.Server(config)
