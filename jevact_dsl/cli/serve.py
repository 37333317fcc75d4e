"""`jevact serve`: the gating proxy and the HTTP API."""

import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec

import click

from jevact_dsl.cli.audit_options import audit_options
from jevact_dsl.cli.gate_options import GateOptions, gate_options, now_option
from jevact_dsl.cli.output import warn
from jevact_dsl.cli.store_options import store_options
from jevact_dsl.errors import InputError
from jevact_dsl.judge import Judge, install_command
from jevact_dsl.server.settings import KEY_VARIABLE, KEY_VARIABLES, Settings
from jevact_dsl.store import Store

_EXTRAS = {"serve": ("fastapi", "fastapi_offline", "uvicorn", "aiohttp", "prometheus_client"), "ray": ("ray",)}


@click.command("serve")
@click.argument("policy")
@click.option("--upstream", metavar="URL", help="The base URL of the agent's model, such as https://api.openai.com/v1.")
@click.option("--host", default=Settings.host, show_default=True, help=f"Any but loopback needs {KEY_VARIABLE}.")
@click.option("--port", type=click.IntRange(0, 65535), default=8800, show_default=True, help="0 takes a free one.")
@gate_options
@now_option
@store_options
@click.option("--on-hold", metavar="URL", help="POST each new hold to this webhook, as JSON.")
@audit_options
@click.option("--shadow", is_flag=True, help="Relay every reply at once, and only log what would be blocked.")
@click.option("--stream-text", is_flag=True, help="Send a stream's text on as it arrives, and hold only its calls.")
@click.option("--reload/--no-reload", default=True, help="Follow changes to the policy that validate (the default).")
@click.option(
    "--max-requests",
    type=click.IntRange(1),
    default=Settings.max_requests,
    show_default=True,
    help="Requests under way at once; more get 429.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    default=Settings.upstream_seconds,
    show_default=True,
    help="Seconds for one attempt of the upstream.",
)
@click.option("--replicas", type=click.IntRange(1), help="Run the judge as this many Ray Serve replicas.")
@click.option(
    "--replica-cpus", type=click.FloatRange(0), help="For each replica. Default: an even share; 1 on RAY_ADDRESS."
)
@click.option("--replica-gpus", type=click.FloatRange(0), help="For each replica. Default: an even share, up to 1.")
def command(
    policy: str,
    upstream: str | None,
    host: str,
    port: int,
    options: GateOptions,
    now: str | None,
    store: Store | None,
    on_hold: str | None,
    audit: str | None,
    audit_text: bool,
    save_proposals: str | None,
    shadow: bool,
    stream_text: bool,
    reload: bool,
    max_requests: int,
    timeout: int,
    replicas: int | None,
    replica_cpus: float | None,
    replica_gpus: float | None,
) -> None:
    """Gate an agent by giving it this server as its base URL.

    Serves /v1/chat/completions, /v1/responses and /v1/messages in front of --upstream, and /v1/check, /v1/systemone,
    /healthz, /metrics and /docs. Clients must show JEVACT_API_KEY if it is set. Their own credentials go to the
    upstream, unless JEVACT_UPSTREAM_KEY is set. With --store and JEVACT_APPROVER_KEY, whoever shows that key decides
    holds at /v1/holds.
    """
    key, upstream_key, approver_key = (os.environ.get(name, "").strip() or None for name in KEY_VARIABLES)
    settings = Settings(
        upstream,
        host,
        key,
        upstream_key,
        now,
        max_requests,
        timeout,
        stream_text=stream_text,
        approver_key=approver_key,
    )
    if replicas is None and (replica_cpus, replica_gpus) != (None, None):
        raise InputError("--replica-cpus and --replica-gpus need --replicas")
    _require("serve")
    from jevact_dsl import load_policy
    from jevact_dsl.gate.audit import AuditFile
    from jevact_dsl.gate.proposal import read_now
    from jevact_dsl.server.app import create_app
    from jevact_dsl.server.gates import require_servable
    from jevact_dsl.server.listening import address_of, bind, http_server
    from jevact_dsl.server.webhook import HoldWebhook

    loaded = load_policy(policy, options.tools)
    read_now(now, loaded.zone)
    # Before the judge is loaded, which can take minutes.
    require_servable(loaded, settings, has_store=store is not None, shadow=shadow)
    _log_to_stderr()
    with ExitStack() as stack:
        listener = stack.enter_context(bind(host, port))
        audit_file = None if audit is None else AuditFile(audit)
        webhook = None if on_hold is None else stack.enter_context(closing(HoldWebhook(on_hold)))
        judge = None
        if replicas:
            name = f"jevact-{socket.gethostname()}-{listener.getsockname()[1]}"
            judge = stack.enter_context(_on_ray(options, replicas, name, replica_cpus, replica_gpus))
        gate = options.gate(
            loaded,
            None,
            judge=judge,
            audit=audit_file,
            audit_text=audit_text,
            save_proposals=save_proposals,
            shadow=shadow,
            store=store,
            on_hold=webhook,
        )
        stack.callback(gate.close)
        gate.judge.warm()
        if gate.reviewer is not gate.judge:
            gate.reviewer.warm()
        # By path, since a name whose folder has gone would find a bundled policy. A pipe can be read only once.
        again = partial(load_policy, loaded.path, loaded.tools if options.tools else None)
        app = create_app(gate, settings, again if reload and loaded.path.is_file() else None, audit_file)
        # uvicorn raises the signal again once it has drained, which would skip closing the judge.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        # The judge's libraries are many objects, which each full collection would stop every request to visit.
        gc.freeze()
        listener.listen()
        mode = "in shadow" if shadow else f"with the arm {options.arm}" if options.arm else "enforced"
        warn(f"serving {loaded.name} ({mode}; engine {gate.judge.name}) at {address_of(listener)}/v1")
        http_server(app).run([listener])


@contextmanager
def _on_ray(options: GateOptions, replicas: int, name: str, cpus: float | None, gpus: float | None) -> Iterator[Judge]:
    from jevact_dsl.gate.arms import Arm
    from jevact_dsl.judge.registry import configured_engine
    from jevact_dsl.server.cluster import ray_cluster

    engine = options.engine or configured_engine()
    if engine is None or engine == "none" or not Arm.read(options.arm).needs_a_judge:
        raise InputError("--replicas runs copies of a judge, so it needs an --engine, and an arm, that asks one")
    _require("ray")
    with ray_cluster():
        from jevact_dsl.server.replicas import replicated_judge

        with replicated_judge(engine, replicas, name, cpus, gpus) as judge:
            yield judge


def _require(extra: str) -> None:
    if missing := [module for module in _EXTRAS[extra] if find_spec(module) is None]:
        raise InputError(f"this needs {', '.join(missing)}: {install_command(extra)}")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"{record.levelname.lower()}: {record.getMessage().rstrip()}")


def _log_to_stderr() -> None:
    for name, level in (("jevact", logging.INFO), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Stderr()], False
        logger.setLevel(level)
