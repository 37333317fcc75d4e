"""Quota amounts.

A counter keeps the running totals of its reservations that are later than its `since`, so a check reads only those that
have left the window since the last one. Only the holder of a counter's lock changes either. Giving an amount back takes
no lock: it leaves a row in `jevact_returns`, which the next holder settles.
"""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import MAX_PREC, Context, Decimal

from jevact_dsl.errors import InputError
from jevact_dsl.store.connection import Connection, decode, encode, key
from jevact_dsl.store.session import EXPIRED_AT_ONCE, Retention, Session

_EXACT = Context(prec=MAX_PREC)
_to_json = json.JSONEncoder(ensure_ascii=False).encode

_COUNTER = """
    SELECT since, totals, EXISTS (SELECT 1 FROM jevact_returns AS r WHERE r.counter = c.counter)
    FROM jevact_counters AS c WHERE counter = ?
"""
_ADD_COUNTER = "INSERT INTO jevact_counters (counter, name, since, totals) VALUES (?, ?, ?, ?)"
_SAVE_COUNTER = "UPDATE jevact_counters SET since = ?, totals = ? WHERE counter = ?"
_DROP_COUNTER = "DELETE FROM jevact_counters WHERE counter = ?"
_BETWEEN = """
    SELECT tool, amount, COUNT(*) FROM jevact_reservations
    WHERE counter = ? AND at > ? AND at <= ? GROUP BY tool, amount
"""
_RESERVE = "INSERT INTO jevact_reservations (reservation, counter, at, tool, amount, expires) VALUES (?, ?, ?, ?, ?, ?)"
_STILL_COUNTED = """
    reservation = ? AND NOT EXISTS
    (SELECT 1 FROM jevact_returns AS r WHERE r.counter = v.counter AND r.reservation = v.reservation)
"""
_RESERVED = f"SELECT name FROM jevact_reservations AS v JOIN jevact_counters USING (counter) WHERE {_STILL_COUNTED}"
_GIVE_BACK = f"""
    INSERT INTO jevact_returns (counter, reservation)
    SELECT counter, reservation FROM jevact_reservations AS v WHERE {_STILL_COUNTED}
"""
_RETURNS = "SELECT DISTINCT reservation FROM jevact_returns WHERE counter = ?"
_DROP_RETURN = "DELETE FROM jevact_returns WHERE counter = ? AND reservation = ?"
_RESERVATION = "SELECT at, tool, amount, expires FROM jevact_reservations WHERE reservation = ? AND counter = ?"
_DROP_RESERVATION = "DELETE FROM jevact_reservations WHERE reservation = ? AND counter = ?"
_ANY_RESERVATION = "SELECT at FROM jevact_reservations WHERE counter = ? ORDER BY at LIMIT 1"
_EXPIRED = f"""
    SELECT counter, reservation FROM jevact_reservations WHERE expires <= ? ORDER BY expires LIMIT {EXPIRED_AT_ONCE}
"""


@dataclass(slots=True)
class _Counter:
    key: bytes
    since: float = -math.inf
    totals: dict[str, Decimal] = field(default_factory=dict)
    is_stored: bool = False

    def add(self, tool: str, amount: Decimal) -> None:
        self.totals[tool] = _EXACT.add(self.totals.get(tool, 0), amount)
        if not self.totals[tool]:
            del self.totals[tool]

    def encoded_totals(self) -> bytes:
        return encode(_to_json({tool: str(total) for tool, total in self.totals.items()}))


class Quotas(Session):
    """A transaction's work on quotas. A counter's lock has the counter's name."""

    def __init__(self, connection: Connection, retention: Retention, locks: set[str]) -> None:
        super().__init__(connection, retention, locks)
        self._counters: dict[str, _Counter] = {}

    def used(self, counter: str, since: float | None) -> dict[str, Decimal]:
        """By tool, the sum of the counter's reservations that are later than `since`. A sum of 0 is left out."""
        found = self._counter(counter)
        start = -math.inf if since is None else since
        if not found.is_stored:
            found.since = start
        elif start != found.since:
            crossed = self._execute(_BETWEEN, (found.key, min(start, found.since), max(start, found.since)))
            sign = -1 if start > found.since else 1
            for tool, amount, count in crossed:
                found.add(decode(tool), _EXACT.multiply(Decimal(amount), sign * count))
            found.since = start
            if crossed:
                self._save(found)
        return dict(found.totals)

    def reserved(self, reservation: str) -> set[str]:
        """The counters that the reservation counts in."""
        return {decode(name) for (name,) in self._execute(_RESERVED, [key(reservation)])}

    def counted(self, reservation: str, counter: str, since: float | None) -> Decimal | None:
        """The reservation's part of what `used` gives, or None if the counter does not have it."""
        for at, _, amount, _ in self._execute(_RESERVATION, (key(reservation), self._counter(counter).key)):
            return Decimal(amount if since is None or at > since else 0)
        return None

    def unreserve(self, reservation: str, counter: str) -> None:
        """Takes the reservation out of this counter alone."""
        found = self._counter(counter)
        self._remove(found, key(reservation), expiring_by=math.inf)
        self._save_or_drop(found)

    def reserve(
        self, reservation: str, counter: str, tool: str, amount: Decimal, at: float, window: float | None
    ) -> None:
        """Counts an amount, which is kept for at least its window, or for ever if that is None."""
        if not amount.is_finite() or amount < 0:
            raise InputError(f"a quota's amount must be a number that is not negative, and this is {amount}")
        found = self._counter(counter)
        expires = math.inf if window is None else max(at, self._now) + max(window, self._retention.keep)
        self._execute(_RESERVE, (key(reservation), found.key, at, encode(tool), str(amount), expires))
        if at > found.since:
            found.add(tool, amount)
        if found.is_stored:
            self._save(found)
        else:
            self._execute(_ADD_COUNTER, (found.key, encode(counter), found.since, found.encoded_totals()))
            found.is_stored = True

    def give_back(self, reservation: str) -> None:
        """Takes the reservation out of all its counters, if it is in any. It never waits for a lock."""
        self._execute(_GIVE_BACK, [key(reservation)])
        self._counters.clear()

    def _counter(self, name: str) -> _Counter:
        if name not in self._counters:
            self._lock(name)
            self._counters[name] = self._settled(key(name))
        return self._counters[name]

    def _settled(self, counter_key: bytes) -> _Counter:
        """The counter, without what has been given back."""
        rows = self._execute(_COUNTER, [counter_key])
        if not rows:
            return _Counter(counter_key)
        [(since, totals, has_returns)] = rows
        by_tool = {tool: Decimal(total) for tool, total in json.loads(decode(totals)).items()}
        found = _Counter(counter_key, since, by_tool, is_stored=True)
        if has_returns:
            for (reservation,) in self._execute(_RETURNS, [counter_key]):
                self._execute(_DROP_RETURN, (counter_key, reservation))
                self._remove(found, reservation, expiring_by=math.inf)
            self._save_or_drop(found)
        return found

    def _remove(self, counter: _Counter, reservation: bytes, expiring_by: float) -> None:
        for at, tool, amount, expires in self._execute(_RESERVATION, (reservation, counter.key)):
            if expires <= expiring_by:
                self._execute(_DROP_RESERVATION, (reservation, counter.key))
                if at > counter.since:
                    counter.add(decode(tool), Decimal(amount).copy_negate())

    def _save(self, counter: _Counter) -> None:
        self._execute(_SAVE_COUNTER, (counter.since, counter.encoded_totals(), counter.key))

    def _save_or_drop(self, counter: _Counter) -> None:
        if self._execute(_ANY_RESERVATION, [counter.key]):
            self._save(counter)
        else:
            self._execute(_DROP_COUNTER, [counter.key])
            counter.is_stored = False

    def _expire_reservations(self) -> int:
        expired = self._execute(_EXPIRED, [self._now])
        by_counter = defaultdict(list)
        for counter_key, reservation in expired:
            by_counter[counter_key].append(reservation)
        for counter_key, reservations in by_counter.items():
            if self._connection.try_lock(counter_key):
                found = self._settled(counter_key)
                for reservation in reservations:
                    self._remove(found, reservation, expiring_by=self._now)
                self._save_or_drop(found)
        self._counters.clear()
        return len(expired)
