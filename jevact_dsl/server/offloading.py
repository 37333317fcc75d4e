"""Work on a large request runs in a thread, so that the event loop goes on serving the others.

A small request stays on the loop, where it is done sooner than a thread could take it.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import TypeVar

from starlette.types import Scope

from jevact_dsl.judge.workers import Workers

_Result = TypeVar("_Result")

BODY = "jevact.body"
"""The scope's key for the request's body."""

_WORK = "jevact.work"
_LARGE_BYTES = 256 * 1024
# A request has one thread at a time, so the bound on requests is the bound on threads.
_WORKERS = Workers(sys.maxsize)


def is_large(scope: Scope, reply: bytes = b"") -> bool:
    """Whether the request, with the upstream's reply to it, would hold up other requests."""
    return len(scope[BODY]) + len(reply) >= _LARGE_BYTES


async def offloaded(scope: Scope, work: Callable[[], _Result], reply: bytes = b"") -> _Result:
    """The result of the work, which is done in a thread if the request is large."""
    return await in_thread(scope, work) if is_large(scope, reply) else work()


async def in_thread(scope: Scope, work: Callable[[], _Result]) -> _Result:
    """The result of work that would hold up the event loop. The request stays under way until that has ended."""
    scope[_WORK] = future = _WORKERS.submit(work)
    try:
        return await asyncio.wrap_future(future)
    finally:
        if future.done():
            scope.pop(_WORK, None)


async def wait_for_thread(scope: Scope) -> None:
    """A thread cannot be cancelled, so it may still be working for a client that has gone."""
    if future := scope.pop(_WORK, None):
        await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
