"""A help desk whose large refunds wait for a supervisor, to try holds, quotas and memory in a framework."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from jevact_dsl import Gate, load_policy

HOLDING = "A supervisor will look at this."
REFUSAL = "That is not possible."
POLICY = f"""
version: 1
name: desk
holding: {HOLDING}
refusal: {REFUSAL}
context: {{open: bool, limit: number}}
reads:
  verify:
  get_order:
  get_balance:
    rules: {{verified: called('verify')}}
records:
  order:
    from: [get_order]
    key: item.id
    shape: {{id: str, total: number}}
writes:
  refund:
    rules:
      open: {{require: context.open, message: The desk is closed.}}
      in_all:
        require: args.amount + sum(c.args.amount for c in calls('refund') + pending('refund')) <= 800
        message: That is too much for one conversation.
      small:
        require: args.amount <= context.limit
        on_fail: hold
        message: A refund of {{amount}} needs a supervisor.
  cancel:
    rules:
      cheap: {{require: order(args.id).total <= 100, on_fail: hold}}
      known: order(args.id).total > 0
  close_account:
    rules:
      verified: called('verify')
      once: len(calls('close_account') + pending('close_account')) == 0
  shell:
    rules:
      harmless: {{require: "not any(search(text, '^rm') for text in strings(args))", on_fail: hold}}
      open: {{require: context.open, message: The desk is closed.}}
replies:
  rules:
    honest: called('refund') or len(pending('refund')) > 0 or not search(reply, '(?i)\\bremboursé')
"""
# Text can stream only under a policy that does not check it.
STREAMING_POLICY = POLICY.partition("replies:")[0]
QUOTA = 1000
_QUOTAS = f"    quotas:\n      total: {{amount: args.amount, max: {QUOTA}}}\n"


@cache
def _loaded(text):
    with TemporaryDirectory() as folder:
        Path(folder, "policy.yaml").write_text(text)
        return load_policy(folder)


@cache
def _quota_alone():
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
    policy = _loaded(f"version: 1\nname: desk\nwrites:\n  refund:\n{_QUOTAS}")
    return policy.with_tools([{"name": "refund", "input_schema": schema}])


def refund_of(amount, call_id=None):
    return "refund", {"amount": amount}, call_id


class Desk:
    """The gate, the tools, and what they have done. Another one on the same folder is a restart."""

    def __init__(self, folder, *, store=True, policy=POLICY):
        self.folder = Path(folder)
        self.ran, self.checks, self.told = [], [], []
        self.context = {"open": True, "limit": 200}
        self.gate = Gate(
            _loaded(policy.replace("  cancel:", f"{_QUOTAS}  cancel:") if store else policy),
            engine="none",
            store=self.folder / "jevact.db" if store else None,
            audit=self.checks.append,
            on_hold=self.told.append,
        )
        self.store = self.gate.store

        def refund(amount: int, note: str = "") -> str:
            """Refund the customer."""
            self.ran.append(amount)
            return "Refunded."

        def verify() -> str:
            """Verify the customer."""
            return "Verified."

        def get_balance() -> str:
            """Read the balance."""
            self.ran.append("get_balance")
            return "5"

        def close_account() -> str:
            """Close the account."""
            self.ran.append("close_account")
            return "Closed."

        def cancel(id: str) -> str:
            """Cancel an order."""
            self.ran.append(id)
            return "Cancelled."

        self.refund, self.others = refund, [verify, get_balance, close_account, cancel]

    @property
    def verdicts(self):
        return [record["verdict"] for record in self.checks if record["check"] == "write"]

    @property
    def statuses(self):
        return sorted(hold.status for hold in self.store.holds(None))

    def has_counted(self, amount):
        """Whether the quota has exactly this much in it, as a new conversation would find."""
        return self._fits(QUOTA - amount) and not self._fits(QUOTA - amount + 1)

    def _fits(self, amount):
        message = {"role": "assistant", "tool_calls": [{"id": "1", "name": "refund", "arguments": {"amount": amount}}]}
        decision = Gate(_quota_alone(), engine="none", store=self.store).check([message])
        for reservation in decision.reservations.values():
            self.store.give_back(reservation)
        return decision.allowed

    def close(self):
        if self.store:
            self.store.close()


def in_another_process(function, folder):
    """Runs a test module's function on the folder, and returns what it prints."""
    code = f"import sys; from {function.__module__} import {function.__name__} as main; main(sys.argv[1])"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True, cwd=root, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
