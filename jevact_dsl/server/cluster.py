"""A Ray cluster: the one at RAY_ADDRESS, or a local one that stays on loopback and contacts nothing."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Any

from jevact_dsl.errors import EngineError
from jevact_dsl.server.settings import KEY_VARIABLES

_LOCAL = {
    # Despite its name, this keeps Ray on 127.0.0.1 on Linux too, and from finding its address by a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Whoever can use Ray's ports can run code as this user.
    "RAY_AUTH_MODE": "token",
}
# Only prompts pass through it. Ray would reserve 30% of the memory.
_OBJECT_STORE_BYTES = 512 << 20


def joins_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


@contextmanager
def ray_cluster() -> Iterator[None]:
    """Enter it before anything imports Ray, which reads its settings then."""
    # Ray's processes inherit the environment, and a store's URL may hold a password.
    for variable in (*KEY_VARIABLES, "JEVACT_STORE"):
        os.environ.pop(variable, None)
    if not joins_cluster():
        os.environ.update(_LOCAL, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    logging.getLogger("ray.serve").disabled = True
    try:
        # Ray prints its warnings as if they were results.
        with redirect_stdout(sys.stderr):
            if joins_cluster():
                _join()
            else:
                _start()
            yield
    finally:
        ray.shutdown()


def _join() -> None:
    import ray

    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise EngineError(f"cannot join the Ray cluster at RAY_ADDRESS: {error}") from error


def _start() -> None:
    import ray
    from ray import serve

    _require_loopback_mode()
    with _without_api_server():
        ray.init(
            address="local",
            include_dashboard=False,
            # Having found a TPU, Ray would ask the cloud's metadata address about it.
            resources={"TPU": 0},
            object_store_memory=_OBJECT_STORE_BYTES,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    serve.start(proxy_location="Disabled")


# Private parts of Ray. Every use of them is below, and Ray has no public setting for any of the three. Each reads the
# name that it replaces first, so a Ray without that name fails here instead of running unconfined.


def _require_loopback_mode() -> None:
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise EngineError("Ray was imported too early to be kept on loopback; start a cluster and set RAY_ADDRESS")


@contextmanager
def _without_api_server() -> Iterator[None]:
    """Even with the dashboard and usage reports off, Ray's API server asks the cloud's metadata address where it runs.

    Serve does not need that process.
    """
    from ray._private.node import Node

    start_api_server = Node.start_api_server
    Node.start_api_server = lambda self, **_: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        Node.start_api_server = start_api_server  # type: ignore[method-assign]


def keep_replica_on_loopback() -> None:
    """Call this in a replica's constructor. Serve opens a port after it, and would do so on every interface."""
    replica: Any = import_module("ray.serve._private.replica")
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
