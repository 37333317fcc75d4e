"""Kev through the gate, against upstream's method, on random weights of the 0.8B shape and real airline conversations.

python -m tests.benchmarks.kev_speed FOLDER {torch,onnx,int8} [--conversations N] [--lock FILE]

`torch` and `onnx` measure that runtime against the baseline, for about 25 minutes on two cores. `int8` measures it
against fp32 on one write. FOLDER keeps the weights (5 GB) and the results, so a run goes on from the last whole
conversation, and `--conversations 0` only prints them. On a shared machine, `--lock` is held a few minutes at a time.
"""

import argparse
import copy
import fcntl
import json
import math
import os
import random
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from jevact_dsl import Gate
from jevact_dsl.conversation import read_conversation
from jevact_dsl.judge.wrappers import Timeout
from jevact_dsl.logs.runs import read_runs
from jevact_dsl.testing import ScriptedJudge
from jevact_engines import kev
from jevact_engines.kev.cache import PrefixCache
from jevact_engines.kev.export import export_checkpoint
from tests.benchmarks.kev_speed_report import gap, print_header, print_row, report
from tests.engines.kev import checkpoints
from tests.engines.kev.upstream import UpstreamKev

RUNS = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[3] / "shared")) / "corpus/airline/runs.jsonl.gz"
NOW = "2024-05-15T15:00"
WRITES = 12
# Byte-level BPE with 49,152 entries that, like Qwen's, gives each digit a token.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTS = {"onnx": "fp32", "int8": "int8"}
CACHE_BYTES = 1 << 30


def make_weights(folder):
    if not (folder / "checkpoint/tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
        checkpoints.write_full(folder / "checkpoint", *checkpoints.random_backbone(checkpoints.SHAPE_0_8B), tokenizer)
    for precision in EXPORTS.values():
        if not (folder / precision).exists():
            export_checkpoint(str(folder / "checkpoint"), folder / precision, precision, print)


def proposals(run):
    return [index for index, message in enumerate(run.messages) if message["role"] == "assistant"]


def ask_everything(gate, messages):
    decision = gate.check_conversation(read_conversation(messages), now=NOW, ask_everything=True)
    if decision.judge_error:
        raise SystemExit(decision.judge_error)
    return decision


def sample():
    """Whole conversations at random, from the middle half by length of those with a write, up to a dozen writes."""
    gate, found = Gate("airline", ScriptedJudge({})), []
    for run in read_runs([RUNS]):
        decisions = {index: ask_everything(gate, run.messages[: index + 1]) for index in proposals(run)}
        judged = {index: decision.check for index, decision in decisions.items() if decision.usage["questions"]}
        if "write" in judged.values():
            found.append((run, judged))
    found.sort(key=lambda pair: len(json.dumps(pair[0].messages)))
    ordinary, room = found[len(found) // 4 : -len(found) // 4], WRITES
    for run, judged in random.Random(0).sample(ordinary, len(ordinary)):
        if (writes := list(judged.values()).count("write")) <= room:
            room -= writes
            yield run, judged


def timed(work, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    decision = work(*arguments)
    seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return seconds | ({"usage": decision.usage, "answers": decision.answers} if decision is not None else {})


class Side:
    """One of our runtimes behind its own gate. As in a server, the policy has been read before."""

    def __init__(self, name, folder):
        engine, files = (kev.ENGINE, "checkpoint") if name == "torch" else (kev.ONNX, EXPORTS[name])
        self.judge = engine.load(str(folder / files), device="cpu", cache_bytes=CACHE_BYTES)
        self.gate = Gate("airline", Timeout(self.judge, 3600))
        self.begin_step([])

    def begin_step(self, history):
        """Waits for the prefetch, as if the agent's model took at least that long."""
        self.loop = self.gate.loop(history, now=NOW)
        for thread in threading.enumerate():
            if thread.name == "jevact-prefetch":
                thread.join()

    def warm(self, messages):
        # On a copy of the cache, so that the lazy check leaves nothing behind for the full one.
        spare = copy.copy(self.judge.cache)
        spare._snapshots, spare._holders = spare._snapshots.copy(), spare._holders.copy()
        with self._using(spare):
            lazy = timed(self.loop.review, messages[-1])
        return {"lazy": lazy, "warm": timed(ask_everything, self.gate, messages)}

    def without_prefetch(self, messages, is_first):
        """With nothing cached, and with only what the earlier checks of this conversation read."""
        with self._using(PrefixCache(CACHE_BYTES)) as cache:
            cold = timed(ask_everything, self.gate, messages)
        if is_first:
            self._unaided = cache
            return {"cold": cold, "unaided": cold}
        with self._using(self._unaided):
            return {"cold": cold, "unaided": timed(ask_everything, self.gate, messages)}

    @contextmanager
    def _using(self, cache):
        kept, self.judge.cache = self.judge.cache, cache
        yield cache
        self.judge.cache = kept


class Lock:
    def __init__(self, path):
        self._file, self._since = path.open("a"), -math.inf

    def hold(self, seconds=120):
        """Goes to the back of the queue first, if it has been held for longer than this."""
        if time.monotonic() - self._since > seconds:
            fcntl.flock(self._file, fcntl.LOCK_UN)
            time.sleep(0.2)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._since = time.monotonic()


def measure_conversation(side, baseline, lock, run, judged):
    """The baseline runs between our warm and cold checks, so that each ratio's two sides are next to each other."""
    prefetches, checks = [], []
    for index in proposals(run):
        lock.hold()
        prefetches.append(timed(side.begin_step, run.messages[:index]))
        if index in judged:
            messages = run.messages[: index + 1]
            lock.hold(100)
            times = side.warm(messages) | {"baseline": timed(ask_everything, baseline, messages)}
            lock.hold(180)
            times |= side.without_prefetch(messages, is_first=not checks)
            checks.append(times | {"write": judged[index] == "write"})
    return {"prefetches": prefetches, "checks": checks}


def against_baseline(folder, runtime, lock, count):
    files = {folder / f"{runtime}-{number}.json": chosen for number, chosen in enumerate(sample())}
    if waiting := [file for file in files if not file.exists()][:count]:
        lock.hold()
        side = Side(runtime, folder)
        baseline = Gate("airline", Timeout(UpstreamKev(folder / "checkpoint"), 3600))
        for file in waiting:
            file.write_text(json.dumps(measure_conversation(side, baseline, lock, *files[file])))
            print(f"measured {files[file][0].id}", flush=True)
    report([json.loads(file.read_text()) for file in files if file.exists()])


def int8_against_fp32(folder, lock):
    run, judged = next(sample())
    history, proposal = run.messages[: min(judged)], run.messages[min(judged)]
    lock.hold()
    sides = [Side(name, folder) for name in EXPORTS]
    print_header()
    print_row("reading the history", [[timed(side.begin_step, history) for side in sides]])
    checks = [timed(ask_everything, side.gate, [*history, proposal]) for side in sides]
    print_row("proposal to verdict, warm", [checks])
    print(f"answers within {gap(*(check['answers'] for check in checks)):.1e} of each other")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runtime", choices=["torch", *EXPORTS])
    parser.add_argument("--conversations", type=int, help="stop after measuring this many")
    parser.add_argument("--lock", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    lock = Lock(arguments.lock or arguments.folder / "lock")
    if not (arguments.folder / "int8").exists():
        lock.hold()
        make_weights(arguments.folder)
    if arguments.runtime == "int8":
        int8_against_fp32(arguments.folder, lock)
    else:
        against_baseline(arguments.folder, arguments.runtime, lock, arguments.conversations)


if __name__ == "__main__":
    main()
