"""Loading a file of policy tests. Every name in it is checked against the policy before any case runs."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from jevact_dsl.conversation import Conversation, ToolCall, read_conversation
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.policy_tests.answers import (
    askable,
    distribution,
    question_for,
    scripted_gate,
)
from jevact_dsl.evaluation.policy_tests.format import CaseSpec, ExpectSpec, SuiteSpec
from jevact_dsl.evaluation.policy_tests.messages import Script, Scripts
from jevact_dsl.evaluation.quota_use import QuotaUse
from jevact_dsl.gate import Gate
from jevact_dsl.gate.checks.end_of_turn import END_OF_TURN
from jevact_dsl.gate.checks.quotas import Claim
from jevact_dsl.gate.judging.cutoffs import Distribution
from jevact_dsl.gate.proposal import Only, is_covered
from jevact_dsl.language import (
    REPLY,
    SECOND_OPINION,
    Code,
    DiagnosticReport,
    Document,
    KeyPath,
    Mistake,
    Policy,
    PolicyError,
    load_yaml,
    suggest,
    to_time,
)

_DEFAULT_NOW = "2000-01-01"
_GATE_RULES = ("arguments", "unlisted", "context")


@dataclass(frozen=True)
class Case:
    """One test, ready to run: a conversation, a gate with scripted answers, and what must come out."""

    name: str
    file: str
    line: int
    gate: Gate
    conversation: Conversation
    now: datetime
    context: Any
    answers: dict[str, Distribution]
    expect: ExpectSpec
    only: Only
    approved: Collection[str]
    claims: list[Claim]
    """What is taken of the quotas already, by other conversations and by this one's earlier calls."""


def load_cases(path: Path, policy: Policy) -> list[Case]:
    """Raises `PolicyError` with every mistake in the file."""
    suite, document = load_yaml(path, SuiteSpec)
    return _Loader(suite, document, policy).cases()


class _Loader:
    def __init__(self, suite: SuiteSpec, document: Document, policy: Policy) -> None:
        self.suite, self.document, self.policy = suite, document, policy
        self.report, self.scripts = DiagnosticReport(), Scripts(suite, document)

    def cases(self) -> list[Case]:
        with self._noting("tools"):
            self._take_tools()
        self.report.raise_errors()
        cases, names = [], set()
        for position, spec in enumerate(self.suite.tests):
            path = ("tests", position)
            if spec.name in names:
                span = self.document.value(*path, "name").span
                self.report.add(Code.NAME_CLASH, span, "an earlier case has this name", "rename one")
            names.add(spec.name)
            self._check_rule_names(spec, path)
            with self._noting(*path, "messages"):
                cases.append(self._case(spec, path))
        self.report.raise_errors()
        return cases

    @contextmanager
    def _noting(self, *path: str | int) -> Iterator[None]:
        """Reports a mistake inside, at the key if it has no place of its own, and carries on."""
        try:
            yield
        except Mistake as mistake:
            self.report.note(mistake, self.document.key(*path).span)
        except PolicyError:
            raise
        except ValueError as error:
            self.report.add(Code.INVALID_VALUE, self.document.key(*path).span, str(error), "correct it")

    def _take_tools(self) -> None:
        if self.suite.tools is not None:
            self.policy = self.policy.with_tools(Path(self.document.file.path).parent / self.suite.tools)
        elif self.policy.needs_tools and self.suite.tests:
            raise Mistake(Code.MISSING_KEY, "the policy names no tool schemas", "add `tools: FILE` to this file")

    def _case(self, spec: CaseSpec, path: KeyPath) -> Case:
        script = self.scripts.write(spec.messages, (*path, "messages"))
        self._check_tool_names(script, spec.expect)
        if script.answered:
            raise Mistake(Code.INVALID_VALUE, "the proposal has not run yet", "remove its result", script.answered)
        conversation = read_conversation(script.messages)
        if not conversation.turns or conversation.turns[-1].role != "agent":
            raise InputError("the last message must be the agent's proposal")
        calls = conversation.turns[-1].calls
        if isinstance(spec.only, int) and spec.only >= len(calls):
            span = self.document.value(*path, "only").span
            raise Mistake(Code.INVALID_VALUE, f"the proposal has no call {spec.only}", "calls count from 0", span)
        judged = [call for call in calls if is_covered(call, spec.only)]
        free = self.policy.reads - self.policy.read_rules.keys()
        gated = [call.index for call in judged if call.name not in free]
        questions, answers = askable(self.policy, [call.name for call in judged] or [REPLY]), {}
        for id_, answer in spec.answers.items():
            place = (*path, "answers", id_)
            with self._noting(*place):
                question = question_for(id_, questions, gated, self.document.key(*place).span)
                answers[id_] = distribution(answer, question, self.document.value(*place).span)
        now = self._now([(spec.now, (*path, "now")), (script.now, (*path, "messages")), (self.suite.now, ("now",))])
        context = next((c for c in (spec.context, script.context, self.suite.context) if c is not None), None)
        use = QuotaUse(self.policy, conversation, context)
        proposed = [claim for call in judged for claim in use.claims(len(conversation.turns) - 1, call, now)]
        return Case(
            name=spec.name,
            file=self.document.file.path,
            line=self.document.file.text.count("\n", 0, self.document.value(*path).start) + 1,
            gate=scripted_gate(self.policy, questions, answers),
            conversation=conversation,
            now=now,
            context=context,
            answers=answers,
            expect=spec.expect,
            only=spec.only,
            approved=spec.approved,
            claims=[*self._used_elsewhere(spec, judged, proposed, path), *use.earlier_claims(now)],
        )

    def _used_elsewhere(
        self, spec: CaseSpec, calls: list[ToolCall], proposed: list[Claim], path: KeyPath
    ) -> list[Claim]:
        """An amount is taken of whichever customer's quota, or whatever `per` names, the proposal draws on."""
        writes = self.policy.writes
        names = {quota.name for call in calls if call.name in writes for quota in writes[call.name].quotas}
        for name in spec.used.keys() - names:
            help = suggest(name, names, "name a quota of the proposal's tool")
            span = self.document.key(*path, "used", name).span
            self.report.add(Code.UNKNOWN_NAME, span, f"the proposal draws on no quota `{name}`", help)
        distinct = {(claim.quota.name, claim.quota.patterns, claim.per): claim for claim in proposed}
        return [replace(claim, amount=spec.used[name]) for (name, _, _), claim in distinct.items() if name in spec.used]

    def _now(self, candidates: list[tuple[Any, KeyPath]]) -> datetime:
        given, path = next((pair for pair in candidates if pair[0] is not None), (_DEFAULT_NOW, ()))
        try:
            return to_time(given, self.policy.zone)
        except ValueError as error:
            message, span = f"`now` cannot be read: {error}", self.document.value(*path).span
            raise Mistake(Code.INVALID_VALUE, message, "write one such as 2025-03-10T09:00", span) from None

    def _check_tool_names(self, script: Script, expect: ExpectSpec) -> None:
        """A misspelt tool would leave a record unread, or be blocked for the wrong reason."""
        if self.policy.spec.unlisted == "allow" or "unlisted" in (expect.violations or ()):
            return
        for place, tool in script.tools.items():
            if tool not in self.policy.tools:
                help = suggest(tool, self.policy.tools, "or expect `violations: [unlisted]`")
                self.report.add(Code.UNKNOWN_TOOL, self.document.value(*place).span, f"there is no tool `{tool}`", help)

    def _check_rule_names(self, spec: CaseSpec, path: KeyPath) -> None:
        policy, expect = self.policy, spec.expect
        rules = [rule for each in policy.rules_by_tool.values() for rule in each.rules]
        quotas = [quota for each in policy.writes.values() for quota in each.quotas]
        on_fail = [(rule.name, rule.on_fail) for rule in rules] + [(quota.name, quota.on_fail) for quota in quotas]
        names, holding = {*_GATE_RULES, *(name for name, _ in on_fail)}, {name for name, on in on_fail if on == "hold"}
        names |= {step.id for step in policy.handoff.spec.checklist} if policy.handoff else set()
        names |= {END_OF_TURN} if policy.spec.generic.end_of_turn else set()
        if opinion := policy.spec.second_opinion:
            names.add(SECOND_OPINION)
            holding |= {SECOND_OPINION} if opinion.on_flag == "hold" else set()
        for key in ("violations", "unknown", "shadow", "holds"):
            self._check_names(getattr(expect, key), names, "rule", (*path, "expect", key))
        self._check_names(spec.approved, holding, "rule with `on_fail: hold` named", (*path, "approved"))

    def _check_names(self, listed: Iterable[str] | None, names: set[str], kind: str, path: KeyPath) -> None:
        for position, name in enumerate(listed or ()):
            if name not in names:
                span = self.document.value(*path, position).span
                self.report.add(Code.UNKNOWN_NAME, span, f"the policy has no {kind} `{name}`", suggest(name, names))
