"""jevact checks an LLM agent's writes and hand-offs against a policy before they run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jevact_dsl.errors import EngineError, InputError, JevactError, JudgeError, StoreError

if TYPE_CHECKING:
    from jevact_dsl.gate import Decision, Gate, Hold, Step, Violation
    from jevact_dsl.judge import Judge
    from jevact_dsl.language import Policy, PolicyError, load_policy

__all__ = [
    "Decision",
    "EngineError",
    "Gate",
    "Hold",
    "InputError",
    "JevactError",
    "Judge",
    "JudgeError",
    "Policy",
    "PolicyError",
    "Step",
    "StoreError",
    "Violation",
    "load_policy",
]

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    **dict.fromkeys(("Decision", "Gate", "Hold", "Step", "Violation"), "gate"),
    "Judge": "judge",
    **dict.fromkeys(("Policy", "PolicyError", "load_policy"), "language"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
