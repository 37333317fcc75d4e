"""The remembered turns of conversations, which are opaque texts here."""

from collections.abc import Mapping

from jevact_dsl.store.connection import Connection, decode, encode, key
from jevact_dsl.store.session import Session

_EXPIRED_AT_ONCE = 10

_HEAD = "SELECT head FROM jevact_conversations WHERE conversation = ? AND expires > ?"
_HEAD_AND_TURNS = """
    SELECT -1, head FROM jevact_conversations WHERE conversation = ? AND expires > ?
    UNION ALL SELECT position, content FROM jevact_turns WHERE conversation = ?
    ORDER BY 1
"""
_SAVE_HEAD = """
    INSERT INTO jevact_conversations (conversation, head, expires) VALUES (?, ?, ?)
    ON CONFLICT (conversation) DO UPDATE SET head = excluded.head, expires = excluded.expires
"""
_SAVE_TURN = """
    INSERT INTO jevact_turns (conversation, position, content) VALUES (?, ?, ?)
    ON CONFLICT (conversation, position) DO UPDATE SET content = excluded.content
"""
_DROP_TURNS = "DELETE FROM jevact_turns WHERE conversation = ? AND position >= ?"
_DROP_HEAD = "DELETE FROM jevact_conversations WHERE conversation = ?"
_EXPIRED = f"SELECT conversation FROM jevact_conversations WHERE expires <= ? ORDER BY expires LIMIT {_EXPIRED_AT_ONCE}"


def read_head(connection: Connection, conversation: str, now: float) -> str | None:
    rows = connection.execute(_HEAD, (key(conversation), now))
    return decode(rows[0][0]) if rows else None


def read_turns(connection: Connection, conversation: str, now: float) -> tuple[str | None, list[str]]:
    """One statement reads both, so they are of one moment."""
    match connection.execute(_HEAD_AND_TURNS, (key(conversation), now, key(conversation))):
        case [(-1, head), *turns]:
            return decode(head), [decode(content) for _, content in turns]
        case _:
            return None, []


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
        found_by = key(conversation)
        self._execute(_SAVE_HEAD, (found_by, encode(head), self._now + self._retention.keep))
        for position, content in changed.items():
            self._execute(_SAVE_TURN, (found_by, position, encode(content)))
        self._execute(_DROP_TURNS, (found_by, length))

    def _forget_turns(self, conversation: str) -> bool:
        known = self.head(conversation) is not None
        self._drop_conversation(key(conversation))
        return known

    def _drop_conversation(self, found_by: bytes) -> None:
        self._execute(_DROP_HEAD, [found_by])
        self._execute(_DROP_TURNS, (found_by, 0))

    def _expire_conversations(self) -> int:
        dropped = 0
        for (found_by,) in self._execute(_EXPIRED, [self._now]):
            # Another transaction may have renewed it before the lock was ours.
            if self._connection.try_lock(found_by) and not self._execute(_HEAD, (found_by, self._now)):
                self._drop_conversation(found_by)
                dropped += 1
        return dropped
