"""The remembered turns of conversations, which are opaque texts here.

Each save writes one row, which replaces the turns from its `start` on. The last row has the conversation's head and its
expiry. Earlier rows are given that expiry only when their own has passed.
"""

from collections.abc import Mapping

from jevact_dsl.store.connection import Connection, decode, encode, key
from jevact_dsl.store.session import EXPIRED_AT_ONCE, Session

_END_OF_TURN = b"\xff"  # UTF-8 has no such byte.

_LAST = "SELECT expires, head FROM jevact_turns WHERE conversation = ? ORDER BY start DESC LIMIT 1"
_ALL = "SELECT expires, head, start, turns FROM jevact_turns WHERE conversation = ? ORDER BY start"
_ADD = "INSERT INTO jevact_turns (conversation, start, expires, head, turns) VALUES (?, ?, ?, ?, ?)"
_DROP_FROM = "DELETE FROM jevact_turns WHERE conversation = ? AND start >= ?"
_EXPIRED = f"SELECT conversation FROM jevact_turns WHERE expires <= ? ORDER BY expires LIMIT {EXPIRED_AT_ONCE}"
_RENEW = "UPDATE jevact_turns SET expires = ? WHERE conversation = ?"


def read_head(connection: Connection, conversation: str, now: float) -> str | None:
    for expires, head in connection.execute(_LAST, [key(conversation)]):
        if expires > now:
            return decode(head)
    return None


def read_turns(connection: Connection, conversation: str, now: float) -> tuple[str | None, list[str]]:
    """One statement reads both, so they are of one moment."""
    rows = connection.execute(_ALL, [key(conversation)])
    if not rows or rows[-1][0] <= now:
        return None, []
    turns: list[str] = []
    for _, _, start, saved in rows:
        turns[start:] = map(decode, saved.split(_END_OF_TURN)[:-1])
    return decode(rows[-1][1]), turns


class Conversations(Session):
    """A transaction's work on conversations. A conversation's lock is named by its id."""

    def head(self, conversation: str) -> str | None:
        """The mark that the turns were last saved with, or None if there are none."""
        self._lock(conversation)
        return read_head(self._connection, conversation, self._now)

    def turns(self, conversation: str) -> tuple[str | None, list[str]]:
        """The head and the turns."""
        self._lock(conversation)
        return read_turns(self._connection, conversation, self._now)

    def save_turns(self, conversation: str, head: str, changed: Mapping[int, str], length: int) -> None:
        """Writes the changed positions, drops any from `length` on, and renews the whole conversation's expiry."""
        self._lock(conversation)
        start = min(changed, default=length)
        if len(changed) < length - start:
            changed = {**dict(enumerate(self.turns(conversation)[1])), **changed}
        turns = b"".join([encode(changed[position]) + _END_OF_TURN for position in range(start, length)])
        found_by = key(conversation)
        self._execute(_DROP_FROM, (found_by, start))
        self._execute(_ADD, (found_by, start, self._now + self._retention.keep, encode(head), turns))

    def _forget_turns(self, conversation: str) -> bool:
        known = self.head(conversation) is not None
        self._execute(_DROP_FROM, (key(conversation), 0))
        return known

    def _expire_conversations(self) -> int:
        expired = self._execute(_EXPIRED, [self._now])
        for (found_by,) in set(expired):
            if self._connection.try_lock(found_by):
                match self._execute(_LAST, [found_by]):
                    case [(expires, _)] if expires > self._now:
                        self._execute(_RENEW, (expires, found_by))
                    case _:
                        self._execute(_DROP_FROM, (found_by, 0))
        return len(expired)
