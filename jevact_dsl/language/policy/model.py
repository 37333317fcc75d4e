"""A loaded policy: checked, compiled, and safe to share between threads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any

from jevact_dsl.conversation import Tool
from jevact_dsl.language.history.outcomes import CallOutcomes
from jevact_dsl.language.policy.spec import HandoffSpec, OnFail, OnUnknown, PolicySpec, QuestionSpec, Sees, StepSpec
from jevact_dsl.language.runtime.expression import Expression, Template
from jevact_dsl.language.runtime.notice import Notice
from jevact_dsl.language.syntax.diagnostics import Diagnostic
from jevact_dsl.language.typecheck.types import Type

ToolSource = str | Path | list[Any] | Mapping[str, Any]
"""A JSON file of tool schemas, its content, or tools by name."""

REPLY = "(reply)"
"""Stands for replies where rules are listed by tool. No provider allows brackets in a tool's name."""


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """A compiled condition that a call must meet, with the feedback to give when it does not."""

    name: str
    require: Expression
    message: Template | None
    on_unknown: OnUnknown
    shadow: bool
    source: str | None
    questions: tuple[str, ...]
    uses_arguments: bool
    question_messages: Mapping[str, Template] = field(default_factory=dict)
    """What its questions say when they fail it, which serves where it has no message."""
    on_fail: OnFail = "block"
    context_fields: frozenset[str] = frozenset()
    """The top-level fields of `context` that its condition reads."""


@dataclass(frozen=True, slots=True, eq=False)
class Quota:
    """A compiled limit on what the calls of some tools may add up to, across conversations."""

    name: str
    patterns: tuple[str, ...]
    """The names and globs of its key under `writes`. Their tools share it."""
    per: Expression | None
    """A single value or a list of them. None is one quota for all."""
    within: Expression | None
    """A duration. None is for ever."""
    amount: Expression | None
    """None is 1 for each call."""
    max: Expression
    message: Template | None
    on_fail: OnFail
    shadow: bool
    source: str | None


@dataclass(frozen=True, slots=True, eq=False)
class RuleSet:
    """Everything that applies to the calls of one tool, or to replies."""

    derives: Mapping[str, Expression]
    questions: Mapping[str, QuestionSpec]
    rules: tuple[Rule, ...]
    read_if: tuple[Expression, ...] = ()
    quotas: tuple[Quota, ...] = ()
    context_fields: frozenset[str] = frozenset()
    """The top-level fields of `context` that it needs. Those of shadow rules are left out, as these never block."""
    pending_counted: frozenset[tuple[str, str]] = frozenset()
    """Each kind of record and tool that one enforced rule uses together, the tool through `pending` or `siblings`."""


@dataclass(frozen=True, slots=True, eq=False)
class ChecklistStep:
    """One thing to try before handing off, with the ways of telling whether it has been settled."""

    spec: StepSpec
    step: Template
    settled: Template | None
    settled_if: Expression | None
    open_if: Expression | None


@dataclass(frozen=True, slots=True, eq=False)
class Checklist:
    """Everything that applies to one way of handing off."""

    rules: RuleSet
    steps: tuple[ChecklistStep, ...]
    allow_if: Expression | None


@dataclass(frozen=True, slots=True, eq=False)
class Handoff:
    """A policy's compiled hand-off section: a checklist for each hand-off tool, and one for giving up in words."""

    spec: HandoffSpec
    tools: Mapping[str, Checklist]
    text: Checklist
    """For giving up in words. It lacks the rules that need a call: for its arguments, or to hold it."""


@dataclass(frozen=True, eq=False)
class Policy:
    """A policy that has been checked and compiled. `load_policy` makes one, and a `Gate` enforces it."""

    name: str
    path: Path
    files: tuple[Path, ...] = field(repr=False)
    digest: str
    """A hash of the policy, its prose and its tool schemas."""
    text: str = field(repr=False)
    zone: tzinfo = field(repr=False)
    spec: PolicySpec = field(repr=False)
    tools: Mapping[str, Tool] = field(repr=False)
    needs_tools: bool = field(repr=False)
    """Whether it still waits for its tool schemas. Such a policy can be validated, but cannot gate."""
    reads: frozenset[str] = field(repr=False)
    read_rules: Mapping[str, RuleSet] = field(repr=False)
    """For the reads that have rules."""
    writes: Mapping[str, RuleSet] = field(repr=False)
    replies: RuleSet | None = field(repr=False)
    refusal: Notice = field(repr=False)
    holding: Notice = field(repr=False)
    handoff: Handoff | None = field(repr=False)
    reviewed_tools: frozenset[str] = field(repr=False)
    """Those whose calls get a second opinion."""
    misnamed: Mapping[str, str] = field(repr=False)
    """Tools that look like one of its own under another name, each with the name that it uses. They are blocked."""
    context: Type = field(repr=False)
    outcomes: CallOutcomes = field(repr=False)
    uses_clock: bool = field(repr=False)
    """Whether an expression reads `now`, or a quota has a window."""
    warnings: tuple[Diagnostic, ...] = field(repr=False)
    rebuild: Callable[..., "Policy"] = field(repr=False)

    def with_tools(self, tools: ToolSource, *, subset: bool = False) -> "Policy":
        """The same policy over other schemas. With `subset`, they may lack tools that it names."""
        return self.rebuild(tools, subset=subset)

    def lists(self, tool: str) -> bool:
        """Whether the tool is in the schemas and is a read, a write or a hand-off."""
        is_handoff = self.handoff is not None and tool in self.handoff.tools
        return tool in self.tools and (tool in self.reads or tool in self.writes or is_handoff)

    @property
    def rule_sets(self) -> list[RuleSet]:
        checklists = list(self.handoff.tools.values()) or [self.handoff.text] if self.handoff else []
        handoffs = [checklist.rules for checklist in checklists]
        return [*self.writes.values(), *self.read_rules.values(), *handoffs, *([self.replies] if self.replies else [])]

    @property
    def rules_by_tool(self) -> dict[str | None, RuleSet]:
        """The tool is None for giving up in words, and `REPLY` for replies."""
        found: dict[str | None, RuleSet] = dict([*self.writes.items(), *self.read_rules.items()])
        if handoff := self.handoff:
            found |= {tool: checklist.rules for tool, checklist in handoff.tools.items()}
            found[None] = handoff.text.rules
        if self.replies:
            found[REPLY] = self.replies
        return found

    @property
    def scopes(self) -> set[Sees]:
        """What a judge would have to read to answer everything but the second opinion."""
        scopes = {spec.sees for rules in self.rule_sets for spec in rules.questions.values() if spec.dropped is None}
        handoff, generic = self.spec.handoff or HandoffSpec.model_construct(), self.spec.generic
        has_steps = any(step.settled and step.dropped is None for step in handoff.checklist)
        if has_steps or handoff.give_up_keywords or generic.end_of_turn or generic.unrequested_action:
            scopes.add("all")
        return scopes

    @property
    def has_questions(self) -> bool:
        """Whether a verdict can depend on a judge. Advice changes none."""
        opinion = self.spec.second_opinion
        return bool(self.scopes) or (opinion is not None and opinion.on_flag != "advise")

    @property
    def can_hold(self) -> bool:
        """Whether a verdict can be `hold`."""
        if self.spec.second_opinion is not None and self.spec.second_opinion.on_flag == "hold":
            return True
        checks: list[Rule | Quota] = [rule for rules in self.rule_sets for rule in rules.rules]
        checks += [quota for rules in self.writes.values() for quota in rules.quotas]
        return any(check.on_fail == "hold" and not check.shadow for check in checks)

    @property
    def has_quotas(self) -> bool:
        return any(rules.quotas for rules in self.writes.values())
