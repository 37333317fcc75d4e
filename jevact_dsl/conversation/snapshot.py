"""What the cache keeps of each message to tell whether it has changed, and how much memory a conversation holds.

A snapshot is a private copy, such that `snapshot == message` holds only while the message would read the same. It is
plain dicts and lists that share the caller's strings, so nearly all of a comparison runs in C.
"""

import gc
import marshal
import pickle
import sys
from collections.abc import Iterable
from datetime import date, timedelta
from decimal import Decimal
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.fields import Fields, fields_of, is_dataclass, is_pydantic
from jevact_dsl.conversation.formats.base import Call, Piece, Result, SavedTurn
from jevact_dsl.conversation.model import Turn

_NODE_BYTES = 120
_IMMUTABLE = (int, float, date, timedelta, Decimal)
_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType)
# What the allocator loses in rounding an object's size up.
_SLACK_BYTES = 8
# A memo's key may be a tuple, which holds a part of the policy, whose `__dict__` holds what the entry refers to.
_LEVELS_OF_A_KEY = 4


class _Exact:
    """Arguments or a result, where `==` is too lax: it ignores the order of keys, and 1 == 1.0 == True."""

    __slots__ = ("encoded",)

    def __init__(self, value: Any) -> None:
        self.encoded = _encode(value)

    def __eq__(self, other: Any) -> bool:
        try:
            return marshal.dumps(other, 2) == self.encoded
        except ValueError:
            return _encode(other) == self.encoded


def _encode(value: Any) -> bytes:
    """Bytes that are only ever compared, never loaded."""
    try:
        # From version 3 the bytes depend on reference counts and on which strings are interned.
        return marshal.dumps(value, 2)
    except ValueError:
        return pickle.dumps(value)


class _Object:
    """An SDK's object."""

    __slots__ = ("fields",)

    def __init__(self, fields: Any) -> None:
        self.fields = fields

    def __eq__(self, other: Any) -> bool:
        return bool(self.fields == fields_of(other))


class _Model:
    """A pydantic object, which is common enough in a history to earn a shorter path than `_Object`."""

    __slots__ = ("declared", "extra", "kind")

    def __init__(self, kind: Any, declared: Any, extra: Any) -> None:
        self.kind, self.declared, self.extra = kind, declared, extra

    def __eq__(self, other: Any) -> bool:
        return type(other) is self.kind and self.declared == other.__dict__ and self.extra == other.__pydantic_extra__


class _Dataclass:
    __slots__ = ("fields", "kind")

    def __init__(self, kind: Any, fields: Any) -> None:
        self.kind, self.fields = kind, fields

    def __eq__(self, other: Any) -> bool:
        return type(other) is self.kind and self.fields == other.__dict__


class _Copier:
    __slots__ = ("exact", "size")

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.size = 0
        self.exact: set[int] = set()
        for piece in pieces:
            if isinstance(piece, (Call, Result, SavedTurn)):
                payload = piece.payload if piece.source is None else piece.source
                if not _compares_exactly(payload):
                    self.exact.add(id(payload))

    def copy(self, value: Any, depth: int) -> Any:
        if self.exact and id(value) in self.exact:
            return self._exact(value)
        if depth > limits.NESTING:
            raise RecursionError
        if isinstance(value, dict):
            # Most of a message is a dict's texts, which are spared a call each.
            copied, size = dict(value), _NODE_BYTES * (1 + len(value))
            for key, item in value.items():
                if type(item) is str:
                    size += len(item)
                elif item is not None:
                    copied[key] = self.copy(item, depth + 1)
            self.size += size
            return copied
        if isinstance(value, (list, tuple)):
            self.size += _NODE_BYTES * len(value)
            items = [self.copy(item, depth + 1) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, str):
            self.size += len(value)
            return value
        if value is None or isinstance(value, _IMMUTABLE):
            return value
        if is_pydantic(value):
            return _Model(
                type(value), self.copy(vars(value), depth + 1), self.copy(value.__pydantic_extra__, depth + 1)
            )
        if is_dataclass(value) and hasattr(value, "__dict__"):
            return _Dataclass(type(value), self.copy(vars(value), depth + 1))
        return self._other(value, fields_of(value))

    def _other(self, value: Any, fields: Fields | None) -> Any:
        # `model_dump` makes new objects each time, so the payloads among them cannot be told by identity.
        return self._exact(value) if fields is None else _Object(self._exact(fields))

    def _exact(self, value: Any) -> _Exact:
        exact = _Exact(value)
        self.size += len(exact.encoded)
        return exact


def _compares_exactly(payload: Any) -> bool:
    if isinstance(payload, dict):
        return len(payload) < 2 and all(type(key) is type(item) is str for key, item in payload.items())
    return payload is None or isinstance(payload, str)


def take_snapshot(message: Any, pieces: Iterable[Piece]) -> tuple[Any, int]:
    """The snapshot and roughly its size in bytes. `pieces` are what the message was read as."""
    copier = _Copier(pieces)
    try:
        return copier.copy(message, 0), copier.size
    except Exception:
        # Fields that nobody reads may hold anything, such as a cycle or a socket. This equals no message.
        return object(), copier.size


def unchanged_prefix(snapshots: list[Any], messages: list[Any], guesses: Iterable[int]) -> int:
    """How many messages at the start still equal their snapshots. A guess that is not too high saves time."""
    try:
        same = 0
        for guess in guesses:
            if guess > 0 and (snapshots if guess == len(snapshots) else snapshots[:guess]) == messages[:guess]:
                same = guess
                break
        end = min(len(snapshots), len(messages))
        while same < end and snapshots[same] == messages[same]:
            same += 1
    except Exception:
        return 0
    return same


def footprint(holder: Any, turns: Iterable[Turn]) -> int:
    """The bytes of all that `holder` leads to, short of the policy, which the memos' keys lead to."""
    seen: set[int] = set()
    level = _unseen(list(chain.from_iterable(list(turn.memo) for turn in turns)), seen)
    for _ in range(_LEVELS_OF_A_KEY - 1):
        level = _unseen(gc.get_referents(*level), seen)
    size, level = 0, [holder]
    while level:
        size += sum(map(sys.getsizeof, level)) + _SLACK_BYTES * len(level)
        # The collector does not list a dict's keys if they are all strings.
        keys = list(chain.from_iterable([each for each in level if type(each) is dict]))
        level = _unseen(gc.get_referents(*level) + keys, seen)
    return size


def _unseen(objects: list[Any], seen: set[int]) -> list[Any]:
    by_id = dict(zip(map(id, objects), objects, strict=True))
    new = by_id.keys() - seen
    seen.update(new)
    return [each for each in map(by_id.__getitem__, new) if not isinstance(each, _CODE)]
