"""Kev through the gate, on random weights of the 0.8B shape and real conversations, with the sides taking turns.

python -m tests.benchmarks.kev_speed FOLDER SIDE SIDE... [--against CHECKOUT] [--layers N] [--conversations N]

  check         torch, through `check`
  step          torch, through `step`, which reads ahead
  always        the same, with `read_ahead: always`
  onnx, int8    ONNX Runtime in fp32 or int8, through `step`
  upstream      upstream's method, on transformers' forward pass, whose passes are not counted
  other         the code and policy of the checkout that --against names, on torch through `step`
  other-policy  this code with that checkout's policy

Each side is compared with the first. FOLDER keeps the weights (up to 5 GB). `--layers 0` runs no model: it counts
tokens and passes, and draws its conversations from the whole corpus, those with no write included.
"""

import argparse
import fcntl
import json
import math
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from jevact_dsl import Gate
from jevact_dsl.logs.runs import read_runs
from jevact_dsl.testing import ScriptedJudge
from jevact_engines.kev.export import export_checkpoint
from tests.benchmarks.kev_speed_report import report
from tests.engines.kev import checkpoints

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("JEVACT_TEST_DATA", ROOT.parent / "shared")) / "corpus"
NOW = {"airline": "2024-05-15T15:00", "retail": "2024-05-15T15:00", "telecom": "2025-02-25T12:08"}
# Byte-level BPE with 49,152 entries that, like Qwen's, gives each digit a token.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTS = {"onnx": "fp32", "int8": "int8"}
SIDES = ("check", "step", "always", *EXPORTS, "upstream", "other", "other-policy")


def make_weights(folder, layers, sides):
    if not (folder / "checkpoint/tokenizer.json").exists():
        shape = checkpoints.SHAPE_0_8B | {"num_hidden_layers": layers} if layers else checkpoints.TINY
        tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
        checkpoints.write_full(folder / "checkpoint", *checkpoints.random_backbone(shape), tokenizer)
    for side, precision in EXPORTS.items():
        if side in sides and not (folder / side).exists():
            export_checkpoint(str(folder / "checkpoint"), folder / side, precision, print)


def proposals(run):
    """The conversation as it stood at each of the agent's messages."""
    return [run.messages[: index + 1] for index, message in enumerate(run.messages) if message["role"] == "assistant"]


def sample(runs, domain, count):
    """At random, from the middle half by length of the conversations in which a write is put to the judge."""
    gate = Gate(domain, ScriptedJudge({}))

    def has_a_judged_write(run):
        decisions = (gate.check(messages, now=NOW[domain]) for messages in proposals(run))
        return any(decision.check == "write" and decision.usage["questions"] for decision in decisions)

    found = sorted(filter(has_a_judged_write, runs), key=lambda run: len(json.dumps(run.messages)))
    ordinary = found[len(found) // 4 : -len(found) // 4]
    return random.Random(0).sample(ordinary, len(ordinary))[:count]


@contextmanager
def started(side, folder, arguments):
    """A function that has this side take a turn."""
    code = arguments.against if side == "other" else ROOT
    policies = (arguments.against if side.startswith("other") else ROOT) / "policies"
    settings = {
        "folder": str(folder),
        "runtime": side if side in (*EXPORTS, "upstream") else "torch",
        "policy": str(policies / arguments.domain),
        "now": NOW[arguments.domain],
        "threads": arguments.threads,
        "reads_ahead": side not in ("check", "upstream"),
        "engine_settings": {"read_ahead": "always"} if side == "always" else {},
        "ask_everything": arguments.ask_everything,
        "counts_only": not arguments.layers,
    }
    command = [sys.executable, "-P", Path(__file__).with_name("kev_speed_side.py"), json.dumps(settings)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (code, code / "engines"))),
        "OMP_NUM_THREADS": str(arguments.threads),
    }
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True) as worker:

        def receive():
            return json.loads(worker.stdout.readline() or sys.exit(f"the side {side} failed"))

        def take_turn(messages):
            print(json.dumps(messages), file=worker.stdin, flush=True)
            return receive()

        print(f"{side}: {receive()}, {settings['policy']}", flush=True)
        yield take_turn


class Lock:
    def __init__(self, path):
        self._file, self._since = path.open("a"), -math.inf

    def hold(self):
        """Goes to the back of the queue first, if it has been held for long."""
        if time.monotonic() - self._since > 90:
            fcntl.flock(self._file, fcntl.LOCK_UN)
            time.sleep(0.2)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._since = time.monotonic()


def measure(run, sides, lock):
    """For each turn, what it cost each side."""
    turns = []
    for messages in proposals(run):
        turns.append({})
        for side, take_turn in sides.items():
            lock.hold()
            turns[-1][side] = take_turn(messages)
    return turns


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sides", nargs="+", choices=SIDES, metavar="SIDE")
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="another checkout of jevact")
    parser.add_argument("--domain", choices=NOW, default="airline")
    parser.add_argument("--layers", type=int, default=24, help="a multiple of 4; fewer make a quicker run")
    parser.add_argument("--conversations", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--ask-everything", action="store_true", help="even where code has already decided")
    parser.add_argument("--lock", type=Path, help="on a shared machine, a file to lock a few minutes at a time")
    arguments = parser.parse_args()
    if not arguments.against and any(side.startswith("other") for side in arguments.sides):
        parser.error("the sides other and other-policy need --against")
    return arguments


def main():
    arguments = parse_arguments()
    folder = arguments.folder / f"{arguments.layers}-layers"
    folder.mkdir(parents=True, exist_ok=True)
    runs = list(read_runs([CORPUS / arguments.domain / "runs.jsonl.gz"]))
    if arguments.layers:
        runs = sample(runs, arguments.domain, arguments.conversations)
    else:
        runs = random.Random(0).sample(runs, min(len(runs), arguments.conversations))
    lock = Lock(arguments.lock or folder / "lock")
    lock.hold()
    make_weights(folder, arguments.layers, arguments.sides)
    with ExitStack() as stack:
        sides = {}
        for side in arguments.sides:
            lock.hold()
            sides[side] = stack.enter_context(started(side, folder, arguments))
        conversations = {run.id: measure(run, sides, lock) for run in runs}
    (folder / f"{arguments.domain}-{'-'.join(sides)}.json").write_text(json.dumps(conversations))
    report(list(conversations.values()), arguments.sides, has_a_model=arguments.layers > 0)


if __name__ == "__main__":
    main()
