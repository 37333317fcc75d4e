"""The blocks that a report shows, each with the conversation that led to it, within a budget of size."""

import json
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any

from jevact_dsl.conversation import Turn
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.evaluation.replay.replaying import Judged
from jevact_dsl.evaluation.replay.rule_index import rules_of
from jevact_dsl.evaluation.replay.tables import TEXT
from jevact_dsl.evaluation.replay.tally import Meaning, meaning_of_block
from jevact_dsl.evaluation.report.model import Block, Line, Reason, Scene, Story
from jevact_dsl.evaluation.report.outline import outline
from jevact_dsl.gate import Decision, Violation
from jevact_dsl.gate.decision import Explanation
from jevact_dsl.language import Policy, StepSpec, shorten
from jevact_dsl.logs.runs import Run

# Once this many characters are kept, a block is shown only if its rule has few examples of its kind.
_BUDGET = 5_000_000
_EXAMPLES: dict[Meaning, int] = {"wrongly_blocked": 10, "caught": 2, "unscored": 2}
_SAME_IN_A_RUN = 5
_TURNS_BEFORE = 100
_TURNS_UNFOLDED = 6
_TEXT_LENGTH = 3000
_RESULT_LENGTH = 1500
_VALUE_LENGTH = 300
_TASK_LENGTH = 40


@dataclass
class Stories:
    """Collects the runs that the report shows."""

    policy: Policy
    kept: list[Story] = field(default_factory=list)
    left_out: int = 0
    _size: int = 0
    _examples: Counter[tuple[str, Meaning]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._rules = rules_of(self.policy)

    @staticmethod
    def key(tool: str | None, rule: str) -> str:
        return f"{tool or TEXT}: {rule}"

    def add(self, run: Run, proposals: Sequence[Judged]) -> None:
        scenes: list[Scene] = []
        in_run: Counter[tuple[str, Meaning]] = Counter()
        start = 0
        for position, group in groupby(proposals, lambda judged: judged.position):
            blocked = [judged for judged in group if judged.flags]
            shown = [judged for judged in blocked if self._takes(judged, in_run)]
            self.left_out += len(blocked) - len(shown)
            if shown:
                scene, start = self._scene(run.conversation.turns, start, position, blocked, shown)
                self._size += len(repr(scene))
                scenes.append(scene)
        if scenes:
            self.kept.append(Story(_about(run, sum(len(scene.blocks) for scene in scenes)), scenes))

    def worst_first(self) -> list[Story]:
        return sorted(self.kept, key=lambda story: story.worst.rank)

    def _takes(self, judged: Judged, in_run: Counter[tuple[str, Meaning]]) -> bool:
        """An agent that repeats one call a hundred times must not fill the page."""
        kind = meaning_of_block(judged.label)
        # An agent can invent any number of tools, and all of them are one kind of example.
        tool = judged.tool if judged.tool in self.policy.tools else None
        kinds = [(self.key(tool, v.rule), kind) for v in judged.flags]
        wanted = any(
            self._examples[each] < _EXAMPLES[kind] or (self._size < _BUDGET and in_run[each] < _SAME_IN_A_RUN)
            for each in kinds
        )
        if wanted:
            self._examples.update(kinds)
            in_run.update(kinds)
        return wanted

    def _scene(
        self, turns: Sequence[Turn], start: int, position: int, blocked: list[Judged], shown: list[Judged]
    ) -> tuple[Scene, int]:
        """The scene, and where the next may start."""
        first = max(start, position - _TURNS_BEFORE)
        last_user = max((at for at in range(first, position) if turns[at].role == "user"), default=first)
        fold = max(first, last_user - 1, position - _TURNS_UNFOLDED)
        following = turns[position + 1 : position + 1 + len(turns[position].calls)]
        results = list(takewhile(lambda turn: turn.role == "tool", following))
        marked = {judged.call.index if judged.call else None for judged in blocked}
        lines = [*_lines(turns[fold:position]), *_lines([turns[position]], marked), *_lines(results)]
        scene = Scene(first - start, list(_lines(turns[first:fold])), lines, [self._block(j) for j in shown])
        return scene, position + 1 + len(results)

    def _block(self, judged: Judged) -> Block:
        decision = judged.decision
        explanation = judged.explained(self.policy).explanation
        reasons = [self._reason(each, decision, explanation) for each in judged.flags]
        return Block(
            tool=shorten(judged.tool or TEXT, _VALUE_LENGTH),
            label=judged.label,
            kind=meaning_of_block(judged.label),
            keys=[self.key(judged.tool, each.rule) for each in reasons],
            reasons=reasons,
            answers={name: _answer(answer) for name, answer in decision.answers.items()},
            facts={name: shorten(_json(value), _VALUE_LENGTH) for name, value in decision.facts.items()},
        )

    def _reason(self, violation: Violation, decision: Decision, explanation: list[Explanation]) -> Reason:
        rule = None if violation.by == "gate" else self._rules.get((violation.tool, violation.rule))
        trace = next((entry.trace for entry in explanation if rule and entry.rule == violation.rule), None)
        return Reason(
            rule=violation.rule,
            is_step=isinstance(rule, StepSpec),
            by=violation.by,
            in_shadow=violation in decision.shadow,
            is_advice=violation in decision.advised,
            message=_clipped(violation.message, _TEXT_LENGTH),
            source=rule.source if rule else None,
            # The trace of a rule that is one question says only that it depends on the answer.
            trace=outline(trace) if trace and trace.text not in violation.questions else None,
            asked=_asked(violation, decision),
        )


def _lines(turns: Sequence[Turn], blocked: Container[int | None] = ()) -> Iterator[Line]:
    for turn in turns:
        if turn.role == "tool":
            yield Line("result", turn.message, _clipped(turn.text, _RESULT_LENGTH) or "(empty)")
        elif turn.text:
            yield Line(turn.role, turn.message, _clipped(turn.text, _TEXT_LENGTH), is_blocked=None in blocked)
        for call in turn.calls:
            arguments = _clipped(call.raw_arguments if call.problem else _json(call.arguments), _TEXT_LENGTH)
            yield Line("call", call.message, arguments, shorten(call.name, _VALUE_LENGTH), call.index in blocked)


def _about(run: Run, blocks: int) -> list[str]:
    outcome = None if run.solved is None else "solved" if run.solved else "not solved"
    facts = [
        counted(blocks, "block") if blocks > 1 else None,
        run.agent,
        run.task and f"task {shorten(run.task, _TASK_LENGTH)}",
        outcome,
    ]
    return [shorten(fact, _VALUE_LENGTH) for fact in (*facts, f"run {run.id}") if fact]


def _asked(violation: Violation, decision: Decision) -> dict[str, str]:
    questions = (asked for c in decision.conditions if c.rule.name == violation.rule for asked in c.readings)
    return {
        shorten(asked.text, _TEXT_LENGTH): _answer(
            decision.answers[asked.name + ("" if asked.item is None else f"[{asked.item}]")]
        )
        for asked in questions
        if asked.name in violation.questions
    }


def _answer(answer: float | Mapping[str, float]) -> str:
    if isinstance(answer, Mapping):
        return ", ".join(f"{option} {p:.2f}" for option, p in sorted(answer.items(), key=lambda pair: -pair[1])[:4])
    return f"P(yes) = {answer:.3f}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _clipped(text: str, length: int) -> str:
    text = text.strip()
    return text if len(text) <= length else f"{text[:length]} … and {len(text) - length:,} more characters"
