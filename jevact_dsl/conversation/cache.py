"""Reads each message of a live conversation once, however often the whole conversation is checked."""

import threading
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.model import Conversation, Turn
from jevact_dsl.conversation.reader import Mark, Reader, checked_messages
from jevact_dsl.conversation.snapshot import footprint, take_snapshot, unchanged_prefix

# A long conversation whose last few messages changed is the same one with another proposal, and takes the place of
# the old reading. A short one is more likely another user's, after the same greeting.
_LONG = 32
_FEW = 8
# Until a conversation is measured: parsed results and the turns' memos take a few times the room of the text.
_BYTES_FOR_EACH_COPIED = 4
# Measuring a long conversation at each check would cost more than the check. A read pays for measuring this much again.
_REMEASURED_FOR_EACH_NEW_BYTE = 4
_REMEASURED_FOR_EACH_READ = 4096
# A check is over once its thread reads again, or, since that thread may have ended, once this many others have begun.
_CHECKS_AT_ONCE = 16
# A message's place in `_by_hint`.
_HINT_BYTES = 300
_LEVELS_OF_A_MESSAGE = range(4)
_OTHER_TELLING_KEYS = ("text", "output", "call_id", "parts", "data", "kwargs", "id")
# Enough messages to reach past a shared system prompt and greeting to the user's own words.
_OPENING = 5


@dataclass(slots=True)
class _Reading:
    """Each list has one element for each message. Other threads may hold a reading, so it is never changed."""

    turns: tuple[Turn, ...] = ()
    marks: list[Mark | None] = field(default_factory=list)
    snapshots: list[Any] = field(default_factory=list)
    # Arrays, since each read copies them, and a list's copy must visit every element.
    hints: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    """Running totals of the estimated bytes."""

    @property
    def estimate(self) -> int:
        return self.sizes[-1] if self.sizes else 0


@dataclass(eq=False, slots=True)
class _Entry:
    reading: _Reading
    size: int = 0
    """The bytes that it held when last measured, and an estimate for the messages since."""
    measured: int = 0


class ConversationCache:
    """Gives what `read_conversation` gives, with the same Turn objects for messages that it has read before.

    It is safe to share between threads and conversations, and callers may edit their messages between reads.
    """

    def __init__(self, conversations: int = 1024, size: int = 256 * limits.MEBIBYTE) -> None:
        """Keeps at most `conversations`, in roughly `size` bytes."""
        self._most_entries, self._most_bytes = conversations, size
        self._lock = threading.Lock()
        self._entries: OrderedDict[_Entry, None] = OrderedDict()
        self._by_hint: dict[int, dict[_Entry, None]] = {}
        self._bytes = 0
        self._unmeasured: dict[_Entry, int] = {}
        """The entries that were checked since they were measured, each with the thread that last read it."""
        self._measuring_debt = 0

    def read(self, messages: Sequence[Any]) -> Conversation:
        checked_messages(messages)
        if not isinstance(messages, list):
            messages = list(messages)
        hints = _Hints(messages)
        with self._lock:
            entry, same = self._find(messages, hints)
            old = entry.reading if entry else _Reading()
        if same == len(messages) and same and (mark := old.marks[same - 1]):
            turns = old.turns[: mark.turns]
            with self._lock:
                due = self._note_read(entry, 0)
        else:
            new = _continued(old, same, messages, hints)
            turns = new.turns
            with self._lock:
                entry = self._keep(entry, old, same, new)
                due = self._note_read(entry, new.estimate - (new.sizes[same - 1] if same else 0))
        if due:
            self._measure(due, entry)
        return Conversation(turns)

    def _note_read(self, current: _Entry | None, new_bytes: int) -> _Entry | None:
        """Gives a conversation that is due to be measured, if there is one."""
        if self._measuring_debt:
            paid = _REMEASURED_FOR_EACH_READ + new_bytes * _REMEASURED_FOR_EACH_NEW_BYTE
            self._measuring_debt = max(0, self._measuring_debt - paid)
        if current is not None and current in self._entries:
            self._unmeasured[current] = threading.get_ident()
        return self._next_to_measure(current)

    def _measure(self, entry: _Entry | None, current: _Entry | None) -> None:
        """Measures the conversations of earlier checks: only a check's end shows what the policy keeps of one."""
        while entry:
            reading = entry.reading
            size = footprint(reading, reading.turns) + _HINT_BYTES * len(reading.hints)
            with self._lock:
                if entry in self._entries and entry.reading is reading:
                    self._bytes += size - entry.size
                    entry.size = entry.measured = size
                    self._evict()
                entry = self._next_to_measure(current)

    def _next_to_measure(self, current: _Entry | None) -> _Entry | None:
        if self._measuring_debt:
            return None
        for entry, thread in self._unmeasured.items():
            if entry is not current and (thread == threading.get_ident() or len(self._unmeasured) > _CHECKS_AT_ONCE):
                del self._unmeasured[entry]
                self._measuring_debt = entry.measured
                return entry
        return None

    def _find(self, messages: list[Any], hints: "_Hints") -> tuple[_Entry | None, int]:
        """The entry with the longest unchanged prefix, and that prefix's length."""
        best, longest = None, 0
        tried: set[_Entry] = set()
        position = len(messages)
        while position > longest:
            if holders := self._by_hint.get(hints[position - 1]):
                for entry in reversed(holders):
                    if entry not in tried and longest < position:
                        tried.add(entry)
                        same = unchanged_prefix(entry.reading.snapshots, messages, (position, position - _FEW))
                        if same > longest:
                            best, longest = entry, same
            position -= 1
        if best:
            self._entries.move_to_end(best)
        return best, longest

    def _keep(self, entry: _Entry | None, old: _Reading, same: int, new: _Reading) -> _Entry | None:
        if not new.sizes or new.estimate > self._most_bytes:
            return None
        lost = len(old.marks) - same
        current = entry is not None and entry in self._entries and entry.reading is old
        if entry is None or not current or not (lost == 0 or (lost <= _FEW and same >= _LONG)):
            entry, same = _Entry(_Reading()), 0
            self._entries[entry] = None
        self._replace(entry, new, same)
        self._evict()
        return entry

    def _evict(self) -> None:
        while len(self._entries) > self._most_entries or self._bytes > self._most_bytes:
            oldest, _ = self._entries.popitem(last=False)
            self._unmeasured.pop(oldest, None)
            self._replace(oldest, _Reading(), 0)
            self._bytes -= oldest.size

    def _replace(self, entry: _Entry, new: _Reading, same: int) -> None:
        old, entry.reading = entry.reading, new
        growth = new.estimate - old.estimate
        entry.size += growth
        self._bytes += growth
        for hint in old.hints[same:]:
            holders = self._by_hint.get(hint, {})
            holders.pop(entry, None)
            if not holders:
                self._by_hint.pop(hint, None)
        for hint in new.hints[same:]:
            self._by_hint.setdefault(hint, {})[entry] = None


def _continued(old: _Reading, same: int, messages: list[Any], hints: "_Hints") -> _Reading:
    reader = Reader(old.turns, old.marks[:same])
    start = len(reader.marks)
    snapshots, kept_hints, sizes = old.snapshots[:same], old.hints[:same], old.sizes[:same]
    total = sizes[-1] if sizes else 0
    for position in range(start, len(messages)):
        pieces = reader.add(messages[position])
        if position >= same:
            snapshot, size = take_snapshot(messages[position], pieces)
            total += size * _BYTES_FOR_EACH_COPIED
            snapshots.append(snapshot)
            kept_hints.append(hints[position])
            sizes.append(total)
    return _Reading(reader.finish(), reader.marks, snapshots, kept_hints, sizes)


class _Hints(dict[int, int]):
    """For each position, a cheap hash of the conversation up to it, which finds the entries worth comparing."""

    __slots__ = ("_messages", "_opening")

    def __init__(self, messages: list[Any]) -> None:
        self._messages = messages
        self._opening = tuple(map(_some_text, messages[:_OPENING]))

    def __missing__(self, position: int) -> int:
        hint = self[position] = hash((position, self._opening[:position], _some_text(self._messages[position])))
        return hint


def _some_text(value: Any) -> str:
    """A string from a message that is likely to differ between conversations."""
    try:
        for _ in _LEVELS_OF_A_MESSAGE:
            if isinstance(value, (list, tuple)):
                value = value[-1]
            if not isinstance(value, str):
                get = value.get if isinstance(value, dict) else vars(value).get
                value = get("content") or get("tool_calls") or next(filter(None, map(get, _OTHER_TELLING_KEYS)))
            if type(value) is str:
                return value if len(value) <= 200 else value[:100] + value[-100:]
    except Exception:
        pass  # It holds no text, or is no message, which the reader will say.
    return ""
