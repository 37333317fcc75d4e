"""Whether a call succeeded, and what data it gave."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.language.conversion import Origin, converter
from jevact_dsl.language.expression import Expression
from jevact_dsl.language.frame import Frame, Situation
from jevact_dsl.language.scope import Scope
from jevact_dsl.language.terms import Slot
from jevact_dsl.language.toolbox import Toolbox
from jevact_dsl.language.types import ANY
from jevact_dsl.language.values import Value

_OUTCOME = Slot("outcome")


class Convention(NamedTuple):
    """One entry of a policy's `results`."""

    failed_if: Expression | None
    unwrap: Expression | None


@dataclass(frozen=True, eq=False)
class Outcome:
    toolbox: Toolbox
    call: ToolCall
    data: Any
    failed: bool

    @property
    def origin(self) -> Origin:
        return Origin(f"the result of {self.call.name}")

    @cached_property
    def result(self) -> Value:
        return converter(ANY, self.toolbox.zone)(self.data, self.origin)

    @cached_property
    def args(self) -> Value:
        return self.toolbox.arguments(self.call, own=False)

    def frame(self, situation: Situation) -> Frame:
        return Frame(situation, variables={_OUTCOME: self})


def outcome_scope(parent: Scope, toolbox: Toolbox, tools: Sequence[str]) -> Scope:
    """The names for an expression about one result of these tools."""
    scope = Scope(parent, for_defines=True)
    scope.give("result", ANY, lambda frame: frame.variables[_OUTCOME].result)
    scope.give("args", toolbox.argument_type(tools), lambda frame: frame.variables[_OUTCOME].args)
    return scope


@dataclass(frozen=True, eq=False)
class Outcomes:
    toolbox: Toolbox
    conventions: Mapping[str, Sequence[Convention]]

    def among(self, turns: Sequence[Turn], tools: frozenset[str], situation: Situation) -> Iterator[Outcome]:
        for turn in turns:
            result = turn.result
            if result and result.call and result.call.name in tools and (outcome := self.of(turn, situation)):
                yield outcome

    def of(self, turn: Turn, situation: Situation) -> Outcome | None:
        """None unless the turn is the final result of a call."""
        result = turn.result
        if result is None or result.call is None or result.running:
            return None
        outcome: Outcome | None = turn.memo.get(self)
        if outcome is None:
            outcome = Outcome(self.toolbox, result.call, result.value, result.flagged or is_error(result.value))
            outcome = turn.memo[self] = self._by_convention(outcome, situation)
        return outcome

    def _by_convention(self, whole: Outcome, situation: Situation) -> Outcome:
        conventions = self.conventions.get(whole.call.name)
        if not conventions or whole.failed:
            return whole
        frame = whole.frame(situation)
        if any(failed_if and failed_if.evaluate(frame) is True for failed_if, _ in conventions):
            return Outcome(self.toolbox, whole.call, whole.data, failed=True)
        data = next((unwrap.evaluate(frame) for _, unwrap in conventions if unwrap), whole.data)
        return Outcome(self.toolbox, whole.call, data, is_error(data))


def is_error(data: Any) -> bool:
    if isinstance(data, str):
        return data.lstrip().startswith(("Error", "ERROR", "error:"))
    return isinstance(data, dict) and bool(data.get("error"))
