"""`jevact serve`: the gating proxy and the HTTP API."""

import logging
import os
import signal
import sys
from contextlib import ExitStack
from importlib.util import find_spec

import click

from jevact_dsl.cli.gate_options import GateOptions, gate_options, now_option
from jevact_dsl.cli.output import warn
from jevact_dsl.errors import InputError
from jevact_dsl.server.settings import KEY_VARIABLE, UPSTREAM_KEY_VARIABLE, Settings

_EXTRAS = {"serve": ("fastapi", "fastapi_offline", "uvicorn", "aiohttp", "prometheus_client"), "ray": ("ray",)}


@click.command("serve")
@click.argument("policy")
@click.option("--upstream", metavar="URL", help="The base URL of the agent's model, such as https://api.openai.com/v1.")
@click.option("--host", default=Settings.host, show_default=True, help=f"Any but loopback needs {KEY_VARIABLE}.")
@click.option("--port", type=click.IntRange(0, 65535), default=8800, show_default=True, help="0 takes a free one.")
@gate_options
@now_option
@click.option("--audit", metavar="FILE", help="Append one JSON line for each decision.")
@click.option(
    "--audit-text", is_flag=True, help="Let those lines hold facts and messages, which quote the conversation."
)
@click.option("--shadow", is_flag=True, help="Relay every reply at once, and only log what would be blocked.")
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
def command(
    policy: str,
    upstream: str | None,
    host: str,
    port: int,
    options: GateOptions,
    now: str | None,
    audit: str | None,
    audit_text: bool,
    shadow: bool,
    reload: bool,
    max_requests: int,
    timeout: int,
) -> None:
    """Gate an agent by giving it this server as its base URL.

    Serves /v1/chat/completions in front of --upstream, and /v1/check, /v1/systemone, /healthz, /metrics and /docs.
    Clients must show JEVACT_API_KEY if it is set. Their own credentials go to the upstream, unless
    JEVACT_UPSTREAM_KEY is set.
    """
    key, upstream_key = (os.environ.get(name, "").strip() or None for name in (KEY_VARIABLE, UPSTREAM_KEY_VARIABLE))
    settings = Settings(upstream, host, key, upstream_key, now, max_requests, timeout)
    _require("serve")
    from jevact_dsl import load_policy
    from jevact_dsl.gate.inputs import read_now
    from jevact_dsl.server.app import create_app
    from jevact_dsl.server.listening import address_of, bind, http_server

    loaded = load_policy(policy, options.tools)
    read_now(now, loaded.zone)
    _log_to_stderr()
    with ExitStack() as stack:
        listener = stack.enter_context(bind(host, port))
        gate = stack.enter_context(options.gate(loaded, None, audit=audit, audit_text=audit_text, shadow=shadow))
        app = create_app(gate, settings, (lambda: load_policy(policy, options.tools)) if reload else None)
        # uvicorn raises the signal again once it has drained, which would skip closing the judge.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        listener.listen()
        mode = "in shadow" if shadow else f"with the arm {options.arm}" if options.arm else "enforced"
        warn(f"serving {loaded.name} ({mode}; engine {gate.judge.name}) at {address_of(listener)}/v1")
        http_server(app).run([listener])


def _require(extra: str) -> None:
    from jevact_dsl.judge import install_command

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
