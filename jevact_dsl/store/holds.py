"""Calls that wait for a person's decision."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from jevact_dsl.errors import InputError
from jevact_dsl.store.connection import Connection, Row, decode, encode, key
from jevact_dsl.store.session import EXPIRED_AT_ONCE, Session

Status = Literal["pending", "approved", "denied", "used", "expired"]


_STATUS = "CASE WHEN status IN ('pending', 'approved') AND expires <= ? THEN 'expired' ELSE status END"
_HOLDS = f"""
    SELECT details, {_STATUS}, created, expires, decided, decided_by, reason, used_by
    FROM jevact_holds WHERE kept_until > ?
"""
_BY_ID = f"{_HOLDS} AND hold = ?"
_BY_CALL = f"{_HOLDS} AND call_key = ? AND expires > ? ORDER BY number"
_ADD = """
    INSERT INTO jevact_holds (hold, call_key, conversation, details, status, created, lifetime, expires, kept_until)
    VALUES (?, ?, ?, ?, 'pending', ?, ?, ?, ?)
"""
_DROP_IF_EXPIRED = "DELETE FROM jevact_holds WHERE hold = ? AND expires <= ?"
_DECIDE = """
    UPDATE jevact_holds SET status = ?, decided = ?, decided_by = ?, reason = ?,
        expires = ? + lifetime, kept_until = kept_until + (? - created)
    WHERE hold = ?
"""
_USE = "UPDATE jevact_holds SET status = 'used', used_by = ? WHERE hold = ?"
_FORGET = "DELETE FROM jevact_holds WHERE conversation = ?"
_EXPIRED = f"SELECT number FROM jevact_holds WHERE kept_until <= ? ORDER BY kept_until LIMIT {EXPIRED_AT_ONCE}"
_DROP = "DELETE FROM jevact_holds WHERE number = ?"


@dataclass(frozen=True, slots=True)
class StoredHold:
    """A held call as the store has it: what was proposed, why it was held, and what has become of it."""

    id: str
    call_key: str
    scope: str
    conversation: str | None
    policy: str
    rule: str
    tool: str
    call: int
    arguments: dict[str, Any]
    message: str
    at: float
    status: Status
    created: datetime
    expires: datetime
    decided: datetime | None
    decided_by: str | None
    reason: str | None
    used_by: str | None

    def to_dict(self) -> dict[str, Any]:
        """What a person needs to see, as JSON values."""
        return {
            "id": self.id,
            "status": self.status,
            "policy": self.policy,
            "rule": self.rule,
            "tool": self.tool,
            "call": self.call,
            "arguments": self.arguments,
            "message": self.message,
            "conversation_id": self.conversation,
            "created": self.created.isoformat(timespec="seconds"),
            "expires": self.expires.isoformat(timespec="seconds"),
            "decided": self.decided.isoformat(timespec="seconds") if self.decided else None,
            "decided_by": self.decided_by,
            "reason": self.reason,
        }


class UnknownHoldError(InputError):
    """The store has no hold with this id."""


class HoldNotPendingError(InputError):
    """The hold has expired, or has been decided or used. `hold` is how it stands."""

    def __init__(self, hold: StoredHold) -> None:
        what = "has expired" if hold.status == "expired" else f"has already been {hold.status}"
        super().__init__(f"the hold {hold.id} {what}")
        self.hold = hold


def read_hold(connection: Connection, id: str, now: float, ending: str = "") -> StoredHold | None:
    rows = connection.execute(_BY_ID + ending, (now, now, key(id)))
    return _from_row(rows[0]) if rows else None


def read_holds(
    connection: Connection, status: Status | None, conversation: str | None, limit: int | None, now: float
) -> list[StoredHold]:
    conditions: list[tuple[str, object]] = []
    if status == "expired":
        conditions.append(("AND status IN ('pending', 'approved') AND expires <= ?", now))
    elif status in get_args(Status):
        conditions.append(("AND status = ?", status))
    elif status is not None:
        raise InputError(f"a hold's status is one of {', '.join(get_args(Status))}, not {status!r}")
    if status in ("pending", "approved"):
        conditions.append(("AND expires > ?", now))
    if conversation is not None:
        conditions.append(("AND conversation = ?", key(conversation)))
    order = "ORDER BY number" if limit is None else f"ORDER BY number LIMIT {max(limit, 0):d}"
    statement = " ".join([_HOLDS, *(condition for condition, _ in conditions), order])
    return [_from_row(row) for row in connection.execute(statement, [now, now, *(value for _, value in conditions)])]


def _from_row(row: Row) -> StoredHold:
    details, status, created, expires, decided, *texts = row
    decided_by, reason, used_by = (None if text is None else decode(text) for text in texts)
    return StoredHold(
        **json.loads(decode(details)),
        status=status,
        created=datetime.fromtimestamp(created, UTC),
        expires=datetime.fromtimestamp(expires, UTC),
        decided=None if decided is None else datetime.fromtimestamp(decided, UTC),
        decided_by=decided_by,
        reason=reason,
        used_by=used_by,
    )


class Holds(Session):
    """A transaction's work on holds. A hold that has ended stays on record for as long as other rows are kept."""

    def holds_for(self, call_key: str, scopes: Sequence[str]) -> list[StoredHold]:
        """The unexpired holds of a call in any of these scopes, of any status, oldest first."""
        rows = self._execute(_BY_CALL, (self._now, self._now, key(call_key), self._now))
        return [hold for hold in map(_from_row, rows) if hold.scope in scopes]

    def hold(self, id: str) -> StoredHold | None:
        return read_hold(self._connection, id, self._now)

    def add_hold(
        self,
        *,
        id: str,
        call_key: str,
        scope: str,
        conversation: str | None,
        policy: str,
        rule: str,
        tool: str,
        call: int,
        arguments: dict[str, Any],
        message: str,
        at: float,
    ) -> None:
        """Adds a pending hold. Its id must be new, or that of an expired one, which it replaces."""
        details = {
            "id": id,
            "call_key": call_key,
            "scope": scope,
            "conversation": conversation,
            "policy": policy,
            "rule": rule,
            "tool": tool,
            "call": call,
            "arguments": arguments,
            "message": message,
            "at": at,
        }
        now, lifetime = self._now, self._retention.hold
        keys = (key(id), key(call_key), None if conversation is None else key(conversation))
        times = (now, lifetime, now + lifetime, now + max(lifetime, self._retention.keep))
        self._execute(_DROP_IF_EXPIRED, (key(id), now))
        self._execute(_ADD, (*keys, encode(json.dumps(details, ensure_ascii=False)), *times))

    def use_hold(self, id: str, by: str) -> bool:
        """Uses up a hold that is pending or approved. False if it is neither."""
        found = self._locked_hold(id)
        if found is None or found.status not in ("pending", "approved"):
            return False
        self._execute(_USE, (encode(by), key(id)))
        return True

    def _locked_hold(self, id: str) -> StoredHold | None:
        return read_hold(self._connection, id, self._now, self._connection.for_update)

    def _decide(self, id: str, status: Status, by: str | None, reason: str | None) -> StoredHold:
        found = self._locked_hold(id)
        if found is None:
            raise UnknownHoldError(f"the store {self._connection.name} has no hold {id!r}")
        if found.status != "pending":
            raise HoldNotPendingError(found)
        texts = (None if text is None else encode(text) for text in (by, reason))
        self._execute(_DECIDE, (status, self._now, *texts, self._now, self._now, key(id)))
        decided = self.hold(id)
        assert decided is not None
        return decided

    def _forget_holds(self, conversation: str) -> bool:
        known = bool(read_holds(self._connection, None, conversation, 1, self._now))
        self._execute(_FORGET, [key(conversation)])
        return known

    def _expire_holds(self) -> int:
        numbers = self._execute(_EXPIRED + self._connection.skip_locked, [self._now])
        for number in numbers:
            self._execute(_DROP, number)
        return len(numbers)
