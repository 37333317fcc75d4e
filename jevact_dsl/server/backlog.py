"""Work that goes on after its request, and must never hold up another."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from jevact_dsl import limits

_FINISHING_SECONDS = 4


class Backlog:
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

    async def finish(self) -> None:
        if self._sizes:
            await asyncio.wait(self._sizes, timeout=_FINISHING_SECONDS)
