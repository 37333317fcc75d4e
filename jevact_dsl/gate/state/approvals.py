"""Which of a proposal's held calls a person has approved or denied, with a store and without one."""

import copy
import secrets
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.decision import Hold, Violation
from jevact_dsl.gate.feedback import with_their_reason
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.gate.state.digests import arguments_digest, call_digest, digest, history_digest, is_instruction
from jevact_dsl.language import to_json

if TYPE_CHECKING:
    from jevact_dsl.store import StoredHold, Transaction

_TURNS_THAT_AN_APPROVAL_LASTS = 500


class Approvals:
    """Holds without a store. An id is a hash of the call and of the history before it, so it fits no other call."""

    def __init__(self, proposal: Proposal) -> None:
        self._proposal = proposal
        approved, is_resumed = proposal.options.approved, proposal.options.resumes_a_pause
        self._shown = [given for given in approved if isinstance(given, Hold) and is_resumed]
        self._ids = {given.id if isinstance(given, Hold) else given for given in approved if given not in self._shown}
        self._taken: set[str] = set()
        """An id serves one of the proposal's calls, however alike they are."""
        self.new: list[Hold] = []
        """The holds that the application has not been told of."""

    def denials(self, calls: Sequence[ToolCall]) -> list[Violation]:
        return []

    def lifts(self, failure: Violation) -> bool:
        call = self._call_of(failure)
        shown = self._shown_ids(call, failure.rule)
        given = (id for id in self._ids_for(call, failure.rule) if id in self._ids) if self._ids else ()
        return self._take(shown) is not None or self._take(given) is not None

    def hold(self, failure: Violation) -> Hold:
        hold = self._hold(next(self._ids_for(self._call_of(failure), failure.rule)), failure)
        self.new.append(hold)
        return hold

    def use_up(self, calls: Sequence[ToolCall]) -> None:
        """Without a store, an id is used up when its call appears in the history."""

    def _call_of(self, failure: Violation) -> ToolCall:
        assert failure.call is not None
        return self._proposal.turn.calls[failure.call]

    def _hold(self, id: str, failure: Violation) -> Hold:
        call, name = self._call_of(failure), self._proposal.options.conversation_id
        return Hold(id, failure.rule, call.name, call.index, copy.deepcopy(call.arguments), failure.message, name)

    def _take(self, ids: Iterator[str] | Sequence[str]) -> str | None:
        if id := next((id for id in ids if id not in self._taken), None):
            self._taken.add(id)
        return id

    def _shown_ids(self, call: ToolCall, rule: str) -> list[str]:
        key = call_digest(call)
        return [h.id for h in self._shown if h.rule == rule and arguments_digest(h.tool, h.arguments) == key]

    def _ids_for(self, call: ToolCall, rule: str) -> Iterator[str]:
        """The id that this call has now, and then those that it had at each earlier point of the history."""
        key, turns = call_digest(call), self._proposal.situation.conversation.turns

        def alike(calls: Sequence[ToolCall]) -> int:
            return sum(other.name == call.name and call_digest(other) == key for other in calls)

        made_since = alike(turns[-1].calls[: call.index])
        for length in self._lengths:
            yield "hold_" + digest(self._identity, history_digest(turns, length), rule, key, made_since)
            made_since += alike(turns[length - 1].calls) if length else 0

    @property
    def _lengths(self) -> range:
        length = len(self._proposal.situation.conversation.turns) - 1
        return range(length, -1, -1)[:_TURNS_THAT_AN_APPROVAL_LASTS]

    @cached_property
    def _identity(self) -> str:
        """Conversations with no name may open alike, so whatever else tells them apart counts too."""
        if name := self._proposal.options.conversation_id:
            return digest(name)
        situation = self._proposal.situation
        instructions = [turn.text for turn in takewhile(is_instruction, situation.conversation.turns)]
        return digest(to_json(situation.context, situation.zone), instructions)


class StoredApprovals(Approvals):
    """Holds that wait in a store, where each is decided once and used once."""

    def __init__(self, proposal: Proposal, transaction: "Transaction") -> None:
        super().__init__(proposal)
        self._transaction = transaction
        self._stored: dict[int, list[StoredHold]] = {}
        self._lifted: list[StoredHold] = []

    def denials(self, calls: Sequence[ToolCall]) -> list[Violation]:
        """A denial stands until it expires, even if its rule would now let the call pass."""
        denied = ((call, stored) for call in calls for stored in self._holds_on(call) if stored.status == "denied")
        return [Violation(stored.rule, call.name, call.index, "gate", _denial(stored)) for call, stored in denied]

    def lifts(self, failure: Violation) -> bool:
        call = self._call_of(failure)
        vouched = self._ids.union(self._shown_ids(call, failure.rule))

        def is_approved(stored: "StoredHold") -> bool:
            if stored.status == "used":
                # Whoever gives the id may check the very same proposal again, as without a store.
                return stored.id in self._ids and stored.used_by == self._use_of(call)
            return stored.status == "approved" or (stored.status == "pending" and stored.id in vouched)

        holds = {stored.id: stored for stored in self._holds_on(call) if stored.rule == failure.rule}
        if id := self._take([id for id, stored in holds.items() if is_approved(stored)]):
            self._lifted.append(holds[id])
        return id is not None

    def hold(self, failure: Violation) -> Hold:
        call, proposal = self._call_of(failure), self._proposal
        waiting = [s.id for s in self._holds_on(call) if s.status == "pending" and s.rule == failure.rule]
        if id := self._take(waiting):
            return self._hold(id, failure)
        hold = self._hold(f"hold_{secrets.token_hex(12)}", failure)
        self._transaction.add_hold(
            id=hold.id,
            call_key=call_digest(call),
            scope=self._scopes[0],
            conversation=hold.conversation_id,
            policy=proposal.policy.name,
            rule=hold.rule,
            tool=hold.tool,
            call=hold.call,
            arguments=hold.arguments,
            message=hold.message,
            at=proposal.situation.now.timestamp(),
        )
        self.new.append(hold)
        return hold

    def use_up(self, calls: Sequence[ToolCall]) -> None:
        """A hold whose rule has stopped failing goes too, or its approval would serve the same call a second time."""
        lifted = {stored.id for stored in self._lifted}
        used: set[str] = set()
        for call in calls:
            open_holds = [s for s in self._holds_on(call) if s.status in ("pending", "approved") and s.id not in used]
            # One for each rule, since a twin of this call may be waiting for its own.
            by_rule = {s.rule: s for s in sorted(open_holds, key=lambda s: (s.id in lifted, s.status == "approved"))}
            for stored in by_rule.values():
                used.add(stored.id)
                if not self._transaction.use_hold(stored.id, self._use_of(call)) and stored.id in lifted:
                    raise HoldChanged

    def _use_of(self, call: ToolCall) -> str:
        turns = self._proposal.situation.conversation.turns
        return digest(history_digest(turns, len(turns) - 1), call.id, call.index)

    def _holds_on(self, call: ToolCall) -> list["StoredHold"]:
        if call.index not in self._stored:
            key = call_digest(call)
            found = {stored.id: stored for stored in self._transaction.holds_for(key, self._scopes)}
            for shown in self._shown:
                if shown.id not in found and (stored := self._transaction.hold(shown.id)) and stored.call_key == key:
                    found[stored.id] = stored
            self._stored[call.index] = [stored for stored in found.values() if self._is_current(stored)]
        return self._stored[call.index]

    def _is_current(self, stored: "StoredHold") -> bool:
        """By the check's own clock too, which need not be the wall's."""
        age = self._proposal.situation.now.timestamp() - stored.at
        return age < (stored.expires - stored.created).total_seconds()

    @cached_property
    def _scopes(self) -> list[str]:
        """A hold belongs to a named conversation, or else to any history that carries on from its own."""
        if self._proposal.options.conversation_id:
            return [self._identity]
        turns = self._proposal.situation.conversation.turns
        return [digest(self._identity, history_digest(turns, length)) for length in self._lengths]


class HoldChanged(Exception):
    """A person denied a hold, or it expired, in the moment between reading it and using it."""


def _denial(stored: "StoredHold") -> str:
    return with_their_reason("A person has reviewed this call and denied it. Do not send it again.", stored.reason)
