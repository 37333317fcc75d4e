"""Routing, the checks, feedback, the decision loop and the audit log."""

from jevact_dsl.gate.decision import Decision, Explanation, UnknownRule, Violation
from jevact_dsl.gate.gate import Gate
from jevact_dsl.gate.loop import Loop, Step

__all__ = ["Decision", "Explanation", "Gate", "Loop", "Step", "UnknownRule", "Violation"]
