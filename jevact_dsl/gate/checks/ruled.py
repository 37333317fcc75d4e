"""What the checks of writes, reads and replies share: each applies one set of rules to each of its subjects."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.checks.base import Check, CheckResults
from jevact_dsl.gate.checks.rules import AppliedRules, tell_apart
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion
from jevact_dsl.gate.proposal import Proposal, is_covered
from jevact_dsl.judge.reading import Proposed


class RuledCheck(Check):
    """A check that consists of rules alone."""

    budget: ClassVar[Literal["write", "handoff"]] = "write"
    on_judge_failure: ClassVar[Literal["block", "allow"]] = "block"

    def _apply(self, proposal: Proposal, applied: list[AppliedRules]) -> None:
        """The judge is shown all of these, even where only one is being judged."""
        self._proposal, self._shown = proposal, applied
        self._judged = [rules for rules in applied if is_covered(rules.call, proposal.options.only)]
        tell_apart(self._judged)

    @property
    def is_exempt(self) -> bool:
        return not self._judged

    @property
    def _is_blocked_by_code(self) -> bool:
        if self.name in self._proposal.options.releasable and self._proposal.policy.can_hold:
            return False  # It may go out all the same, so the judge must still say whether it needs approval.
        return any(rules.surely_fails for rules in self._judged)

    def questions(self) -> Sequence[JudgeQuestion]:
        if self._is_blocked_by_code and not self._proposal.options.ask_everything:
            return ()
        return [question for rules in self._judged for question in rules.questions()]

    def calls_let_through(self) -> Sequence[ToolCall]:
        return [] if self._is_blocked_by_code else [rules.call for rules in self._judged if rules.call]

    def described(self) -> Proposed:
        calls = [rules.call for rules in self._shown if rules.call]
        return Proposed(self._proposal.turn.text, calls, [rules.facts_line() for rules in self._shown])

    def conclude(self, answers: Answers, results: CheckResults) -> None:
        for rules in self._judged:
            rules.conclude(answers, results)
