"""Snapshots of the backbone's past, found by token ids and kept under a byte budget."""

import threading
from array import array
from collections import Counter, OrderedDict
from collections.abc import Sequence

from jevact_engines.kev.runtime import Past, Tensors


class PrefixCache:
    """Keeps what the model computed for the starts of earlier states, so that it reads each token once."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self.bytes = 0
            self._snapshots: OrderedDict[bytes, Past] = OrderedDict()
            # A snapshot shares its keys and values with those before it, so each segment counts once.
            self._holders: Counter[int] = Counter()

    def longest(self, tokens: Sequence[int]) -> Past:
        """The longest snapshot that `tokens` start with, or the empty past."""
        wanted = _key(tokens)
        with self._lock:
            found = max((key for key in self._snapshots if wanted.startswith(key)), key=len, default=b"")
            return self._snapshots.get(found, Past())

    def keep(self, tokens: Sequence[int], past: Past) -> None:
        """Store the past that follows the start of `tokens`, and drop the least recently used to make room."""
        key = _key(tokens[: past.length])
        with self._lock:
            if key in self._snapshots or sum(map(_bytes, (past.recurrent, *past.segments))) > self._budget:
                return
            self._snapshots[key] = past
            self._count(past, +1)
            while self.bytes > self._budget:
                self._count(self._snapshots.popitem(last=False)[1], -1)

    def touch(self, tokens: Sequence[int], *, drop_first: bool = False) -> None:
        """Mark the snapshot of exactly these tokens, if there is one, as the last to be dropped, or the first."""
        key = _key(tokens)
        with self._lock:
            if key in self._snapshots:
                self._snapshots.move_to_end(key, last=not drop_first)

    def _count(self, past: Past, change: int) -> None:
        for tensors in (past.recurrent, *past.segments):
            before = self._holders.pop(id(tensors), 0)
            if after := before + change:
                self._holders[id(tensors)] = after
            if not (before and after):
                self.bytes += change * _bytes(tensors)


def _key(tokens: Sequence[int]) -> bytes:
    return array("I", tokens).tobytes()


def _bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
