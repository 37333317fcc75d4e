"""The write gate."""

from collections.abc import Sequence

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.case import Answers, Ask, Case, Findings
from jevact_dsl.gate.decision import CheckName, Violation
from jevact_dsl.gate.review import Review, tell_apart
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language.diagnostics import nearest
from jevact_dsl.language.display import shorten
from jevact_dsl.language.policy import Policy

JUDGE_FAILED = "judge"


class WriteCheck:
    name: CheckName = "write"

    def __init__(self, case: Case) -> None:
        policy, calls = case.policy, case.proposal.calls
        self._case = case
        reviews = [
            Review(case, policy.writes[c.name], c) for c in calls if c.name in policy.writes and c.name in policy.tools
        ]
        self._writes = [review for review in reviews if not _is_a_read(review)]
        self.reviews = [review for review in self._writes if case.covers(review.call)]
        self._unlisted = [call for call in calls if _is_refused(call.name, policy) and case.covers(call)]
        tell_apart(self.reviews)

    @property
    def applies(self) -> bool:
        return bool(self.reviews or self._unlisted)

    def _needs_the_judge(self) -> bool:
        return not self._unlisted and not any(review.surely_fails for review in self.reviews)

    def asks(self) -> Sequence[Ask]:
        if not (self._case.ask_everything or self._needs_the_judge()):
            return ()
        return [ask for review in self.reviews for ask in review.asks()]

    def proposed(self) -> Proposed:
        calls = [review.call for review in self._writes if review.call]
        return Proposed(self._case.proposal.text, calls, [review.facts_line() for review in self._writes])

    def conclude(self, answers: Answers, findings: Findings) -> None:
        findings.violations += map(self._not_listed, self._unlisted)
        was_asked = self._needs_the_judge()
        for review in self.reviews:
            review.conclude(answers, findings)
            if was_asked and review.lacks_answers(answers):
                findings.violations.append(review.violation(JUDGE_FAILED, "The call could not be checked."))

    def _not_listed(self, call: ToolCall) -> Violation:
        return Violation("unlisted", call.name, call.index, "gate", _why_unlisted(call.name, self._case.policy))


def _is_refused(tool: str, policy: Policy) -> bool:
    """`unlisted: allow` is for tools that have no rules, so it does not cover one that would escape its own."""
    return tool in policy.misnamed or (policy.spec.unlisted == "block" and not policy.lists(tool))


def _why_unlisted(tool: str, policy: Policy) -> str:
    shown = shorten(repr(tool), 80)
    if tool in policy.misnamed:
        return (
            f"The tool {shown} looks like the policy's {policy.misnamed[tool]!r} under another name, and would escape "
            "its rules. The policy's author must use the tool's name wherever it is meant, or list it under `reads` "
            "or `writes` if it is another tool."
        )
    if tool in policy.tools:
        return (
            f"The policy does not name the tool {shown}. "
            "Its author must list it under `reads`, `writes` or `handoff.tools`."
        )
    unknown = f"The policy does not know the tool {shown}."
    match = nearest(tool, policy.tools)
    return f"{unknown} Did you mean {match}?" if match else unknown


def _is_a_read(review: Review) -> bool:
    # Arguments that break the schema may be read otherwise by the tool than by `read_if`.
    tests = review.rules.read_if
    return bool(tests) and not review.refusal and any(review.truth_of(test) is True for test in tests)
