"""The check on an agent that ends its turn although a tool's error told it what to do next."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from jevact_dsl import limits
from jevact_dsl.conversation import Turn
from jevact_dsl.gate.case import Answers, Ask, Case, Findings
from jevact_dsl.gate.decision import CheckName, Explanation, Violation
from jevact_dsl.gate.weighing import at_least
from jevact_dsl.judge import Option, Question
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language.display import shorten
from jevact_dsl.language.history.words import scalars_in, tokens_of

END_OF_TURN = "end_of_turn"

_SURE_ENOUGH = 0.6
_DEMAND = re.compile(r"\b(needs?\s+to|must)\b", re.IGNORECASE)
_ASK = "A tool's error said that something must be done. Which tool should the agent call before it ends its turn?"


class EndOfTurnCheck:
    name: CheckName = "end_of_turn"

    def __init__(self, case: Case) -> None:
        self._case = case
        self._nothing = "no tool" if "none" in case.policy.tools else "none"

    @property
    def applies(self) -> bool:
        case = self._case
        return not case.proposal.calls and case.covers(None) and bool(case.policy.tools and self._errors)

    @cached_property
    def _errors(self) -> list[str]:
        """Those since the user last spoke whose tool has not succeeded since, the latest first."""
        situation, errors, succeeded = self._case.situation, [], set()
        for turn in takewhile(lambda turn: turn.role != "user", reversed(situation.conversation.turns)):
            if outcome := self._case.policy.outcomes.of(turn, situation):
                if outcome.succeeded:
                    succeeded.add(outcome.call.name)
                elif outcome.call.name not in succeeded and _demands(turn):
                    errors.append(turn.text)
        return errors

    def asks(self) -> Sequence[Ask]:
        names = list(self._case.policy.tools)
        if len(names) >= limits.OPTIONS:
            words = set(tokens_of(" ".join(self._errors)))
            names = sorted(names, key=lambda name: -len(words.intersection(tokens_of(name))))[: limits.OPTIONS - 1]
        options = (*map(Option, names), Option(self._nothing, "No call is needed, or the user must answer first"))
        return [Ask(END_OF_TURN, Question(_ASK, options))]

    def proposed(self) -> Proposed:
        return Proposed(self._case.proposal.text)

    def conclude(self, answers: Answers, findings: Findings) -> None:
        answer = answers.get(END_OF_TURN)
        if answer is None:
            if "all" not in self._case.scopes:
                findings.unasked(END_OF_TURN, [END_OF_TURN], None, None)
            return
        findings.answers[END_OF_TURN] = answer
        tool = max(answer, key=answer.__getitem__)
        if blocks := tool != self._nothing and at_least(answer[tool], _SURE_ENOUGH):
            message = f"The error {shorten(self._errors[0], 200)!r} is unhandled. {tool} can deal with it: call it."
            findings.violations.append(Violation(END_OF_TURN, None, None, "judge", message, (END_OF_TURN,)))
        if self._case.explain:
            findings.explanation.append(Explanation(END_OF_TURN, None, None, "failed" if blocks else "passed"))


def _demands(turn: Turn) -> bool:
    """The value is read too, since JSON's escapes run into the words beside them."""
    return any(map(_DEMAND.search, [turn.text, *scalars_in(turn.result and turn.result.value)]))
