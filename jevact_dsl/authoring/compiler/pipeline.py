"""The steps of a compile, each started as soon as those that it needs are done.

shared -+--> write.TOOL, read.TOOL, replies --> review      (for each write, each checked read, and replies)
        |
        +--> problems --> checklist                         (if there is a hand-off tool)
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from jevact_dsl.authoring.compiler.assembly import (
    HANDOFF,
    NOT_COMPILED,
    REPLIES,
    Parts,
    PolicyDraft,
    entries,
    helper_suffix,
    part_name,
)
from jevact_dsl.authoring.compiler.checks import AnswerChecks
from jevact_dsl.authoring.compiler.dialogue import CheckedAnswer, Dialogue
from jevact_dsl.authoring.compiler.findings import find_in_logs
from jevact_dsl.authoring.compiler.forms import ChecklistForm, ProblemsForm, ReviewForm, RulesForm, SharedForm
from jevact_dsl.authoring.compiler.model import Prompt, Unanswered
from jevact_dsl.authoring.compiler.prompting import Prompts
from jevact_dsl.authoring.compiler.review import Review, ReviewChange, RuleVerdict
from jevact_dsl.errors import JudgeError
from jevact_dsl.language import REPLY, Section
from jevact_dsl.logs.runs import Run

_PROBLEMS = "problems"


@dataclass
class Compiled:
    """What the model has given so far, with the flaws, the failures and the prompts that wait for an answer."""

    parts: Parts | None = None
    """None while a prompt waits, or if a part failed that the policy cannot do without."""
    unreviewed: Parts | None = None
    verdicts: list[RuleVerdict] = field(default_factory=list)
    changes: list[ReviewChange] = field(default_factory=list)
    flaws: dict[str, list[str]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    waiting: list[Unanswered] = field(default_factory=list)


@dataclass
class Pipeline:
    """Asks the model for every part of a policy, several at a time."""

    checks: AnswerChecks
    dialogue: Dialogue
    runs: Sequence[Run]
    now: str | None
    _compiled: Compiled = field(default_factory=Compiled)
    _essential: set[str] = field(default_factory=lambda: {REPLIES, _PROBLEMS, HANDOFF})
    """The parts without which a policy would let something pass unchecked. A tool whose part fails is blocked."""

    async def run(self) -> Compiled:
        try:
            shared = await self._attempt("shared", self._prompts.alone("shared"), SharedForm, self.checks.shared)
            if shared is None:
                return self._compiled
            base = Parts(shared)
            each_subject = asyncio.gather(*(self._rules(base, subject) for subject in base.subjects))
            written, handoff = await asyncio.gather(each_subject, self._handoff(base))
        finally:
            await self.dialogue.model.close()
        if not self._compiled.waiting:
            drafts = {subject: part for subject, (part, _) in zip(base.subjects, written, strict=True)}
            parts = self._joined(handoff, drafts)
            reviews = [pair for _, pair in written if pair and part_name(pair[0].tool) not in self._compiled.failures]
            if self._essential.isdisjoint(self._compiled.failures):
                self._apply_reviews(parts, reviews)
        return self._compiled

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts(self.checks.prose.text, self.checks.tools, self.runs)

    async def _attempt(
        self, name: str, prompt: Prompt, form: type[Section], check: Callable[[PolicyDraft], CheckedAnswer]
    ) -> PolicyDraft | None:
        try:
            checked = await self.dialogue.obtain(prompt, form, check)
        except Unanswered as unanswered:
            self._compiled.waiting.append(unanswered)
        except JudgeError as error:
            self._compiled.failures[name] = str(error)
        else:
            self._compiled.flaws[name] = checked.flaws
            return checked.part
        return None

    async def _handoff(self, base: Parts) -> Parts:
        if not (tools := [self.checks.tools[name] for name in base.names("handoffs")]):
            return base
        problems = await self._attempt(_PROBLEMS, self._prompts.alone(_PROBLEMS), ProblemsForm, self.checks.problems)
        if not problems:
            return base
        parts = replace(base, problems=problems)
        prompt = self._prompts.alone("checklist", shared=base.declarations, problems=problems, tools=tools)
        checklist = await self._attempt(HANDOFF, prompt, ChecklistForm, partial(self.checks.checklist, parts))
        return replace(parts, checklist=checklist or {})

    async def _rules(self, base: Parts, subject: str) -> tuple[PolicyDraft, tuple[Review, PolicyDraft] | None]:
        check = partial(self.checks.rules, base, subject)
        part = await self._attempt(part_name(subject), self._rules_prompt(base, subject), RulesForm, check)
        if part is None:
            return NOT_COMPILED, None
        parts = base.with_rules(subject, part)
        findings = find_in_logs(self.checks.valid(parts), subject, self.runs, self.now)
        if not findings.disputed:
            return part, None
        review = Review(self.checks, parts, subject, findings)
        if findings.undecided:
            # A rule that is never decided may read a field that is not there, and then it blocks nothing.
            self._essential.add(review.name)
        tool = self.checks.tools.get(subject)
        prompt = self._prompts.one_of_many(
            review.name, "review", base.declarations, tool=tool, part=review.shown, findings=findings
        )
        patch = await self._attempt(review.name, prompt, ReviewForm, review.check)
        return part, None if patch is None else (review, patch)

    def _rules_prompt(self, base: Parts, subject: str) -> Prompt:
        suffix = helper_suffix(subject)
        if subject == REPLY:
            passages = base.shared["about_replies"]
            return self._prompts.alone(REPLIES, shared=base.declarations, passages=passages, suffix=suffix)
        kind = "write" if subject in base.names("writes") else "read"
        shared = base.declarations
        if quotas := entries(base.shared, "quotas"):
            shared["quotas"] = quotas
        tool = self.checks.tools[subject]
        return self._prompts.one_of_many(f"{kind}.{subject}", "rules", shared, tool=tool, kind=kind, suffix=suffix)

    def _joined(self, parts: Parts, drafts: dict[str, PolicyDraft]) -> Parts:
        """Each part was checked by itself, and a name that one declares may be in use in another."""
        if self.checks.load(whole := replace(parts, rules=drafts)).policy:
            return whole
        for subject, part in drafts.items():
            if errors := self.checks.load(parts.with_rules(subject, part)).errors:
                cause = errors[0].splitlines()[0]
                self._compiled.failures[part_name(subject)] = f"it does not fit the rest of the policy: {cause}"
            parts = parts.with_rules(subject, NOT_COMPILED if errors else part)
        return parts

    def _apply_reviews(self, parts: Parts, reviews: list[tuple[Review, PolicyDraft]]) -> None:
        """Each review was checked on its own tool, but may change declarations that the others use."""
        self._compiled.unreviewed = parts
        for review, patch in reviews:
            reviewed = review.applied(parts, patch)
            if clash := review.clash(parts, reviewed):
                self._compiled.flaws[review.name] = [f"The review was left out, as {clash}."]
            else:
                self._compiled.changes += review.changes(parts, reviewed)
                parts = reviewed
                self._compiled.verdicts += review.verdicts(patch)
        self._compiled.parts = self.checks.pruned(parts)
