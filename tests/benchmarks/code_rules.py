"""One rule on a live conversation: jevact against Cedar fed by Python, and against Invariant.

    pip install cedarpy invariant-ai
    python tests/benchmarks/code_rules.py [MESSAGES]

The rule: an order is refunded only if its latest lookup shows it delivered, and for no more than its total. Cedar
gets its policy already parsed, and only the one entity that it needs.
"""

import json
import os
import random
import statistics
import sys
import time

import cedarpy

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, ran, say, user

TOOLS = [
    {"name": "get_order", "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}}},
    {
        "name": "refund",
        "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}, "amount": {"type": "integer"}}},
    },
]
JEVACT = """
version: 1
reads: [get_order]
records:
  order: {from: get_order, key: item.id, shape: {id: str, status: str, total: int}}
writes:
  refund:
    rules:
      eligible: order(args.order_id).status == 'delivered' and args.amount <= order(args.order_id).total
"""
CEDAR = """
permit (principal, action == Action::"refund", resource)
when { resource.status == "delivered" && context.amount <= resource.total };
"""
INVARIANT = """
raise "not eligible" if:
    (call: ToolCall)
    call is tool:refund
    (output: ToolOutput)
    order := json_loads(output.content)
    order.id == call.function.arguments.order_id
    order.status != "delivered" or call.function.arguments.amount > order.total
"""


def jevact():
    gate = Gate(parse_policy(JEVACT, "policy.yaml", TOOLS))
    return lambda messages: gate.check(messages).allowed


def cedar():
    policies = cedarpy.PolicySet.from_str(CEDAR)

    def allowed(messages):
        results = (json.loads(message["content"]) for message in messages if message["role"] == "tool")
        orders = {order["id"]: order for order in results}
        arguments = json.loads(messages[-1]["tool_calls"][0]["function"]["arguments"])
        order, resource = orders[arguments["order_id"]], {"type": "Order", "id": arguments["order_id"]}
        entity = {"uid": resource, "attrs": {"status": order["status"], "total": order["total"]}, "parents": []}
        request = {"principal": 'Agent::"a"', "action": 'Action::"refund"', "resource": f'Order::"{order["id"]}"'}
        return cedarpy.is_authorized(request | {"context": {"amount": arguments["amount"]}}, policies, [entity]).allowed

    return allowed


def invariant():
    os.environ["INVARIANT_MAX_ITERATIONS"] = "10000000"  # Its default stops at 100 pairs of messages.
    from invariant.analyzer import LocalPolicy

    policy = LocalPolicy.from_string(INVARIANT)
    return lambda messages: not policy.analyze_pending(messages[:-1], messages[-1:]).errors


def lookup(number, draw):
    lines = [{"sku": f"S{draw.randrange(10**6)}", "name": "A thing", "price": draw.randrange(50)} for _ in range(4)]
    order = {"id": f"O{number}", "status": draw.choice(["open", "delivered"]), "total": 100, "lines": lines}
    return [user(f"And O{number}?"), *ran(call("get_order", order_id=order["id"]), order), say("Here it is.")]


def compare(peer, length, checks, growing):
    """The median seconds of jevact and of a peer, which take turns."""
    draw = random.Random(0)
    seconds = {jevact(): [], peer(): []}
    rounds = max(1, length // 4 - growing * checks // 2)
    history = [message for number in range(rounds) for message in lookup(number, draw)]
    for number in range(rounds, rounds + checks):
        history += lookup(number, draw) if growing else []
        messages = [*history, call("refund", order_id=f"O{draw.randrange(rounds)}", amount=draw.randrange(150))]
        verdicts = set()
        for allowed, taken in seconds.items():
            started = time.perf_counter()
            verdicts.add(allowed(messages))
            taken.append(time.perf_counter() - started)
        assert len(verdicts) == 1, "the two disagree"
    return map(statistics.median, seconds.values())


def main(length):
    for peer, checks in ((cedar, 60), (invariant, 10)):
        for growing, change in ((False, "a new proposal"), (True, "four new messages too")):
            ours, theirs = compare(peer, length, checks, growing)
            times = f"jevact {ours * 1000:.2f} ms, {peer.__name__} {theirs * 1000:.2f} ms"
            print(f"{change}: {times}: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
