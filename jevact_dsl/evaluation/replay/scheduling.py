"""Doing a replay's work in several threads, with its results in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def side_by_side(
    work: Callable[[_Item], _Result], items: Iterable[_Item], jobs: int, stop: threading.Event
) -> Iterator[_Result]:
    """When it is interrupted or closed, it sets `stop` and waits for no work that is under way."""
    if jobs == 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future

    from jevact_dsl.judge.workers import Workers

    waiting: deque[Future[_Result]] = deque()
    pool = Workers(jobs)
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * jobs:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BaseException:
        stop.set()
        raise
