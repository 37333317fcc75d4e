"""A small shop's tools and policy, and the replies that the tests script for its agent."""

import json
from dataclasses import dataclass, field

from jevact_dsl import load_policy
from tests.integrations.provider import Reply

REFUSAL = "That refund is not possible."
PROMPT = "Please refund order A1."
OPTIONS = {"context": {"customer": "c7"}, "now": "2026-03-02T12:00"}

POLICY = f"""
version: 1
name: shop
tools: tools.json
refusal: {REFUSAL}
context: {{customer: str}}
reads: [get_order]
records:
  order:
    from: [get_order]
    key: item.id
    shape: {{id: str, customer: str, total: number, sent: time}}
writes:
  refund:
    rules:
      amount:
        require: args.amount <= order(args.id).total
        message: The refund is more than the order's total.
      owner: order(args.id).customer == context.customer
      in_time: now - order(args.id).sent <= days(30)
      asked: user_said(args.id)
"""
SCHEMAS = {
    "get_order": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    "refund": {
        "type": "object",
        "properties": {"id": {"type": "string"}, "amount": {"type": "number"}},
        "required": ["id", "amount"],
    },
}

LOOKUP = Reply(calls=[("get_order", {"id": "A1"})])
WRONG = Reply("DRAFT", [("get_order", {"id": "DRAFT"}), ("refund", {"id": "A1", "amount": 77777})])
RIGHT = Reply("Refunding.", [("refund", {"id": "A1", "amount": 40})])
DONE = Reply("All done.")
OF_THE_DRAFT = ("DRAFT", "77777", "Policy gate", "more than the order")


def write_policy(folder, text=POLICY):
    (folder / "tools.json").write_text(json.dumps([{"name": k, "input_schema": v} for k, v in SCHEMAS.items()]))
    (folder / "policy.yaml").write_text(text)
    return load_policy(folder)


@dataclass
class Run:
    """What happened in one run of the agent."""

    ran: list = field(default_factory=list)
    seen: list = field(default_factory=list)
    """Everything that reached the application: results, events, callbacks and stored history."""
    text: str = ""

    def __post_init__(self):
        def get_order(id: str) -> str:
            """Look up an order."""
            self.ran.append(("get_order", id))
            return json.dumps({"id": id, "customer": "c7", "total": 40, "sent": "2026-03-01T09:00:00Z"})

        def refund(id: str, amount: float) -> str:
            """Refund an order."""
            self.ran.append(("refund", amount))
            return "refunded"

        self.tools = {"get_order": get_order, "refund": refund}

    def call(self, name, arguments):
        return self.tools[name](**(json.loads(arguments) if isinstance(arguments, str) else arguments))

    @property
    def refunds(self):
        return [amount for name, amount in self.ran if name == "refund"]

    @property
    def leaks(self):
        everything = repr(self.seen)
        return [text for text in OF_THE_DRAFT if text in everything]
