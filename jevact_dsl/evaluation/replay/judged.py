"""What a replay finds of each proposal, and of each run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.evaluation.quota_use import trial_gate
from jevact_dsl.evaluation.replay.ids import decision_id
from jevact_dsl.gate import Decision, Hold, Violation
from jevact_dsl.gate.checks import JUDGE_FAILED
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.proposal import Only
from jevact_dsl.language import REPLY, SECOND_OPINION, Policy
from jevact_dsl.logs.runs import Run, place_of
from jevact_dsl.testing import ScriptedJudge

DECISIONS_FORMAT = 1

ReplayVerdict = Literal["allow", "block", "hold", "error"]
Outcome = Literal["blocked", "held", "error", "advised", "shadow", "allowed"]
"""What became of a proposal. With `shadow` it went through, and only rules in shadow spoke against it."""


@dataclass(frozen=True, slots=True)
class Judged:
    """One gated call, or one text, and the decision on it alone."""

    run: Run
    position: int
    """The index of the proposal's turn in `run.conversation.turns`."""
    call: ToolCall | None
    """None for a text."""
    decision: Decision
    now: datetime
    context: Any
    """The run's own, or else the replay's."""
    cutoffs: Cutoffs = field(repr=False)
    used: Mapping[str, Decimal] = field(default_factory=dict)
    """How much of each of the call's quotas the earlier calls in the logs had taken."""

    @property
    def id(self) -> str:
        """It names this call or text under any policy, and wherever its run is kept."""
        return decision_id(self.run, self.position, self.call)

    @property
    def turn(self) -> Turn:
        return self.run.conversation.turns[self.position]

    @property
    def place(self) -> tuple[int, int | None]:
        return place_of(self.turn, self.call)

    @property
    def tool(self) -> str | None:
        return None if self.call is None else self.call.name

    @property
    def subject(self) -> str | None:
        """Whose rules decided it: a tool's, `REPLY` for those on replies, or None for those on giving up in words."""
        return REPLY if self.decision.check == "reply" else self.tool

    @property
    def label(self) -> str | None:
        return self.run.label_of(self.turn, self.call)

    @property
    def violations(self) -> list[Violation]:
        """Why the policy blocks it. The gate also blocks when its judge fails, but that says nothing of the call."""
        return [v for v in self.decision.violations if (v.by, v.rule) != ("gate", JUDGE_FAILED)]

    @property
    def holds(self) -> list[Violation]:
        """The rules for which it would wait for a person."""
        return [self._as_violation(hold) for hold in self.decision.holds]

    def _as_violation(self, hold: Hold) -> Violation:
        conditions = (condition for condition in self.decision.conditions if condition.rule.name == hold.rule)
        harmful = [doubt.asked.name for condition in conditions for doubt in condition.harmful(self.cutoffs)]
        questions = (SECOND_OPINION,) if hold.rule == SECOND_OPINION else tuple(dict.fromkeys(harmful))
        return Violation(hold.rule, hold.tool, hold.call, "judge" if questions else "code", hold.message, questions)

    @property
    def flags(self) -> list[Violation]:
        """Everything that was said against it: violations, holds, advice, then what only shadow rules found."""
        return [*self.violations, *self.holds, *self.decision.advised, *self.decision.shadow]

    @property
    def verdict(self) -> ReplayVerdict:
        if self.violations:
            return "block"
        if self.holds:
            return "hold"
        return "allow" if self.decision.judge_error is None else "error"

    @property
    def outcome(self) -> Outcome:
        match self.verdict:
            case "block":
                return "blocked"
            case "hold":
                return "held"
            case "error":
                return "error"
        if self.decision.advised:
            return "advised"
        return "shadow" if self.decision.shadow else "allowed"

    def explained(self, policy: Policy) -> Decision:
        """The check again, with traces, without the judge and with every quota unused.

        Explaining every check would be quadratic in a run.
        """
        history, only = self.run.conversation.through(self.position), part_of(self.call)
        with trial_gate(policy, ScriptedJudge(self.decision.answers)) as gate:
            return gate.check_conversation(history, now=self.now, context=self.context, only=only, explain=True)

    def identity(self) -> dict[str, Any]:
        message, call = self.place
        place = {"run": self.run.id, "message": message, "call": call}
        return {**place, "tool": self.tool, "label": self.label, "id": self.id}

    def to_dict(self) -> dict[str, Any]:
        """A line of `--decisions`."""
        decision, (_, call) = self.decision.to_dict(), self.place
        return {
            "version": DECISIONS_FORMAT,
            **self.identity(),
            "check": self.decision.check,
            "verdict": self.verdict,
            "violations": [{**v, "call": call} for v in decision["violations"] if self.verdict == "block"],
            "holds": [{**asdict(hold), "call": call} for hold in self.holds],
            "shadow": [{**v, "call": call} for v in decision["shadow"]],
            "advised": [{**v, "call": call} for v in decision["advised"]],
            "unknown": [{"rule": unknown.rule, "why": unknown.why} for unknown in self.decision.unknown],
            "answers": decision["answers"],
            "judge_error": self.decision.judge_error,
        }


@dataclass(frozen=True, slots=True)
class Replayed:
    """One run, with the decisions on its proposals."""

    run: Run
    by_gate: tuple[list[Judged], ...]
    """For each gate, what it judged, in the run's order."""


def part_of(call: ToolCall | None) -> Only:
    """How the gate is told to judge this call, or the text, on its own account."""
    return "text" if call is None else call.index
