"""The steps of a compile, each started as soon as those that it needs are done.

shared ---+--> write.TOOL --> review.TOOL      (for each write tool)
          |
problems -+--> checklist
"""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from jevact_dsl.authoring.compiler.assembly import HANDOFF, NOT_COMPILED, Parts, PolicyDraft
from jevact_dsl.authoring.compiler.checks import AnswerChecks
from jevact_dsl.authoring.compiler.dialogue import CheckedAnswer, Dialogue
from jevact_dsl.authoring.compiler.evidence import ToolEvidence, gather_evidence
from jevact_dsl.authoring.compiler.findings import find_in_logs
from jevact_dsl.authoring.compiler.forms import ChecklistForm, ProblemsForm, ReviewForm, SharedForm, WriteForm
from jevact_dsl.authoring.compiler.model import Unanswered
from jevact_dsl.authoring.compiler.prompting import render
from jevact_dsl.authoring.compiler.review import Review, ReviewChange, RuleVerdict
from jevact_dsl.authoring.starter.tools import sort_tools
from jevact_dsl.errors import JudgeError
from jevact_dsl.logs.runs import Run


@dataclass
class Compiled:
    """What the model has given so far, with the flaws, the failures and the prompts that wait for an answer."""

    parts: Parts | None = None
    """None until the shared part is done."""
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

    async def run(self) -> Compiled:
        problems = asyncio.create_task(self._attempt("problems", self._problems()))
        try:
            shared = await self._attempt("shared", self._shared())
            if shared is None:
                await problems
                return self._compiled
            base = Parts(shared)
            tools = base.names("writes")
            each_tool = asyncio.gather(*(self._tool(base, tool) for tool in tools))
            handoff, written = await asyncio.gather(self._handoff(base, problems), each_tool)
        finally:
            await self.dialogue.model.close()
        if not self._compiled.waiting:
            drafts = {tool: part for tool, (part, _) in zip(tools, written, strict=True)}
            self._combine(replace(handoff, writes=drafts), [review for _, review in written if review])
        return self._compiled

    @cached_property
    def _evidence(self) -> Mapping[str, ToolEvidence]:
        return gather_evidence(self.runs, self.checks.tools)

    async def _attempt(self, name: str, step: Awaitable[CheckedAnswer]) -> PolicyDraft | None:
        try:
            checked = await step
        except Unanswered as unanswered:
            self._compiled.waiting.append(unanswered)
        except JudgeError as error:
            self._compiled.failures[name] = str(error)
        else:
            self._compiled.flaws[name] = checked.flaws
            return checked.part
        return None

    async def _shared(self) -> CheckedAnswer:
        tools = self.checks.tools
        # Writes are shown in outline, so that a change to the rest of one's definition recompiles it alone.
        task = render(
            "shared",
            prose=self.checks.prose.text,
            tools=tools.values(),
            likely_writes=sort_tools(tools).writes,
            samples=self._evidence,
        )
        return await self.dialogue.obtain("shared", task, SharedForm, self.checks.shared)

    async def _problems(self) -> CheckedAnswer:
        task = render("problems", prose=self.checks.prose.text)
        return await self.dialogue.obtain("problems", task, ProblemsForm, self.checks.problems)

    async def _handoff(self, base: Parts, named: Awaitable[PolicyDraft | None]) -> Parts:
        if not (problems := await named):
            return base
        parts = replace(base, problems=problems)
        task = render("checklist", problems=problems, **self._setting(base, base.names("handoffs")))
        step = self.dialogue.obtain("checklist", task, ChecklistForm, partial(self.checks.checklist, parts))
        return replace(parts, checklist=await self._attempt(HANDOFF, step) or {})

    async def _tool(self, base: Parts, tool: str) -> tuple[PolicyDraft, tuple[Review, PolicyDraft] | None]:
        setting = self._setting(base, [tool]) | {"tool": tool}
        check = partial(self.checks.write, base, tool)
        part = await self._attempt(
            tool, self.dialogue.obtain(f"write.{tool}", render("write", **setting), WriteForm, check)
        )
        if part is None:
            return NOT_COMPILED, None
        parts = base.with_write(tool, part)
        findings = find_in_logs(self.checks.valid(parts), tool, self.runs, self.now)
        if not findings.disputed:
            return part, None
        review = Review(self.checks, parts, tool, findings)
        task = render("review", part=review.shown, findings=findings, **setting)
        patch = await self._attempt(review.name, self.dialogue.obtain(review.name, task, ReviewForm, review.check))
        return part, None if patch is None else (review, patch)

    def _setting(self, base: Parts, own: list[str]) -> dict[str, Any]:
        tools, reads = self.checks.tools, base.names("reads")
        return {
            "prose": self.checks.prose.text,
            "in_full": [tools[name] for name in (*own, *reads)],
            "others": [tool for name, tool in tools.items() if name not in (*own, *reads)],
            "samples": self._evidence,
            "shared": base.declarations,
        }

    def _combine(self, parts: Parts, reviews: list[tuple[Review, PolicyDraft]]) -> None:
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
