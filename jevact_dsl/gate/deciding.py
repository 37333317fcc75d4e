"""One proposal through the checks that apply to it, from the first rule to the decision. It does no I/O."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from jevact_dsl.errors import JudgeError
from jevact_dsl.gate.checks import Check, CheckResults, checks_for
from jevact_dsl.gate.checks.second_opinion import SecondOpinion, advice_for
from jevact_dsl.gate.decision import CheckName, Decision
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion, JudgeRequest, JudgeRequests
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Reply


class _Begun(NamedTuple):
    """A check whose code has run, with what it wants to ask."""

    check: Check
    opinion: SecondOpinion
    questions: Sequence[JudgeQuestion]


class Deciding:
    """A decision in the making. Until `next_requests` is empty, the caller takes those to the judge and gives the
    replies to `receive`. Then it takes the `decision`.
    """

    def __init__(self, proposal: Proposal, requests: JudgeRequests, started: float) -> None:
        self._proposal, self._requests, self._started = proposal, requests, started
        self._checks = checks_for(proposal)
        self._begun: list[_Begun] = []
        self._results = CheckResults()

    def next_requests(self) -> list[JudgeRequest]:
        """Runs checks until one needs the judge. Empty once a check has blocked or all have passed."""
        proposal = self._proposal
        while not self._results.violations and (check := next(self._checks, None)):
            opinion = SecondOpinion(proposal, check.calls_let_through())
            can_ask = proposal.scopes or proposal.reviewer_scopes or proposal.explain
            questions = [*check.questions(), *opinion.questions()] if can_ask else []
            self._begun.append(_Begun(check, opinion, questions))
            if questions and (requests := self._requests.prepare(questions, check.described())):
                return requests
            self._conclude({})
        return []

    def receive(self, replies: Sequence[Reply | JudgeError]) -> None:
        """Takes a reply for each request, in order."""
        self._conclude(self._requests.read(replies))

    def _conclude(self, answers: Answers) -> None:
        check, opinion, questions = self._begun[-1]
        check.conclude(answers, self._results)
        opinion.conclude(answers, self._requests.reasons, self._results)
        is_blocked_without_judge = any(violation.by != "judge" for violation in self._results.violations)
        if check.on_judge_failure == "block" and not is_blocked_without_judge:
            needed = [asked for asked in questions if asked.enforced and self._requests.can_ask(asked)]
            self._results.add_judge_failures(asked.call for asked in needed if asked.id not in answers)

    def decision(self) -> Decision:
        results, requests, turn = self._results, self._requests, self._proposal.turn
        name: CheckName = self._begun[0].check.name if self._begun else "none"
        feedback, advised = None, results.advised
        if results.violations:
            blocker = self._begun[-1].check
            name, advised = blocker.name, []
            feedback = blocker.feedback(results.violations, turn, self._proposal.policy)
        return Decision(
            verdict="block" if results.violations else "allow",
            check=name,
            violations=results.violations,
            unknown=results.unknown,
            answers=results.answers,
            facts=results.facts,
            feedback=feedback,
            usage={**requests.usage(), "seconds": time.perf_counter() - self._started},
            shadow=results.shadow,
            notes=list(dict.fromkeys(requests.notes)),
            judge_error=requests.error,
            advice=advice_for(advised, turn) if advised else None,
            advised=advised,
            explanation=results.explanation,
            states=requests.states,
            conditions=results.conditions,
        )
