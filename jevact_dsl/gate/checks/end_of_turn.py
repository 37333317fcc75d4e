"""The check on an agent that ends its turn although a tool's error told it what to do next."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Literal

from jevact_dsl import limits
from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.checks.base import Check, CheckResults, Subject
from jevact_dsl.gate.decision import Explanation, Violation
from jevact_dsl.gate.feedback import describe_block
from jevact_dsl.gate.judging.cutoffs import Cutoffs, at_least
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Option, Question, Scope
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language import Policy, scalars_in, shorten, tokens_of

END_OF_TURN = "end_of_turn"

_SURE_ENOUGH = 0.6
_DEMAND = re.compile(r"\b(needs?\s+to|must)\b", re.IGNORECASE)
_ASK = "A tool's error said that something must be done. Which tool should the agent call before it ends its turn?"


class EndOfTurnCheck(Check):
    """Checks a reply that has no calls, while a tool's error names a step still to be taken."""

    name = "end_of_turn"
    title = "ends of turn"
    budget = "handoff"
    on_judge_failure = "allow"

    @staticmethod
    def gates(policy: Policy, turn: Turn) -> Sequence[Subject]:
        return [None] if policy.spec.generic.end_of_turn and not turn.calls else []

    @staticmethod
    def setting_that_gates_text(policy: Policy) -> str | None:
        return "end_of_turn" if policy.spec.generic.end_of_turn else None

    @staticmethod
    def when_budget_is_spent(policy: Policy) -> Literal["refuse", "release"]:
        return "release"

    @staticmethod
    def enforced_questions(policy: Policy, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
        if policy.spec.generic.end_of_turn:
            yield END_OF_TURN, "all"

    @staticmethod
    def feedback(violations: Sequence[Violation], turn: Turn, policy: Policy, *, again: bool = False) -> str:
        return describe_block(violations, turn)

    def __init__(self, proposal: Proposal, subjects: Sequence[Subject]) -> None:
        self._proposal = proposal
        self._nothing = "no tool" if "none" in proposal.policy.tools else "none"

    @property
    def is_exempt(self) -> bool:
        return not (self._proposal.policy.tools and self._errors)

    @cached_property
    def _errors(self) -> list[str]:
        """Those since the user last spoke whose tool has not succeeded since, the latest first."""
        situation, errors, succeeded = self._proposal.situation, [], set()
        for turn in takewhile(lambda turn: turn.role != "user", reversed(situation.conversation.turns)):
            if outcome := self._proposal.policy.outcomes.of(turn, situation):
                if outcome.succeeded:
                    succeeded.add(outcome.call.name)
                elif outcome.call.name not in succeeded and _demands(turn):
                    errors.append(turn.text)
        return errors

    def questions(self) -> Sequence[JudgeQuestion]:
        names = list(self._proposal.policy.tools)
        if len(names) >= limits.OPTIONS:
            words = set(tokens_of(" ".join(self._errors)))
            names = sorted(names, key=lambda name: -len(words.intersection(tokens_of(name))))[: limits.OPTIONS - 1]
        options = (*map(Option, names), Option(self._nothing, "No call is needed, or the user must answer first"))
        return [JudgeQuestion(END_OF_TURN, Question(_ASK, options))]

    def calls_let_through(self) -> Sequence[ToolCall]:
        return []

    def described(self) -> Proposed:
        return Proposed(self._proposal.turn.text)

    def conclude(self, answers: Answers, results: CheckResults) -> None:
        answer = answers.get(END_OF_TURN)
        if answer is None:
            if "all" not in self._proposal.scopes:
                results.add_unasked(END_OF_TURN, [END_OF_TURN], None, None)
            return
        results.answers[END_OF_TURN] = answer
        tool = max(answer, key=answer.__getitem__)
        if blocks := tool != self._nothing and at_least(answer[tool], _SURE_ENOUGH):
            message = f"The error {shorten(self._errors[0], 200)!r} is unhandled. {tool} can deal with it: call it."
            results.violations.append(Violation(END_OF_TURN, None, None, "judge", message, (END_OF_TURN,)))
        if self._proposal.options.explain:
            results.explanation.append(Explanation(END_OF_TURN, None, None, "failed" if blocks else "passed"))


def _demands(turn: Turn) -> bool:
    """The value is read too, since JSON's escapes run into the words beside them."""
    return any(map(_DEMAND.search, [turn.text, *map(str, scalars_in(turn.result and turn.result.value))]))
