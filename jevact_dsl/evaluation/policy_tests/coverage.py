"""Which rules, quotas and checklist steps the passing cases have seen both stop and allow a proposal."""

from dataclasses import dataclass, field
from typing import Literal

from jevact_dsl.gate import Decision
from jevact_dsl.gate.checks.end_of_turn import END_OF_TURN
from jevact_dsl.gate.decision import Explanation
from jevact_dsl.language import REPLY, OnFail, Policy, Rule, RuleSet

Kind = Literal["rule", "quota", "step"]


@dataclass
class Covered:
    """One rule as it is written, however many tools share it."""

    name: str
    kind: Kind
    tools: list[str] = field(default_factory=list)
    blocks: int = 0
    """For one that holds, the cases that it holds."""
    allows: int = 0
    on_fail: OnFail = "block"

    @property
    def is_complete(self) -> bool:
        return bool(self.blocks and self.allows)


class Coverage:
    """Counts, for each rule and step, the passing cases in which it blocks and in which it allows."""

    def __init__(self) -> None:
        self._written: dict[tuple[str, object], Covered] = {}
        self._by_tool: dict[tuple[str | None, str], Covered] = {}
        self._by_code_alone: set[str] = set()

    @property
    def entries(self) -> list[Covered]:
        return list(self._written.values())

    def include(self, policy: Policy) -> None:
        for tool, rules in policy.rules_by_tool.items():
            for rule in rules.rules:
                if not _is_dropped(rule, rules):
                    self._add(tool, rule.name, "rule", rule.require.term.span.fragment.start, rule.on_fail)
            for quota in rules.quotas:
                self._add(tool, quota.name, "quota", quota.max.term.span.fragment.start, quota.on_fail)
        if handoff := policy.handoff:
            for step in handoff.spec.checklist:
                for tool in (*handoff.tools, None) if step.dropped is None else ():
                    self._add(tool, step.id, "step", "step")
                self._by_code_alone |= set() if step.settled else {step.id}
        if policy.spec.generic.end_of_turn:
            self._add(None, END_OF_TURN, "rule", "generic")

    def _add(self, tool: str | None, name: str, kind: Kind, place: object, on_fail: OnFail = "block") -> None:
        entry = self._by_tool[tool, name] = self._written.setdefault(
            (name, place), Covered(name, kind, on_fail=on_fail)
        )
        if tool is not None and tool not in entry.tools:
            entry.tools.append(tool)

    def count(self, decision: Decision) -> None:
        """The decision must have been made with `explain`."""
        blocked, allowed = {}, {}
        of_the_reply = {name for tool, name in self._by_tool if tool == REPLY}
        for seen in decision.explanation:
            if entry := self._entry(seen, of_the_reply):
                # A step with no question has no way to be settled but not to open.
                stayed_shut = seen.outcome == "not needed" and seen.rule in self._by_code_alone
                if seen.outcome in ("failed", "open"):
                    blocked[id(entry)] = entry
                elif decision.allowed and (seen.outcome in ("passed", "settled") or stayed_shut):
                    allowed[id(entry)] = entry
        for entry in blocked.values():
            entry.blocks += 1
        for entry in allowed.values():
            entry.allows += 1

    def _entry(self, seen: Explanation, of_the_reply: set[str]) -> Covered | None:
        """The rules on replies come first, so a name that the text meets again is that of a rule on giving up."""
        if seen.tool is None and seen.rule in of_the_reply:
            of_the_reply.remove(seen.rule)
            return self._by_tool[REPLY, seen.rule]
        return self._by_tool.get((seen.tool, seen.rule))


def _is_dropped(rule: Rule, rules: RuleSet) -> bool:
    """Whether the rule is nothing but a dropped question, so that no case could make it block."""
    question = rules.questions.get(rule.require.text.removeprefix("not "))
    return question is not None and question.dropped is not None
