"""What each kind of answer must pass: the validator, the prose and its own tests."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jevact_dsl.authoring.compiler.assembly import POLICY_FILE, Parts, listed, prerequisites
from jevact_dsl.authoring.compiler.cases import try_tests
from jevact_dsl.authoring.compiler.complaints import describe, locate
from jevact_dsl.authoring.compiler.dialogue import Checked
from jevact_dsl.authoring.compiler.drafts import Draft, entries
from jevact_dsl.authoring.compiler.prose import Prose
from jevact_dsl.authoring.compiler.sources import unsourced, with_exact_sources
from jevact_dsl.authoring.yaml_writer import to_yaml
from jevact_dsl.conversation import Tool
from jevact_dsl.errors import JudgeError
from jevact_dsl.language import OTHER_PROBLEM, Code, KeyPath, Policy, PolicyError, parse_policy

_KINDS = ("reads", "writes", "handoffs")


class Loaded(NamedTuple):
    policy: Policy | None
    errors: list[str]
    warnings: list[str]
    unused: list[KeyPath]
    """The shared declarations that no rule needs."""


@dataclass(frozen=True)
class Checks:
    prose: Prose
    tools: Mapping[str, Tool]
    _loaded: dict[str, Loaded] = field(default_factory=dict)

    def load(self, parts: Parts) -> Loaded:
        data = parts.policy()
        if (key := repr(data)) not in self._loaded:
            self._loaded[key] = self._validate(to_yaml(data))
        return self._loaded[key]

    def _validate(self, text: str) -> Loaded:
        try:
            policy = parse_policy(text, POLICY_FILE, self.tools)
            loaded, diagnostics = Loaded(policy, [], [], []), policy.warnings
        except PolicyError as error:
            loaded, diagnostics = Loaded(None, [], [], []), error.diagnostics
        for diagnostic, path in locate(text, diagnostics):
            if diagnostic.code == Code.UNUSED and len(path) == 2:
                loaded.unused.append(path)
            # The model cannot mend a schema, and is told of an unsorted tool by the check of its answer.
            elif diagnostic.code not in (Code.BAD_SCHEMA, Code.UNLISTED_TOOL):
                found = loaded.errors if diagnostic.severity == "error" else loaded.warnings
                found.append(describe(diagnostic, path[2:] if path[:1] == ("writes",) else path))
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
        return parts

    def shared(self, draft: Draft) -> Checked:
        part, flaws = with_exact_sources(draft, self.prose)
        parts = Parts(part)
        sorted_as = Counter(name for kind in _KINDS for name in parts.names(kind))
        errors = [f"There is no tool `{name}`." for name in sorted_as if name not in self.tools] + [
            f"The tool `{name}` must be in exactly one of `reads`, `writes` and `handoffs`."
            for name in self.tools
            if sorted_as[name] != 1
        ]
        return Checked(part, errors or self.load(parts).errors, flaws)

    def problems(self, draft: Draft) -> Checked:
        problems, errors = entries(draft, "problems"), []
        for name, problem in problems.items():
            errors += [
                f"`{o}`, under `{name}`, is no problem." for o in listed(problem.get("after")) if o not in problems
            ]
            if name == OTHER_PROBLEM:
                errors.append(f"The name `{name}` is taken.")
            if name in prerequisites(name, problems):
                errors.append(f"`{name}` comes after itself.")
        return Checked(problems, errors)

    def write(self, parts: Parts, tool: str, draft: Draft, *, needs_sources: bool = True) -> Checked:
        part, flaws = with_exact_sources(draft, self.prose)
        loaded = self.load(parts.with_write(tool, part))
        if loaded.policy and needs_sources:
            flaws += unsourced(draft, {rule.name for rule in loaded.policy.writes[tool].rules if rule.source})
        return _tested(part, loaded, flaws)

    def checklist(self, parts: Parts, draft: Draft) -> Checked:
        part, flaws = with_exact_sources(draft, self.prose)
        return _tested(part, self.load(replace(parts, checklist=part)), flaws + unsourced(draft, set()))


def _tested(part: Draft, loaded: Loaded, flaws: list[str]) -> Checked:
    if loaded.policy is None:
        return Checked(part, loaded.errors, loaded.warnings + flaws)
    part, failures = try_tests(loaded.policy, part)
    return Checked(part, [], loaded.warnings + flaws + failures)
