"""Whether a value occurs in what the user wrote or the tools returned."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

from jevact_dsl.conversation import Role, Turn
from jevact_dsl.language.checker import Checker
from jevact_dsl.language.display import scalar_text
from jevact_dsl.language.frame import Frame
from jevact_dsl.language.functions.signature import Form, Function
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.outcomes import Outcomes
from jevact_dsl.language.syntax import Node
from jevact_dsl.language.terms import Term
from jevact_dsl.language.types import BOOL
from jevact_dsl.language.values import Value

# Thai, Lao, kana and Han put no spaces between words, so each of their characters is a token.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"


@cache
def _token() -> re.Pattern[str]:
    return re.compile(rf"[^\W_{_UNSPACED}]+|[^\W_]")


@cache
def _number() -> re.Pattern[str]:
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"(?<!{letter})(?<!\d\.)(?>(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?)(?!{letter})")


def tokens_of(text: str) -> list[str]:
    return _token().findall(unicodedata.normalize("NFKC", text).casefold())


class Words:
    """A text without its case, spaces and punctuation, and the places where its tokens begin and end."""

    def __init__(self, data: Any) -> None:
        self._data = data

    @property
    def _text(self) -> str:
        return "\n".join(scalars_in(self._data))

    @cached_property
    def _joined(self) -> str:
        return "".join(tokens_of(self._text))

    @cached_property
    def _edges(self) -> frozenset[int]:
        return frozenset(accumulate(map(len, tokens_of(self._text)), initial=0))

    @cached_property
    def numbers(self) -> frozenset[Decimal]:
        spelt = _number().findall(unicodedata.normalize("NFKC", self._text))
        return frozenset(Decimal(number.replace(",", "")) for number in spelt)

    def holds(self, joined: str) -> bool:
        start = self._joined.find(joined)
        while start >= 0 and not (start in self._edges and start + len(joined) in self._edges):
            start = self._joined.find(joined, start + 1)
        return start >= 0


def scalars_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        for key, inner in data.items():
            yield key
            yield from scalars_in(inner)
    elif isinstance(data, list):
        for inner in data:
            yield from scalars_in(inner)
    elif data is not None:
        yield str(data)


def words_of(turn: Turn) -> Words:
    if Words not in turn.memo:
        turn.memo[Words] = Words(turn.result.value if turn.result else turn.text)
    words: Words = turn.memo[Words]
    return words


@dataclass(frozen=True, slots=True)
class WordFunction:
    name: str
    summary: str
    roles: tuple[Role, ...]

    @property
    def usage(self) -> str:
        return f"{self.name}(x)"

    def invoke(self, outcomes: Outcomes, checker: Checker, node: Node) -> Term:
        def run(frame: Frame, value: Value) -> bool:
            texts = self._texts(outcomes, frame)
            frame.spend(len(texts) >> 4)
            if isinstance(value, int | Decimal):
                return any(abs(value) in words.numbers for words in texts)
            joined = "".join(tokens_of(scalar_text(value, frame.situation.zone)))
            return bool(joined) and any(words.holds(joined) for words in reversed(texts))

        function = Function(self.name, self.usage, self.summary, [Form("str|number|date", BOOL, run)], pure=False)
        return checker.apply(function, [checker.check(part) for part in node.parts], node.span)

    def _texts(self, outcomes: Outcomes, frame: Frame) -> tuple[Words, ...]:
        def counts(turn: Turn) -> bool:
            if turn.role not in self.roles or turn.result is None:
                return turn.role in self.roles
            # An error often repeats the very value that the agent made up.
            outcome = outcomes.of(turn, frame.situation)
            return outcome is not None and not outcome.failed

        def advance(found: tuple[Words, ...], turns: Sequence[Turn]) -> tuple[Words, ...]:
            return found + tuple(map(words_of, filter(counts, turns)))

        return fold(frame.situation, (outcomes, self.name), (), advance)


WORD_FUNCTIONS = [
    WordFunction(
        "mentioned",
        "whether x occurs as whole tokens in a user's message or a successful result, ignoring case and punctuation",
        ("user", "tool"),
    ),
    WordFunction("user_said", "the same, in a user's message only", ("user",)),
    WordFunction("agent_said", "the same, in the agent's text before the proposal", ("agent",)),
]
