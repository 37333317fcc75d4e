"""What `jevact serve --engine none` adds to a request, against a bare pass-through on the same stack.

    python tests/benchmarks/proxy_overhead.py

Each server is a process on loopback. The upstream answers at once, or after 5 ms. Each request goes to the upstream,
the bare proxy and the gate in turn, and what a proxy adds is the median difference. The conversations are the airline
runs in $JEVACT_TEST_DATA/corpus, sent step by step as live ones are, and none twice.
"""

import asyncio
import gzip
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager
from http.client import HTTPConnection
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from tests.server import scripted_upstream as replies
from tests.server.harness import CHAT, as_command

CORPUS = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[3] / "shared")) / "corpus" / "airline"
NOW = "2024-05-15T15:00"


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


def upstream_app():
    from aiohttp import web

    runs, made = recorded_runs(), {}

    async def answer(request):
        step = request.headers["x-step"]
        number, index, stream = map(int, step.split())
        if FEEDBACK_HEADER.encode() in await request.read():
            return replies.respond({"role": "assistant", "content": "Let me check."}, {"stream": stream})
        await asyncio.sleep(int(request.headers["x-think-ms"]) / 1000)
        if step not in made:
            made.clear()
            made[step] = replies.respond(runs[number][index], {"stream": stream})
        return web.Response(body=made[step].body, content_type=made[step].content_type)

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post(CHAT, answer)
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


def timed(connection, body, headers):
    start = time.perf_counter()
    connection.request("POST", CHAT, body, headers)
    response = connection.getresponse()
    response.read()
    assert response.status == 200
    return (time.perf_counter() - start) * 1000


def measure(urls):
    """By kind of step, each request's size and its time at each URL."""
    library, runs, times = Gate("airline", "none"), list(enumerate(recorded_runs())), defaultdict(list)
    connections = [HTTPConnection(url.removeprefix("http://")) for url in urls]
    for share, (think_ms, stream) in enumerate(product((0, 5), (False, True))):
        for proposal, body, headers in steps(runs[share::4], stream, think_ms):
            decision = library.check([*body["messages"], proposal], now=NOW)
            # A blocked step calls the model twice, which is the gate's purpose and not its overhead.
            if decision.allowed:
                sent = json.dumps(body).encode()
                timed(connections[0], sent, headers)  # The upstream prepares its reply.
                row = len(sent), *(timed(connection, sent, headers) for connection in connections)
                times[think_ms, "streamed" if stream else "whole", "all"].append(row)
                if decision.check == "write":
                    times[think_ms, "either", "writes"].append(row)
    return times


def main():
    with started("upstream") as upstream, started("bare", upstream) as bare, gate_in_front_of(upstream) as gate:
        times = measure([upstream, bare, gate.url])
    print("| Model, ms | Reply | Steps | Number | Median kB | Bare adds, ms | Gate adds, ms | Ratio |")
    for kind, rows in times.items():
        size = statistics.median(row[0] for row in rows) / 1000
        bare, gate = (statistics.median(row[column] - row[1] for row in rows) for column in (2, 3))
        print(
            "",
            *kind,
            f"{len(rows):,}",
            f"{size:.0f}",
            f"{bare:.2f}",
            f"{gate:.2f}",
            f"{gate / bare:.2f}",
            "",
            sep=" | ",
        )


if __name__ == "__main__":
    serve_as(*sys.argv[1:]) if sys.argv[1:] else main()
