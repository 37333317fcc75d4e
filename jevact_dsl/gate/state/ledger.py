"""Tests a proposal's claims against the quotas in the store, reserves them, and gives back those of failed calls."""

import secrets
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.checks.quotas import Claim
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.gate.state.digests import call_digest, digest
from jevact_dsl.language import EXACT, Policy

if TYPE_CHECKING:
    from jevact_dsl.gate.state.memory import Recalled
    from jevact_dsl.store import Transaction


def counter_of(claim: Claim, policy: Policy) -> str:
    """Only a `name` that the policy spells out counts, so that moving its folder does not start the quotas afresh."""
    return digest(policy.spec.name, claim.quota.name, claim.per)


def amount_used(transaction: "Transaction", counter: str, claim: Claim) -> Decimal:
    """How much of the claim's quota the store has counted within its window."""
    amounts = (amount for tool, amount in transaction.used(counter, claim.since).items() if claim.counts(tool))
    return reduce(EXACT.add, amounts, Decimal(0))


class _Tested(NamedTuple):
    """A claim that is reserved if its proposal goes out."""

    claim: Claim
    counter: str
    amount: Decimal
    earlier: Decimal | None
    """What an earlier check of the same call has in the window, if there was one. This reservation replaces it."""


class Ledger:
    """The quotas as one transaction sees them. It must hold the lock on each claim's counter."""

    def __init__(self, proposal: Proposal, transaction: "Transaction", recalled: "Recalled | None") -> None:
        self._proposal, self._transaction, self._recalled = proposal, transaction, recalled
        self._now = proposal.situation.now.timestamp()
        self._reservations: dict[int, str] = {}
        self._tested: list[_Tested] = []

    def give_back_failed(self) -> None:
        if self._recalled is None or not self._proposal.policy.has_quotas:
            return
        policy, situation = self._proposal.policy, self._proposal.situation
        for turn in self._recalled.new:
            rules = policy.writes.get(turn.result.call.name) if turn.result and turn.result.call else None
            if rules and rules.quotas and (outcome := policy.outcomes.of(turn, situation)) and outcome.failed:
                self._transaction.give_back(_reservation(outcome.call, self._recalled))

    def excess(self, claim: Claim) -> Decimal | None:
        """What is used already, if the claim does not fit beside that and the proposal's earlier calls."""
        counter = counter_of(claim, self._proposal.policy)
        amounts = [amount_used(self._transaction, counter, claim)]
        for other in self._tested:
            if other.counter == counter and claim.counts(other.claim.call.name):
                amounts.append(EXACT.subtract(other.amount, other.earlier or 0))
        earlier = None
        if self._recalled:
            earlier = self._transaction.counted(self._reservation_of(claim.call), counter, claim.since)
        # The call may have run after the earlier check, so its amount never goes down.
        self._tested.append(_Tested(claim, counter, max(claim.amount, earlier or Decimal(0)), earlier))
        used = EXACT.subtract(reduce(EXACT.add, amounts), earlier or 0)
        return used if EXACT.add(used, claim.amount) > claim.most else None

    def reserve(self) -> dict[int, str]:
        """Counts the claims that were tested, and returns each call's reservation."""
        for claim, counter, amount, earlier in self._tested:
            window = claim.window.total_seconds() if claim.window else None
            reservation = self._reservation_of(claim.call)
            if earlier is not None:
                self._transaction.unreserve(reservation, counter)
            self._transaction.reserve(reservation, counter, claim.call.name, amount, self._now, window)
        return self._reservations

    def _reservation_of(self, call: ToolCall) -> str:
        if call.index not in self._reservations:
            if self._recalled is None:
                self._reservations[call.index] = secrets.token_hex(16)
            else:
                own = self._recalled.whole.turns[-1].calls[call.index]
                self._reservations[call.index] = _reservation(own, self._recalled)
        return self._reservations[call.index]


def _reservation(call: ToolCall, recalled: "Recalled") -> str:
    """The same whether the call is still proposed or is in the history. Some models give every call one id."""
    key = call_digest(call)
    twins = (other for other in _calls_before(call, recalled.whole.turns) if other.id == call.id)
    return digest(recalled.salt, call.id, key, sum(call_digest(other) == key for other in twins))


def _calls_before(call: ToolCall, turns: Sequence[Turn]) -> Iterator[ToolCall]:
    for turn in turns:
        for other in turn.calls:
            if other is call:
                return
            yield other
