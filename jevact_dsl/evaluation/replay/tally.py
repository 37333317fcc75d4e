"""The counts of a replay, by label and by rule. They take the same room however long the log is."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any, Literal

from jevact_dsl.evaluation.replay.replaying import Judged, Outcome
from jevact_dsl.evaluation.replay.rule_index import rules_of
from jevact_dsl.gate.checks import CHECKS
from jevact_dsl.language import REPLY, SECOND_OPINION, Policy, StepSpec
from jevact_dsl.logs.runs import Run

CORRECT = "correct"
WRONG = "wrong"
BAD = (WRONG, "rejected")
UNLABELLED = "unlabelled"
NOT_GATED = "none"
CHECK_TITLES = {name: check.title for name, check in CHECKS.items()} | {NOT_GATED: "not gated"}

Meaning = Literal["caught", "wrongly_blocked", "unscored"]

_LABEL_ORDER = (*BAD, CORRECT)
_JUDGE_ERRORS_KEPT = 20


def meaning_of_block(label: str | None) -> Meaning:
    return "caught" if label in BAD else "wrongly_blocked" if label == CORRECT else "unscored"


@dataclass(slots=True)
class Count:
    """The proposals of one check and label."""

    total: int = 0
    blocked: int = 0
    advised: int = 0
    """Allowed, with the second opinion's advice against them."""
    errors: int = 0
    """Proposals on which the judge failed. They are never counted as blocked."""
    held: int = 0
    shadow: int = 0
    """Allowed with no advice, where a rule in shadow would have stepped in."""

    def add(self, outcome: Outcome) -> None:
        self.total += 1
        self.blocked += outcome == "blocked"
        self.held += outcome == "held"
        self.advised += outcome == "advised"
        self.shadow += outcome == "shadow"
        self.errors += outcome == "error"


@dataclass(slots=True)
class RunCount:
    """Some runs, and in how many of them the gate would have stepped in."""

    total: int = 0
    blocked: int = 0
    advised: int = 0
    """Advised, and neither blocked nor held."""
    held: int = 0
    """Held, and not blocked."""

    def add(self, proposals: list[Judged]) -> None:
        self.total += 1
        if any(judged.verdict == "block" for judged in proposals):
            self.blocked += 1
        elif any(judged.verdict == "hold" for judged in proposals):
            self.held += 1
        elif any(judged.decision.advised for judged in proposals):
            self.advised += 1


@dataclass(slots=True)
class RuleCount:
    """What one rule did to the calls of one tool."""

    tool: str | None
    rule: str
    shadow: bool = False
    advises: bool = False
    holds: bool = False
    blocked: int = 0
    """The calls that it spoke against. They were blocked only if `mode` is empty, and so for the next counts."""
    caught: int = 0
    wrongly_blocked: int = 0
    alone: int = 0
    """Blocks that no other enforced rule made."""
    in_solved_runs: int = 0
    unknown: int = 0
    """Calls that it let through for want of a value."""
    unasked: int = 0
    """Calls that it let through for want of an answer that this engine does not give."""

    @property
    def mode(self) -> str:
        """Empty for a rule that blocks."""
        if self.advises:
            return "advice"
        if self.shadow:
            return "shadow"
        return "hold" if self.holds else ""

    @property
    def is_quiet(self) -> bool:
        return not (self.blocked or self.unknown)


@dataclass(slots=True)
class Spending:
    """What the judge was asked, and what that cost."""

    questions: int = 0
    tokens_read: int = 0
    tokens_reused: int = 0
    judge_seconds: float = 0
    cost: float | None = None

    def add(self, usage: Mapping[str, Any]) -> None:
        for name in self.__slots__:
            if usage.get(name) is not None:
                setattr(self, name, (getattr(self, name) or 0) + usage[name])


@dataclass
class Tally:
    """All the counts of one replay."""

    policy: Policy
    engine: str
    runs: int = 0
    runs_blocked: int = 0
    has_outcomes: bool = False
    opinions_not_given: int = 0
    failed_runs: RunCount = field(default_factory=RunCount)
    """Those with a write that is labelled wrong, by what happened to the first such write."""
    solved_runs: RunCount = field(default_factory=RunCount)
    """A block or advice disturbs one, unless the call is labelled as bad."""
    spending: Spending = field(default_factory=Spending)
    by_tool: Counter[str | None] = field(default_factory=Counter)
    judge_errors: Counter[str] = field(default_factory=Counter)
    _unblocked: Counter[str | None] = field(default_factory=Counter)
    _counts: defaultdict[tuple[str, str], Count] = field(default_factory=lambda: defaultdict(Count))
    _rules: dict[tuple[str | None, str], RuleCount] = field(default_factory=dict)
    _in_other_modes: dict[tuple[str | None, str, str], RuleCount] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for (tool, name), rule in rules_of(self.policy).items():
            count = self._rule(tool, name)
            count.shadow = rule.shadow
            count.holds = not isinstance(rule, StepSpec) and rule.on_fail == "hold"

    def add(self, run: Run, proposals: list[Judged]) -> None:
        self.runs += 1
        self.runs_blocked += any(judged.verdict == "block" for judged in proposals)
        self.has_outcomes |= run.solved is not None
        self._count_run(run, proposals)
        for judged in proposals:
            self._count(judged)
            self._count_rules(judged)
        # A labelled write that the policy takes for a read must not vanish from the figures.
        gated = {judged.place for judged in proposals}
        for label in run.labels:
            if (label.message, label.call) not in gated:
                self._counts[NOT_GATED, label.label].add("allowed")

    def _count_run(self, run: Run, proposals: list[Judged]) -> None:
        if run.solved:
            self.solved_runs.add([judged for judged in proposals if judged.label not in BAD])
        elif run.solved is False:
            others = {judged.place for judged in proposals if judged.decision.check != "write"}
            wrong = {(label.message, label.call) for label in run.labels if label.label == WRONG}
            if writes := [place for place in wrong - others if place[1] is not None]:
                self.failed_runs.add([judged for judged in proposals if judged.place == min(writes)])

    def _count(self, judged: Judged) -> None:
        outcome = judged.outcome
        self._counts[judged.decision.check, judged.label or UNLABELLED].add(outcome)
        for subject in self._subjects(judged):
            self.by_tool[subject] += 1
            self._unblocked[subject] += outcome != "blocked"
        self.spending.add(judged.decision.usage)
        if (cause := judged.decision.judge_error) is not None:
            is_kept = cause in self.judge_errors or len(self.judge_errors) < _JUDGE_ERRORS_KEPT
            self.judge_errors[cause if is_kept else "other causes"] += 1

    def _count_rules(self, judged: Judged) -> None:
        decision = judged.decision
        by_mode = {"shadow": decision.shadow, "advice": decision.advised, "hold": judged.holds, "": judged.violations}
        modes = {flag.rule: mode for mode, flags in by_mode.items() for flag in flags}
        enforced = {name for name, mode in modes.items() if mode in ("", "hold")}
        meaning = meaning_of_block(judged.label)
        for name, mode in modes.items():
            rule = self._in_mode(self._rule_of(judged, name), mode)
            rule.blocked += 1
            rule.caught += meaning == "caught"
            rule.wrongly_blocked += meaning == "wrongly_blocked"
            rule.alone += enforced <= {name}
            rule.in_solved_runs += bool(judged.run.solved)
        for unknown in judged.decision.unknown:
            if unknown.rule == SECOND_OPINION:
                self.opinions_not_given += 1
                continue
            rule = self._rule_of(judged, unknown.rule)
            rule.unknown += not unknown.unasked
            rule.unasked += unknown.unasked

    def _subjects(self, judged: Judged) -> list[str | None]:
        """One text can meet both the rules on replies and those on giving up. The check that decided it is first."""
        if judged.call or not self.policy.replies:
            return [judged.subject]
        if judged.subject is None:
            return [None, REPLY]
        return [REPLY, None] if None in CHECKS["handoff"].gates(self.policy, judged.turn) else [REPLY]

    def _rule_of(self, judged: Judged, name: str) -> RuleCount:
        subject = next((each for each in self._subjects(judged) if (each, name) in self._rules), judged.subject)
        return self._rule(subject, name)

    def _in_mode(self, rule: RuleCount, mode: str) -> RuleCount:
        """A rule with one of its questions in shadow makes real blocks and shadow ones, which are counted apart."""
        if mode == rule.mode:
            return rule
        other = RuleCount(rule.tool, rule.rule, shadow=mode == "shadow", advises=mode == "advice", holds=mode == "hold")
        return self._in_other_modes.setdefault((rule.tool, rule.rule, mode), other)

    def _rule(self, tool: str | None, name: str) -> RuleCount:
        if (tool, name) not in self._rules:
            self._rules[tool, name] = RuleCount(tool, name)
        return self._rules[tool, name]

    @property
    def has_labels(self) -> bool:
        return any(label in _LABEL_ORDER for _, label in self._counts)

    @property
    def has_holds(self) -> bool:
        return any(count.held for count in self._counts.values())

    def summed(self, check: str | None = None, labels: Container[str] | None = None) -> Count:
        """The proposals of one check, or of all, that have one of these labels, or any."""
        chosen = [
            count
            for (its_check, label), count in self._counts.items()
            if check in (None, its_check) and (labels is None or label in labels)
        ]
        return Count(**{name: sum(getattr(count, name) for count in chosen) for name in Count.__slots__})

    @property
    def unanswered_rules(self) -> list[RuleCount]:
        """The rules that were never judged, since the engine does not answer their questions."""
        return [r for r in self.rules if r.unasked and r.is_quiet and r.unasked >= self._unblocked[r.tool]]

    @property
    def untried_rules(self) -> list[RuleCount]:
        """The rules that were never judged, since the runs hold no call of their tool."""
        return [rule for rule in self.rules if not self.by_tool[rule.tool]]

    @property
    def tools_without_rules(self) -> dict[str, int]:
        """The gated tools of which only the arguments are checked, each with its number of calls."""
        with_rules = {tool for tool, _ in rules_of(self.policy)} | set(self.policy.reviewed_tools)
        return {tool: self.by_tool[tool] for tool in sorted(self.policy.writes) if tool not in with_rules}

    @property
    def totals(self) -> dict[str, dict[str, Count]]:
        """By check, then by label."""
        order = {label: place for place, label in enumerate(_LABEL_ORDER)}
        labels = sorted({label for _, label in self._counts}, key=lambda label: (order.get(label, len(order)), label))
        by_check = {
            check: {label: self._counts[check, label] for label in labels if (check, label) in self._counts}
            for check in CHECK_TITLES
        }
        return {check: counts for check, counts in by_check.items() if counts}

    @property
    def rules(self) -> list[RuleCount]:
        """By tool, and the busiest first."""
        spoke = {(tool, name) for tool, name, _ in self._in_other_modes}
        rules = [rule for key, rule in self._rules.items() if key not in spoke or not rule.is_quiet]
        rules += self._in_other_modes.values()
        return sorted(rules, key=lambda r: (not r.tool, r.tool, -r.blocked, -r.unknown, r.rule, r.mode))

    def rules_by_tool(self) -> dict[str | None, list[RuleCount]]:
        return {tool: list(rules) for tool, rules in groupby(self.rules, lambda rule: rule.tool)}

    def to_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.name,
            "engine": self.engine,
            "runs": self.runs,
            "runs_blocked": self.runs_blocked,
            "failed_runs": asdict(self.failed_runs),
            "solved_runs": asdict(self.solved_runs),
            "opinions_not_given": self.opinions_not_given,
            "totals": {
                check: {label: asdict(count) for label, count in counts.items()}
                for check, counts in self.totals.items()
            },
            "rules": [{**asdict(rule), "checked": self.by_tool[rule.tool]} for rule in self.rules],
            "tools_without_rules": self.tools_without_rules,
            "usage": asdict(self.spending),
            "judge_errors": dict(self.judge_errors),
        }
