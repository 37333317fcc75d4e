"""One proposal through the checks that apply to it, from the first rule to the decision. It does no I/O."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from jevact_dsl.errors import JudgeError, StoreError
from jevact_dsl.gate.checks import JUDGE_FAILED, STORE_FAILED, Check, CheckResults, checks_for
from jevact_dsl.gate.checks.base import STORE_FAILED_NOTE
from jevact_dsl.gate.checks.second_opinion import SecondOpinion, advice_for
from jevact_dsl.gate.decision import Decision, Hold, Verdict, Violation
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion, JudgeRequest, JudgeRequests
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Reply


@dataclass(slots=True)
class _Begun:
    """A check whose code has run, with what it wants to ask."""

    check: Check
    opinion: SecondOpinion | None
    questions: Sequence[JudgeQuestion]


class Deciding:
    """A decision in the making. Until `next_requests` is empty, the caller takes those to the judge and gives the
    replies to `receive`. Then it has the `results` settled, and takes the `decision`.
    """

    def __init__(self, proposal: Proposal, requests: JudgeRequests, started: float) -> None:
        self.proposal, self._requests, self._started = proposal, requests, started
        self._checks = checks_for(proposal)
        self._begun: list[_Begun] = []
        self._blocker: Check | None = None
        self.results = CheckResults()

    def next_requests(self) -> list[JudgeRequest]:
        """Runs checks until one needs the judge. Empty once a check has blocked or all have passed."""
        proposal = self.proposal
        while not self.results.violations and (check := next(self._checks, None)):
            opinion = None if proposal.reviewer_scopes is None else SecondOpinion(proposal, check.calls_let_through())
            can_ask = proposal.scopes or proposal.reviewer_scopes or proposal.options.explain
            questions = [*check.questions(), *(opinion.questions() if opinion else ())] if can_ask else []
            self._begun.append(_Begun(check, opinion, questions))
            if questions and (requests := self._requests.prepare(questions, check.described())):
                return requests
            self._conclude({})
        return []

    def receive(self, replies: Sequence[Reply | JudgeError]) -> None:
        """Takes a reply for each request, in order."""
        self._conclude(self._requests.read(replies))

    def _conclude(self, answers: Answers) -> None:
        begun, results = self._begun[-1], self.results
        check, questions = begun.check, begun.questions
        check.conclude(answers, results)
        if begun.opinion:
            begun.opinion.conclude(answers, self._requests.reasons, results)
        if check.on_judge_failure == "block":
            results.needs_the_store = True
            if questions and (all(v.by == "judge" for v in results.violations) or self._may_release(check)):
                needed = [asked for asked in questions if asked.enforced and self._requests.can_ask(asked)]
                results.add_judge_failures(asked.call for asked in needed if asked.id not in answers)
        if results.violations:
            self._blocker = check
            if self._may_release(check) and not any(map(self._is_never_released, results.violations)):
                results.waived += results.violations
                results.violations = []

    def _may_release(self, check: Check) -> bool:
        return check.name in self.proposal.options.releasable

    def _is_never_released(self, violation: Violation) -> bool:
        """Where the gate itself blocks, it has not tested the call's quotas or asked whether it needs approval."""
        policy = self.proposal.policy
        return violation.by == "gate" and (violation.rule == JUDGE_FAILED or policy.can_hold or policy.has_quotas)

    def without_the_store(self, error: StoreError) -> CheckResults:
        """The results, given that the store has failed."""
        results = self.results
        if results.needs_the_store or results.held:
            subjects = dict.fromkeys((call.name, call.index) for call in results.calls) or [(None, None)]
            message = f"Nothing can be allowed until the gate's store works again: {error}"
            failures = [Violation(STORE_FAILED, tool, index, "gate", message) for tool, index in subjects]
            results.violations = [*failures, *results.violations]
        self._requests.notes.append(f"{STORE_FAILED_NOTE}{error}")
        return results

    def decision(self, results: CheckResults) -> Decision:
        """`results` are this check's own, once they have been settled."""
        requests, turn = self._requests, self.proposal.turn
        violations = results.violations or results.waived
        verdict: Verdict = "block" if violations else "hold" if results.holds else "allow"
        check = self._deciding_check(violations or results.holds)
        advised = [] if violations else results.advised
        return Decision(
            verdict=verdict,
            check=check.name if check else "none",
            violations=violations,
            unknown=results.unknown,
            answers=results.answers,
            facts=results.facts,
            feedback=check.feedback(violations, turn, self.proposal.policy) if check and violations else None,
            usage={**requests.usage(), "seconds": time.perf_counter() - self._started},
            shadow=results.shadow,
            notes=list(dict.fromkeys(requests.notes)),
            judge_error=requests.error,
            advice=advice_for(advised, turn) if advised and verdict == "allow" else None,
            advised=advised,
            holds=results.holds,
            reservations=results.reservations,
            explanation=results.explanation,
            states=requests.states,
            conditions=results.conditions,
        )

    def _deciding_check(self, failures: Sequence[Violation | Hold]) -> Check | None:
        """The one that blocked or held, or else the first."""
        if failures and failures[0].call is not None:
            policy, turn = self.proposal.policy, self.proposal.turn
            call = turn.calls[failures[0].call]
            return next(begun.check for begun in self._begun if call in begun.check.gates(policy, turn))
        return self._blocker or (self._begun[0].check if self._begun else None)
