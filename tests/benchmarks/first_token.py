"""How much later the first token comes through `jevact serve --stream-text` than through a bare pass-through.

    python tests/benchmarks/first_token.py

Each server is a process on loopback. The upstream sends its first token at once, which leaves the gate no time to read
the history unnoticed, and the rest 20 ms later. Each request goes through both proxies, in alternating order. The
conversations are airline runs in $JEVACT_TEST_DATA/corpus, sent step by step as live ones are, and none twice.
"""

import asyncio
import json
import socket
import statistics
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

from aiohttp import web

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.benchmarks.proxy_overhead import gate_in_front_of, recorded_runs, started, steps
from tests.server.apis import APIS, BY_PATH

FIRST_TOKEN = "Certainly"
REPLY = {"content": f"{FIRST_TOKEN}, I can help with that. Let me look at your reservation and its flights first."}
STEPS_FOR_EACH_API = 400


async def answer(request):
    await request.read()
    api = BY_PATH[request.path]
    events = [api.encoded([event]) for event in api.events(REPLY)]
    first = next(place for place, event in enumerate(events) if FIRST_TOKEN.encode() in event)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"".join(events[: first + 1]))
    await asyncio.sleep(0.02)
    await response.write(b"".join(events[first + 1 :]))
    return response


def serve_upstream(descriptor):
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{path:.*}", answer)
    web.run_app(app, sock=socket.socket(fileno=int(descriptor)), print=None, access_log=None)


def to_first_token(connection, path, body):
    start = time.perf_counter()
    connection.request("POST", path, body)
    response = connection.getresponse()
    assert response.status == 200, response.read()
    while FIRST_TOKEN.encode() not in (line := response.readline()):
        assert line, "the stream ended with no text"
    milliseconds = (time.perf_counter() - start) * 1000
    response.read()
    return milliseconds


def measure(api, runs, urls):
    """For each request, its time through each of the URLs."""
    connections = [HTTPConnection(url.removeprefix("http://")) for url in urls]
    rows = []
    for _, chat, _ in steps(runs, stream=True):
        body = json.dumps(api.request(chat["messages"]) | {"tools": chat["tools"], "stream": True}).encode()
        order = connections[::-1] if len(rows) % 2 else connections
        times = {connection: to_first_token(connection, api.path, body) for connection in order}
        rows.append([times[connection] for connection in connections])
        if len(rows) == STEPS_FOR_EACH_API:
            break
    return rows


def main():
    runs = list(enumerate(recorded_runs()))
    with (
        started("upstream", script=__file__) as upstream,
        started("bare", upstream) as bare,
        gate_in_front_of(upstream, "--stream-text") as gate,
    ):
        print("| Route | Requests | Pass-through, ms | Gate, ms | Later by, median | Later by, 95th percentile |")
        for share, api in enumerate(APIS):
            rows = measure(api, runs[share :: len(APIS)], [bare, gate.url])
            later = [gated - passed for passed, gated in rows]
            medians = [*map(statistics.median, zip(*rows, strict=True)), statistics.median(later)]
            figures = (f"{figure:.2f}" for figure in (*medians, statistics.quantiles(later, n=20)[-1]))
            print("", f"`{api.path}`", len(rows), *figures, "", sep=" | ")


if __name__ == "__main__":
    serve_upstream(sys.argv[2]) if sys.argv[1:] else main()
