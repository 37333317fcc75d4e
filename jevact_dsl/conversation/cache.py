"""Reads each message of a live conversation once, however often the whole conversation is checked."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.fields import is_pydantic
from jevact_dsl.conversation.model import Conversation, Turn
from jevact_dsl.conversation.pieces import Call, Result
from jevact_dsl.conversation.reader import Mark, Reader, checked_messages
from jevact_dsl.conversation.snapshot import take_snapshot, unchanged_prefix

# A long conversation whose last few messages changed is the same one with another proposal, and takes the place of
# the old reading. A short one is more likely another user's, after the same greeting.
_LONG = 32
_FEW = 8
# Parsed results and the turns' memos take a few times the room of the text.
_BYTES_FOR_EACH_COPIED = 4
_TELLING_KEYS = ("content", "text", "output", "tool_calls", "call_id", "id")


@dataclass(frozen=True, slots=True)
class _Reading:
    """Each list has one element for each message."""

    turns: tuple[Turn, ...] = ()
    marks: list[Mark | None] = field(default_factory=list)
    snapshots: list[Any] = field(default_factory=list)
    hints: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """Running totals."""


@dataclass(eq=False, slots=True)
class _Entry:
    reading: _Reading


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

    def read(self, messages: Sequence[Any]) -> Conversation:
        messages = list(checked_messages(messages))
        with self._lock:
            entry, same = self._find(messages)
            old = entry.reading if entry else _Reading()
        if same == len(messages) and same and (mark := old.marks[same - 1]):
            return Conversation(old.turns[: mark.turns])
        new = _continued(old, same, messages)
        with self._lock:
            self._keep(entry, old, same, new)
        return Conversation(new.turns)

    def _find(self, messages: list[Any]) -> tuple[_Entry | None, int]:
        """The entry with the longest unchanged prefix, and that prefix's length."""
        best, longest = None, 0
        tried: set[_Entry] = set()
        position = len(messages)
        opening = _opening(messages)
        while position > longest:
            for entry in reversed(self._by_hint.get(_hint(messages, position - 1, opening), {})):
                if entry not in tried and longest < position:
                    tried.add(entry)
                    same = unchanged_prefix(entry.reading.snapshots, messages, position - _FEW)
                    if same > longest:
                        best, longest = entry, same
            position -= 1
        if best:
            self._entries.move_to_end(best)
        return best, longest

    def _keep(self, entry: _Entry | None, old: _Reading, same: int, new: _Reading) -> None:
        if not new.sizes or new.sizes[-1] > self._most_bytes:
            return
        lost = len(old.marks) - same
        current = entry is not None and entry in self._entries and entry.reading is old
        if entry is None or not current or not (lost == 0 or (lost <= _FEW and same >= _LONG)):
            entry, same = _Entry(_Reading()), 0
            self._entries[entry] = None
        self._replace(entry, new, same)
        while len(self._entries) > self._most_entries or self._bytes > self._most_bytes:
            oldest, _ = self._entries.popitem(last=False)
            self._replace(oldest, _Reading(), 0)

    def _replace(self, entry: _Entry, new: _Reading, same: int) -> None:
        old, entry.reading = entry.reading, new
        self._bytes += sum(new.sizes[-1:]) - sum(old.sizes[-1:])
        for hint in old.hints[same:]:
            holders = self._by_hint.get(hint, {})
            holders.pop(entry, None)
            if not holders:
                self._by_hint.pop(hint, None)
        for hint in new.hints[same:]:
            self._by_hint.setdefault(hint, {})[entry] = None


def _continued(old: _Reading, same: int, messages: list[Any]) -> _Reading:
    reader = Reader(old.turns, old.marks[:same])
    start = len(reader.marks)
    snapshots, hints, sizes = old.snapshots[:same], old.hints[:same], old.sizes[:same]
    total = sum(sizes[-1:])
    opening = _opening(messages)
    for position in range(start, len(messages)):
        pieces = reader.add(messages[position])
        if position >= same:
            payloads = [piece.payload for piece in pieces if isinstance(piece, Call | Result)]
            snapshot, size = take_snapshot(messages[position], payloads)
            total += size * _BYTES_FOR_EACH_COPIED
            snapshots.append(snapshot)
            hints.append(_hint(messages, position, opening))
            sizes.append(total)
    return _Reading(reader.finish().turns, reader.marks, snapshots, hints, sizes)


def _opening(messages: list[Any]) -> tuple[str, ...]:
    """Enough to reach past a shared system prompt and greeting to the user's own words."""
    return tuple(map(_some_text, messages[:5]))


def _hint(messages: list[Any], position: int, opening: tuple[str, ...]) -> int:
    """A cheap hash of the conversation up to a message, which finds the entries that are worth comparing."""
    return hash((position, opening[:position], _some_text(messages[position])))


def _some_text(value: Any) -> str:
    """A string from a message that is likely to differ between conversations."""
    for _ in range(6):
        if isinstance(value, str):
            return value[:100] + value[-100:]
        if isinstance(value, list | tuple):
            value = value[-1] if value else None
        elif isinstance(value, dict) or is_pydantic(value):
            get = value.get if isinstance(value, dict) else vars(value).get
            for key in _TELLING_KEYS:
                value = get(key)
                if isinstance(value, str | list) and value:
                    break
        else:
            break
    return ""
