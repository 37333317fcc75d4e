"""Quotas away from a live gate: a fresh store to count them on, and what recorded calls take from them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from jevact_dsl.conversation import Conversation, ToolCall
from jevact_dsl.gate import Gate
from jevact_dsl.gate.checks.quotas import Claim, claim
from jevact_dsl.gate.proposal import ContextReader
from jevact_dsl.gate.state.ledger import amount_used, counter_of
from jevact_dsl.judge import Judge
from jevact_dsl.language import Frame, Policy, Situation

if TYPE_CHECKING:
    from jevact_dsl.store import Store


def fresh_store(*policies: Policy) -> "Store | None":
    """An empty store in memory, if any of the policies needs one."""
    if not any(policy.has_quotas for policy in policies):
        return None
    from jevact_dsl.store import Store

    return Store.temporary()


def trial_gate(policy: Policy, engine: str | Judge | None = None, **settings: Any) -> Gate:
    """A gate to replay or test with, which needs no store of the caller's."""
    return Gate(policy, engine, store=fresh_store(policy), **settings)


class QuotaUse:
    """What the calls of one conversation take from a policy's quotas, whatever its rules say of them."""

    def __init__(self, policy: Policy, conversation: Conversation, context: Any) -> None:
        self._policy, self._conversation = policy, conversation
        self._context, _ = ContextReader(policy).read(context)

    def claims(self, position: int, call: ToolCall, now: datetime) -> list[Claim]:
        """Those of a call in the turn at `position`, if they can be counted."""
        rules = self._policy.writes.get(call.name)
        if rules is None or not rules.quotas:
            return []
        frame = Frame(self._situation(position, now), call, rules.pending_counted)
        if any(test.evaluate(frame) is True for test in rules.read_if):
            return []
        return [found for quota in rules.quotas if not (found := claim(quota, call, frame)).problem]

    def ended_without_effect(self, position: int, call: ToolCall, now: datetime) -> int | None:
        """The position of the turn from which it is known that the call failed, or was a draft that was dropped."""
        turns = self._conversation.turns
        for later in range(position + 1, len(turns)):
            result = turns[later].result
            if result and result.call == call and not result.running:
                outcome = self._policy.outcomes.of(turns[later], self._situation(later, now))
                return later if outcome and outcome.failed else None
        history = self._conversation.through(len(turns) - 1)
        return None if any(call in turn.calls for turn in history.turns) else position

    def earlier_claims(self, now: datetime) -> list[Claim]:
        """Those of the calls before the last turn that did not fail."""
        return [
            found
            for position, turn in enumerate(self._conversation.turns[:-1])
            for call in turn.calls
            for found in self.claims(position, call, now)
            if self.ended_without_effect(position, call, now) is None
        ]

    def _situation(self, position: int, now: datetime) -> Situation:
        return Situation(self._conversation.through(position), now, self._policy.zone, self._context)


def reserve(store: "Store", policy: Policy, claims: Iterable[Claim]) -> None:
    """Counts the claims, whether or not there is room for them."""
    counted = [(counter_of(each, policy), each) for each in claims]
    with store.transaction(counter for counter, _ in counted) as transaction:
        for number, (counter, each) in enumerate(counted):
            transaction.reserve(f"earlier {number}", counter, each.call.name, each.amount, _now_of(each), None)


def used_of(store: "Store", policy: Policy, claims: Iterable[Claim]) -> Mapping[str, Decimal]:
    """By the name of each claim's quota, how much of it is taken at the time of the claim."""
    counted = [(counter_of(each, policy), each) for each in claims]
    with store.transaction(counter for counter, _ in counted) as transaction:
        return {each.quota.name: amount_used(transaction, counter, each) for counter, each in counted}


def _now_of(claim: Claim) -> float:
    return claim.frame.situation.now.timestamp()
