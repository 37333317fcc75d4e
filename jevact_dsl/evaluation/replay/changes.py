"""The verdicts that differ between two policies on the same runs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from jevact_dsl.evaluation.replay.replaying import Judged, ReplayVerdict
from jevact_dsl.evaluation.replay.tally import UNLABELLED


@dataclass(frozen=True, slots=True)
class Change:
    """One proposal whose verdict differs."""

    run: str
    message: int
    call: int | None
    tool: str | None
    label: str | None
    id: str
    before: ReplayVerdict
    after: ReplayVerdict
    rules: tuple[str, ...]
    """The rules that block or hold it now or, if it is now allowed, those that did."""


@dataclass
class Changes:
    """Collects the proposals on which an earlier policy and the present one disagree."""

    against: str
    """The name or path of the policy before the edit."""
    found: list[Change] = field(default_factory=list)
    not_compared: int = 0
    """Proposals on which the judge failed under either policy."""

    def add(self, after: list[Judged], before: list[Judged]) -> None:
        new, old = ({judged.place: judged for judged in side} for side in (after, before))
        for place in sorted(new | old, key=lambda place: (place[0], place[1] or 0)):
            # What a policy does not gate, it allows.
            was, now = (side[place].verdict if place in side else "allow" for side in (old, new))
            if "error" in (was, now):
                self.not_compared += 1
            elif was != now:
                stopped = (old if now == "allow" else new)[place]
                rules = tuple(dict.fromkeys(flag.rule for flag in (*stopped.violations, *stopped.holds)))
                self.found.append(Change(**stopped.identity(), before=was, after=now, rules=rules))

    def by_label(self, after: ReplayVerdict) -> Counter[str]:
        return Counter(change.label or UNLABELLED for change in self.found if change.after == after)

    def to_dict(self) -> dict[str, Any]:
        return {
            "policy": self.against,
            "newly_blocked": dict(self.by_label("block")),
            "newly_held": dict(self.by_label("hold")),
            "newly_allowed": dict(self.by_label("allow")),
            "not_compared": self.not_compared,
            "changes": [{name: getattr(change, name) for name in Change.__slots__} for change in self.found],
        }
