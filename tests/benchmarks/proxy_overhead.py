"""What `jevact serve --engine none` adds to a request, against a bare pass-through and against LiteLLM's proxy.

    python tests/benchmarks/proxy_overhead.py [--litellm COMMAND] [--features] [--think-ms 10] [--stream] [--runs 30]

Each server is a process on loopback. Each request goes to the upstream and through every proxy, in a shuffled order,
and what a proxy adds is the median difference. The conversations are the airline runs in $JEVACT_TEST_DATA/corpus that
hold a write, sent step by step as live ones are, and none twice. A first sight is a write whose earlier steps the gate
was never sent. COMMAND is the `litellm` of an environment that has `litellm[proxy]`; it runs with no guardrail.
"""

import argparse
import asyncio
import gzip
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from tests.server.apis import APIS, BY_PATH, COMPLETIONS, MESSAGES, RESPONSES
from tests.server.harness import CHAT, as_command, eventually

CORPUS = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[3] / "shared")) / "corpus" / "airline"
NOW = "2024-05-15T15:00"
# LiteLLM translates nothing when a model's provider speaks the request's own API.
MODELS = {COMPLETIONS: "openai/gpt-4o", RESPONSES: "openai/gpt-4o", MESSAGES: "anthropic/claude-sonnet-4-5"}
KEY = "sk-benchmark"
# Each of these is otherwise fetched from the internet.
LITELLM_LOOK_UPS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
# What a proxy does after its reply, such as logging, must not slow the next one down.
SETTLING_SECONDS = 0.005


def recorded_runs():
    with gzip.open(CORPUS / "runs.jsonl.gz") as lines:
        return [json.loads(line)["messages"] for line in lines]


def steps(runs, stream, think_ms=0, salt=""):
    """Each step's proposal, request body and header, which tells the upstream what to answer."""
    system = {"role": "system", "content": (CORPUS / "policy.md").read_text() + salt}
    tools = json.loads((CORPUS / "tools.json").read_bytes())
    for number, messages in runs:
        for index, message in enumerate(messages):
            if index and message["role"] == "assistant":
                body = {"model": "m", "messages": [system, *messages[:index]], "tools": tools, "stream": stream}
                yield message, body, {"x-step": f"{number} {index} {stream:d}", "x-think-ms": str(think_ms)}


def in_the_form_of(api, body):
    system, *messages = body["messages"]
    functions = [tool["function"] for tool in body["tools"]]
    if api is RESPONSES:
        tools = [{"type": "function", **function} for function in functions]
        body = api.request(messages) | {"instructions": system["content"], "tools": tools, "stream": body["stream"]}
    elif api is MESSAGES:
        tools = [
            {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
            for each in functions
        ]
        body = api.request(messages) | {"system": system["content"], "tools": tools, "stream": body["stream"]}
    return json.dumps(body | {"model": MODELS[api]}).encode()


def upstream_app():
    from aiohttp import web

    runs, made = recorded_runs(), {}

    async def answer(request):
        """LiteLLM passes no header on, so a request with none gets the reply to the last one that had."""
        api, body = BY_PATH[request.path], await request.read()
        if (step := request.headers.get("x-step")) and (api, step) != made.get("step"):
            number, index, stream = map(int, step.split())
            reply = api.respond(runs[number][index], stream)
            made.update(step=(api, step), reply=reply, stream=stream, think_ms=int(request.headers["x-think-ms"]))
        if FEEDBACK_HEADER.encode() in body:
            return api.respond({"content": "Let me check."}, made["stream"])
        reply = made["reply"]
        await asyncio.sleep(made["think_ms"] / 1000)
        return web.Response(body=reply.body, content_type=reply.content_type)

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{path:.*}", answer)
    return app


def bare_app(upstream):
    """Forwards bytes and headers. It parses nothing, and holds nothing back."""
    import aiohttp
    from fastapi import FastAPI, Request, Response
    from fastapi.responses import StreamingResponse

    @asynccontextmanager
    async def lifespan(app):
        async with aiohttp.ClientSession() as app.state.session:
            yield

    app = FastAPI(lifespan=lifespan)

    async def relayed(reply):
        async with reply:
            async for part in reply.content.iter_any():
                yield part

    @app.post("/v1/{route:path}")
    async def forward(request: Request):
        headers = {name: value for name, value in request.headers.items() if name not in ("host", "content-length")}
        reply = await app.state.session.post(
            upstream + request.scope["path"], data=await request.body(), headers=headers
        )
        if reply.content_type == "text/event-stream":
            return StreamingResponse(relayed(reply), reply.status, media_type=reply.content_type)
        return Response(await reply.read(), reply.status, media_type=reply.content_type)

    return app


@contextmanager
def started(role, *arguments, script=__file__):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        command = [sys.executable, script, role, str(listener.fileno()), *arguments]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()


def serve_as(role, descriptor, *arguments):
    listener = socket.socket(fileno=int(descriptor))
    if role == "upstream":
        from aiohttp import web

        web.run_app(upstream_app(), sock=listener, print=None, access_log=None)
    else:
        from jevact_dsl.server.listening import http_server

        http_server(bare_app(*arguments)).run([listener])


def gate_in_front_of(upstream, *options):
    return as_command("airline", "--engine", "none", "--now", NOW, "--upstream", upstream, *options)


@contextmanager
def litellm_in_front_of(upstream, command, folder):
    bases = {"openai": f"{upstream}/v1", "anthropic": upstream}
    models = [
        {"model_name": name, "litellm_params": {"model": name, "api_base": bases[name.split("/")[0]], "api_key": KEY}}
        for name in set(MODELS.values())
    ]
    config, log = folder / "litellm.yaml", folder / "litellm.log"
    config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": KEY}}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    arguments = [command, "--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    local = {f"LITELLM_LOCAL_{what}": "True" for what in LITELLM_LOOK_UPS}
    settings = {**local, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "HOME": str(folder)}
    with log.open("w") as output, subprocess.Popen(arguments, env=settings, stdout=output, stderr=output) as process:

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(port))) == 0

        try:
            eventually(listens, 180)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def timed(connection, body, headers, path=CHAT):
    start = time.perf_counter()
    connection.request("POST", path, body, {"content-type": "application/json", "x-api-key": KEY, **headers})
    response = connection.getresponse()
    reply = response.read()
    milliseconds = (time.perf_counter() - start) * 1000
    assert response.status == 200, reply
    return milliseconds


@dataclass
class Way:
    """One way to the upstream, and the time that each step took on it."""

    url: str
    names_conversations: bool = False
    sees_only_writes: bool = False
    writes: list = field(default_factory=list)
    others: list = field(default_factory=list)

    def __post_init__(self):
        self.connection = HTTPConnection(self.url.removeprefix("http://"))

    def send(self, api, body, headers, is_write):
        if self.sees_only_writes:
            if not is_write:
                return
            system, *messages = body["messages"]
            body = body | {"messages": [system | {"content": system["content"] + headers["x-step"]}, *messages]}
        if self.names_conversations:
            headers = headers | {"x-jevact-conversation": f"{api} {headers['x-step'].split()[0]}"}
        sent = in_the_form_of(api, body)
        time.sleep(SETTLING_SECONDS)
        (self.writes if is_write else self.others).append(timed(self.connection, sent, headers, api.path))


def allowed_steps(options):
    """A blocked step calls the model twice, which is the gate's purpose and not its overhead."""
    library, conversations = Gate("airline", "none"), []
    for run in enumerate(recorded_runs()):
        allowed = []
        for proposal, body, headers in steps([run], options.stream, options.think_ms):
            decision = library.check([*body["messages"], proposal], now=NOW)
            if decision.allowed:
                allowed.append((body, headers, decision.check == "write"))
        if any(is_write for *_, is_write in allowed):
            conversations.append(allowed)
    return [step for allowed in conversations[: options.runs] for step in allowed]


def gates(upstream, folder, features, stack):
    """Each is new, so that it has seen nothing of the conversations on another route."""

    def gate(*options, **way):
        return Way(stack.enter_context(gate_in_front_of(upstream, *options)).url, **way)

    if not features:
        return {"The gate": gate(), "The gate, at first sight": gate(sees_only_writes=True)}
    return {
        "The gate": gate(),
        "With `--audit`": gate("--audit", folder / "audit.jsonl"),
        "With `--store`": gate("--store", folder / "unnamed.db"),
        "With `--store`, named": gate("--store", folder / "named.db", names_conversations=True),
    }


def measure(api, allowed, direct, ways):
    order, shuffler = [direct, *ways], random.Random(0)
    for body, headers, is_write in allowed:
        timed(direct.connection, b"", headers, api.path)  # The upstream prepares its reply.
        shuffler.shuffle(order)
        for way in order:
            way.send(api, body, headers, is_write)


def added(times, direct):
    return statistics.median(through - plain for through, plain in zip(times, direct, strict=True))


def report(api, direct, ways):
    for name, way in ways.items():
        write = added(way.writes, direct.writes)
        other = f"{added(way.others, direct.others):.2f}" if way.others else ""
        ratio = f"{added(ways['LiteLLM'].writes, direct.writes) / write:.1f}" if "LiteLLM" in ways else ""
        print("", f"`{api.path}`", name, f"{write:.2f}", ratio, other, "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--litellm", help="the path of LiteLLM's command")
    parser.add_argument("--features", action="store_true", help="time a store and an audit log, on the chat route")
    parser.add_argument("--think-ms", type=int, default=10, help="how long the upstream takes")
    parser.add_argument("--stream", action="store_true")
    parser.add_argument("--runs", type=int, default=30, help="how many conversations to send")
    options = parser.parse_args()
    allowed = allowed_steps(options)
    writes = sum(is_write for *_, is_write in allowed)
    print(f"{writes} writes and {len(allowed) - writes} other steps on each route")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream = stack.enter_context(started("upstream"))
        peers = {"Pass-through": stack.enter_context(started("bare", upstream))}
        if options.litellm:
            peers["LiteLLM"] = stack.enter_context(litellm_in_front_of(upstream, options.litellm, folder))
        print("| Route | Through | Added to a write, ms | LiteLLM's is this many times that | To other steps, ms |")
        for api in [COMPLETIONS] if options.features else APIS:
            with ExitStack() as for_the_route:
                ways = {name: Way(url) for name, url in peers.items()}
                ways |= gates(upstream, folder, options.features, for_the_route)
                direct = Way(upstream)
                measure(api, allowed, direct, ways.values())
            report(api, direct, ways)


if __name__ == "__main__":
    serve_as(*sys.argv[1:]) if sys.argv[1:2] in (["upstream"], ["bare"]) else main()
