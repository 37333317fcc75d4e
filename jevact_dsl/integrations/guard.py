"""Makes sure, where a framework runs a tool, that the call is one which the gate has passed."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, assert_never

from jevact_dsl.conversation.fields import fields_of
from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import AgentText, Call
from jevact_dsl.errors import StoreError
from jevact_dsl.gate import Decision, Hold
from jevact_dsl.integrations.binding import Binding

if TYPE_CHECKING:
    from jevact_dsl.store import Store

HOLDS_KEY = "jevact_holds"
"""The name under which a framework's pause carries the holds that a person is shown."""

_ENCLOSING: ContextVar[frozenset[str | None]] = ContextVar("jevact_enclosing", default=frozenset())


@dataclass(frozen=True, slots=True)
class Passed:
    """The call may run."""

    reservation: str | None = None


@dataclass(frozen=True, slots=True)
class Held:
    """The call may run once a person has approved these holds."""

    holds: tuple[Hold, ...]

    @property
    def text(self) -> str:
        """What the model is told where the framework cannot pause."""
        return _listed("This call did not run, because it needs a person's approval:", self.holds)


@dataclass(frozen=True, slots=True)
class Blocked:
    """The call must not run, and the model gets this text as its result."""

    text: str


Clearance = Passed | Held | Blocked


@dataclass(frozen=True, slots=True)
class ProposedCall:
    """A call as the gate reads it. Two are equal if they would do the same, however their JSON is spaced or ordered."""

    id: str
    name: str
    arguments: str

    @classmethod
    def of(cls, id: str, name: str, arguments: Any) -> "ProposedCall":
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError):
                return cls(id, name, arguments)
        return cls(id, name, json.dumps({} if arguments is None else arguments, sort_keys=True, default=_as_fields))


def _as_fields(value: Any) -> Any:
    """The action of a shell or computer call is one of the SDK's objects."""
    fields = fields_of(value)
    return str(value) if fields is None else dict(fields)


def calls_of(message: Any) -> list[ProposedCall]:
    """The calls that a message, or a Responses item, leaves for the application to run."""
    return [
        ProposedCall.of(piece.id, piece.name, piece.payload if piece.key is None else {piece.key: piece.payload})
        for piece in message_pieces(message)
        if isinstance(piece, Call) and not piece.hosted
    ]


@dataclass(eq=False, slots=True)
class _Entry:
    call: ProposedCall
    clearance: Clearance | None = None
    started: bool = False


class CallGuard:
    """Knows what the gate has said of each call of the agent's latest message.

    That knowledge is in memory and ends with the run. So no message or saved state can claim that a call has passed,
    and a call that waits for a person is judged afresh.
    """

    def __init__(
        self,
        binding: Binding,
        run: Any,
        tools: Callable[[], Any],
        history: Sequence[Any],
        message: Any,
        decision: Decision | None = None,
    ) -> None:
        """`decision` is the one on which `message` went out in this run."""
        self._binding, self._run, self._tools, self._history = binding, run, tools, history
        self._text = "\n".join(p.text for p in message_pieces(message) if isinstance(p, AgentText) and p.text)
        self._entries = [
            _Entry(call, _in_message(decision, position) if decision is not None else None)
            for position, call in enumerate(calls_of(message))
        ]
        self._lock = asyncio.Lock()

    def holds_on(self, call_id: str) -> tuple[Hold, ...]:
        entry = self._find(call_id)
        return entry.clearance.holds if entry and isinstance(entry.clearance, Held) else ()

    def has_started(self, call_id: str) -> bool:
        return any(entry.started for entry in self._entries if entry.call.id == call_id)

    def set_started(self, call_ids: Collection[str], started: bool = True) -> None:
        """A call that has started may have had its effect, so its quota amounts stay counted."""
        for entry in self._entries:
            if entry.call.id in call_ids:
                entry.started = started

    async def clear(self, call: ProposedCall, approved: Sequence[Hold] = ()) -> Clearance:
        """Whether `call` may run. `approved` has the holds that a person was shown for it, and has approved."""
        async with self._lock:
            entry = self._find(call.id)
            if entry is None:
                self._entries.append(entry := _Entry(call))
            elif entry.call != call:
                # The later calls were judged with this one pending, as it was then.
                later = self._entries[self._entries.index(entry) + 1 :]
                if entry.started:
                    # A retry with other arguments is one more call.
                    self._entries.append(entry := _Entry(call))
                else:
                    await self._void([entry, *later])
                    entry.call = call
            if entry.clearance is None or (approved and isinstance(entry.clearance, Held)):
                entry.clearance = await self._check(entry, approved)
            return entry.clearance

    def carry_on(self, call: ProposedCall) -> None:
        """Lets a call go on that passed and started in an earlier run, and has paused in the middle."""
        if (entry := self._find(call.id)) is None:
            self._entries.append(entry := _Entry(call))
        entry.call, entry.clearance, entry.started = call, Passed(), True

    async def close(self) -> None:
        """Gives back the quota amounts of the calls that have not started."""
        await self._void(self._entries)

    def close_now(self) -> None:
        """As `close`, for a caller that cannot wait."""
        self._give_back(_voided(self._entries))

    def _find(self, call_id: str) -> _Entry | None:
        return next((entry for entry in reversed(self._entries) if entry.call.id == call_id), None)

    async def _void(self, entries: Iterable[_Entry]) -> None:
        if reservations := _voided(entries):
            await asyncio.to_thread(self._give_back, reservations)

    def _give_back(self, reservations: Iterable[str]) -> None:
        if store := self._binding.gate.store:
            # If the store is down, the amounts stay counted, which errs on the safe side.
            with suppress(StoreError):
                for reservation in reservations:
                    store.give_back(reservation)

    async def _check(self, entry: _Entry, approved: Sequence[Hold]) -> Clearance:
        # A rule sees only the calls before its own, and a later one may have run while this one waited.
        position = self._entries.index(entry)
        later = self._entries[position + 1 :]
        before = [*self._entries[:position], *(other for other in later if other.started)]
        calls = [other.call for other in (*before, entry, *(other for other in later if not other.started))]
        message = {
            "role": "assistant",
            "content": self._text,
            "tool_calls": [{"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in calls],
        }
        gate, given = self._binding.gate_for(self._tools), self._binding.given(self._run, approved=approved)
        return _on_its_own(await gate.acheck_call([*self._history, message], len(before), **given), len(before))


def _voided(entries: Iterable[_Entry]) -> list[str]:
    """Forgets what the gate said of the calls that have not started, and returns their reservations."""
    reservations = []
    for entry in entries:
        if not entry.started:
            if isinstance(entry.clearance, Passed) and entry.clearance.reservation:
                reservations.append(entry.clearance.reservation)
            entry.clearance = None
    return reservations


def _in_message(decision: Decision, position: int) -> Clearance | None:
    """A held decision has reserved nothing, so it leaves the calls that it does not hold to be checked."""
    if decision.verdict != "hold":
        return Passed(decision.reservations.get(position))
    holds = tuple(hold for hold in decision.holds if hold.call == position)
    return Held(holds) if holds else None


def _on_its_own(decision: Decision, position: int) -> Clearance:
    match decision.verdict:
        case "allow":
            return Passed(decision.reservations.get(position))
        case "hold":
            return Held(tuple(decision.holds))
        case "block":
            # A hand-off is only ever put off, and the loop has already let this one go.
            if decision.check == "handoff":
                return Passed()
            return Blocked(_listed("This call did not run, because the policy does not allow it:", decision.violations))
        case _:
            assert_never(decision.verdict)


def _listed(heading: str, findings: Iterable[Any]) -> str:
    return "\n".join([heading, *dict.fromkeys(f"- {finding.message}" for finding in findings)])


def record_rejection(store: "Store | None", holds: Sequence[Hold], reason: str | None, by: str | None = None) -> None:
    """Writes to the store that a person has rejected a call through the framework."""
    if store is None:
        return
    from jevact_dsl.store import HoldNotPendingError, UnknownHoldError

    # The call is rejected whether or not the store hears of it.
    with suppress(StoreError):
        for hold in holds:
            try:
                store.deny(hold.id, reason=reason, by=by)
            except HoldNotPendingError:
                # An approval given in the store must not let the agent's next try through.
                with store.transaction() as transaction:
                    transaction.use_hold(hold.id, "rejected")
            except UnknownHoldError:
                continue


def in_conversation(binding: Binding, run: Any, thread_id: str | None) -> Binding:
    """The binding with the run's conversation id settled.

    An agent that a tool runs has a history of its own, in which the "user" is another agent. If it was given the id of
    the conversation round it, it gets none, or the gate would remember that agent's words as the user's.
    """
    named = binding.conversation_id(run) if callable(binding.conversation_id) else binding.conversation_id
    name = thread_id if named is None else named
    return replace(binding, conversation_id=None if name in _ENCLOSING.get() else name)


@contextmanager
def inside_a_tool(binding: Binding) -> Iterator[None]:
    """Goes round a tool's run. `binding` is one that `in_conversation` gave."""
    assert not callable(binding.conversation_id)
    token = _ENCLOSING.set(_ENCLOSING.get() | {binding.conversation_id})
    try:
        yield
    finally:
        _ENCLOSING.reset(token)
