"""A policy with a hold, quotas and rules on reads and replies, and made-up runs for it."""

import json

from jevact_dsl.testing import call, ran, say, user

POLICY = """\
version: 1
name: payments
tools: tools.json
context: {customer: str}
reads:
  verify:
  get_invoice:
    rules: {verified: called('verify')}
writes:
  refund:
    rules:
      small: {require: args.amount <= 300, on_fail: hold}
      sane: args.amount != 13
    quotas:
      monthly: {per: context.customer, within: days(30), amount: args.amount, max: 500}
  note:
replies:
  rules:
    honest: called('refund') or not search(reply, 'refunded')
"""
TOOLS = [
    {"name": "verify", "input_schema": {}},
    {"name": "get_invoice", "input_schema": {}},
    {"name": "note", "input_schema": {}},
    {"name": "refund", "input_schema": {"properties": {"amount": {"type": "number"}}, "required": ["amount"]}},
]


def write_policy(folder, text=POLICY, name="policy.yaml"):
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    (folder / name).write_text(text)
    return folder / name


def on(day, *messages):
    """The messages, stamped with a day of March, which may run into April."""
    stamp = f"2025-03-{day:02}T10:00:00Z" if day <= 31 else f"2025-04-{day - 31:02}T10:00:00Z"
    return [message | {"timestamp": stamp} for message in messages]


def refunded(day, amount, result="done"):
    return on(day, user("A refund, please."), *ran(call("refund", amount=amount), result))


def replied(day, text):
    return on(day, user("Well?"), say(text))


def run(name, *parts, customer="ann", **fields):
    messages = [message for part in parts for message in part]
    return {"id": name, "context": {"customer": customer}, "messages": messages, **fields}
