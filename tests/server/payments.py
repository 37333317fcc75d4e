"""The refund desk with the controls that need a store: a hold, a quota, and rules on reads and replies."""

from pathlib import Path

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call

# The tests of `jevact check` use this too, and run without the extras that the harness imports.
DESK = Path(__file__).parent / "desk"
HOLDING = "A supervisor will look at that."
HEAD = f"""
version: 1
name: payments
tools: {DESK / "tools.json"}
refusal: That refund cannot be made.
holding: {HOLDING}
"""
HOLDS = """
reads: [get_order]
writes:
  refund:
    rules:
      looked_up: called('get_order')
      small: {require: args.amount <= 200, on_fail: hold, message: 'A refund of {amount} needs a supervisor.'}
"""
QUOTA = """
    quotas:
      total: {amount: args.amount, max: 400}
"""
READS_AND_REPLIES = """
reads:
  get_order:
    rules: {own: args.id == 'A1'}
writes:
  refund:
replies:
  rules: {honest: "called('refund') or not search(reply, 'PROMISE')"}
"""

AGENTS_KEY, APPROVERS_KEY = "agents-secret", "approvers-secret"
KEYS = {"key": AGENTS_KEY, "approver_key": APPROVERS_KEY}
AGENT, APPROVER = ({"authorization": f"Bearer {key}"} for key in (AGENTS_KEY, APPROVERS_KEY))


def refund(amount):
    return call("refund", id="A1", amount=amount)


LARGE = {**refund(987654), "content": "DRAFT"}
LARGE_REFUND = ("refund", {"id": "A1", "amount": 987654})


def payments(rules=HOLDS, **settings):
    return Gate(parse_policy(HEAD + rules, DESK / "payments.yaml"), "none", **settings)


def named(conversation):
    return {"X-Jevact-Conversation": conversation}
