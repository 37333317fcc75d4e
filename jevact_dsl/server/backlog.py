"""Work that goes on after its request, and must never hold up another."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from jevact_dsl import limits


class Backlog:
    """A bounded number of tasks that run in the background."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._sizes: dict[asyncio.Task[None], int] = {}

    def offer(self, work: Callable[[], Coroutine[Any, Any, None]], size: int) -> bool:
        """Starts the work, which holds `size` bytes, if there is room."""
        if len(self._sizes) >= self._most or sum(self._sizes.values()) + size > limits.REQUEST_BYTES_IN_FLIGHT:
            return False
        task = asyncio.create_task(work())
        self._sizes[task] = size
        task.add_done_callback(self._sizes.pop)
        return True

    async def finish(self, seconds: float) -> int:
        """Waits for the work, cancels what is not done in time, and returns how much that was."""
        if not self._sizes:
            return 0
        _, late = await asyncio.wait(self._sizes, timeout=max(seconds, 0))
        for task in late:
            task.cancel()
        return len(late)
