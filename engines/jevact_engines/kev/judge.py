"""Kev as a judge, over either runtime: read what is new in the state, then branch for each question."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from jevact_dsl.judge import Judge, JudgeError, Part, Question, Reply, State, Usage, check_reply
from jevact_engines.kev import ReadAhead
from jevact_engines.kev.cache import PrefixCache
from jevact_engines.kev.encoding import Encoder, Prefix
from jevact_engines.kev.forecast import Forecast
from jevact_engines.kev.head import Head
from jevact_engines.kev.runtime import Floats, Past, Row, Runtime
from jevact_engines.kev.turns import Turn, Turns

_Result = TypeVar("_Result")

# On a CPU, going over the weights costs a pass as much as some 20 tokens do.
_FEWEST_TOKENS_AHEAD = 128


class KevJudge(Judge):
    """Answers questions with Kev, reading only the part of a state that its cache does not hold."""

    context_tokens: int

    def __init__(
        self,
        name: str,
        runtime: Runtime,
        encoder: Encoder,
        head: Head,
        context_tokens: int,
        cache_bytes: int,
        read_ahead: ReadAhead,
    ) -> None:
        self.name = name
        self.context_tokens = context_tokens
        self.prefetches = cache_bytes > 0
        self.runtime = runtime
        self.cache = PrefixCache(cache_bytes)
        self._encoder = encoder
        self._head = head
        self._turns = Turns()
        self._forecast = Forecast(read_ahead)
        self._closings = 0

    def count_tokens(self, text: str) -> int:
        return self._encoder.count(text)

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        prefix = self._encoder.prefix(state)
        rows = {name: self._encoder.branch(question, len(prefix.tokens)) for name, question in questions.items()}
        self._forecast.record(state)
        notes = self._notes(prefix)
        cached = self.cache.longest(prefix.tokens).length
        unread = len(prefix.tokens) - cached + _length(rows)
        if len(rows) == 1 and state.body and state.tail:
            # A lone question shares the tail with no other, so the two go in one pass.
            end = max(cached, prefix.turn_ends[-1])
            rows = {name: row.preceded_by(prefix.tokens[end:]) for name, row in rows.items()}
            prefix = prefix.up_to(end)
        with self._turns.request(unread / self.runtime.pass_tokens) as turn:
            probabilities, usage = self._with_retry(lambda: self._ask(prefix, rows, turn))
        return check_reply(Reply(probabilities, usage, notes), questions)

    def prefetch(self, state: State) -> None:
        """Reads only what a check is likely to need. Whatever is left, a later prefetch or the check reads."""
        if not self.prefetches or (need := self._forecast.need(state)) == "unlikely":
            return
        # A check of this state reports whatever goes wrong, and is worth dropping the cache for; this is not.
        with suppress(JudgeError, MemoryError), self._turns.request(math.inf) as turn:
            # The tail tells the time, so only a check that comes at once can use it.
            prefix = self._encoder.prefix(state if need == "next" else State(state.body))
            unread = len(prefix.tokens) - self.cache.longest(prefix.tokens).length
            if need == "next" or unread >= _FEWEST_TOKENS_AHEAD:
                self._read(prefix, turn, ahead=True)

    def warm(self) -> None:
        """Kernels are compiled and tuned for each kind of pass: a first one, a later one, and several questions."""
        turn = Part("User", "Is order 17 on its way? " * 8)
        turns = self.runtime.pass_tokens // self.count_tokens(turn.rendered) + 1
        for count in (1, 4):
            self.answer(State((turn,) * turns), {str(number): Question("Is it?") for number in range(count)})
        self.cache.clear()

    def close(self) -> None:
        """Ends the prefetches under way, which could otherwise keep every core busy for a minute."""
        self._closings += 1
        with self._turns.request(-math.inf) as turn, turn():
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

    def _notes(self, prefix: Prefix) -> tuple[str, ...]:
        # The first token is a delimiter, which `count_tokens` leaves out.
        if (length := len(prefix.tokens)) - 1 <= self.context_tokens:
            return ()
        return (f"the state has {length:,} tokens, and this judge is validated up to {self.context_tokens:,}",)

    def _ask(self, prefix: Prefix, rows: Mapping[str, Row], turn: Turn) -> tuple[dict[str, tuple[float, ...]], Usage]:
        past, computed = self._read(prefix, turn)
        hidden: dict[str, Floats] = {}
        for batch in self._batches(rows):
            hidden |= self._branch(past, batch, turn)
        usage = Usage(computed + _length(rows), past.length - computed)
        self._forecast.count_check(past, usage.tokens_read)
        return {name: self._head.probabilities(hidden[name]) for name in rows}, usage

    def _read(self, prefix: Prefix, turn: Turn, *, ahead: bool = False) -> tuple[Past, int]:
        """The past after the whole prefix, and how many of its tokens had to be computed."""
        tokens, past, computed, closings = prefix.tokens, Past(), 0, self._closings
        while past.length < len(tokens):
            with turn():
                if ahead and closings != self._closings:
                    break
                # Another thread may have read further since this one's last turn.
                past = max(past, self.cache.longest(tokens), key=lambda candidate: candidate.length)
                if (start := past.length) < len(tokens):
                    chunk = tokens[start : self._next_stop(prefix, start)]
                    row = Row(chunk, [len(chunk) - 1])
                    past = self.runtime.run(past, [row]).after(past, row)
                    if ahead:
                        past = self._forecast.count_guess(past, len(chunk))
                    # Only an edit would need this stop again, so a long read must not push out other conversations.
                    if computed and start not in prefix.landmarks:
                        self.cache.touch(tokens[:start], drop_first=True)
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
        near = furthest - self.runtime.pass_tokens // 4
        return max((end for end in prefix.turn_ends if near < end <= furthest), default=furthest)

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

    def _branch(self, past: Past, batch: Mapping[str, Row], turn: Turn) -> dict[str, Floats]:
        rows = list(batch.values())
        if len(rows[0].tokens) > self.runtime.pass_tokens:
            hidden = self._long_branch(past, rows[0], turn)
        else:
            with turn():
                hidden = self.runtime.run(past, rows).hidden
        return dict(
            zip(batch, np.split(hidden, np.cumsum([len(row.read) for row in rows[:-1]], dtype=int)), strict=True)
        )

    def _long_branch(self, past: Past, whole: Row, turn: Turn) -> Floats:
        lines = []
        for start in range(0, len(whole.tokens), self.runtime.pass_tokens):
            chunk = whole.tokens[start : start + self.runtime.pass_tokens]
            read = [place - start for place in whole.read if 0 <= place - start < len(chunk)]
            row = Row(chunk, read or [0])
            with turn():
                result = self.runtime.run(past, [row])
            past = result.after(past, row)
            lines.append(result.hidden[: len(read)])
        return np.concatenate(lines)


def _length(rows: Mapping[str, Row]) -> int:
    return sum(len(row.tokens) for row in rows.values())
