"""One call, or one text, against its rules."""

from functools import cached_property, partial

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.case import Answers, Ask, Case, Findings
from jevact_dsl.gate.conditions import Condition, doubts_in
from jevact_dsl.gate.decision import Explanation, RuleOutcome, UnknownRule, Violation
from jevact_dsl.judge import YES_NO, Option, Question
from jevact_dsl.language.display import in_words, to_json
from jevact_dsl.language.expression import Expression
from jevact_dsl.language.frame import Frame
from jevact_dsl.language.history.calls import unsure_about
from jevact_dsl.language.logic import Asked, Doubt, Truth, combine
from jevact_dsl.language.policy import RuleSet
from jevact_dsl.language.values import Cause, Unknown, Value

_LONGEST_FACT = 120


class Review:
    def __init__(self, case: Case, rules: RuleSet, call: ToolCall | None) -> None:
        self.case, self.rules, self.call = case, rules, call
        self.tool = call.name if call else None
        self.index = call.index if call else None
        self.frame = Frame(case.situation, call)
        self.suffix = ""
        """Tells this call's answers and facts from those of the others."""

    @cached_property
    def refusal(self) -> Violation | None:
        """Why the rules cannot be applied at all."""
        if self.call is None:
            return None
        if self.call.problem:
            return self.violation("arguments", f"The arguments {self.call.problem}.")
        if problems := self.case.policy.tools[self.call.name].problems(self.call.arguments):
            return self.violation("arguments", " ".join(problem.rstrip(".") + "." for problem in problems))
        return self.violation("context", self.case.context_problem) if self.case.context_problem else None

    def violation(self, rule: str, message: str) -> Violation:
        return Violation(rule, self.tool, self.index, "gate", message)

    @cached_property
    def conditions(self) -> list[Condition]:
        rules = [] if self.refusal else [r for r in self.rules.rules if r.questions or not self.case.only_judged_rules]
        return [
            Condition(rule, self.tool, self.index, self.truth_of(rule.require), self.rules.questions) for rule in rules
        ]

    def truth_of(self, test: Expression) -> Truth:
        """Where an earlier write may or may not have had its effect, a test must hold either way."""
        truth: Truth = test.evaluate(self.frame)
        if truth is False or not self.frame.unsure_writes:
            return truth
        otherwise = test.evaluate(self._frame_without_unsure_writes)
        return combine(True, [truth, unsure_about(self.frame.unsure_writes[-1]) if otherwise is False else otherwise])

    @cached_property
    def _frame_without_unsure_writes(self) -> Frame:
        return Frame(self.case.situation, self.call, unsure_writes_ran=False)

    @cached_property
    def _undecided(self) -> list[Condition]:
        return [condition for condition in self.conditions if condition.truth is not True]

    @cached_property
    def _demands(self) -> dict[int, Truth]:
        """By the identity of each undecided condition."""
        return {id(condition): condition.demand(self.case.weighing) for condition in self._undecided}

    @cached_property
    def surely_fails(self) -> bool:
        return bool(self.refusal) or any(demand is False for demand in self._demands.values())

    def asks(self) -> list[Ask]:
        sources: dict[Asked, list[str | None]] = {}
        for condition in self._undecided:
            for doubt in self._wanted(condition):
                sources.setdefault(doubt.asked, []).append(condition.rule.source)
        enforced = {doubt.asked for doubt in self._enforced}
        return [self._ask(asked, cited, asked in enforced) for asked, cited in sources.items()]

    @cached_property
    def _enforced(self) -> list[Doubt]:
        return [doubt for demand in self._demands.values() for doubt in doubts_in(demand)]

    def _wanted(self, condition: Condition) -> list[Doubt]:
        weighing = self.case.weighing
        if self.case.ask_everything:
            return condition.askable(weighing)
        in_shadow = doubts_in(condition.demand(weighing, trial=True)) if condition.has_shadow else []
        return doubts_in(self._demands[id(condition)]) + in_shadow

    def _ask(self, asked: Asked, cited: list[str | None], enforced: bool) -> Ask:
        spec = self.rules.questions[asked.name]
        options = tuple(Option(*choice) for choice in spec.choices.items()) or YES_NO
        sources = tuple(filter(None, [spec.source, *cited]))
        return Ask(self._id(asked), Question(asked.text, options), spec.sees, self.call, sources, enforced)

    def _id(self, asked: Asked) -> str:
        return asked.name + ("" if asked.item is None else f"[{asked.item}]") + self.suffix

    @cached_property
    def _facts(self) -> dict[str, Value]:
        return {} if self.refusal else {name: fact.evaluate(self.frame) for name, fact in self.rules.derives.items()}

    def facts_line(self) -> str:
        """The short facts. A whole record would only repeat the result that it came from."""
        zone = self.case.policy.zone
        plain = {name: in_words(value, zone) for name, value in self._facts.items() if _is_plain(value)}
        return "; ".join(f"{name} = {text}" for name, text in plain.items() if len(text) <= _LONGEST_FACT)

    def lacks_answers(self, answers: Answers) -> bool:
        """Whether an enforced rule needs an answer that the judge should have given."""
        return any(self._is_read(doubt) and self._id(doubt.asked) not in answers for doubt in self._enforced)

    def _is_read(self, doubt: Doubt) -> bool:
        return self.rules.questions[doubt.asked.name].sees in self.case.scopes

    def conclude(self, answers: Answers, findings: Findings) -> None:
        if self.refusal:
            findings.violations.append(self.refusal)
        zone = self.case.policy.zone
        findings.facts |= {name + self.suffix: to_json(value, zone) for name, value in self._facts.items()}
        for condition in self.conditions:
            outcome = "passed" if condition.truth is True else self._settle(condition, answers, findings)
            if self.case.explain:
                trace = partial(condition.rule.require.trace, self.frame)
                findings.explanation.append(Explanation(condition.rule.name, self.tool, self.index, outcome, trace))

    def _settle(self, condition: Condition, answers: Answers, findings: Findings) -> RuleOutcome:
        weighing, name = self.case.weighing, condition.rule.name
        if doubts := doubts_in(condition.truth):
            findings.conditions.append(condition)
        for doubt in doubts:
            if (raw := answers.get(self._id(doubt.asked))) is not None:
                condition.readings[doubt.asked] = raw
                findings.answered(self._id(doubt.asked), weighing.calibrated(raw))
        if condition.fails(weighing):
            if not self._follows_from_another(condition):
                findings.violations.append(self._failure(condition, trial=False))
                return "failed"
        elif condition.has_shadow and condition.fails(weighing, trial=True):
            findings.shadow.append(self._failure(condition, trial=True))
            return "failed"
        if isinstance(result := condition.result(weighing, trial=condition.rule.shadow), Unknown):
            findings.unknown.append(UnknownRule(name, result.why, self.tool, self.index))
            return "unknown"
        waiting = [doubt for doubt in self._wanted(condition) if doubt.asked not in condition.readings]
        if unread := dict.fromkeys(doubt.asked.name for doubt in waiting if not self._is_read(doubt)):
            findings.unasked(name, unread, self.tool, self.index)
        return "not asked" if waiting else "passed"

    def _follows_from_another(self, condition: Condition) -> bool:
        """A rule that lacks a record adds nothing to one that already blocks the call, such as `known(order)`."""
        result = condition.result(self.case.weighing)
        if condition.rule.on_unknown == "block" or not isinstance(result, Unknown) or result.cause is Cause.UNREADABLE:
            return False
        return any(other.truth is False and not other.rule.shadow for other in self._undecided)

    def _failure(self, condition: Condition, trial: bool) -> Violation:
        rule, weighing = condition.rule, self.case.weighing
        harmful = condition.harmful(weighing, trial=trial)
        result = condition.result(weighing, trial=trial)
        # A rule that only lacks its evidence may well be met, so its message would accuse the agent wrongly.
        sentences = self._complaint(condition, harmful) if harmful or not isinstance(result, Unknown) else []
        if isinstance(result, Unknown):
            sentences.append(f"The call cannot be checked: {result.why}.")
        elif self.frame.unsure_writes and rule.require.evaluate(self._frame_without_unsure_writes) is not False:
            name = self.frame.unsure_writes[-1].name
            sentences.append(f"This counts an earlier call of {name}, which may have taken effect.")
        message = " ".join([*map(_with_full_stop, sentences[:-1]), sentences[-1]])
        questions = tuple(dict.fromkeys(doubt.asked.name for doubt in harmful))
        return Violation(rule.name, self.tool, self.index, "judge" if harmful else "code", message, questions)

    def _complaint(self, condition: Condition, harmful: list[Doubt]) -> list[str]:
        rule = condition.rule
        if rule.message:
            return [rule.message.fill(self.frame)]
        sentences = list(dict.fromkeys(self._verdict(doubt, condition) for doubt in harmful))
        sentences = sentences or [f"The policy requires `{rule.require.text}`."]
        if rule.source:
            sentences.append(f'The policy says: "{" ".join(rule.source.split())}"')
        return sentences

    def _verdict(self, doubt: Doubt, condition: Condition) -> str:
        if message := condition.rule.question_messages.get(doubt.asked.name):
            return message.fill(self.frame)
        raw = condition.readings[doubt.asked]
        answer = max((option for option in raw if option in doubt.harmful), key=raw.__getitem__)
        return f'The answer to "{doubt.asked.text}" is: {answer}.'


def _with_full_stop(sentence: str) -> str:
    return f"{sentence}." if sentence[-1:].isalnum() else sentence


def _is_plain(value: Value) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) not in (dict, Unknown)


def tell_apart(reviews: list[Review]) -> None:
    for review in reviews if len(reviews) > 1 else ():
        review.suffix = f"#{review.index}"
