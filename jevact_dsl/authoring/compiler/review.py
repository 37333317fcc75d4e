"""Lets the model review the rules that blocked logged calls, and limits what it may change."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from jevact_dsl.authoring.compiler.assembly import (
    HELPERS,
    RULE_SECTIONS,
    Parts,
    PolicyDraft,
    defaults_of_tests,
    entries,
    part_name,
    patched,
    sections,
)
from jevact_dsl.authoring.compiler.cases import expected_failures, try_tests
from jevact_dsl.authoring.compiler.checks import AnswerChecks
from jevact_dsl.authoring.compiler.dialogue import CheckedAnswer
from jevact_dsl.authoring.compiler.findings import LogFindings

_SHARED = ("results", "records", "define")
_OWN = ("derive", "rules", "conversations", "tests")


@dataclass(frozen=True)
class RuleVerdict:
    """The model's decision to keep, repair or remove one rule."""

    tool: str
    rule: str
    verdict: Literal["keep", "repair", "remove"]
    why: str


@dataclass(frozen=True)
class ReviewChange:
    """One entry of the policy that a review changed."""

    tool: str
    entry: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Review:
    """The review of one tool's rules: checks the model's answer, and applies it."""

    checks: AnswerChecks
    parts: Parts
    tool: str
    """Or `REPLY`."""
    findings: LogFindings

    @property
    def name(self) -> str:
        return f"review.{part_name(self.tool)}"

    @property
    def shown(self) -> PolicyDraft:
        part = self.parts.rules[self.tool]
        return sections(part, *HELPERS, *RULE_SECTIONS) | defaults_of_tests(part) | sections(part, "tests")

    def check(self, patch: PolicyDraft) -> CheckedAnswer:
        """The outcome has the `verdicts`, the patch for the `shared` part, and the tool's part as `reviewed`."""
        before, verdicts = entries(self.parts.rules[self.tool], "rules"), entries(patch, "verdicts")
        open_to_change = {
            name for name, given in verdicts.items() if given["verdict"] != "keep"
        } & self.findings.disputed
        part = self._reviewed(patch, {name for name in open_to_change if verdicts[name]["verdict"] == "remove"})
        after = entries(part, "rules")
        # Text in a log could otherwise talk the model into changing any rule.
        errors = [
            f"The rule `{name}` may not be changed or added.\nOnly a reported rule with the verdict `repair` may be."
            for name in {**before, **after}
            if name not in open_to_change and _effect(before.get(name)) != _effect(after.get(name))
        ]
        untested = (_tested_rules(self.parts.rules[self.tool]) - _tested_rules(part)) & after.keys()
        errors += [f"The rule `{name}` has lost its test.\nKeep one that it blocks." for name in sorted(untested)]
        shared = {section: patch[section] for section in _SHARED if patch.get(section)}
        checked = self.checks.rules(self.parts.with_shared(shared), self.tool, part, needs_sources=False)
        return CheckedAnswer(
            {"verdicts": verdicts, "shared": shared, "reviewed": checked.part}, errors + checked.errors, checked.flaws
        )

    def applied(self, parts: Parts, outcome: PolicyDraft) -> Parts:
        return parts.with_shared(outcome["shared"]).with_rules(self.tool, outcome["reviewed"])

    def clash(self, before: Parts, after: Parts) -> str | None:
        """Why the review cannot stand beside the other tools' rules."""
        loaded = self.checks.load(after)
        if loaded.policy is None:
            return f"it does not fit the rest of the policy: {loaded.errors[0].splitlines()[0]}"
        if after.declarations == before.declarations:
            return None
        earlier = self.checks.valid(before)
        for name, part in after.tested.items():
            if name != self.tool and len(try_tests(loaded.policy, part)[1]) > len(try_tests(earlier, part)[1]):
                return f"it breaks a test of {name}"
        return None

    def verdicts(self, outcome: PolicyDraft) -> list[RuleVerdict]:
        given = outcome["verdicts"]
        return [RuleVerdict(self.tool, name, **given[name]) for name in given if name in self.findings.disputed]

    def changes(self, before: Parts, after: Parts) -> list[ReviewChange]:
        old, new = (parts.rules[self.tool] | parts.declarations for parts in (before, after))
        pairs = [
            ReviewChange(
                self.tool, f"{section}.{name}", *(_effect(entries(side, section).get(name)) for side in (old, new))
            )
            for section in ("rules", "derive", *_SHARED)
            for name in entries(old, section) | entries(new, section)
        ]
        return [change for change in pairs if change.before != change.after]

    def _reviewed(self, patch: PolicyDraft, removed: set[str]) -> PolicyDraft:
        before = self.parts.rules[self.tool]
        part = patched(before, {section: patch[section] for section in _OWN if patch.get(section)})
        part = patched(part, {"rules": dict.fromkeys(removed)})
        # A question that lost its rule would become a rule by itself.
        orphans = (_named_in_rules(before) - _named_in_rules(part)) & set(entries(part, "questions"))
        gone = set(entries(before, "rules")) - set(entries(part, "rules"))
        tests = {name: _without(case, gone, orphans) for name, case in entries(part, "tests").items()}
        return patched(part, {"questions": dict.fromkeys(orphans), "tests": tests})


def _condition(rule: Any) -> str | None:
    require = rule.get("require", rule) if isinstance(rule, dict) else rule
    return None if rule is None else " ".join(str(require).split())


def _effect(rule: Any) -> str | None:
    holds = isinstance(rule, dict) and rule.get("on_fail") == "hold"
    return f"{_condition(rule)} (or else hold)" if holds else _condition(rule)


def _named_in_rules(part: PolicyDraft) -> set[str]:
    return {word for rule in entries(part, "rules").values() for word in re.findall(r"\w+", _condition(rule) or "")}


def _tested_rules(part: PolicyDraft) -> set[str]:
    return {name for case in entries(part, "tests").values() for name in expected_failures(case)[:1]}


def _without(case: PolicyDraft, rules: set[str], questions: set[str]) -> PolicyDraft | None:
    """A test whose first violation is gone has lost its point."""
    if isinstance(answers := case.get("answers"), dict):
        case = case | {"answers": {name: answer for name, answer in answers.items() if name not in questions}}
    if not (failures := expected_failures(case)):
        return case
    key = "violations" if case["expect"].get("violations") else "holds"
    return None if failures[0] in rules else case | {"expect": {key: failures[:1]}}
