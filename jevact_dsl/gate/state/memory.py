"""A named conversation's earlier turns, kept in the store so that trimming its history changes no rule's verdict."""

import json
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from jevact_dsl import limits
from jevact_dsl.conversation import Conversation, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.state.alignment import ends_like
from jevact_dsl.gate.state.digests import EMPTY_HISTORY, history_digest, is_instruction
from jevact_dsl.gate.state.merging import LastProposal, may_have_gone_out, merge
from jevact_dsl.gate.state.rows import read_rows, write_row

if TYPE_CHECKING:
    from jevact_dsl.store import Store, Transaction

_CACHED_CHARACTERS = 16 * limits.MEBIBYTE
_CHARACTERS_FOR_A_TURN = 200


class _Head(NamedTuple):
    """What the store keeps beside a conversation's turns. It is enough to tell that a history is whole."""

    salt: str
    """Random, so that a conversation that was forgotten shares no reservation with the next of its name."""
    length: int
    digest: str
    proposal: str
    was_allowed: bool
    was_replay: bool = False

    @property
    def last(self) -> LastProposal:
        return LastProposal(read_rows([self.proposal])[0], self.was_allowed, self.was_replay)


@dataclass(frozen=True, slots=True)
class Recalled:
    """A given history, completed from memory."""

    given: Conversation
    whole: Conversation
    for_the_judge: Conversation
    """The given one if it was rewound, as the last exchange of the whole would then be the wrong one."""
    stored_head: str | None
    head: _Head | None
    kept: int
    """How many of the stored turns stay as they are."""
    new: Sequence[Turn]
    """The turns to store after those, less the proposal."""
    salt: str
    is_replay: bool = False


class Memory:
    """Reads and writes the turns of named conversations, and keeps those of recent ones at hand."""

    def __init__(self, store: "Store") -> None:
        self.store = store
        self._lock = threading.Lock()
        self._recent: LRUCache[str, Sequence[Turn]] = LRUCache(_CACHED_CHARACTERS, _size)
        """By the digest of the history."""

    def recall(self, name: str, given: Conversation) -> Recalled:
        return self._recall(given, self.store.head(name), lambda: self.store.turns(name))

    def refreshed(self, transaction: "Transaction", name: str, recalled: Recalled) -> Recalled:
        """Another check of the conversation may have ended while this one was with the judge."""
        stored_head = transaction.head(name)
        if stored_head == recalled.stored_head:
            return recalled
        return self._recall(recalled.given, stored_head, lambda: transaction.turns(name))

    def remember(self, transaction: "Transaction", name: str, recalled: Recalled, *, is_allowed: bool) -> None:
        turns, old = recalled.whole.turns, recalled.head
        proposal, history = write_row(turns[-1]), history_digest(turns, len(turns) - 1)
        # The calls of one message may be checked one by one, and one that passed may be running.
        is_allowed = is_allowed or bool(old and old.was_allowed and (old.digest, old.proposal) == (history, proposal))
        head = _Head(
            recalled.salt, recalled.kept + len(recalled.new), history, proposal, is_allowed, recalled.is_replay
        )
        rows = dict(enumerate(map(write_row, recalled.new), recalled.kept))
        transaction.save_turns(name, json.dumps(head), rows, head.length)
        if recalled.whole is not recalled.given:
            self._keep(history, _without_instructions(turns[:-1]), replaces=old.digest if old else None)

    def _recall(
        self, given: Conversation, stored_head: str | None, load: Callable[[], tuple[str | None, list[str]]]
    ) -> Recalled:
        if stored_head is None:
            new = _without_instructions(given.turns[:-1])
            return Recalled(given, given, given, None, None, 0, new, secrets.token_hex(8))
        head = _Head(*json.loads(stored_head))
        if (new_turns := _turns_after(head, given.turns)) is not None:
            return Recalled(given, given, given, stored_head, head, head.length, new_turns, head.salt)
        with self._lock:
            remembered = self._recent.get(head.digest)
        if remembered is None:
            loaded_head, rows = load()
            if loaded_head != stored_head:
                return self._recall(given, loaded_head, lambda: (loaded_head, rows))
            remembered = read_rows(rows)
        merged = merge(remembered, head.last, _without_instructions(given.turns))
        if len(merged.turns) > limits.MESSAGES:
            raise InputError(f"with what the store remembers, the conversation has over {limits.MESSAGES:,} messages")
        # Their memos belong to the given history.
        instructions = (Turn("system", turn.text, turn.message) for turn in takewhile(is_instruction, given.turns))
        whole = Conversation((*instructions, *merged.turns))
        for_the_judge = whole if merged.is_continuous else given
        new = merged.turns[merged.kept : -1]
        return Recalled(given, whole, for_the_judge, stored_head, head, merged.kept, new, head.salt, merged.is_replay)

    def _keep(self, digest: str, turns: Sequence[Turn], replaces: str | None) -> None:
        with self._lock:
            self._recent.pop(replaces or EMPTY_HISTORY, None)
            if _size(turns) <= self._recent.maxsize:
                self._recent[digest] = turns


def _turns_after(head: _Head, given: Sequence[Turn]) -> list[Turn] | None:
    """The new turns of a history that lacks nothing that is remembered. None for any other history."""
    if head.was_allowed and head.was_replay:
        return None  # A history in which those calls ran again looks just like the remembered one.
    length = len(given) - 1
    while history_digest(given, length) != head.digest:
        if length <= head.length:
            return None
        length -= 1
    new = _without_instructions(given[length:-1])
    if new and write_row(new[0]) == head.proposal:
        return new
    last = head.last
    if new and (may_have_gone_out(last, new) or new[0].cut):
        return None
    # Where ids repeat, a history that has lost some calls and gained their twins looks whole too.
    return None if last.was_allowed and ends_like(given[:-1], last.turn) else new


def _without_instructions(turns: Sequence[Turn]) -> list[Turn]:
    return [turn for turn in turns if not is_instruction(turn)]


def _size(turns: Sequence[Turn]) -> int:
    return sum(len(turn.text) + _CHARACTERS_FOR_A_TURN for turn in turns)
