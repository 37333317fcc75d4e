"""How a call ended, and what data it gave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from jevact_dsl.conversation import Conversation, ToolCall, ToolResult, Turn
from jevact_dsl.language.history.cuts import holes_in
from jevact_dsl.language.history.failures import Ending, failure_of, framework_ending, guess_ending
from jevact_dsl.language.history.refusals import answers_no
from jevact_dsl.language.policy.toolbox import Toolbox
from jevact_dsl.language.runtime.conversion import Origin, untyped
from jevact_dsl.language.runtime.envelopes import success_flag
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.typecheck.scope import NameScope
from jevact_dsl.language.typecheck.terms import Constant, Logic, Slot, Term, applied, parts_of, resolved
from jevact_dsl.language.typecheck.types import ANY

_OUTCOME = Slot("outcome")
_NOT_YET = object()


class Convention(NamedTuple):
    """One entry of a policy's `results`."""

    failed_if: Expression | None
    unwrap: Expression | None


@dataclass(eq=False, slots=True)
class PastCall:
    """An earlier call, with its ending and its data. Checks share it, so it is never changed."""

    toolbox: Toolbox
    call: ToolCall
    data: Any
    ending: Ending
    ended: int
    """The index of the result's message. A call from an earlier message may have run at the same time as this one."""
    wrapped: Any = None
    """The whole result, if `unwrap` took the data out of it."""
    _result: Value = field(default=_NOT_YET, init=False)
    _args: Value = field(default=_NOT_YET, init=False)

    @property
    def succeeded(self) -> bool:
        return self.ending is Ending.SUCCEEDED

    @property
    def failed(self) -> bool:
        return self.ending is Ending.FAILED

    @property
    def place(self) -> tuple[int, int]:
        """Sorts calls into the order in which they were made."""
        return self.call.message, self.call.index

    @property
    def origin(self) -> Origin:
        return Origin(f"the result of {self.call.name}")

    @property
    def result(self) -> Value:
        if self._result is _NOT_YET:
            self._result = untyped(self.data, self.origin, self.toolbox.zone)
        return self._result

    @property
    def args(self) -> Value:
        if self._args is _NOT_YET:
            self._args = self.toolbox.arguments(self.call, own=False)
        return self._args

    def entry(self) -> Value:
        """The call as an element of `calls` or `failed`."""
        if self.ending is Ending.UNSURE:
            result = Unknown(f"an earlier call of {self.call.name} gave no usable result", cause=Cause.UNREADABLE)
        else:
            result = self.result
        return {"args": self.args, "tool": self.call.name, "result": result, "message": self.call.message}

    def frame(self, situation: Situation) -> Frame:
        return Frame(situation, variables={_OUTCOME: self})


def outcome_scope(parent: NameScope, toolbox: Toolbox, tools: Sequence[str]) -> NameScope:
    """The names for an expression about one result of these tools."""
    scope = NameScope(parent, for_defines=True)
    scope.give("result", ANY, lambda frame: frame.variables[_OUTCOME].result)
    scope.give("args", toolbox.argument_type(tools), lambda frame: frame.variables[_OUTCOME].args)
    return scope


@dataclass(frozen=True, eq=False)
class CallOutcomes:
    """Reads results by a policy's conventions."""

    toolbox: Toolbox
    conventions: Mapping[str, Sequence[Convention]]
    reads: frozenset[str]
    record_tests: dict[str, list[Callable[[Any], bool]]] = field(default_factory=dict)
    """For each tool, tests of whether data fits a record that is declared to come from it."""
    summaries: dict[object, Callable[[Situation], object]] = field(default_factory=dict)
    """What works out each lasting summary of the history that the policy's rules use."""

    def read_ahead(self, history: tuple[Turn, ...]) -> Iterator[None]:
        """Leaves on the turns what the next check would work out from them. The caller may stop after any piece."""
        awaited = Turn("agent", "", history[-1].message + 1 if history else 0)
        zone = self.toolbox.zone
        # No lasting summary depends on the clock.
        situation = Situation(Conversation((*history, awaited)), datetime.now(zone), zone)
        for summarise in self.summaries.values():
            # A check that needs this summary meets the same fault, and one that does not must not fail of it.
            with suppress(Exception):
                summarise(situation)
            yield

    def among(self, turns: Sequence[Turn], tools: frozenset[str], situation: Situation) -> list[PastCall]:
        found = []
        for turn in turns:
            result = turn.result
            if result and result.call and result.call.name in tools and (outcome := self.of(turn, situation)):
                found.append(outcome)
        return found

    def unanswered(self, tools: frozenset[str], situation: Situation) -> list[PastCall]:
        """The earlier calls that are still running, or whose result is not in the history."""
        return [
            PastCall(self.toolbox, call, _no_result(call), Ending.UNSURE, turn_ends)
            for call, turn_ends in holes_in(situation).unanswered
            if call.name in tools
        ]

    def of(self, turn: Turn, situation: Situation) -> PastCall | None:
        """None unless the turn is the final result of a call."""
        result = turn.result
        if result is None or result.call is None or result.running:
            return None
        outcome: PastCall | None = turn.memo.get(self)
        if outcome is None:
            ended = max(turn.message, result.call.message + 1)  # A provider's own call shares its result's message.
            call, data, reported = result.call, result.value, _reported_ending(result)
            if reported or not self.conventions.get(call.name):
                outcome = PastCall(self.toolbox, call, data, reported or self._guess(call, data), ended)
            else:
                outcome = self._by_convention(PastCall(self.toolbox, call, data, Ending.SUCCEEDED, ended), situation)
            turn.memo[self] = outcome
        return outcome

    def answered_no(self, outcome: PastCall) -> bool:
        """For a call that succeeded. A policy that gives the tool a `failed_if` has already said what counts as no."""
        tool = outcome.call.name
        if any(convention.failed_if for convention in self.conventions.get(tool, ())):
            return False
        return answers_no(tool, outcome.data, is_read=tool in self.reads)

    def _by_convention(self, whole: PastCall, situation: Situation) -> PastCall:
        """The policy's `failed_if` decides where it can. Otherwise the result's own words do."""
        tool, frame = whole.call.name, whole.frame(situation)
        conventions = self.conventions[tool]
        tests = [failed_if.evaluate(frame) for failed_if, _ in conventions if failed_if]
        if any(test is True for test in tests):
            return replace(whole, ending=failure_of(whole.data))
        data = next((unwrap.evaluate(frame) for _, unwrap in conventions if unwrap), whole.data)
        if tests and all(test is False for test in tests):
            ending = Ending.SUCCEEDED
        elif data is not whole.data and (outer := self._guess(whole.call, whole.data)) is not Ending.SUCCEEDED:
            return replace(whole, ending=outer)
        else:
            ending = self._guess(whole.call, data)
            if ending is Ending.SUCCEEDED and self._defies(conventions, tests, tool, whole.data):
                ending = Ending.UNSURE
        if type(data) is Unknown:
            data = Unknown(f"{whole.origin.label} cannot be unwrapped: {data.why}", cause=Cause.UNREADABLE)
        if data is not whole.data:
            return replace(whole, data=data, ending=ending, wrapped=whole.data)
        return whole if ending is whole.ending else replace(whole, ending=ending)

    def _guess(self, call: ToolCall, data: Any) -> Ending:
        ending = guess_ending(data, is_read=call.name in self.reads, sent=call.arguments.values())
        return Ending.SUCCEEDED if ending is Ending.SUCCEEDED or self._is_a_record(call.name, data) else ending

    def _defies(self, conventions: Sequence[Convention], tests: Sequence[Value], tool: str, data: Any) -> bool:
        """Whether the result is not of the form that `failed_if` expects, and shows no success in another way."""
        written = [failed_if.term for failed_if, _ in conventions if failed_if]
        if any(type(test) is Unknown and _needs_a_yes(term) for term, test in zip(written, tests, strict=True)):
            return not self._is_a_record(tool, data)
        if not any(type(test) is Unknown and test.cause is not Cause.LEFT_OUT for test in tests):
            return False
        return not ((isinstance(data, dict) and success_flag(data)) or self._is_a_record(tool, data))

    def _is_a_record(self, tool: str, data: Any) -> bool:
        items = data if isinstance(data, list | tuple) else [data]
        return any(fits(item) for fits in self.record_tests.get(tool, ()) for item in items[:1])


def _needs_a_yes(test: Term) -> bool:
    """Whether a `failed_if` looks for a sign of success, as `not result.verified` does.

    A successful result may leave out a sign of failure, such as `error`. Without its sign of success it shows nothing.
    """
    parts = parts_of(test := resolved(test))
    constants = [part.value for part in map(resolved, parts) if isinstance(part, Constant)]
    match applied(test):
        case "not" | "not in":
            return True
        case "==":
            return any(value is False for value in constants)
        case "!=":
            return any(constants)
    return isinstance(test, Logic) and any(map(_needs_a_yes, parts))


def _reported_ending(result: ToolResult) -> Ending | None:
    """What the message format or the framework says, which outranks whatever the tool does."""
    if result.timed_out:
        return Ending.UNSURE
    if ending := framework_ending(result.value, is_flagged=result.flagged):
        return ending
    return failure_of(result.value) if result.flagged else None


def _no_result(call: ToolCall) -> Unknown:
    return Unknown(f"an earlier call of {call.name} has no result", cause=Cause.UNREADABLE)


def is_error(data: Any) -> bool:
    """A guess at whether a result is an error, for use without a policy."""
    return guess_ending(data, is_read=True) is not Ending.SUCCEEDED
