"""What a call would take from its tool's quotas. Whether there is room is for the store to say."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase

from jevact_dsl.conversation import ToolCall
from jevact_dsl.gate.decision import Violation
from jevact_dsl.gate.feedback import citation
from jevact_dsl.language import Expression, Frame, Quota, Unknown, Value, in_words, to_json, unsure_about


class _Uncountable(Exception):
    """Says why a call cannot be counted."""


@dataclass(frozen=True, slots=True)
class Claim:
    """The amount that one call needs of one quota."""

    quota: Quota
    call: ToolCall
    frame: Frame
    per: tuple[str, ...] = ()
    amount: Decimal = Decimal(0)
    most: Decimal = Decimal(0)
    window: timedelta | None = None
    problem: str | None = None
    """Why the call cannot be counted, which blocks it."""

    @property
    def since(self) -> float | None:
        """When its window begins, in POSIX seconds."""
        return self.frame.situation.now.timestamp() - self.window.total_seconds() if self.window else None

    def counts(self, tool: str) -> bool:
        """By the names in the policy, since a request may offer only some of the tools that share the quota."""
        return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in self.quota.patterns)

    def uncountable(self) -> Violation:
        return self._violation(f"The call cannot be counted towards its limit: {self.problem}.")

    def exceeded(self, used: Decimal) -> Violation:
        if self.quota.message:
            return self._violation(self.quota.message.fill(self.frame))
        zone = self.frame.situation.zone
        most, taken, needed = (in_words(number, zone) for number in (self.most, used, self.amount))
        period = f" in {in_words(self.window, zone)}" if self.window else ""
        message = f"The limit `{self.quota.name}` is {most}{period}. {taken} is used, and this call needs {needed}."
        if self.quota.source:
            message += f" {citation(self.quota.source)}"
        return self._violation(message)

    def _violation(self, message: str) -> Violation:
        return Violation(self.quota.name, self.call.name, self.call.index, "code", message)


def claim(quota: Quota, call: ToolCall, frame: Frame) -> Claim:
    try:
        per = _known(quota.per, frame) if quota.per else ()
        amount = _number(quota.amount, frame) if quota.amount else Decimal(1)
        most = _number(quota.max, frame)
        window = _known(quota.within, frame) if quota.within else None
        if window is not None and not (isinstance(window, timedelta) and window > timedelta(0)):
            raise _Uncountable("its `within` is not a length of time")
        # As text, so that the customer 7 and the customer "7" share a quota.
        parts = tuple(str(to_json(_scalar(part), frame.situation.zone)) for part in _as_list(per))
    except _Uncountable as error:
        return Claim(quota, call, frame, problem=str(error))
    return Claim(quota, call, frame, parts, amount, most, window)


def _as_list(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def _scalar(value: Value) -> Value:
    if isinstance(value, Unknown):
        raise _Uncountable(value.why)
    if value is None or isinstance(value, tuple | dict):
        raise _Uncountable("its `per` does not name whom the call is counted for")
    return value


def _known(expression: Expression, frame: Frame) -> Value:
    value = expression.evaluate(frame)
    if frame.unsure_writes and value != expression.evaluate(frame.without_unsure_writes()):
        value = value if isinstance(value, Unknown) else unsure_about(frame.unsure_writes[-1])
    if isinstance(value, Unknown):
        raise _Uncountable(value.why)
    if value is None:
        raise _Uncountable(f"`{expression.text}` is null")
    return value


def _number(expression: Expression, frame: Frame) -> Decimal:
    value = _known(expression, frame)
    if type(value) not in (int, Decimal):
        raise _Uncountable(f"`{expression.text}` is not a number")
    if value < 0:
        raise _Uncountable(f"`{expression.text}` is negative")
    return Decimal(value)
