"""One side of kev_speed.py, in a process of its own so that it can be another checkout's code.

It takes its settings as JSON in its argument. Then each line of input is a conversation up to a proposal, and each line
of output says what that turn cost.
"""

import json
import sys
import threading
import time
from pathlib import Path

import numpy as np

from jevact_dsl import Gate
from jevact_dsl.conversation import read_conversation
from jevact_dsl.judge.wrappers import Timeout
from jevact_engines import kev
from jevact_engines.kev.runtime import Pass

CACHE_BYTES = 1 << 30
SNAPSHOT_BYTES, TOKEN_BYTES = 19 << 20, 24 << 10


class Side:
    """A judge behind a gate. As in a server, the policy has been read before."""

    def __init__(
        self, folder, runtime, policy, now, threads, reads_ahead, engine_settings, ask_everything, counts_only
    ):
        self._now, self._reads_ahead, self._ask_everything = now, reads_ahead, ask_everything
        self._passes, self._is_upstream = [], runtime == "upstream"
        judge = load(Path(folder), runtime, threads, engine_settings)
        if not self._is_upstream:
            run = empty_pass if counts_only else judge.runtime.run
            judge.runtime.run = lambda past, rows: self._passes.append(length(rows)) or run(past, rows)
        self._gate = Gate(policy, Timeout(judge, 3600))
        self._begin_step([])

    def turn(self, messages):
        ahead, _ = self._measure(lambda: self._begin_step(messages[:-1]) if self._reads_ahead else None)
        conversation = read_conversation(messages)
        check, decision = self._measure(
            lambda: self._gate.check_conversation(conversation, now=self._now, ask_everything=self._ask_everything)
        )
        if decision.judge_error:
            raise SystemExit(decision.judge_error)
        if self._is_upstream:
            check["tokens"] = decision.usage["tokens_read"]
        found = {"kind": decision.check, "questions": decision.usage["questions"], "answers": decision.answers}
        return {"ahead": ahead, "check": check} | found

    def _begin_step(self, history):
        """Waits for the prefetch, as if the agent's model took at least that long."""
        self._gate.loop(history, now=self._now)
        for thread in threading.enumerate():
            if thread.name == "jevact-prefetch":
                thread.join()

    def _measure(self, work):
        self._passes.clear()
        started = time.process_time()
        result = work()
        return {"cpu": time.process_time() - started, "tokens": sum(self._passes), "passes": len(self._passes)}, result


def load(folder, runtime, threads, settings):
    if runtime == "upstream":
        from tests.engines.kev.upstream import UpstreamKev

        return UpstreamKev(folder / "checkpoint")
    if runtime == "torch":
        return kev.ENGINE.load(str(folder / "checkpoint"), device="cpu", cache_bytes=CACHE_BYTES, **settings)
    return kev.ONNX.load(str(folder / runtime), device="cpu", threads=threads, cache_bytes=CACHE_BYTES, **settings)


def length(rows):
    return sum(len(row.tokens) for row in rows)


def empty_pass(past, rows):
    """Computes nothing, and takes as much of the cache's budget as a pass of the 0.8B shape."""
    segment, recurrent = (
        {"": np.broadcast_to(np.uint8(0), size)} for size in (length(rows) * TOKEN_BYTES, SNAPSHOT_BYTES)
    )
    return Pass(np.zeros((sum(len(row.read) for row in rows), 64), np.float32), segment, recurrent)


if __name__ == "__main__":
    side = Side(**json.loads(sys.argv[1]))
    print(json.dumps(str(Path(kev.__file__).parent)), flush=True)
    for line in sys.stdin:
        print(json.dumps(side.turn(json.loads(line))), flush=True)
