"""The hand-off check: may the agent pass the user on, or give up, yet?"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Literal

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.gate.checks.base import Check, CheckResults, Subject
from jevact_dsl.gate.checks.rules import AppliedRules, enforced_in, tell_apart
from jevact_dsl.gate.decision import Explanation, RuleOutcome, Violation
from jevact_dsl.gate.feedback import describe_block
from jevact_dsl.gate.judging.cutoffs import Cutoffs, at_least, at_most
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Option, Question, Scope
from jevact_dsl.judge.reading import Proposed
from jevact_dsl.language import (
    GIVING_UP,
    OTHER_PROBLEM,
    PROBLEM,
    SOLVED,
    Checklist,
    ChecklistStep,
    Expression,
    Handoff,
    Policy,
    Words,
    tokens_of,
)

_EVEN = 0.5
_GIVING_UP = Question(
    "In its last message, is the agent giving up on the user's problem or passing it to someone else?"
)
_SOLVED = Question("Has the user said that the problem is now solved?")
_PROBLEM = "Which problem does the user want solved?"
_CARRY_ON = "Carry on helping the user, starting with the first of these. Hand off only once they are dealt with."


class HandoffCheck(Check):
    """Checks a transfer to a person, or a text that may be giving up, against the policy's checklist."""

    name = "handoff"
    title = "hand-offs"
    budget = "handoff"
    on_judge_failure = "allow"  # A person must stay reachable.

    @staticmethod
    def gates(policy: Policy, turn: Turn) -> Sequence[Subject]:
        if policy.handoff is None:
            return []
        if calls := [call for call in turn.calls if call.name in policy.handoff.tools and call.name in policy.tools]:
            return calls
        return [None] if _has_a_keyword(policy.handoff, turn.text) else []

    @staticmethod
    def setting_that_gates_text(policy: Policy) -> str | None:
        return "give_up_keywords" if policy.handoff and policy.handoff.spec.give_up_keywords else None

    @staticmethod
    def when_budget_is_spent(policy: Policy) -> Literal["refuse", "release"]:
        return "release"

    @staticmethod
    def enforced_questions(policy: Policy, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
        if (handoff := policy.handoff) is None:
            return
        for tool, checklist in handoff.tools.items():
            yield from enforced_in(checklist.rules, tool, cutoffs)
        dropped = cutoffs.tuning.drop_steps
        steps = [s for s in handoff.spec.checklist if not s.shadow and s.dropped is None and s.id not in dropped]
        if handoff.spec.give_up_keywords:
            yield from enforced_in(handoff.text.rules, None, cutoffs)
        yield from ((f"the checklist step {step.id}", "all") for step in steps if step.settled)
        if handoff.spec.give_up_keywords and (steps or any(not rule.shadow for rule in handoff.text.rules.rules)):
            yield f"{GIVING_UP} for `give_up_keywords`", "all"

    @staticmethod
    def feedback(violations: Sequence[Violation], turn: Turn, policy: Policy, *, again: bool = False) -> str:
        return f"{describe_block(violations, turn, numbered=True)}\n{_CARRY_ON}"

    def __init__(self, proposal: Proposal, subjects: Sequence[Subject]) -> None:
        handoff = proposal.policy.handoff
        assert handoff is not None
        self._proposal = proposal
        self._attempts = [
            _Attempt(proposal, handoff, handoff.tools[call.name] if call else handoff.text, call)
            for call in subjects
            if call or not self._was_transferred(handoff)
        ]
        tell_apart([attempt.rules for attempt in self._attempts])

    @property
    def is_exempt(self) -> bool:
        return not self._attempts

    def _was_transferred(self, handoff: Handoff) -> bool:
        """Whether the last thing that the agent did was a transfer, which this text then only announces."""
        situation, outcomes = self._proposal.situation, self._proposal.policy.outcomes
        last = next((turn for turn in reversed(situation.conversation.turns[:-1]) if turn.calls), None)
        if last is None:
            return False
        later = [turn for turn in situation.conversation.turns if turn.message > last.message]
        failed = [
            outcome.call for outcome in outcomes.among(later, frozenset(handoff.tools), situation) if outcome.failed
        ]
        return any(call.name in handoff.tools and call not in failed for call in last.calls)

    def questions(self) -> Sequence[JudgeQuestion]:
        if not self._proposal.options.ask_everything and any(attempt.surely_fails for attempt in self._attempts):
            return ()
        return [ask for attempt in self._attempts for ask in attempt.questions]

    def calls_let_through(self) -> Sequence[ToolCall]:
        if any(attempt.surely_fails for attempt in self._attempts):
            return []
        return [attempt.rules.call for attempt in self._attempts if attempt.rules.call and not attempt.is_allowed]

    def described(self) -> Proposed:
        applied = [attempt.rules for attempt in self._attempts]
        calls = [rules.call for rules in applied if rules.call]
        return Proposed(self._proposal.turn.text, calls, [rules.facts_line() for rules in applied])

    def conclude(self, answers: Answers, results: CheckResults) -> None:
        for attempt in self._attempts:
            attempt.conclude(answers, results)


def _has_a_keyword(handoff: Handoff, text: str) -> bool:
    if not (handoff.spec.give_up_keywords and text):
        return False
    words = Words(text)
    return any(words.holds(joined) for k in handoff.spec.give_up_keywords if (joined := "".join(tokens_of(k))))


class _Attempt:
    """One transfer, or one text that may be giving up."""

    def __init__(self, proposal: Proposal, handoff: Handoff, checklist: Checklist, call: ToolCall | None) -> None:
        self._proposal, self._problems, self._checklist = proposal, handoff.spec.problems, checklist
        self.rules = AppliedRules(proposal, checklist.rules, call)
        self._has_judge = "all" in proposal.scopes
        self.is_allowed = not self.rules.obstacle and self._holds(checklist.allow_if)

    def _holds(self, test: Expression | None) -> bool:
        return test is not None and test.evaluate(self.rules.frame) is True

    @property
    def surely_fails(self) -> bool:
        return self.rules.call is not None and not self.is_allowed and self.rules.surely_fails

    @cached_property
    def _steps(self) -> list[tuple[ChecklistStep, RuleOutcome]]:
        """Each live step, with what code makes of it."""

        def by_code(step: ChecklistStep) -> RuleOutcome:
            if self._holds(step.settled_if):
                return "settled"
            return "open" if self._holds(step.open_if) else "not asked" if step.settled else "not needed"

        dropped = self._proposal.cutoffs.tuning.drop_steps
        steps = () if self.rules.obstacle else self._checklist.steps
        return [(step, by_code(step)) for step in steps if step.spec.dropped is None and step.spec.id not in dropped]

    @cached_property
    def questions(self) -> list[JudgeQuestion]:
        if self.is_allowed or not (self.rules.call or self._has_judge):
            return []
        questions = self.rules.questions()
        waiting = [step for step, outcome in self._steps if outcome == "not asked"]
        if waiting or any(outcome == "open" for _, outcome in self._steps):
            questions.append(self._ask(SOLVED, _SOLVED))
        if any(step.spec.problems for step in waiting):
            options = (
                *(Option(*problem) for problem in self._problems.items()),
                Option(OTHER_PROBLEM, "None of these"),
            )
            questions.append(self._ask(PROBLEM, Question(_PROBLEM, options)))
        for step in waiting:
            assert step.settled
            questions.append(self._ask(step.spec.id, Question(step.settled.fill(self.rules.frame)), step.spec.source))
        if self.rules.call is None and (questions or self.rules.surely_fails):
            questions.insert(0, self._ask(GIVING_UP, _GIVING_UP))
        return questions

    def _ask(self, name: str, question: Question, source: str | None = None) -> JudgeQuestion:
        return JudgeQuestion(name + self.rules.suffix, question, "all", self.rules.call, (source,) if source else ())

    def conclude(self, answers: Answers, results: CheckResults) -> None:
        rules = self.rules
        own = {name: answers[id] for name in self._own_questions() if (id := name + rules.suffix) in answers}
        for name, answer in own.items():
            results.add_answer(name + rules.suffix, answer)
        if self.is_allowed:
            return
        if rules.call is None and (GIVING_UP not in own or at_most(own[GIVING_UP]["yes"], _EVEN)):
            if not self._has_judge:
                results.add_unasked(GIVING_UP, [GIVING_UP], rules.tool, rules.index)
            return
        rules.conclude(answers, results)
        if SOLVED in own:
            is_excused = not at_most(own[SOLVED]["yes"], _EVEN)
        else:
            # The judge failed, and a person must stay reachable.
            is_excused = self._has_judge and not self.surely_fails
        for step, by_code in self._steps:
            outcome = self._by_answers(step, own) if by_code == "not asked" else by_code
            if outcome == "open" and is_excused:
                outcome = "not needed"
            if outcome == "open":
                (results.shadow if step.spec.shadow else results.violations).append(self._open(step, by_code))
            elif outcome == "not asked" and not self._has_judge:
                results.add_unasked(step.spec.id, [step.spec.id], rules.tool, rules.index)
            if self._proposal.options.explain:
                test = step.open_if if by_code == "open" else step.settled_if or step.open_if
                trace = partial(test.trace, rules.frame) if test else None
                results.explanation.append(Explanation(step.spec.id, rules.tool, rules.index, outcome, trace))

    def _own_questions(self) -> list[str]:
        return [GIVING_UP, PROBLEM, SOLVED, *(step.spec.id for step in self._checklist.steps)]

    def _by_answers(self, step: ChecklistStep, answers: Answers) -> RuleOutcome:
        if step.spec.id not in answers:
            return "not asked"
        if step.spec.problems and not at_least(sum(answers[PROBLEM][p] for p in set(step.spec.problems)), _EVEN):
            return "not needed"
        return "open" if at_most(answers[step.spec.id]["yes"], _EVEN) else "settled"

    def _open(self, step: ChecklistStep, by_code: RuleOutcome) -> Violation:
        spec, rules = step.spec, self.rules
        means = {"your tools": spec.agent_tools, "the user can": spec.user_tools}
        hints = "; ".join(f"{who}: {', '.join(tools)}" for who, tools in means.items() if tools)
        message = step.step.fill(rules.frame)
        if hints:
            message += f" ({hints})"
        if by_code == "open":
            return Violation(spec.id, rules.tool, rules.index, "code", message)
        return Violation(spec.id, rules.tool, rules.index, "judge", message, (spec.id,))
