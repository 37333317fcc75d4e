"""One call, or one text, against its rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.checks.base import CheckResults
from jevact_dsl.gate.checks.conditions import Condition, doubts_in
from jevact_dsl.gate.checks.quotas import claim
from jevact_dsl.gate.decision import Explanation, RuleOutcome, UnknownRule, Violation
from jevact_dsl.gate.feedback import citation
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.judging.requests import Answers, JudgeQuestion
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import YES_NO, Option, Question, Scope
from jevact_dsl.language import (
    Asked,
    Cause,
    Doubt,
    Expression,
    Frame,
    RuleSet,
    Truth,
    Unknown,
    Value,
    combine,
    in_words,
    to_json,
    unsure_about,
)

_LONGEST_FACT = 120


@dataclass(slots=True)
class _ByCode:
    """What code makes of the rules."""

    conditions: list[Condition]
    """Those that are met are listed only for an explanation."""
    undecided: list[Condition]
    demands: dict[int, Truth]
    """By the identity of each undecided condition."""


class AppliedRules:
    """A tool's rules applied to one call, or other rules to a text. Code runs first, and may leave questions open."""

    def __init__(self, proposal: Proposal, rules: RuleSet, call: ToolCall | None, tuned_as: str | None = None) -> None:
        """`tuned_as` is the rules' key in `Policy.rules_by_tool`, where that is not the call's tool."""
        self.proposal, self.rules, self.call = proposal, rules, call
        self.tool = call.name if call else None
        self._tuned_as = tuned_as or self.tool
        self.index = call.index if call else None
        self.frame = Frame(proposal.situation, call, rules.pending_counted)
        self.suffix = ""
        """Tells this call's answers and facts from those of the others."""
        self.obstacle = self._obstacle()
        """Why the rules cannot be applied at all."""
        self._evaluated: _ByCode | None = None

    def _obstacle(self) -> Violation | None:
        call = self.call
        if call and call.problem:
            return self._gate_violation("arguments", f"The arguments {call.problem}.")
        if call and (problems := self.proposal.policy.tools[call.name].problems(call.arguments)):
            return self._gate_violation("arguments", " ".join(problem.rstrip(".") + "." for problem in problems))
        lacking = self.proposal.context_lacks(self.rules.context_fields)
        return self._gate_violation("context", lacking) if lacking else None

    def _gate_violation(self, rule: str, message: str) -> Violation:
        return Violation(rule, self.tool, self.index, "gate", message)

    @property
    def counts_as_a_read(self) -> bool:
        # Arguments that break the schema may be read otherwise by the tool than by `read_if`.
        if self.obstacle or not self.rules.read_if:
            return False
        return any(self._truth_of(test) is True for test in self.rules.read_if)

    @property
    def _by_code(self) -> _ByCode:
        # Python 3.11's `cached_property` has one lock for all instances, so each check would wait for every other.
        if self._evaluated is None:
            self._evaluated = self._evaluate()
        return self._evaluated

    def _evaluate(self) -> _ByCode:
        found = _ByCode([], [], {})
        for rule in () if self.obstacle else self.rules.rules:
            if rule.questions or not self.proposal.only_judged_rules:
                truth = self._truth_of(rule.require)
                if truth is True and not self.proposal.options.explain:
                    continue
                condition = Condition(rule, self._tuned_as, self.index, truth, self.rules.questions)
                found.conditions.append(condition)
                if truth is not True:
                    found.undecided.append(condition)
                    found.demands[id(condition)] = condition.demand(self.proposal.cutoffs)
        return found

    def _truth_of(self, test: Expression) -> Truth:
        """Where an earlier write may or may not have had its effect, a test must hold either way."""
        truth: Truth = test.evaluate(self.frame)
        if truth is False or not self.frame.unsure_writes:
            return truth
        otherwise = test.evaluate(self._frame_without_unsure_writes)
        return combine(True, [truth, unsure_about(self.frame.unsure_writes[-1]) if otherwise is False else otherwise])

    @cached_property
    def _frame_without_unsure_writes(self) -> Frame:
        return self.frame.without_unsure_writes()

    @property
    def surely_fails(self) -> bool:
        found = self._by_code
        return bool(self.obstacle or [c for c in found.undecided if found.demands[id(c)] is False and self._blocks(c)])

    def _blocks(self, condition: Condition) -> bool:
        """Only a call can wait for approval, so a rule that would hold a text blocks it."""
        return condition.rule.on_fail == "block" or self.call is None

    def questions(self) -> list[JudgeQuestion]:
        sources: dict[Asked, list[str | None]] = {}
        for condition in self._by_code.undecided:
            for doubt in self._wanted(condition):
                sources.setdefault(doubt.asked, []).append(condition.rule.source)
        enforced = {doubt.asked for demand in self._by_code.demands.values() for doubt in doubts_in(demand)}
        return [self._ask(asked, cited, asked in enforced) for asked, cited in sources.items()]

    def _wanted(self, condition: Condition) -> list[Doubt]:
        cutoffs = self.proposal.cutoffs
        if self.proposal.options.ask_everything:
            return condition.askable(cutoffs)
        in_shadow = doubts_in(condition.demand(cutoffs, trial=True)) if condition.has_shadow else []
        return doubts_in(self._by_code.demands[id(condition)]) + in_shadow

    def _ask(self, asked: Asked, cited: list[str | None], enforced: bool) -> JudgeQuestion:
        spec = self.rules.questions[asked.name]
        options = tuple(Option(*choice) for choice in spec.choices.items()) or YES_NO
        sources = tuple(filter(None, [spec.source, *cited]))
        return JudgeQuestion(self._id(asked), Question(asked.text, options), spec.sees, self.call, sources, enforced)

    def _id(self, asked: Asked) -> str:
        return asked.id + self.suffix

    @cached_property
    def _facts(self) -> dict[str, Value]:
        """As the results show them, whatever an earlier call of this message may go on to change."""
        frame = Frame(self.proposal.situation, self.call) if self.index else self.frame
        return {} if self.obstacle else {name: fact.evaluate(frame) for name, fact in self.rules.derives.items()}

    def facts_line(self) -> str:
        """The short facts. A whole record would only repeat the result that it came from."""
        zone = self.proposal.policy.zone
        plain = {name: in_words(value, zone) for name, value in self._facts.items() if _is_plain(value)}
        return "; ".join(f"{name} = {text}" for name, text in plain.items() if len(text) <= _LONGEST_FACT)

    def _is_read(self, doubt: Doubt) -> bool:
        return self.rules.questions[doubt.asked.name].sees in self.proposal.scopes

    def conclude(self, answers: Answers, results: CheckResults) -> None:
        if self.obstacle:
            results.violations.append(self.obstacle)
        elif self.call:
            results.calls.append(self.call)
            if self.rules.quotas and not self.proposal.only_judged_rules:
                results.claims += [claim(quota, self.call, self.frame) for quota in self.rules.quotas]
        if self.rules.derives:
            zone = self.proposal.policy.zone
            results.facts |= {name + self.suffix: to_json(value, zone) for name, value in self._facts.items()}
        for condition in self._by_code.conditions:
            outcome = "passed" if condition.truth is True else self._settle(condition, answers, results)
            if self.proposal.options.explain:
                trace = partial(condition.rule.require.trace, self.frame)
                results.explanation.append(Explanation(condition.rule.name, self.tool, self.index, outcome, trace))

    def _settle(self, condition: Condition, answers: Answers, results: CheckResults) -> RuleOutcome:
        cutoffs, name = self.proposal.cutoffs, condition.rule.name
        if doubts := doubts_in(condition.truth):
            results.conditions.append(condition)
        for doubt in doubts:
            if (raw := answers.get(self._id(doubt.asked))) is not None:
                condition.readings[doubt.asked] = raw
                results.add_answer(self._id(doubt.asked), cutoffs.calibrated(raw))
        if condition.fails(cutoffs):
            if not self._follows_from_another(condition):
                failures = results.violations if self._blocks(condition) else results.held
                failures.append(self._failure(condition, trial=False))
                return "failed"
        elif condition.has_shadow and condition.fails(cutoffs, trial=True):
            results.shadow.append(self._failure(condition, trial=True))
            return "failed"
        if isinstance(result := condition.result(cutoffs, trial=condition.rule.shadow), Unknown):
            results.unknown.append(UnknownRule(name, result.why, self.tool, self.index))
            return "unknown"
        waiting = [doubt for doubt in self._wanted(condition) if doubt.asked not in condition.readings]
        if unread := dict.fromkeys(doubt.asked.name for doubt in waiting if not self._is_read(doubt)):
            results.add_unasked(name, unread, self.tool, self.index)
        return "not asked" if waiting else "passed"

    def _follows_from_another(self, condition: Condition) -> bool:
        """A rule that lacks a record adds nothing to one that already blocks the call, such as `known(order)`."""
        result = condition.result(self.proposal.cutoffs)
        if condition.rule.on_unknown == "block" or not isinstance(result, Unknown) or result.cause is Cause.UNREADABLE:
            return False
        return any(
            other.truth is False and not other.rule.shadow and self._blocks(other) for other in self._by_code.undecided
        )

    def _failure(self, condition: Condition, trial: bool) -> Violation:
        rule, cutoffs = condition.rule, self.proposal.cutoffs
        harmful = condition.harmful(cutoffs, trial=trial)
        result = condition.result(cutoffs, trial=trial)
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
            sentences.append(citation(rule.source))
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


def tell_apart(applied: list[AppliedRules]) -> None:
    """Where several calls are judged, the ids of their answers and facts end with the call's position."""
    if len(applied) > 1:
        for rules in applied:
            rules.suffix = f"#{rules.index}"


def enforced_in(rules: RuleSet, tool: str | None, cutoffs: Cutoffs) -> Iterator[tuple[str, Scope]]:
    """The questions whose answers could fail one of these rules, each with what it sees."""
    for name in (name for rule in rules.rules if not rule.shadow for name in rule.questions):
        spec = rules.questions[name]
        if not spec.shadow and not cutoffs.is_dropped(tool, name, spec):
            yield name, spec.sees
