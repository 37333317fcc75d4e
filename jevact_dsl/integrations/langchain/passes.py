"""The mark that says which calls of a reply have passed the gate, so that only a changed call is checked again.

The adapter writes it over whatever the model's message had there, and the checkpoint carries it to the tool.
"""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from decimal import Decimal
from threading import Lock
from typing import TYPE_CHECKING, Any, TypedDict
from uuid import uuid4

from cachetools import LRUCache
from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from jevact_dsl.integrations.evidence import ToolRun
from jevact_dsl.integrations.langchain.history import graph_step, thread_id

if TYPE_CHECKING:
    from jevact_dsl.store import Store

MARK_KEY = "jevact_passed"


@dataclass(slots=True)
class Pass:
    """The gate's leave for one run of one call."""

    call_id: str | None
    digest: str
    reservation: str | None
    run_id: str | None = None
    """For a held or counted call: its name in the store, which notes that it has run. A checkpoint can be replayed."""
    answers: int = 0
    """How many of its task's resume values were answers to the gate, if the tool has since paused the run itself."""


class Mark(TypedDict):
    """The passes of one reply, as plain data."""

    id: str
    thread: str | None
    earlier_calls: int
    shadow: bool
    passes: list[list[Any]]


def digest(call: Mapping[str, Any]) -> str:
    text = json.dumps([call["name"], call["args"]], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def new_mark(
    calls: Sequence[ToolCall], reservations: Mapping[int, str], earlier_calls: int, *, shadow: bool, once: bool
) -> Mark:
    passes = [
        [
            call["id"],
            digest(call),
            reservations.get(position),
            uuid4().hex if once or position in reservations else None,
        ]
        for position, call in enumerate(calls)
    ]
    return Mark(id=uuid4().hex, thread=thread_id(), earlier_calls=earlier_calls, shadow=shadow, passes=passes)


def without_mark(message: BaseMessage) -> BaseMessage:
    """No two marks are alike, so LangChain's cache of model calls would never know a history that has one."""
    if MARK_KEY not in message.response_metadata:
        return message
    metadata = {key: value for key, value in message.response_metadata.items() if key != MARK_KEY}
    return message.model_copy(update={"response_metadata": metadata})


def mark_of(reply: AIMessage, history: Sequence[BaseMessage], state: Mapping[str, Any]) -> Mark | None:
    """The reply's own mark. A copy of a reply, later in the history or in another thread, has none."""
    mark: Mark | None = reply.response_metadata.get(MARK_KEY)
    if (stored := state.get(MARK_KEY)) and stored["reply"] == reply.id:
        mark = stored["mark"]
    if mark is None or mark["thread"] != thread_id():
        return None
    return None if any(message.response_metadata.get(MARK_KEY) == mark for message in history) else mark


def has_run(store: "Store", run_id: str) -> bool:
    with store.transaction() as transaction:
        return bool(transaction.reserved(run_id))


def note_run(store: "Store", run_id: str) -> None:
    """Kept as a quota's amount is, in a counter of its own, and for as long as a conversation."""
    with store.transaction([run_id]) as transaction:
        transaction.reserve(run_id, run_id, "", Decimal(1), time.time(), 0)


class Run(ToolRun):
    """A run of the call at one position of a reply."""

    position = 0
    passed: Pass | None = None
    is_open = True
    """Whether it is being checked, or is running."""

    @property
    def call(self) -> ToolCall:
        return {"name": self.name, "args": self.arguments, "id": self.id}

    @property
    def counts(self) -> bool:
        return self.is_open or self.may_have_had_effect


class Ledger:
    """What has become of one reply's calls in this process. Each runs as a task of its own, beside the others."""

    def __init__(self, passes: Sequence[Pass]) -> None:
        self._passes = list(passes)
        self.system_message: BaseMessage | None = None
        """That of the request for the reply. It is kept out of the state, which may be streamed to a client."""
        self._lock = Lock()
        self._runs: defaultdict[str, list[Run]] = defaultdict(list)

    @property
    def runs(self) -> list[Run]:
        return self._runs[graph_step()]

    def runs_of(self, call_id: str | None, position: int) -> list[Run]:
        return [run for run in self.runs if (run.call_id, run.position) == (call_id, position)]

    def begin(self, call: ToolCall, positions: Sequence[int]) -> Run:
        """A new run, or a failed one again with its pass. Calls that are alike, ids and all, share their positions."""
        with self._lock:
            position = min(positions, key=lambda n: sum(run.counts for run in self.runs_of(call["id"], n)))
            earlier = self.runs_of(call["id"], position)
            run = next((run for run in earlier if not run.counts), None)
            if run is None:
                self.runs.append(run := Run(call["id"], len(earlier), call["name"], None))
            run.name, run.arguments, run.position = call["name"], copy(call["args"]), position
            run.is_open, run.outcome = True, None
            return run

    def take(self, call_id: str | None, digest: str | None = None) -> Pass | None:
        """Takes out the pass of the call with this id. With a digest, only if it is for that very call."""
        with self._lock:
            for position, found in enumerate(self._passes):
                if found.call_id == call_id and digest in (None, found.digest):
                    return self._passes.pop(position)
        return None

    def take_all_but(self, call_ids: Sequence[str | None]) -> list[Pass]:
        with self._lock:
            taken = [found for found in self._passes if found.call_id not in call_ids]
            self._passes = [found for found in self._passes if found.call_id in call_ids]
        return taken

    def put_back(self, unused: Pass) -> None:
        with self._lock:
            self._passes.append(unused)


_LEDGERS: LRUCache[str, Ledger] = LRUCache(4096)
_LOCK = Lock()


def ledger_for(key: str, mark: Mark | None) -> Ledger:
    with _LOCK:
        if key not in _LEDGERS:
            _LEDGERS[key] = Ledger([Pass(*fields) for fields in mark["passes"]] if mark else [])
        return _LEDGERS[key]
