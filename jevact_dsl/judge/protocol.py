"""The contract between the gate and a judge: a state and questions in, probabilities out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jevact_dsl.errors import JudgeError
from jevact_dsl.judge.state import SCOPES, Scope, State

if TYPE_CHECKING:
    from jevact_dsl.judge.workers import Workers

# Servers round each probability, some to two decimals.
_ROUNDING_PER_OPTION = 0.01


@dataclass(frozen=True, slots=True)
class Option:
    """One of the answers that a question offers."""

    name: str
    description: str = ""


YES_NO = (Option("no"), Option("yes"))


@dataclass(frozen=True, slots=True)
class Question:
    """One thing for a judge to decide, with the answers that it may give."""

    text: str
    options: tuple[Option, ...] = YES_NO
    guidance: str = ""
    """For an open question: how to think it through. A judge that writes text reads this, and gives a reason."""

    @property
    def is_yes_no(self) -> bool:
        return len(self.options) == 2 and (self.options[0].name, self.options[1].name) == ("no", "yes")


@dataclass(frozen=True, slots=True)
class Usage:
    """What a judge's answers cost."""

    tokens_read: int = 0
    """Input tokens that the judge computed for this request."""
    tokens_reused: int = 0
    """Input tokens that came from a cache instead."""
    cost: float | None = None
    seconds: float | None = field(default=None, compare=False)
    """Set by a recording: how long the judge took when it gave these answers."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.tokens_read + other.tokens_read,
            self.tokens_reused + other.tokens_reused,
            _sum_of_known(self.cost, other.cost),
            _sum_of_known(self.seconds, other.seconds),
        )


def _sum_of_known(first: float | None, second: float | None) -> float | None:
    return None if first is None and second is None else (first or 0) + (second or 0)


@dataclass(frozen=True, slots=True)
class Reply:
    """A judge's answers to the questions of one request."""

    probabilities: Mapping[str, tuple[float, ...]]
    """For each question's id, one probability per option, in the options' order. Yes/no is `(no, yes)`."""
    usage: Usage = field(default_factory=Usage)
    notes: tuple[str, ...] = ()
    """What the decision should say about how the state was read. Never conversation text."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """By id, for questions with `guidance`: why, in the judge's own words."""
    failure: str | None = None
    """Why questions with `guidance` are left out, if the judge answered all the others."""


@dataclass(frozen=True, slots=True)
class Thresholds:
    """How sure a judge must be of the harmful answer, where neither the policy nor a tuning file says."""

    no: float = 0.95
    yes: float = 0.95
    choice: float = 0.95


class Judge(ABC):
    """Answers questions about a state. Only `answer` is required, and several threads may call it at once."""

    name: str = "custom"
    scopes: frozenset[Scope] = SCOPES
    """The scopes that it can read. A gate refuses a policy that needs another."""
    context_tokens: int | None = None
    """The longest state that it is known to judge well. The gate compacts longer ones."""
    thresholds: Thresholds = Thresholds()
    one_request: bool = False
    """Whether a request costs so much that all of a check's questions should go in one, whatever each `sees`."""
    tuning_file: Path | None = None
    """What `jevact tune` wrote for this judge. A profile sets it, and the gate applies it."""
    reviewer: str | None = None
    """Another engine or profile to give the second opinion. A profile sets it, and the gate loads it."""

    @abstractmethod
    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        """Answer every question, or raise `JudgeError`."""

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        import asyncio  # Slow to import, and most commands never need it.

        return await asyncio.wrap_future(self._judge_threads.submit(self.answer, state, questions))

    prefetches: bool = False
    """Whether `prefetch` saves any time."""

    def prefetch(self, state: State) -> None:  # noqa: B027
        """Read a state's body ahead of the questions that will follow it. Its tail is how theirs may start."""

    def warm(self) -> None:  # noqa: B027
        """Do now what would make the first answer slow, such as compiling GPU kernels. A server calls it once."""

    def count_tokens(self, text: str) -> int:
        """The text's length as `context_tokens` counts it. Without a tokenizer, an estimate on the high side."""
        return math.ceil(len(text.encode()) / 2.5)

    def close(self) -> None:  # noqa: B027
        """Release connections and files."""

    @cached_property
    def _judge_threads(self) -> "Workers":
        from jevact_dsl.judge.workers import Workers

        return Workers()


def check_reply(reply: Reply, questions: Mapping[str, Question]) -> Reply:
    """The reply, if it gives a probability distribution for every question."""
    for name, question in questions.items():
        given = reply.probabilities.get(name)
        if given is None:
            raise JudgeError(reply.failure or f"the judge left out the answer to {name!r}")
        if (
            len(given) != len(question.options)
            or not all(isinstance(p, int | float) and 0 <= p <= 1 for p in given)
            or abs(sum(given) - 1) > min(0.5, _ROUNDING_PER_OPTION * len(given))
        ):
            raise JudgeError(f"the judge's answer to {name!r} is not a probability for each option")
    return reply


def partial_reply(reply: Reply, questions: Mapping[str, Question], error: JudgeError) -> Reply:
    """The answers given before an error, if only open questions lack one. Otherwise it raises the error.

    A write is blocked when its rules' questions go unanswered, and a missing second opinion must not cost it that.
    """
    closed = {name for name, question in questions.items() if not question.guidance}
    if not closed or not closed <= reply.probabilities.keys():
        raise error
    return replace(reply, failure=str(error))
