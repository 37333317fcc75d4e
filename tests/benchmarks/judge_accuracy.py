"""What a judge adds to the code rules of the bundled policies, on a seeded sample of recorded runs.

    python tests/benchmarks/judge_accuracy.py                          # the figures in the docs, from saved answers
    python tests/benchmarks/judge_accuracy.py --engine openai:MODEL    # the same sample, for another judge

The runs are in $JEVACT_TEST_DATA/corpus. The sample is split by customer, which keeps all the runs of a task together
although editions of the benchmark number their tasks differently. Prompts and questions are improved on the `seen`
half. The `unseen` half is only reported, and it alone has saved answers.
"""

import argparse
import gzip
import json
import os
import random
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from jevact_dsl import Gate
from jevact_dsl.conversation import read_conversation
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge

CLOCKS = {"airline": "2024-05-15T15:00", "retail": "2024-05-15T15:00", "telecom": "2025-02-25T12:08"}
SAVED_ANSWERS = Path(__file__).with_name("judge_accuracy.jsonl")
SAMPLE = {"write": 60, "handoff": 30}
SEED = 0
CUSTOMER = re.compile(r'"user_id": "(\w+)"')


class Case(NamedTuple):
    domain: str
    check: str
    label: str
    task: str
    run: dict
    message: int
    call: int

    def decide(self, gate):
        history = read_conversation(self.run["messages"][: self.message + 1])
        return gate.check_conversation(history, now=CLOCKS[self.domain], only=self.call)


def task_of(domain, run):
    """Telecom has one customer, and names its tasks by their content."""
    results = (message["content"] for message in run["messages"] if message["role"] == "tool")
    customer = next(filter(None, map(CUSTOMER.search, results)), None)
    return f"{domain}/{customer[1] if customer else run['task']}"


def draw_sample(corpus, domain):
    """Writes that code lets through, and hand-offs. Telecom is taken whole."""
    code, groups = Gate(domain, "none"), defaultdict(list)
    with gzip.open(corpus / domain / "runs.jsonl.gz") as lines:
        for run in map(json.loads, lines):
            for label in run["labels"]:
                if label["label"] in ("wrong", "correct"):
                    case = Case(domain, "", label["label"], task_of(domain, run), run, label["message"], label["call"])
                    decision = case.decide(code)
                    if decision.check == "handoff" or (decision.check == "write" and decision.allowed):
                        groups[decision.check, case.label].append(case._replace(check=decision.check))
    draws = random.Random(SEED)
    for (check, _), cases in sorted(groups.items()):
        yield from cases if domain == "telecom" else draws.sample(cases, min(len(cases), SAMPLE[check]))


def half_of(cases, half):
    """Tasks are dealt out in turn, those with the most wrong calls first, so that the halves are of like size."""
    wrong = Counter(case.task for case in cases if case.label == "wrong" and case.check == "write")
    tasks = sorted({case.task for case in cases})
    random.Random(SEED).shuffle(tasks)
    chosen = set(sorted(tasks, key=lambda task: -wrong[task])[half == "unseen" :: 2])
    return [case for case in cases if case.task in chosen]


def judged(corpus, judge, half):
    for domain in CLOCKS:
        gate = Gate(domain, judge)
        for case in half_of(list(draw_sample(corpus, domain)), half):
            yield case, case.decide(gate)


def count(decisions):
    """For each domain, check and label: how many there are, and how many were blocked, advised against, or neither."""
    rows = defaultdict(Counter)
    for case, decision in decisions:
        row = rows[case.domain, case.check, case.label]
        row["cases"] += 1
        if decision.judge_error:
            row["judge failed"] += 1
        else:
            row["blocked"] += not decision.allowed
            row["advised"] += decision.advice is not None
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", default=f"recorded:{SAVED_ANSWERS}")
    parser.add_argument("--record", metavar="FILE")
    parser.add_argument("--half", choices=["seen", "unseen"], default="unseen")
    options = parser.parse_args()
    judge = load_judge(options.engine)
    judge = Recorder(judge, options.record) if options.record else judge
    rows = count(judged(Path(os.environ["JEVACT_TEST_DATA"]) / "corpus", judge, options.half))
    columns = ["cases", "blocked", "advised", "judge failed"]
    print(f"{'':28}" + "".join(f"{column:>14}" for column in columns))
    for key, row in sorted(rows.items()):
        print(f"{' '.join(key):28}" + "".join(f"{row[column]:>14}" for column in columns))


if __name__ == "__main__":
    main()
