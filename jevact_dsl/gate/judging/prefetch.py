"""Lets the judge read the history while the agent's model is still writing."""

import threading
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import datetime
from typing import get_args

from jevact_dsl.conversation import Turn
from jevact_dsl.errors import JevactError
from jevact_dsl.judge import Judge, Scope
from jevact_dsl.judge.reading import Proposed, StateWriter

# A judge that falls behind gains nothing from a longer queue.
_AT_ONCE = 8


class Prefetcher:
    """Sends the history ahead, in a thread, to a judge that can keep what it has read."""

    def __init__(self, scopes: Set[Scope], judge: Judge, writer: StateWriter) -> None:
        self._judge, self._writer = judge, writer
        wanted = scopes - {"last_message"}
        self._scopes = [scope for scope in get_args(Scope) if scope in wanted]
        self._free = threading.Semaphore(_AT_ONCE)

    def start(self, history: Sequence[Turn], now: datetime) -> None:
        if self._judge.prefetches and self._scopes and self._free.acquire(blocking=False):
            threading.Thread(target=self._read, args=(history, now), name="jevact-prefetch", daemon=True).start()

    def _read(self, history: Sequence[Turn], now: datetime) -> None:
        try:
            for scope in filter(self._judge.scopes.__contains__, self._scopes):
                # The check that follows reports whatever is wrong.
                with suppress(JevactError):
                    state, left_out = self._writer.write(scope, history, Proposed(), now, cited=None)
                    if left_out:
                        # What compaction leaves out depends on the call, so a check would seldom have this body.
                        return
                    self._judge.prefetch(state)
        finally:
            self._free.release()
