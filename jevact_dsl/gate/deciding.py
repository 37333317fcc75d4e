"""One proposal through the checks that apply to it, from the first rule to the decision. It does no I/O."""

import time
from collections.abc import Sequence

from jevact_dsl.errors import JudgeError
from jevact_dsl.gate.checks import Check, CheckResults, checks_for
from jevact_dsl.gate.decision import CheckName, Decision
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion, JudgeRequest, JudgeRequests
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Reply
from jevact_dsl.judge.reading import StateWriter


class Deciding:
    """A decision in the making. The caller carries its requests to the judge:

    while requests := deciding.next_requests():
        deciding.receive(ask_the_judge(requests))
    decision = deciding.decision()
    """

    def __init__(self, proposal: Proposal, writer: StateWriter, started: float) -> None:
        self._proposal, self._started = proposal, started
        self._checks = checks_for(proposal)
        self._results = CheckResults()
        self._requests = JudgeRequests(proposal, writer)
        self._check: Check | None = None
        self._questions: Sequence[JudgeQuestion] = ()
        self._first_name: CheckName = "none"

    def next_requests(self) -> list[JudgeRequest]:
        """Runs checks until one needs the judge. Empty once a check has blocked or all have passed."""
        while not self._results.violations and (check := next(self._checks, None)):
            self._check = check
            if self._first_name == "none":
                self._first_name = check.name
            self._questions = check.questions() if self._proposal.scopes or self._proposal.explain else ()
            if self._questions and (requests := self._requests.prepare(self._questions, check.described())):
                return requests
            self._conclude({})
        return []

    def receive(self, replies: Sequence[Reply | JudgeError]) -> None:
        """Takes a reply for each request, in order. Those after a failure may be left out."""
        self._conclude(self._requests.read(replies))

    def _conclude(self, answers: Answers) -> None:
        assert self._check is not None
        self._check.conclude(answers, self._results)
        is_blocked_without_judge = any(violation.by != "judge" for violation in self._results.violations)
        if self._check.on_judge_failure == "block" and not is_blocked_without_judge:
            needed = [asked for asked in self._questions if asked.enforced and asked.scope in self._proposal.scopes]
            self._results.add_judge_failures(asked.call for asked in needed if asked.id not in answers)

    def decision(self) -> Decision:
        results, requests, proposal = self._results, self._requests, self._proposal
        blocker = self._check if results.violations else None
        return Decision(
            verdict="block" if blocker else "allow",
            check=blocker.name if blocker else self._first_name,
            violations=results.violations,
            unknown=results.unknown,
            answers=results.answers,
            facts=results.facts,
            feedback=blocker.feedback(results.violations, proposal.turn, proposal.policy) if blocker else None,
            usage={**requests.usage(), "seconds": time.perf_counter() - self._started},
            shadow=results.shadow,
            notes=list(dict.fromkeys(requests.notes)),
            judge_error=requests.error,
            explanation=results.explanation,
            states=requests.states,
            conditions=results.conditions,
        )
