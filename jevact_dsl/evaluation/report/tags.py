"""The tags by which the report counts and filters decisions.

A figure on the page is the number of decisions that have some tags, and its link asks the list for the same tags.
So the two cannot disagree.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from urllib.parse import urlencode

from jevact_dsl.evaluation.replay.judged import Judged, Outcome
from jevact_dsl.evaluation.replay.tally import BAD, CORRECT, UNLABELLED, meaning_of_block
from jevact_dsl.language import SECOND_OPINION

Tag = tuple[str, str]
"""The name of a filter and one of its values, as the page's address has them."""

BAD_LABELS = " or ".join(BAD)
UNSCORED = "unscored"

KINDS = {
    "blocked": "Blocked",
    "wrongly_blocked": "Wrongly blocked",
    "caught": "Caught",
    UNSCORED: "Unscored block",
    "held": "Held",
    "advised": "Advised against",
    "allowed": "Let through",
    "missed": "Missed",
    "shadow": "Shadow only",
    "error": "Judge failed",
}


def kinds_of(outcome: Outcome, label: str | None) -> list[str]:
    """The keys of `KINDS` that a decision is listed under, with the most telling first."""
    if outcome == "blocked":
        return [meaning_of_block(label), "blocked"]
    if outcome not in ("allowed", "shadow"):
        return [outcome]
    kinds = ["shadow", "allowed"] if outcome == "shadow" else ["allowed"]
    return ["missed", *kinds] if label in BAD else kinds


def tags_of(judged: Judged, tool: str) -> frozenset[Tag]:
    decision, label = judged.decision, judged.label
    tags = {("check", decision.check), ("tool", tool), ("label", label or UNLABELLED)}
    tags |= {("kind", kind) for kind in kinds_of(judged.outcome, label)}
    if label != CORRECT:
        tags.add(("label", BAD_LABELS if label in BAD else UNSCORED))
    if judged.run.solved is not None:
        tags.add(("run", "solved" if judged.run.solved else "failed"))
    enforced = {flag.rule for flag in (*judged.violations, *judged.holds)}
    for flag in judged.flags:
        tags.add(("rule", flag.rule))
        if enforced <= {flag.rule}:
            tags.add(("alone", flag.rule))
    for unknown in decision.unknown:
        lacks_answer = unknown.unasked or unknown.rule == SECOND_OPINION
        tags.add(("unasked" if lacks_answer else "unknown", unknown.rule))
    return frozenset(tags)


@dataclass(frozen=True, slots=True)
class Figure:
    """A number of decisions, and the address of their list."""

    count: int
    link: str


@dataclass
class TagCounts:
    """How many decisions have each set of tags, whether or not the page has room to show them."""

    groups: Counter[frozenset[Tag]]

    def __post_init__(self) -> None:
        self._with_tag: defaultdict[Tag, set[frozenset[Tag]]] = defaultdict(set)
        for group in self.groups:
            for tag in group:
                self._with_tag[tag].add(group)

    def figure(self, **tags: str) -> Figure:
        found = [self._with_tag.get(tag, set()) for tag in tags.items()]
        groups = set.intersection(*found) if found else self.groups
        return Figure(sum(self.groups[group] for group in groups), f"#decisions?{urlencode(tags)}")

    def count(self, **tags: str) -> int:
        return self.figure(**tags).count

    def values(self, name: str) -> list[str]:
        return sorted(value for its_name, value in self._with_tag if its_name == name)
