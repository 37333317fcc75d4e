"""How the store is doing, for `/healthz` and the metrics."""

import asyncio

from jevact_dsl.errors import StoreError
from jevact_dsl.judge.workers import Workers
from jevact_dsl.server.failures import log
from jevact_dsl.store import Store

_PATIENCE_SECONDS = 3
_MOST_COUNTED = 1000


class StoreHealth:
    """Looks at the store when asked. Callers share one look, so any number of probes take one thread and connection."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._workers = Workers(1)
        self._look: asyncio.Future[int | None] | None = None
        self._problem: str | None = None

    async def pending_holds(self) -> int | None:
        """How many holds wait for a person, or None if the store fails or is too slow to say."""
        if self._look is None or self._look.done():
            self._look = asyncio.wrap_future(self._workers.submit(self._count))
        done, _ = await asyncio.wait([self._look], timeout=_PATIENCE_SECONDS)
        return done.pop().result() if done else None

    def _count(self) -> int | None:
        try:
            self._store.ping()
            pending = len(self._store.holds("pending", limit=_MOST_COUNTED))
        except StoreError as error:
            if str(error) != self._problem:
                log.error("%s", error)
            self._problem = str(error)
            return None
        if self._problem:
            log.info("the store works again")
        self._problem = None
        return pending
