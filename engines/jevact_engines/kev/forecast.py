"""Guesses whether a check will need a state that the gate offers to read ahead. A wrong guess costs only time."""

import re
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

from jevact_dsl.judge import Part, Scope, State
from jevact_engines.kev import ReadAhead
from jevact_engines.kev.runtime import Guess, Past

Need = Literal["next", "later", "unlikely"]

# Kev reads only English.
_CONFIRMATION = re.compile(r"\b(yes|yeah|yep|confirm\w*|proceed|go ahead|agreed?)\b", re.IGNORECASE)
_CHECKS_REMEMBERED = 1024
_THE_AGENT = ("Agent", "Tool call")
# How many tokens may be read ahead and not used, for each that checks needed. A few more are lost to short passes.
_UNUSED_SHARE = 0.08
# So that the first conversation is read ahead too.
_UNUSED_AT_FIRST = 8192


class Forecast:
    """Tells from the checks so far, and from how a state ends, how soon a check will ask about it."""

    def __init__(self, read_ahead: ReadAhead) -> None:
        self._read_ahead = read_ahead
        self._lock = threading.Lock()
        self._about_calls: Counter[Scope] = Counter()
        self._checked_bodies: deque[int] = deque(maxlen=_CHECKS_REMEMBERED)
        self._needed_tokens = self._unused_tokens = 0

    def record(self, state: State) -> None:
        """Notes that a check asked about this state."""
        with self._lock:
            if any(part.speaker == "Proposed call" for part in state.tail):
                self._about_calls[state.scope] += 1
            if state.scope == "all":
                self._checked_bodies.append(hash(state.body))

    def count_guess(self, past: Past, tokens: int) -> Past:
        """The past, marked to say that its last `tokens` were read ahead."""
        with self._lock:
            self._unused_tokens += tokens
        return replace(past, guesses=(*past.guesses, Guess(tokens)))

    def count_check(self, past: Past, tokens: int) -> None:
        """Notes that a check computed so many tokens itself, and used all that was read ahead in this past."""
        with self._lock:
            self._needed_tokens += tokens
            for guess in past.guesses:
                self._needed_tokens += guess.unused_tokens
                self._unused_tokens -= guess.unused_tokens
                guess.unused_tokens = 0

    def need(self, state: State) -> Need:
        if self._read_ahead == "always":
            return "next"
        with self._lock:
            if state.scope != "all":
                # Later checks gain little from a narrow state, so it must be one that the very next will ask about.
                is_usual = 2 * self._about_calls[state.scope] > max(self._about_calls.values(), default=0)
                return "next" if is_usual and _ends_with_a_yes(state.body) else "unlikely"
            if _ends_with_a_yes(state.body):
                return "next"
            if self._is_a_series(state.body):
                return "next" if state.body[-1].speaker == "Tool result" else "later"
            is_wasteful = self._unused_tokens > max(_UNUSED_AT_FIRST, _UNUSED_SHARE * self._needed_tokens)
            return "unlikely" if is_wasteful or self._is_winding_up(state.body) else "later"

    def _is_a_series(self, body: Sequence[Part]) -> bool:
        """Two checks running show a series of writes, or a policy that has every reply checked."""
        return sum(self._was_checked(body[:start]) for start in _agent_turns(body)[-2:]) == 2

    def _is_winding_up(self, body: Sequence[Part]) -> bool:
        """After a checked call, whatever else the agent says or looks up, usually nothing more is checked."""
        return any(
            self._was_checked(body[:start])
            for start, end in pairwise([*_agent_turns(body), len(body)])
            if any(part.speaker == "Tool call" for part in body[start:end])
        )

    def _was_checked(self, body: Sequence[Part]) -> bool:
        return hash(body) in self._checked_bodies


def _ends_with_a_yes(body: Sequence[Part]) -> bool:
    """Whether the user spoke last and confirmed, as the agent asked them to if the body shows its words."""
    if not body or body[-1].speaker != "User" or not _CONFIRMATION.search(body[-1].text):
        return False
    if "?" in body[-1].text:
        # The agent will answer the question first.
        return False
    asking = next((part for part in reversed(body) if part.speaker == "Agent"), None)
    return asking is None or bool(_CONFIRMATION.search(asking.text))


def _agent_turns(body: Sequence[Part]) -> list[int]:
    """The places where the agent starts to speak or to call."""
    return [
        place
        for place, part in enumerate(body)
        if part.speaker in _THE_AGENT and (place == 0 or body[place - 1].speaker not in _THE_AGENT)
    ]
