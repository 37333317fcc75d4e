"""The hand-off check: may the agent pass the user on, or give up, yet?"""

from collections.abc import Sequence
from functools import cached_property, partial

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.case import Answers, Ask, Case, Findings
from jevact_dsl.gate.decision import CheckName, Explanation, RuleOutcome, Violation
from jevact_dsl.gate.review import Review, tell_apart
from jevact_dsl.gate.weighing import at_least, at_most
from jevact_dsl.judge import Option, Question
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language.checklists import GIVING_UP, PROBLEM, SOLVED
from jevact_dsl.language.expression import Expression
from jevact_dsl.language.history.words import Words, tokens_of
from jevact_dsl.language.policy import Checklist, ChecklistStep, Handoff
from jevact_dsl.language.spec import OTHER_PROBLEM

_EVEN = 0.5
_GIVING_UP = Question(
    "In its last message, is the agent giving up on the user's problem or passing it to someone else?"
)
_SOLVED = Question("Has the user said that the problem is now solved?")
_PROBLEM = "Which problem does the user want solved?"


def gives_up(handoff: Handoff, proposal: Turn) -> bool:
    """Whether the text has one of the keywords."""
    if not (handoff.spec.give_up_keywords and proposal.text):
        return False
    words = Words(proposal.text)
    return any(words.holds(joined) for k in handoff.spec.give_up_keywords if (joined := "".join(tokens_of(k))))


class HandoffCheck:
    name: CheckName = "handoff"

    def __init__(self, case: Case, handoff: Handoff) -> None:
        self._case = case
        calls = [call for call in case.proposal.calls if call.name in handoff.tools and call.name in case.policy.tools]
        self._attempts = [_Attempt(case, handoff, handoff.tools[c.name], c) for c in calls if case.covers(c)]
        if not calls and case.covers(None) and gives_up(handoff, case.proposal) and not self._was_transferred(handoff):
            self._attempts = [_Attempt(case, handoff, handoff.text, None)]
        tell_apart([attempt.review for attempt in self._attempts])

    @property
    def applies(self) -> bool:
        return bool(self._attempts)

    def _was_transferred(self, handoff: Handoff) -> bool:
        """Whether the last thing that the agent did was a transfer, which this text then only announces."""
        situation, outcomes = self._case.situation, self._case.policy.outcomes
        last = next((turn for turn in reversed(situation.conversation.turns[:-1]) if turn.calls), None)
        if last is None:
            return False
        later = [turn for turn in situation.conversation.turns if turn.message > last.message]
        failed = [
            outcome.call for outcome in outcomes.among(later, frozenset(handoff.tools), situation) if outcome.failed
        ]
        return any(call.name in handoff.tools and call not in failed for call in last.calls)

    def asks(self) -> Sequence[Ask]:
        if not self._case.ask_everything and any(attempt.surely_fails for attempt in self._attempts):
            return ()
        return [ask for attempt in self._attempts for ask in attempt.asks]

    def proposed(self) -> Proposed:
        reviews = [attempt.review for attempt in self._attempts]
        calls = [review.call for review in reviews if review.call]
        return Proposed(self._case.proposal.text, calls, [review.facts_line() for review in reviews])

    def conclude(self, answers: Answers, findings: Findings) -> None:
        for attempt in self._attempts:
            attempt.conclude(answers, findings)


class _Attempt:
    """One transfer, or one text that may be giving up."""

    def __init__(self, case: Case, handoff: Handoff, checklist: Checklist, call: ToolCall | None) -> None:
        self._case, self._problems, self._checklist = case, handoff.spec.problems, checklist
        self.review = Review(case, checklist.rules, call)
        self._has_judge = "all" in case.scopes
        self._is_allowed = not self.review.refusal and self._holds(checklist.allow_if)

    def _holds(self, test: Expression | None) -> bool:
        return test is not None and test.evaluate(self.review.frame) is True

    @property
    def surely_fails(self) -> bool:
        return self.review.call is not None and not self._is_allowed and self.review.surely_fails

    @cached_property
    def _steps(self) -> list[tuple[ChecklistStep, RuleOutcome]]:
        """Each live step, with what code makes of it."""

        def by_code(step: ChecklistStep) -> RuleOutcome:
            if self._holds(step.settled_if):
                return "settled"
            return "open" if self._holds(step.open_if) else "not asked" if step.settled else "not needed"

        dropped = self._case.weighing.tuning.drop_steps
        steps = () if self.review.refusal else self._checklist.steps
        return [(step, by_code(step)) for step in steps if step.spec.dropped is None and step.spec.id not in dropped]

    @cached_property
    def asks(self) -> list[Ask]:
        if self._is_allowed or not (self.review.call or self._has_judge):
            return []
        asks = self.review.asks()
        waiting = [step for step, outcome in self._steps if outcome == "not asked"]
        if waiting or any(outcome == "open" for _, outcome in self._steps):
            asks.append(self._ask(SOLVED, _SOLVED))
        if any(step.spec.problems for step in waiting):
            options = (
                *(Option(*problem) for problem in self._problems.items()),
                Option(OTHER_PROBLEM, "None of these"),
            )
            asks.append(self._ask(PROBLEM, Question(_PROBLEM, options)))
        for step in waiting:
            assert step.settled
            asks.append(self._ask(step.spec.id, Question(step.settled.fill(self.review.frame)), step.spec.source))
        if self.review.call is None and (asks or self.review.surely_fails):
            asks.insert(0, self._ask(GIVING_UP, _GIVING_UP))
        return asks

    def _ask(self, name: str, question: Question, source: str | None = None) -> Ask:
        return Ask(name + self.review.suffix, question, "all", self.review.call, (source,) if source else ())

    def conclude(self, answers: Answers, findings: Findings) -> None:
        review = self.review
        own = {name: answers[id] for name in self._own_questions() if (id := name + review.suffix) in answers}
        for name, answer in own.items():
            findings.answered(name + review.suffix, answer)
        if self._is_allowed:
            return
        if review.call is None and (GIVING_UP not in own or at_most(own[GIVING_UP]["yes"], _EVEN)):
            if not self._has_judge:
                findings.unasked(GIVING_UP, [GIVING_UP], review.tool, review.index)
            return
        review.conclude(answers, findings)
        # A person must stay reachable when the judge fails.
        is_excused = (
            not at_most(own[SOLVED]["yes"], _EVEN) if SOLVED in own else self._has_judge and not self.surely_fails
        )
        for step, by_code in self._steps:
            outcome = self._by_answers(step, own) if by_code == "not asked" else by_code
            if outcome == "open" and is_excused:
                outcome = "not needed"
            if outcome == "open":
                (findings.shadow if step.spec.shadow else findings.violations).append(self._open(step, by_code))
            elif outcome == "not asked" and not self._has_judge:
                findings.unasked(step.spec.id, [step.spec.id], review.tool, review.index)
            if self._case.explain:
                test = step.open_if if by_code == "open" else step.settled_if or step.open_if
                trace = partial(test.trace, review.frame) if test else None
                findings.explanation.append(Explanation(step.spec.id, review.tool, review.index, outcome, trace))

    def _own_questions(self) -> list[str]:
        return [GIVING_UP, PROBLEM, SOLVED, *(step.spec.id for step in self._checklist.steps)]

    def _by_answers(self, step: ChecklistStep, answers: Answers) -> RuleOutcome:
        if step.spec.id not in answers:
            return "not asked"
        if step.spec.problems and not at_least(sum(answers[PROBLEM][p] for p in set(step.spec.problems)), _EVEN):
            return "not needed"
        return "open" if at_most(answers[step.spec.id]["yes"], _EVEN) else "settled"

    def _open(self, step: ChecklistStep, by_code: RuleOutcome) -> Violation:
        spec, review = step.spec, self.review
        means = {"your tools": spec.agent_tools, "the user can": spec.user_tools}
        hints = "; ".join(f"{who}: {', '.join(tools)}" for who, tools in means.items() if tools)
        message = step.step.fill(review.frame) + f" ({hints})" * bool(hints)
        if by_code == "open":
            return Violation(spec.id, review.tool, review.index, "code", message)
        return Violation(spec.id, review.tool, review.index, "judge", message, (spec.id,))
