"""A small policy, made-up runs for it, and a judge whose answers the runs dictate."""

import json
import re

from jevact_dsl import Gate, load_policy
from jevact_dsl.evaluation.replay.replaying import replay_runs
from jevact_dsl.judge import Judge, JudgeError, Reply, Usage
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.logs.runs import read_runs

NOW = "2025-03-10T10:00:00Z"

POLICY = """\
version: 1
name: shop
tools: tools.json
on_unknown: allow
reads: [get_order]
records:
  order: {from: [get_order], key: item.id, shape: {id: str, total: number, placed: date, insured: bool}}
questions:
  agreed: {ask: "Is agreed true?", bad_if: no}
writes:
  refund:
    derive:
      bought: order(args.id)
    questions:
      damaged: {ask: "Is damaged true?", bad_if: no}
      lost: {ask: "Is lost true?", bad_if: no}
    rules:
      within_total:
        require: args.amount <= bought.total
        message: "Order {args.id} cost {bought.total}."
      in_time: date(now) - bought.placed <= days(30)
      cause: damaged or lost
      consent: agreed
  cancel:
    questions:
      rude: {ask: "Is rude true?", bad_if: yes}
      wish: {ask: "Which is wish?", options: [cancel, keep]}
    rules:
      consent: agreed
      wanted: wish != 'keep'
handoff:
  tools: [transfer]
  checklist:
    - {id: look_up, step: Look the order up, open_if: not called('get_order')}
    - {id: apologise, step: Apologise, settled: "Is apologised true?"}
"""


def _tool(name, **types):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"name": name, "input_schema": {**schema, "required": list(types)}}


TOOLS = [
    _tool("get_order", id="string"),
    _tool("refund", id="string", amount="number"),
    _tool("cancel", id="string"),
    _tool("transfer"),
]


def write_policy(folder, text=POLICY, name="policy.yaml"):
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    (folder / name).write_text(text)
    return folder / name


def write_runs(folder, runs, name="runs.jsonl"):
    (folder / name).write_text("".join((run if isinstance(run, str) else json.dumps(run)) + "\n" for run in runs))
    return folder / name


def proposal(*calls):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def looked_up(order="A1"):
    record = {"id": order, "total": 50, "placed": "2025-03-01"}
    return [
        proposal(("get_order", {"id": order})),
        {"role": "tool", "tool_call_id": "c0", "content": json.dumps(record)},
    ]


def refund(amount=10):
    return "refund", {"id": "A1", "amount": amount}


CANCEL = "cancel", {"id": "A1"}
TRANSFER = "transfer", {}


def run(*calls, label=None, says="Please help.", look=True, answers=None, **fields):
    """One proposal of `calls`. `answers` reach the judge in the user's words."""
    dictated = " ".join(f"{name}={p}" for name, p in (answers or {}).items())
    messages = [{"role": "user", "content": f"{says} {dictated}"}, *(looked_up() if look else []), proposal(*calls)]
    labels = label if isinstance(label, list) else [label] * len(calls)
    marks = [{"message": len(messages) - 1, "call": n, "label": text} for n, text in enumerate(labels) if text]
    return {"now": NOW, "messages": messages, "labels": marks, **fields}


class Dictated(Judge):
    """Reads `agreed=0.03` as P(yes), or as the probability of a choice's second option. `fail=1` breaks it."""

    name = "dictated"
    _DEFAULTS = (("rude", 0.001), ("wish", 0.001))

    def __init__(self, change=lambda p: p):
        self.change = change
        self.asked = 0

    def answer(self, state, questions):
        dictated = dict(self._DEFAULTS) | {n: float(p) for n, p in re.findall(r"(\w+)=([\d.e-]+)", state.text)}
        if "fail" in dictated:
            raise JudgeError("the server is down")
        self.asked += len(questions)
        return Reply({name: self._split(q, dictated) for name, q in questions.items()}, Usage(100, 10, 0.5))

    def _split(self, question, dictated):
        named = re.fullmatch(r"(?:Is|Which is) (\w+)(?: true)?\?", question.text)
        p = self.change(dictated.get(named[1], 0.999)) if named else 0.001
        return (1 - p, p, *[0] * (len(question.options) - 2))


def recorded(policy, runs, judge=None, name="answers.jsonl"):
    """An `--engine` that gives the judge's answers on these runs."""
    path = runs.parent / name
    gate = Gate(load_policy(policy), engine=Recorder(judge or Dictated(), path))
    for ask_everything in (False, True):
        list(replay_runs([gate], read_runs([runs]), ask_everything=ask_everything))
    return f"recorded:{path}"
