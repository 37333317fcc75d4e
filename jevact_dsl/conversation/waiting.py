"""The calls that have no result yet. Ids may repeat or be empty, so a map from id to call would pair them wrongly."""

from typing import NamedTuple

from jevact_dsl import limits
from jevact_dsl.conversation.model import ToolCall


class Waiting(NamedTuple):
    latest: tuple[ToolCall, ...] = ()
    """Those of the agent's latest turn, in order."""
    earlier: tuple[ToolCall, ...] = ()
    """Slow and hosted calls, newest first. Only a result with the same id answers one."""
    hosted: tuple[str, ...] = ()
    """The ids of the calls that the provider ran while it wrote the latest turn."""

    def call_for(self, result_id: str, name: str) -> ToolCall | None:
        fitting = [call for call in self.latest if call.id == result_id] if result_id else []
        if result_id and not fitting:
            fitting = [call for call in self.earlier if call.id == result_id]
        if not fitting:
            fitting = [call for call in self.latest if not (call.id and result_id)]
        if name and len(fitting) > 1:
            fitting = [call for call in fitting if call.name == name] or fitting
        return fitting[0] if fitting else None

    def without(self, answered: ToolCall) -> "Waiting":
        """An abandoned call with the same id goes too, or it would take a second result meant for this one."""
        latest = tuple([call for call in self.latest if call is not answered])
        return Waiting(latest, tuple([call for call in self.earlier if call.id != answered.id]), self.hosted)

    def aged(self) -> "Waiting":
        """As it stands once the agent starts another turn."""
        return Waiting((), self._with_earlier(self.latest)) if self.latest or self.hosted else self

    def with_hosted(self, call: ToolCall) -> "Waiting":
        return Waiting(self.latest, self._with_earlier((call,)), (call.id, *self.hosted)[: limits.CALLS_IN_A_MESSAGE])

    def with_latest(self, calls: tuple[ToolCall, ...]) -> "Waiting":
        return Waiting(calls, self.earlier, self.hosted)

    def _with_earlier(self, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        return (*calls, *self.earlier)[: limits.CALLS_IN_A_MESSAGE]
