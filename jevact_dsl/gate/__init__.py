"""The gate: its checks, the decision loop, feedback and the audit log. `deciding.py` shows one whole check."""

from jevact_dsl.gate.decision import Decision, Explanation, Hold, UnknownRule, Violation
from jevact_dsl.gate.gate import Gate
from jevact_dsl.gate.loop import Deliver, Loop, Move, Outcome, Propose, Refuse, Step, Wait

__all__ = [
    "Decision",
    "Deliver",
    "Explanation",
    "Gate",
    "Hold",
    "Loop",
    "Move",
    "Outcome",
    "Propose",
    "Refuse",
    "Step",
    "UnknownRule",
    "Violation",
    "Wait",
]
