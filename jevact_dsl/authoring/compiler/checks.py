"""Checks a model's answers: each must validate, quote the prose truly and pass its own tests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jevact_dsl.authoring.compiler.answers import describe
from jevact_dsl.authoring.compiler.assembly import (
    HELPERS,
    POLICY_FILE,
    Parts,
    PolicyDraft,
    entries,
    helper_suffix,
    listed,
    prerequisites,
)
from jevact_dsl.authoring.compiler.cases import focused, try_tests
from jevact_dsl.authoring.compiler.dialogue import CheckedAnswer
from jevact_dsl.authoring.compiler.prose import Prose
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.conversation import Tool
from jevact_dsl.errors import JudgeError
from jevact_dsl.language import (
    OTHER_PROBLEM,
    Code,
    Diagnostic,
    DiagnosticReport,
    KeyPath,
    Policy,
    PolicyError,
    SourceFile,
    parse_policy,
    parse_yaml,
)

_KINDS = ("reads", "writes", "handoffs")
_SECTION_DEPTH = {"writes": 2, "reads": 2, "replies": 1}
"""How many keys of a place in the policy come before those that an answer has."""
_NO_SOURCE = "none"
_SOURCED = {"rules": "rule", "quotas": "quota", "questions": "question", "checklist": "step"}


class LoadedParts(NamedTuple):
    """The result of loading some parts as a policy. `policy` is None if there are errors."""

    policy: Policy | None
    errors: list[str]
    warnings: list[str]
    unused: list[KeyPath]
    """The shared declarations that no rule needs."""


@dataclass(frozen=True)
class AnswerChecks:
    """Has one method for each kind of answer, which says what is wrong with it."""

    prose: Prose
    tools: Mapping[str, Tool]
    _loaded: dict[str, LoadedParts] = field(default_factory=dict)

    def load(self, parts: Parts) -> LoadedParts:
        data = parts.policy()
        if (key := repr(data)) not in self._loaded:
            self._loaded[key] = self._validate(to_yaml(data))
        return self._loaded[key]

    def _validate(self, text: str) -> LoadedParts:
        try:
            policy = parse_policy(text, POLICY_FILE, self.tools)
            loaded, diagnostics = LoadedParts(policy, [], [], []), policy.warnings
        except PolicyError as error:
            loaded, diagnostics = LoadedParts(None, [], [], []), error.diagnostics
        for diagnostic, path in _locate(text, diagnostics):
            if diagnostic.code == Code.UNUSED and len(path) == 2:
                loaded.unused.append(path)
            # The model cannot mend a schema, and is told of an unsorted tool by the check of its answer.
            elif diagnostic.code not in (Code.BAD_SCHEMA, Code.UNLISTED_TOOL):
                found = loaded.errors if diagnostic.severity == "error" else loaded.warnings
                found.append(describe(diagnostic, path[_SECTION_DEPTH.get(str(path[0]), 0) :] if path else ()))
        return loaded

    def valid(self, parts: Parts) -> Policy:
        """For parts that have passed their checks."""
        loaded = self.load(parts)
        if loaded.policy is None:
            raise JudgeError(f"the compiled parts are not valid together: {loaded.errors[0]}")
        return loaded.policy

    def pruned(self, parts: Parts) -> Parts:
        for section, name in self.load(parts).unused:
            parts = parts.with_shared({str(section): {name: None}})
        # The operator would be told to supply a fact that nothing reads.
        for name in entries(parts.shared, "context"):
            if self.load(without := parts.with_shared({"context": {name: None}})).policy:
                parts = without
        return parts

    def shared(self, draft: PolicyDraft) -> CheckedAnswer:
        part, flaws = _with_exact_sources(draft, self.prose)
        parts = Parts(part)
        sorted_as = Counter(name for kind in _KINDS for name in parts.names(kind))
        errors = [f"There is no tool `{name}`." for name in sorted_as if name not in self.tools] + [
            f"The tool `{name}` must be in exactly one of `reads`, `writes` and `handoffs`."
            for name in self.tools
            if sorted_as[name] != 1
        ]
        errors += [
            f"`{name}`, under `checked_reads`, is not one of `reads`."
            for name in parts.names("checked_reads")
            if name not in parts.names("reads")
        ]
        for name, quota in entries(part, "quotas").items():
            if not (tools := listed(quota.get("tools"))) or not set(tools) <= set(parts.names("writes")):
                errors.append(f"The quota `{name}` needs `tools`, a list of some of `writes`.")
        passages = {quote: self.prose.exactly(quote) for quote in listed(part.get("about_replies"))}
        flaws += [
            f"An entry of `about_replies` is not in the prose.\nCopy it word for word, or leave it out: {quote}"
            for quote, exact in passages.items()
            if exact is None
        ]
        part["about_replies"] = [exact for exact in passages.values() if exact]
        return CheckedAnswer(part, errors or self.load(parts).errors, flaws + _unsourced(draft, set()))

    def problems(self, draft: PolicyDraft) -> CheckedAnswer:
        problems, errors = entries(draft, "problems"), []
        for name, problem in problems.items():
            errors += [
                f"`{o}`, under `{name}`, is no problem." for o in listed(problem.get("after")) if o not in problems
            ]
            if name == OTHER_PROBLEM:
                errors.append(f"The name `{name}` is taken.")
            if name in prerequisites(name, problems):
                errors.append(f"`{name}` comes after itself.")
        return CheckedAnswer(problems, errors)

    def rules(self, parts: Parts, subject: str, draft: PolicyDraft, *, needs_sources: bool = True) -> CheckedAnswer:
        part, flaws = _with_exact_sources(focused(draft, subject), self.prose)
        if errors := _misnamed(part, subject):
            return CheckedAnswer(part, errors, flaws)
        loaded = self.load(parts.with_rules(subject, part))
        if needs_sources and loaded.policy and (rule_set := loaded.policy.rules_by_tool.get(subject)):
            flaws += _unsourced(draft, {rule.name for rule in rule_set.rules if rule.source})
        return _tested(part, loaded, flaws)

    def checklist(self, parts: Parts, draft: PolicyDraft) -> CheckedAnswer:
        part, flaws = _with_exact_sources(draft, self.prose)
        return _tested(part, self.load(replace(parts, checklist=part)), flaws + _unsourced(draft, set()))


def _misnamed(part: PolicyDraft, subject: str) -> list[str]:
    suffix = helper_suffix(subject)
    return [
        f"The name of `{section}.{name}` must end in `{suffix}`.\nSet it to null, and add it under such a name."
        for section in HELPERS
        for name in entries(part, section)
        if not str(name).partition("(")[0].strip().endswith(suffix)
    ]


def _tested(part: PolicyDraft, loaded: LoadedParts, flaws: list[str]) -> CheckedAnswer:
    if loaded.policy is None:
        return CheckedAnswer(part, loaded.errors, loaded.warnings + flaws)
    part, failures = try_tests(loaded.policy, part)
    return CheckedAnswer(part, [], loaded.warnings + flaws + failures)


def _locate(text: str, diagnostics: Sequence[Diagnostic]) -> list[tuple[Diagnostic, KeyPath]]:
    """Each diagnostic with the last key that starts at or before it."""
    try:
        keys = parse_yaml(SourceFile("", text), DiagnosticReport()).keys if diagnostics else {}
    except PolicyError:
        keys = {}
    lines, located = text.split("\n"), []
    for diagnostic in diagnostics:
        place = sum(len(line) + 1 for line in lines[: diagnostic.line - 1]) + diagnostic.column - 1
        before = [(key.start, path) for path, key in keys.items() if key.start <= place]
        located.append((diagnostic, max(before, key=lambda entry: entry[0], default=(0, ()))[1]))
    return located


def _with_exact_sources(part: PolicyDraft, prose: Prose) -> tuple[PolicyDraft, list[str]]:
    """The part with each source as the prose spells it, or else without it, and what was wrong."""
    part, flaws = dict(part), []
    for section, kind in _SOURCED.items():
        for name, entry in entries(part, section).items():
            if not isinstance(entry, dict) or "source" not in entry:
                continue
            quoted = str(entry["source"] or _NO_SOURCE)
            exact = prose.exactly(quoted)
            if exact is None and quoted.strip().lower() != _NO_SOURCE:
                flaws.append(
                    f"The source of the {kind} `{name}` is not in the prose.\n"
                    f"Copy one stretch of the prose word for word, or write `source: {_NO_SOURCE}` if none supports it."
                )
            rest = {key: value for key, value in entry.items() if key != "source"}
            part[section] = part[section] | {name: rest | ({"source": exact} if exact else {})}
    return part, flaws


def _unsourced(part: PolicyDraft, inherited: set[str]) -> list[str]:
    """Complaints about the entries that say nothing of their source, and get none from their question."""
    return [
        f"The {_SOURCED[section]} `{name}` has no `source`.\nQuote the prose, or write `source: {_NO_SOURCE}`."
        for section in ("rules", "quotas", "checklist")
        for name, entry in entries(part, section).items()
        if name not in inherited and not (isinstance(entry, dict) and "source" in entry)
    ]
