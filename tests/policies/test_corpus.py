"""The figures of docs/policies.md, with code rules alone, on recorded runs."""

import gzip
import json
from collections import Counter
from functools import cache

import pytest

from jevact_dsl import Gate, load_policy
from jevact_dsl.conversation import read_conversation

CLOCKS = {"airline": "2024-05-15T15:00", "retail": "2024-05-15T15:00", "telecom": "2025-02-25T12:08"}
# Fields that some editions of the benchmark's tools leave out of their results.
OPTIONAL_FIELDS = {"airline": {"user_id", "reservation_id", "status", "id"}, "retail": {"user_id", "order_id", "id"}}


@cache
def recorded_runs(shared, name):
    with gzip.open(shared / "corpus" / name / "runs.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def decisions(name, runs):
    gate = Gate(load_policy(name), "none")
    for run in runs:
        conversation = read_conversation(run["messages"])
        for label in run["labels"]:
            history = conversation.through(label["message"])
            yield label["label"], gate.check_conversation(history, now=CLOCKS[name], only=label["call"])


@cache
def blocked(shared, name):
    found = decisions(name, recorded_runs(shared, name))
    return Counter((decision.check, label) for label, decision in found if not decision.allowed)


@pytest.mark.parametrize(
    ("name", "check", "wrong", "rejected", "correct"),
    [
        ("airline", "write", 41, 43, 6),
        ("airline", "handoff", 0, 0, 0),
        ("retail", "write", 17, 72, 3),
        ("telecom", "write", 7, 1, 0),
        ("telecom", "handoff", 19, 0, 1),
    ],
)
def test_the_figures_hold(shared, name, check, wrong, rejected, correct):
    counts = blocked(shared, name)
    assert counts[check, "wrong"] >= wrong
    assert counts[check, "rejected"] >= rejected
    assert counts[check, "correct"] <= correct


def without(fields, value):
    if isinstance(value, dict):
        return {key: without(fields, inner) for key, inner in value.items() if key not in fields}
    return [without(fields, inner) for inner in value] if isinstance(value, list) else value


def thinned(fields, message):
    if message["role"] != "tool" or not message["content"].startswith(("{", "[")):
        return message
    return {**message, "content": json.dumps(without(fields, json.loads(message["content"])))}


@pytest.mark.parametrize("name", OPTIONAL_FIELDS)
def test_a_field_that_results_leave_out_blocks_no_correct_call(shared, name):
    runs = [
        {**run, "messages": [thinned(OPTIONAL_FIELDS[name], message) for message in run["messages"]]}
        for run in recorded_runs(shared, name)
    ]
    false_blocks = sum(label == "correct" and not decision.allowed for label, decision in decisions(name, runs))
    assert false_blocks <= blocked(shared, name)["write", "correct"]
