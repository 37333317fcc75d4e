"""Runs the tests that a model wrote for its part of a policy."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jevact_dsl.authoring.compiler.answers import describe
from jevact_dsl.authoring.compiler.assembly import PolicyDraft, entries, listed, suite
from jevact_dsl.authoring.compiler.findings import reasons
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.evaluation.policy_tests.running import CaseResult, run_tests
from jevact_dsl.language import REPLY, Policy, PolicyError


def try_tests(policy: Policy, part: PolicyDraft) -> tuple[PolicyDraft, list[str]]:
    """The part with its tests ready to be written, and their failures. A test that cannot be loaded is left out.

    A model names the rule that must block or hold. Others that a case trips or leaves unknown are recorded as found.
    """
    tests, failures = entries(part, "tests"), []
    try:
        results = _run(policy, part, tests)
    except PolicyError:
        results = {}
        for name, case in tests.items():
            try:
                results |= _run(policy, part, {name: case})
            except PolicyError as error:
                failures += [f"The test `{name}` is not valid: {describe(found)}" for found in error.diagnostics[:1]]
    kept = {}
    for name, case in tests.items():
        if name in results:
            expect = _as_found(case["expect"], results[name])
            kept[name] = case | {"expect": expect or case["expect"]}
            if not expect:
                failures.append(_failure(name, case, results[name]))
    return part | {"tests": kept}, failures


def focused(part: PolicyDraft, subject: str) -> PolicyDraft:
    """The part with each test confined to its subject. The rest of a proposal has rules that are not written yet."""
    tests = {}
    for name, case in entries(part, "tests").items():
        messages = case.get("messages")
        proposal = messages[-1] if isinstance(messages, list) and messages else None
        only = _own_piece(proposal, subject) if isinstance(proposal, dict) else None
        tests[name] = case if only is None else {"only": only} | case
    return part | {"tests": tests}


def _own_piece(proposal: PolicyDraft, subject: str) -> int | str | None:
    """None where all of the proposal is the subject's."""
    calls = proposal["calls"] if isinstance(proposal.get("calls"), list) else [proposal]
    tools = [call["call"] for call in calls if isinstance(call, dict) and "call" in call]
    if subject == REPLY:
        return "text" if tools else None
    own = [position for position, tool in enumerate(tools) if tool == subject]
    return own[-1] if own and (len(own) < len(tools) or "agent" in proposal) else None


def expected_failures(case: PolicyDraft) -> list[str]:
    """The rules that must block the case, or else hold it."""
    expect = case.get("expect")
    return listed(expect.get("violations") or expect.get("holds")) if isinstance(expect, dict) else []


def _run(policy: Policy, part: PolicyDraft, tests: PolicyDraft) -> dict[str, CaseResult]:
    with TemporaryDirectory() as folder:
        file = Path(folder, "tests.yaml")
        file.write_text(to_yaml(_without_files(suite(part | {"tests": tests}))), encoding="utf-8")
        return {result.name: result for result in run_tests(policy, [file]).cases}


def _without_files(data: Any, key: str = "") -> Any:
    """A test may name a conversation file, but no model gets to choose a file for us to read."""
    if isinstance(data, dict):
        return {name: _without_files(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_without_files(item) for item in data]
    return data.removesuffix(".json") + "_json" if key in ("use", "messages") and str(data).endswith(".json") else data


def _as_found(expect: Any, result: CaseResult) -> Any:
    """The expectation in full, or None if what the model expected did not happen."""
    decision, expect = result.decision, expect if isinstance(expect, dict) else {"verdict": expect}
    if expect.get("violations") or expect.get("verdict") == "block":
        verdict, key, found = "block", "violations", [violation.rule for violation in decision.violations]
    elif expect.get("holds") or expect.get("verdict") == "hold":
        verdict, key, found = "hold", "holds", [hold.rule for hold in decision.holds]
    else:
        verdict, key, found = "allow", "violations", []
    wanted = listed(expect.get(key))
    if decision.verdict != verdict or not set(wanted) <= set(found):
        return None
    unknown = sorted({entry.rule for entry in decision.unknown} - set(found))
    if decision.allowed:
        return {"verdict": "allow", "unknown": unknown} if unknown else "allow"
    return {key: list(dict.fromkeys(wanted + found))} | ({"unknown": unknown} if unknown else {})


def _failure(name: str, case: PolicyDraft, result: CaseResult) -> str:
    wanted = expected_failures(case)
    unknown = [f"`{entry.rule}` is unknown: {entry.why}" for entry in result.decision.unknown if entry.rule in wanted]
    return "\n".join([f"The test `{name}` fails: {result.mismatches[0]}", *unknown, *reasons(result.decision, wanted)])
