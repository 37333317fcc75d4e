"""Whether a value occurs in what the user wrote or the tools returned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from itertools import accumulate
from typing import Any

from jevact_dsl.conversation import FEEDBACK_HEADER, Role, Turn
from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.history.absence import found_nothing
from jevact_dsl.language.history.cuts import missing_history
from jevact_dsl.language.history.echoes import without_echoes
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.outcomes import CallOutcomes
from jevact_dsl.language.runtime.display import scalar_text, shorten
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.search.characters import ALPHANUMERIC, SCRIPT_WORD, caseless, plain
from jevact_dsl.language.search.index import Index, Search
from jevact_dsl.language.search.terms import Sought, number_term, seek_text
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.terms import Term
from jevact_dsl.language.typecheck.types import BOOL


@cache
def _token() -> re.Pattern[str]:
    return re.compile(rf"{SCRIPT_WORD}|{ALPHANUMERIC}+")


def tokens_of(text: str) -> list[str]:
    """The runs of letters and digits, without their case."""
    return list(map(caseless, _token().findall(plain(text))))


class Words:
    """A text without its case, spaces and punctuation, for keywords that only prompt a closer look."""

    def __init__(self, text: str) -> None:
        tokens = tokens_of(text)
        self._joined = "".join(tokens)
        self._edges = frozenset(accumulate(map(len, tokens), initial=0))

    def holds(self, joined: str) -> bool:
        start = self._joined.find(joined)
        while start >= 0 and not (start in self._edges and start + len(joined) in self._edges):
            start = self._joined.find(joined, start + 1)
        return start >= 0


def _index_of(turn: Turn) -> Index:
    if Index not in turn.memo:
        turn.memo[Index] = Index.of(_own_words(turn), by_program=turn.role == "tool")
    index: Index = turn.memo[Index]
    return index


def _own_words(turn: Turn) -> Any:
    """The turn without what only repeats the agent, as the gate's feedback and a result's copy of the query do."""
    if turn.result and turn.result.call:
        return without_echoes(turn.result.value, turn.result.call)
    if turn.role == "system":
        return turn.text.partition(f"{FEEDBACK_HEADER}\n")[0]
    return turn.text


@dataclass(frozen=True, slots=True)
class WordFunction:
    """A function that looks for a whole value in the turns of some roles."""

    name: str
    summary: str
    roles: tuple[Role, ...]

    @property
    def usage(self) -> str:
        return f"{self.name}(x)"

    def invoke(self, outcomes: CallOutcomes, checker: TypeChecker, node: Node) -> Term:
        operands = [checker.check(part) for part in node.parts]
        # A policy that spells out 'fraud' means the word, which "fraud-related" has. An argument names one thing.
        keywords = {text for operand in operands for text in operand.type.spelt if text.replace(" ", "").isalpha()}
        outcomes.summaries[self.name] = partial(self._search, outcomes)

        def run(frame: Frame, value: Value) -> bool | Unknown:
            text = scalar_text(value, frame.situation.zone)
            frame.spend_on(text)
            sought = Sought([number_term(value)], []) if isinstance(value, int | Decimal) else seek_text(text)
            found = self._search(outcomes, frame.situation).finds(sought, frame.spend)
            if found is None:
                return True if text in keywords else _ambiguous(text)
            return found or missing_history(frame.situation) or False

        function = Function(self.name, self.usage, self.summary, [Overload("str|number|date", BOOL, run)], pure=False)
        return checker.apply(function, operands, node.span)

    def _search(self, outcomes: CallOutcomes, situation: Situation) -> Search:
        def counts(turn: Turn) -> bool:
            if turn.role == "system" and (turn.cut or turn.text.startswith(FEEDBACK_HEADER)):
                return False  # A model wrote a summary, and feedback repeats what it blocks.
            if turn.role not in self.roles or turn.result is None:
                return turn.role in self.roles
            # An error or an empty search often repeats the very value that the agent made up.
            outcome = outcomes.of(turn, situation)
            return outcome is not None and outcome.succeeded and not found_nothing(outcome.data, outcome.call)

        def advance(found: tuple[Index, ...], turns: Sequence[Turn]) -> tuple[Index, ...]:
            return found + tuple(map(_index_of, filter(counts, turns)))

        key = Search, outcomes, self.name
        if key not in situation.cache:
            # Turns that a store remembers are used again under other instructions.
            lasting = "system" not in self.roles
            situation.cache[key] = Search(fold(situation, (outcomes, self.name), (), advance, lasting=lasting))
        search: Search = situation.cache[key]
        return search


def _ambiguous(text: str) -> Unknown:
    reason = f"{shorten(text, 60)} is only one reading of what was written; ask which value is meant"
    return Unknown(reason, cause=Cause.UNREADABLE)


WORD_FUNCTIONS = [
    WordFunction(
        "mentioned",
        "whether x occurs as a whole value in a user's message or a successful result, in any letter case",
        ("user", "tool"),
    ),
    WordFunction("user_said", "the same, in a user's message only", ("user",)),
    WordFunction("agent_said", "the same, in the agent's text before the proposal", ("agent",)),
]
SYSTEM_SAID = WordFunction("system_said", "the same, in a system or developer message", ("system",))
"""Its name is not reserved, since a policy may already have a define or a record of that name."""
