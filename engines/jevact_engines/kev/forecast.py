"""Guesses whether a check will need a state that the gate offers to read ahead. A wrong guess costs only time."""

import re
import threading
from collections import Counter, deque
from collections.abc import Sequence
from typing import Literal

from jevact_dsl.judge import Part, Scope, State

Need = Literal["next", "later", "unlikely"]

# Kev reads only English.
_CONFIRMATION = re.compile(r"\b(yes|yeah|yep|confirm\w*|proceed|go ahead|agreed?)\b", re.IGNORECASE)
_CHECKS_REMEMBERED = 1024
_THE_AGENT = ("Agent", "Tool call")


class Forecast:
    """Tells from the checks so far, and from how a state ends, how soon a check will ask about it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._about_calls: Counter[Scope] = Counter()
        self._checked_bodies: deque[int] = deque(maxlen=_CHECKS_REMEMBERED)

    def record(self, state: State) -> None:
        """Notes that a check asked about this state."""
        with self._lock:
            if any(part.speaker == "Proposed call" for part in state.tail):
                self._about_calls[state.scope] += 1
            if state.scope == "all":
                self._checked_bodies.append(hash(state.body))

    def need(self, state: State) -> Need:
        with self._lock:
            if state.scope != "all":
                # Later checks gain little from a narrow state, so it must be one that the very next will ask about.
                is_usual = 2 * self._about_calls[state.scope] > max(self._about_calls.values(), default=0)
                return "next" if is_usual and _ends_with_a_yes(state.body) else "unlikely"
            if _ends_with_a_yes(state.body):
                return "next"
            return "unlikely" if self._is_winding_up(state.body) else "later"

    def _is_winding_up(self, body: Sequence[Part]) -> bool:
        """After a checked call the agent usually reports and says goodbye, and nothing more is checked."""
        starts = _agent_turns(body)
        # Two checks running show a series of writes, or a policy that has every reply checked.
        if sum(self._was_checked(body[:start]) for start in starts[-2:]) == 2:
            return False
        calls = [place for place, part in enumerate(body) if part.speaker == "Tool call"]
        return bool(calls) and self._was_checked(body[: max(start for start in starts if start <= calls[-1])])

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
