"""What an expression is evaluated against."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation import Conversation, ToolCall
from jevact_dsl.language.runtime.values import Value


class StepLimit(Exception):
    """Ends an evaluation that has taken too many steps. It is no unknown, since `surely` or `or` could hide one."""


@dataclass(slots=True)
class Situation:
    """The inputs of one check, shared by the calls of its proposal."""

    conversation: Conversation
    now: datetime
    zone: tzinfo
    context: Value = None
    cache: dict[Any, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Frame:
    """The state of evaluating the rules for one call: its inputs, its variables and the steps that are left."""

    situation: Situation
    call: ToolCall | None = None
    pending_counted: frozenset[tuple[str, str]] | None = None
    """That of the rule set. Any other write earlier in the message makes its records unknown. None outside rules."""
    variables: dict[Any, Value] = field(default_factory=dict)
    """The arguments, loop variables, parameters and derives worked out so far."""
    steps: int = limits.EXPRESSION_STEPS
    """An operator only counts its one step. Loops, `spend` and the end of an evaluation test the limit."""
    unsure_writes_ran: bool = True
    """What `calls` and `failed` assume of the writes that may or may not have had their effect."""
    unsure_writes: tuple[ToolCall, ...] = ()
    """Those that they have met, which makes the rules worth trying under the other assumption too."""

    def without_unsure_writes(self) -> "Frame":
        return Frame(self.situation, self.call, self.pending_counted, unsure_writes_ran=False)

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise StepLimit

    def spend_on(self, text: str) -> None:
        self.spend(len(text) >> 6)
