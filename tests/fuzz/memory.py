"""Fuzzes the memory of conversations whose call ids repeat: python -m tests.fuzz.memory [CONVERSATIONS]

An agent makes batches of refunds, many of them alike, and each check is given a window of the history that may open
anywhere. It prints how many conversations were counted rightly, and fails if one was counted too low.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from random import Random

from jevact_dsl import Gate
from jevact_dsl.store import Store
from jevact_dsl.testing import call, ran, say, together, user
from tests.gate.payments import policy

# A rule passes only if it is true whether or not the unsure calls ran.
POLICY = """
context: {made: number}
writes:
  refund:
    rules:
      fewer: {require: "len(calls('refund')) < context.made", shadow: true}
      at_most: {require: "len(calls('refund')) <= context.made", shadow: true}
      at_least: {require: "len(calls('refund')) >= context.made", shadow: true}
"""


@dataclass(frozen=True)
class Application:
    """How a conversation is shown to the gate."""

    same_words: bool = False
    """Results have no number of their own, so a new one may be word for word an old one."""
    checks_twice: bool = False
    """Some proposals are checked again before they run, with another window."""
    drops_new_results: bool = False
    """The window may open after results that the gate has yet to see."""


APPLICATIONS = {
    "results differ": Application(),
    "results repeat": Application(same_words=True),
    "proposals are checked twice": Application(same_words=True, checks_twice=True),
    "new results are dropped": Application(same_words=True, drops_new_results=True),
}


def counted(gate: Gate, application: Application, seed: int) -> str:
    """The worst count in one conversation: `too few`, `too many`, `unsure` of a call that did run, or `right`."""
    random, name = Random(seed), f"{application} {seed}"
    call_id = random.choice(["", "call", "call_{}"])
    history, made, seen, found = [user("Go on.")], 0, 0, set()
    for _ in range(random.randint(3, 8)):
        proposal = together(*(call("refund", amount=random.choice([1, 1, 2])) for _ in range(random.randint(1, 3))))
        for position, entry in enumerate(proposal["tool_calls"]):
            entry["id"] = call_id.format(position)
        if history[-1]["role"] == "tool" and random.random() < 0.2:
            proposal = say("Done.")
        calls = proposal.get("tool_calls", ())
        for _ in range(random.randint(1, 2) if application.checks_twice else 1):
            newest_result = max((n for n, message in enumerate(history) if message["role"] == "tool"), default=0)
            latest = max(seen, newest_result) if application.drops_new_results else seen
            start = max(random.randint(0, latest), random.randint(0, latest))
            window = history[: min(start, random.randint(0, 1))] + history[start:]
            decision = gate.check([*window, proposal], context={"made": made}, conversation_id=name)
            failed = {violation.rule for violation in decision.shadow}
            found |= failed - {"fewer"} if "fewer" in failed or not calls else {"too few"}
        seen = len(history) + 1
        results = [random.choice(["Refunded", "Refunded", "Error: declined"]) for _ in calls]
        made += results.count("Refunded")
        if not application.same_words:
            results = [f"{text} ({seen}.{position})" for position, text in enumerate(results)]
        history += ran(proposal, *results) if calls else [proposal]
        if not calls or random.random() < 0.1:
            history.append(user("Go on."))
    names = {"too few": "too few", "at_most": "too many", "at_least": "unsure"}
    return next((name for finding, name in names.items() if finding in found), "right")


def fuzz(application: Application, conversations: int) -> Counter[str]:
    store = Store.temporary()
    gate = Gate(policy(POLICY), "none", store=store)
    counts = Counter(counted(gate, application, seed) for seed in range(conversations))
    store.close()
    return counts


if __name__ == "__main__":
    totals = Counter[str]()
    for title, application in APPLICATIONS.items():
        counts = fuzz(application, int(sys.argv[1]) if sys.argv[1:] else 1800)
        print(f"{title}: {dict(counts.most_common())}")
        totals += counts
    sys.exit(totals["too few"] > 0)
