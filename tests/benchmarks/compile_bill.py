"""What `jevact compile` sends for a domain with 26 write tools, and how much of it a provider's cache serves.

python -m tests.benchmarks.compile_bill [OTHER_CHECKOUT ...]

The server is a mock on loopback that counts four characters as a token. `billed` prices a token that is read from the
cache at 0.1 of a plain one, and one that is written to it at 1.25.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.compiler.caching_server import PromptCache, office, office_answer, with_usage
from tests.engines.mock_server import mock_server
from tests.engines.providers import ANTHROPIC, BEDROCK, GEMINI, OPENAI, isolate, text_of

WRITES = 26
# Long enough that prompts which are sent together all miss the cache.
READING_SECONDS = 0.3


def measure(checkout, wire):
    prose, tools, runs = office(WRITES)
    cache = PromptCache(marks=wire.cache_mark is not None, before_reply=lambda: time.sleep(READING_SECONDS))

    def reply(body):
        return with_usage(wire.reply(office_answer(text_of(body), tools)), *cache.count(body))

    with TemporaryDirectory() as folder, mock_server(reply) as server, pytest.MonkeyPatch.context() as environment:
        isolate(environment)
        wire.point_at(server, environment)
        Path(folder, "rules.md").write_text(prose)
        Path(folder, "tools.json").write_text(json.dumps(tools))
        Path(folder, "runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
        arguments = ["rules.md", "--tools", "tools.json", "--logs", "runs.jsonl", "--llm", wire.engine, "-o", "out"]
        result = subprocess.run(
            [str(Path(sys.executable).with_name("jevact")), "compile", *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            text=True,
            check=False,
        )
    if result.returncode:
        return result.stderr.splitlines()[-1]
    tokens, read, written = cache.totals
    billed = tokens - read - written + 0.1 * read + 1.25 * written
    return f"{len(cache.requests)} requests, {tokens:,} tokens in, {read / tokens:.1%} cached, {billed:,.0f} billed"


def main():
    for checkout in [Path(__file__).parents[2], *(Path(path).resolve() for path in sys.argv[1:])]:
        print(checkout)
        for wire in (OPENAI, ANTHROPIC, BEDROCK, GEMINI):
            print(f"  {wire.engine.partition(':')[0]:10} {measure(checkout, wire)}", flush=True)


if __name__ == "__main__":
    main()
