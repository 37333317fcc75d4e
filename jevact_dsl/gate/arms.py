"""The published ablations, each of which leaves out a part of the gate."""

import random
from dataclasses import dataclass
from typing import Literal

from jevact_dsl.conversation import Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.checks.write import WriteCheck
from jevact_dsl.gate.decision import Decision, Violation
from jevact_dsl.language import Policy

_SECOND_LOOK = "Check this call against the policy and what the user asked for. If it is right, send it again."


@dataclass(frozen=True, slots=True)
class Arm:
    """Which parts of the gate are in use. `full` is the gate as it normally runs."""

    name: Literal["full", "code", "questions", "placebo", "random"] = "full"
    rate: float = 1

    @classmethod
    def read(cls, text: str | None) -> "Arm":
        match (text or "full").split(":"):
            case [("full" | "code" | "questions" | "placebo") as name]:
                return cls(name)
            case ["random", rate] if rate.replace(".", "", 1).isdecimal() and float(rate) <= 1:
                return cls("random", float(rate))
        raise InputError(f"there is no arm {text!r}; give code, questions, placebo, or random:RATE with a rate up to 1")

    @property
    def is_blind(self) -> bool:
        """Whether it blocks without looking, which makes sense only where the agent gets to try again."""
        return self.name in ("placebo", "random")

    @property
    def needs_a_judge(self) -> bool:
        return self.name in ("full", "questions")

    def decide_blindly(self, proposal: Turn, policy: Policy, blocked_before: bool) -> Decision:
        writes = [call for call in proposal.calls if call.name in policy.writes]
        blocks = not blocked_before if self.name == "placebo" else random.random() < self.rate
        if not (writes and blocks):
            return Decision("allow", "write" if writes else "none")
        violations = [Violation(self.name, call.name, call.index, "gate", _SECOND_LOOK) for call in writes]
        return Decision("block", "write", violations, feedback=WriteCheck.feedback(violations, proposal, policy))
