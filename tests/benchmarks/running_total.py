"""A limit on a running total, call after call: jevact against Dogwood's Rust engine.

    pip install dogwood-py
    python tests/benchmarks/running_total.py [CALLS...]

Each conversation makes its transfers one after another, and all but the last few fit under the limit. jevact is given
the whole history each time, with each call's result. Dogwood is given each request, and keeps its own history.
"""

import random
import statistics
import sys
import time

from dogwood.native import NativeAuthorizer

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, ran, user

ARGUMENTS = {"user": {"type": "string"}, "amount": {"type": "integer"}}
TOOLS = [{"name": "transfer", "parameters": {"type": "object", "properties": ARGUMENTS, "required": list(ARGUMENTS)}}]
JEVACT = """
version: 1
writes:
  transfer:
    rules:
      limit: sum([c.args.amount for c in calls('transfer') + pending('transfer')]) + args.amount <= LIMIT
"""
DOGWOOD = """
permit (principal, action == Bank::Action::"transfer", resource)
when temporal {
    exists (total: Long). (
        (sum_within(amount, 1d, Bank::Action::"transfer"::request{input.amount: amount})) == total && total <= LIMIT
    )
};
"""
SCHEMA = """
namespace Bank {
  entity Agent;
  entity Desk;
  action "transfer" appliesTo {
    principal: [Agent], resource: [Desk], context: {input: {user: String, amount: Long}}
  };
}
"""


def conversation(gate, limit, amounts, number):
    """The seconds that each engine takes for each call. They take turns."""
    authorizer = NativeAuthorizer(DOGWOOD.replace("LIMIT", str(limit)), SCHEMA)
    history = [user(f"Please make the transfers on sheet {number}.")]
    for position, amount in enumerate(amounts):
        arguments = {"user": f"u{number}", "amount": amount}
        proposal = call("transfer", **arguments)
        messages = [*history, proposal]
        started = time.perf_counter()
        ours = gate.check(messages).allowed
        between = time.perf_counter()
        theirs = authorizer.authorize_request(
            "Bank::Action::transfer", 'Bank::Agent::"a"', 'Bank::Desk::"d"', arguments
        )
        yield between - started, time.perf_counter() - between
        assert ours == (theirs == "Allow"), "the two disagree"
        history += ran(proposal, {"status": "sent", "reference": f"T{number}-{position}"})


def main(lengths):
    for length in lengths:
        amounts = random.Random(0).sample(range(1, 1000), length)
        limit = sum(amounts[:-2])
        gate = Gate(parse_policy(JEVACT.replace("LIMIT", str(limit)), "policy.yaml", TOOLS))
        runs = [list(conversation(gate, limit, amounts, number)) for number in range(max(5, 1000 // length))]
        for label, part in (("all the calls", slice(None)), ("the last five", slice(-5, None))):
            means = [[statistics.mean(seconds) for seconds in zip(*run[part], strict=True)] for run in runs]
            ours, theirs = map(statistics.median, zip(*means, strict=True))
            times = f"jevact {ours * 1000:.3f} ms, Dogwood {theirs * 1000:.3f} ms"
            print(f"{length} calls, {label}: {times}: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [20, 250])
