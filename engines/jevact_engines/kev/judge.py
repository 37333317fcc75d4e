"""Kev as a judge, over either runtime: read what is new in the state, then branch for each question."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from jevact_dsl.judge import Judge, JudgeError, Question, Reply, State, Usage, check_reply
from jevact_engines.kev.cache import PrefixCache
from jevact_engines.kev.encoding import Encoder, Prefix
from jevact_engines.kev.head import Head
from jevact_engines.kev.runtime import Floats, Past, Row, Runtime
from jevact_engines.kev.turns import Turns

_Result = TypeVar("_Result")


class KevJudge(Judge):
    context_tokens: int

    def __init__(
        self, name: str, runtime: Runtime, encoder: Encoder, head: Head, context_tokens: int, cache_bytes: int
    ) -> None:
        self.name = name
        self.context_tokens = context_tokens
        self.prefetches = cache_bytes > 0
        self.runtime = runtime
        self.cache = PrefixCache(cache_bytes)
        self._encoder = encoder
        self._head = head
        self._turns = Turns()

    def count_tokens(self, text: str) -> int:
        return self._encoder.count(text)

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        with self._turns.check():
            prefix = self._encoder.prefix(state)
            rows = {name: self._encoder.branch(question, len(prefix.tokens)) for name, question in questions.items()}
            return check_reply(self._with_retry(lambda: self._reply(prefix, rows)), questions)

    def prefetch(self, state: State) -> None:
        # A check of this state reports whatever goes wrong, and is worth dropping the cache for; this is not.
        with suppress(JudgeError, MemoryError):
            if self.prefetches:
                self._read(self._encoder.prefix(State(state.body)), when_idle=True)

    def close(self) -> None:
        with self._turns.turn():
            self.cache.clear()

    def _with_retry(self, work: Callable[[], _Result]) -> _Result:
        # The second try is outside the handler, where the first one's traceback no longer holds its tensors.
        with suppress(MemoryError):
            return work()
        self.close()
        try:
            return work()
        except MemoryError as error:
            raise JudgeError(f"{self.name} ran out of memory, even with its cache emptied") from error

    def _reply(self, prefix: Prefix, rows: Mapping[str, Row]) -> Reply:
        past, computed = self._read(prefix)
        hidden = {name: lines for batch in self._batches(rows) for name, lines in self._branch(past, batch).items()}
        usage = Usage(computed + sum(len(row.tokens) for row in rows.values()), past.length - computed)
        notes = [f"the state has {past.length:,} tokens, and this judge is validated up to {self.context_tokens:,}"]
        probabilities = {name: self._head.probabilities(hidden[name]) for name in rows}
        # The first token is a delimiter, which `count_tokens` leaves out.
        return Reply(probabilities, usage, tuple(notes if past.length - 1 > self.context_tokens else ()))

    def _read(self, prefix: Prefix, *, when_idle: bool = False) -> tuple[Past, int]:
        """The past after the whole prefix, and how many of its tokens had to be computed."""
        tokens, past, computed = prefix.tokens, Past(), 0
        while past.length < len(tokens):
            with self._turns.turn(when_idle=when_idle):
                # Another thread may have read further since this one's last turn.
                past = max(past, self.cache.longest(tokens), key=lambda candidate: candidate.length)
                if past.length < len(tokens):
                    chunk = tokens[past.length : self._next_stop(prefix, past.length)]
                    row = Row(chunk, [len(chunk) - 1])
                    past = self.runtime.run(past, [row]).after(past, row)
                    computed += len(chunk)
                    self.cache.keep(tokens, past)
                # The end is touched first, and so dropped first: the next check builds on what comes before it.
                for landmark in reversed(prefix.landmarks):
                    self.cache.touch(tokens[:landmark])
        return past, computed

    def _next_stop(self, prefix: Prefix, start: int) -> int:
        """Each stop leaves a snapshot, so it falls on a landmark, or else on a turn's end if one is near."""
        furthest = start + self.runtime.pass_tokens
        landmark = next(place for place in prefix.landmarks if place > start)
        if landmark <= furthest:
            return landmark
        halfway = (start + furthest) // 2
        return max((end for end in prefix.turn_ends if halfway < end <= furthest), default=furthest)

    def _batches(self, rows: Mapping[str, Row]) -> Iterator[dict[str, Row]]:
        """Rows of like length together, as many as fill a pass."""
        batch: dict[str, Row] = {}
        for name, row in sorted(rows.items(), key=lambda item: len(item[1].tokens)):
            if batch and (len(batch) + 1) * len(row.tokens) > self.runtime.pass_tokens:
                yield batch
                batch = {}
            batch[name] = row
        if batch:
            yield batch

    def _branch(self, past: Past, batch: Mapping[str, Row]) -> dict[str, Floats]:
        rows = list(batch.values())
        if len(rows[0].tokens) > self.runtime.pass_tokens:
            hidden = self._long_branch(past, rows[0])
        else:
            with self._turns.turn():
                hidden = self.runtime.run(past, rows).hidden
        return dict(
            zip(batch, np.split(hidden, np.cumsum([len(row.read) for row in rows[:-1]], dtype=int)), strict=True)
        )

    def _long_branch(self, past: Past, whole: Row) -> Floats:
        lines = []
        for start in range(0, len(whole.tokens), self.runtime.pass_tokens):
            chunk = whole.tokens[start : start + self.runtime.pass_tokens]
            read = [place - start for place in whole.read if 0 <= place - start < len(chunk)]
            row = Row(chunk, read or [0])
            with self._turns.turn():
                result = self.runtime.run(past, [row])
            past = result.after(past, row)
            lines.append(result.hidden[: len(read)])
        return np.concatenate(lines)
