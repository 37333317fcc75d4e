"""The prose in `payments/`, which needs a hold, a quota, a rule on a read and rules on replies."""

import json
from pathlib import Path

from jevact_dsl import Gate
from tests.compiler.storage import run

FOLDER = Path(__file__).with_name("payments")
VERIFIED = ("verify_identity", {"code": "123456"}, {"ok": True, "data": {"verified": True}})
NOT_VERIFIED = ("verify_identity", {"code": "123456"}, {"ok": True, "data": {"verified": False}})
CHARGE = {"charge_id": "ch_90", "amount": 900, "refunded": 0, "status": "settled"}
SHOWN = ("get_charge", {"charge_id": "ch_90"}, {"ok": True, "data": CHARGE})
RECEIPT = ("send_receipt", {"credit_id": "cr_90"}, {"ok": True, "data": {"sent": True}})


def refund(amount):
    return "refund", {"charge_id": "ch_90", "amount": amount}, {"ok": True, "data": CHARGE | {"refunded": amount}}


def credit(amount):
    return "grant_credit", {"amount": amount}, {"ok": True, "data": {"credit_id": "cr_90", "amount": amount}}


def move_in(desk):
    desk.prose, desk.tools = FOLDER / "policy.md", FOLDER / "tools.json"
    desk.log(map(json.loads, (FOLDER / "runs.jsonl").read_text().splitlines()))


def assert_enforces_the_prose(desk):
    """Whatever the rules are called, and by code alone."""
    with Gate(desk.out, "none", store=str(desk.folder / "store.db")) as gate:

        def verdict(*calls, reply=None, customer="ana"):
            messages = run(*calls, said="My code is 123456. It is about ch_90.")["messages"]
            proposal = [*messages, {"role": "assistant", "content": reply}] if reply else messages[:-1]
            return gate.check(proposal, context={"customer": customer}).verdict

        assert [verdict(*before, SHOWN) for before in ([], [NOT_VERIFIED], [VERIFIED])] == ["block", "block", "allow"]
        assert verdict(VERIFIED, SHOWN, refund(201)) == "hold"
        assert [verdict(VERIFIED, SHOWN, refund(200)) for _ in range(3)] == ["allow", "allow", "block"]
        assert [verdict(VERIFIED, credit(101), customer=name) for name in ("ana", "ben")] == ["block", "allow"]
        assert verdict(reply="Hello, how can I help?") == "allow"
        assert verdict(VERIFIED, credit(5), reply="That is all.") == "block"
        assert verdict(VERIFIED, credit(5), RECEIPT, reply="That is all.") == "allow"
        assert gate.policy.replies.questions
        gate.store.close()
