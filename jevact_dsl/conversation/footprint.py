"""How much memory a cached conversation holds, with everything that checks have left in its turns' memos."""

import gc
import sys
from collections.abc import Iterable
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from jevact_dsl.conversation.model import Turn

_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType)
# What the allocator loses in rounding an object's size up.
_SLACK_BYTES = 8
# A memo's key may be a tuple, which holds a part of the policy, whose `__dict__` holds what the entry refers to.
_LEVELS_OF_A_KEY = 4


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
