"""Running a policy's tests."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from math import isclose
from pathlib import Path
from typing import Any

from jevact_dsl.evaluation.policy_tests.cases import Case, load_cases
from jevact_dsl.evaluation.policy_tests.coverage import Coverage, Covered
from jevact_dsl.evaluation.quota_use import reserve
from jevact_dsl.gate import Decision
from jevact_dsl.language import Diagnostic, Policy, PolicyError


@dataclass(frozen=True)
class CaseResult:
    """How one test came out."""

    name: str
    file: str
    line: int
    mismatches: list[str]
    """How the decision differs from the one expected."""
    decision: Decision

    @property
    def passed(self) -> bool:
        return not self.mismatches

    def to_dict(self) -> dict[str, Any]:
        place = {"name": self.name, "file": self.file, "line": self.line}
        return place | {"passed": self.passed, "mismatches": self.mismatches, "decision": self.decision.to_dict()}


@dataclass(frozen=True)
class SuiteResult:
    """How all of a policy's tests came out, and which rules they cover."""

    cases: list[CaseResult]
    coverage: list[Covered]

    @property
    def failures(self) -> list[CaseResult]:
        return [case for case in self.cases if not case.passed]

    @property
    def gaps(self) -> list[Covered]:
        return [entry for entry in self.coverage if not entry.is_complete]

    @property
    def passed(self) -> bool:
        """Having no cases is a failure."""
        return bool(self.cases) and not self.failures

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": len(self.cases) - len(self.failures),
            "failed": len(self.failures),
            "cases": [case.to_dict() for case in self.cases],
            "coverage": [asdict(entry) for entry in self.coverage],
        }


def find_tests(policy: Policy) -> list[Path]:
    found = (path for pattern in ("*_test.yaml", "*_test.yml") for path in policy.path.parent.glob(pattern))
    return sorted(path for path in found if not path.name.startswith("."))


def run_tests(policy: Policy, files: Sequence[str | Path] | None = None) -> SuiteResult:
    """Runs the given files, or those beside the policy. Raises `PolicyError` with the mistakes of all of them."""
    cases: list[Case] = []
    mistakes: list[Diagnostic] = []
    for file in find_tests(policy) if files is None else files:
        try:
            cases += load_cases(Path(file), policy)
        except PolicyError as error:
            mistakes += error.diagnostics
    if mistakes:
        raise PolicyError(mistakes)

    coverage, results = Coverage(), []
    for variant in dict.fromkeys(case.gate.policy for case in cases) or [policy]:
        coverage.include(variant)
    for case in cases:
        decision = _decide(case)
        results.append(CaseResult(case.name, case.file, case.line, list(_mismatches(case, decision)), decision))
        if results[-1].passed:
            coverage.count(decision)
    return SuiteResult(results, coverage.entries)


def _decide(case: Case) -> Decision:
    """An approval goes as it does in use: the proposal is held, and then checked again with the hold's id."""
    with case.gate as gate:
        if gate.store:
            reserve(gate.store, gate.policy, case.claims)
        check = partial(
            gate.check_conversation, case.conversation, now=case.now, context=case.context, only=case.only, explain=True
        )
        decision = check()
        if approved := [hold.id for hold in decision.holds if hold.rule in case.approved]:
            decision = check(approved=approved)
        if gate.store:
            gate.store.close()
    return decision


def _mismatches(case: Case, decision: Decision) -> Iterator[str]:
    expect, violated = case.expect, {violation.rule for violation in decision.violations}
    if decision.judge_error:
        yield f"the judge failed: {decision.judge_error}"
    held = {hold.rule for hold in decision.holds}
    if expect.expected != decision.verdict:
        yield f"expected {expect.expected}, got {decision.verdict}"
    elif expect.violations:
        yield from _differences("violations", expect.violations, violated)
    elif expect.holds:
        yield from _differences("holds", expect.holds, held)
    # A rule that blocks or holds for being unknown is listed as doing so, and a case may name it in both places.
    failed = violated | held
    yield from _differences("unknown", set(expect.unknown) - failed, {u.rule for u in decision.unknown} - failed)
    # Where any rule may stop the proposal, so may one that has come out of shadow.
    promoted = set() if expect.violations or expect.holds else failed
    in_shadow = {violation.rule for violation in decision.shadow}
    yield from _differences("shadow", set(expect.shadow) - (promoted - in_shadow), in_shadow)
    if expect.advice != (decision.advice is not None):
        yield "expected advice, got none" if expect.advice else "expected no advice, got some"
    feedback = " ".join((decision.feedback or decision.advice or "").split())
    for text in expect.feedback:
        if " ".join(text.split()) not in feedback:
            yield f"expected the feedback to hold {text!r}"
    for id_, scripted in case.answers.items():
        given = decision.answers.get(id_, scripted)
        if not all(isclose(scripted[o], p) for o, p in ({"yes": given} if isinstance(given, float) else given).items()):
            yield f"`{id_}` is worded as another question is, so the gate asks once; give both the same answer"


def _differences(key: str, expected: Iterable[str], found: set[str]) -> Iterator[str]:
    if set(expected) != found:
        yield f"expected {key}: [{', '.join(sorted(expected))}], got [{', '.join(sorted(found))}]"
