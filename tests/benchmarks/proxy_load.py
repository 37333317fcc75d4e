"""200 conversations at once through `jevact serve --engine none`: their verdicts, and the server's memory.

    python tests/benchmarks/proxy_load.py

The first round sends the airline runs in $JEVACT_TEST_DATA/corpus one at a time. Each later round sends them all at
once, under a new system prompt so that the server has not seen them. Then come single conversations of growing size.
"""

import asyncio
import json
import sys
from http.client import HTTPConnection
from pathlib import Path

import aiohttp
import psutil

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.benchmarks.proxy_overhead import gate_in_front_of, recorded_runs, started, steps, timed
from tests.server.harness import CHAT

CONVERSATIONS = 200
ROUNDS = 10


async def outcomes(url, runs, salt, at_once):
    places = asyncio.Semaphore(at_once)

    async def converse(run):
        found = []
        async with places:
            for _, body, headers in steps([run], stream=run[0] % 2 == 1, salt=salt):
                async with session.post(url + CHAT, json=body, headers=headers) as response:
                    await response.read()
                found.append(response.headers["x-jevact-outcome"])
        return found

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return [outcome for found in await asyncio.gather(*map(converse, runs)) for outcome in found]


def rounds(gate, runs):
    server, alone = psutil.Process(gate.process.pid), None
    print(
        "| Round | At once | Steps | Revised | Differ from the first round | Steps a second of the server's CPU | MiB |"
    )
    for number in range(ROUNDS):
        at_once, before = CONVERSATIONS if number else 1, sum(server.cpu_times()[:2])
        found = asyncio.run(outcomes(gate.url, runs, str(number), at_once))
        alone = alone or found
        differ = sum(one != other for one, other in zip(alone, found, strict=True))
        rate = round(len(found) / (sum(server.cpu_times()[:2]) - before))
        print(
            "",
            number + 1,
            at_once,
            len(found),
            found.count("revised"),
            differ,
            rate,
            server.memory_info().rss >> 20,
            "",
            sep=" | ",
        )


def sizes(gate, runs):
    """The longest run's history, repeated, before one of its steps."""
    *_, (_, body, headers) = steps([max(runs, key=lambda run: len(json.dumps(run)))], stream=False)
    connection = HTTPConnection(gate.url.removeprefix("http://"))
    print("| Messages | MB | First request, ms | Next request, ms |")
    for times in (1, 10, 100):
        messages = [{"role": "system", "content": str(times)}, *body["messages"][1:] * times]
        sent = json.dumps({**body, "messages": messages}).encode()
        first, *later = (timed(connection, sent, headers) for _ in range(4))
        print("", len(messages), f"{len(sent) / 1e6:.1f}", round(first), round(min(later)), "", sep=" | ")


def main():
    runs = list(enumerate(recorded_runs()))
    with started("upstream") as upstream, gate_in_front_of(upstream) as gate:
        rounds(gate, runs[:CONVERSATIONS])
        sizes(gate, runs)


if __name__ == "__main__":
    main()
