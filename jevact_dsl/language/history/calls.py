"""The functions over earlier calls, and over the other calls of the proposal."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.language.history.cuts import missing_history
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.outcomes import CallOutcomes, PastCall
from jevact_dsl.language.policy.toolbox import Toolbox
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.typecheck.checker import TypeChecker, is_mistaken, mistaken
from jevact_dsl.language.typecheck.terms import Constant, Evaluator, Input, Term
from jevact_dsl.language.typecheck.types import ANY, BOOL, NUMBER, Type, list_of, owned

Tools = frozenset[str]
Calls = tuple[Value, ...]

_PLACE = attrgetter("place")


@dataclass(frozen=True, slots=True)
class CallFunction:
    """A built-in function over the calls of some tools, such as `calls` or `pending`."""

    name: str
    summary: str
    build: Callable[[CallOutcomes, Tools], tuple[Type, Evaluator]]
    looks_back: bool = True
    """Whether it reads the history, and not only the proposal."""

    @property
    def usage(self) -> str:
        return f"{self.name}('tool')"

    def invoke(self, outcomes: CallOutcomes, checker: TypeChecker, node: Node) -> Term:
        tools = self._tools(outcomes, checker, node)
        if not tools:
            return mistaken(node.span)
        checker.session.used.update((self.name, tool) for tool in tools)
        if self.looks_back:
            outcomes.summaries[tools] = partial(_earlier_calls, outcomes, tools)
        type_, read = self.build(outcomes, tools)
        return Input(type_, node.span, read, history=(self.name, tools))

    def _tools(self, outcomes: CallOutcomes, checker: TypeChecker, node: Node) -> Tools:
        named = node.parts[0] if len(node.parts) == 1 else None
        if named and named.form == "name" and named.text in outcomes.toolbox.tools:
            raise Mistake(Code.UNKNOWN_NAME, "a tool's name is text", f"write '{named.text}' in quotes", named.span)
        term = named and checker.check(named)
        if term and is_mistaken(term):
            return frozenset()
        values = term.value if isinstance(term, Constant) else None
        patterns = values if isinstance(values, tuple) else (values,)
        if term is None or not patterns or not all(isinstance(pattern, str) for pattern in patterns):
            help = f"write {self.usage}, with a name, a glob or a list of them"
            raise Mistake(Code.TYPE_MISMATCH, f"`{self.name}` needs a tool that is written out", help)
        return frozenset(tool for pattern in patterns for tool in outcomes.toolbox.expand(pattern, term.span))


def _entry_type(toolbox: Toolbox, tools: Tools, *, own: bool, **further: Type) -> Type:
    arguments = toolbox.argument_type(sorted(tools))
    tool = Type("str", choices=tuple(sorted(tools)) if toolbox.complete else None)
    return Type("record", fields={"args": owned(arguments) if own else arguments, "tool": tool, **further})


@dataclass(slots=True)
class _Calls:
    """Earlier calls, in the order in which they were made."""

    outcomes: tuple[PastCall, ...] = ()
    converted: Calls = ()
    """The entries of the first so many. The rest are made when a rule needs them, since `called` never does."""

    def entries(self) -> Calls:
        converted = self.converted
        if len(converted) < len(self.outcomes):
            self.converted = converted = converted + tuple(map(PastCall.entry, self.outcomes[len(converted) :]))
        return converted

    def with_more(self, new: Sequence[PastCall]) -> "_Calls":
        """Results may be stored in the order in which they came back."""
        if not new:
            return self
        places = list(map(_PLACE, (*self.outcomes[-1:], *new)))
        outcomes = self.outcomes + tuple(new)
        if places == sorted(places):
            return _Calls(outcomes, self.converted)
        unmoved = bisect_left(self.outcomes, min(places), key=_PLACE)
        return _Calls(tuple(sorted(outcomes, key=_PLACE)), self.converted[:unmoved])


@dataclass(slots=True)
class _Earlier:
    """The earlier calls of some tools."""

    succeeded: _Calls
    failed: _Calls
    unsure: _Calls
    """Writes alone. A read that gave nothing usable has simply failed."""

    def with_more(self, new: Sequence[PastCall], reads: frozenset[str]) -> "_Earlier":
        if not new:
            return self
        succeeded, failed, unsure = [], [], []
        for outcome in new:
            if outcome.succeeded:
                succeeded.append(outcome)
            elif outcome.failed or outcome.call.name in reads:
                failed.append(outcome)
            else:
                unsure.append(outcome)
        return _Earlier(
            self.succeeded.with_more(succeeded), self.failed.with_more(failed), self.unsure.with_more(unsure)
        )


_NONE = _Earlier(_Calls(), _Calls(), _Calls())


def _earlier_calls(outcomes: CallOutcomes, tools: Tools, situation: Situation) -> _Earlier:
    def advance(found: _Earlier, turns: Sequence[Turn]) -> _Earlier:
        return found.with_more(outcomes.among(turns, tools, situation), outcomes.reads)

    key = _Earlier, outcomes, tools
    earlier: _Earlier | None = situation.cache.get(key)
    if earlier is None:
        answered = fold(situation, (outcomes, tools), _NONE, advance)
        earlier = situation.cache[key] = answered.with_more(outcomes.unanswered(tools, situation), outcomes.reads)
    return earlier


def _earlier(outcomes: CallOutcomes, tools: Tools, failed: bool) -> tuple[Type, Evaluator]:
    def read(frame: Frame) -> Value:
        earlier = _earlier_calls(outcomes, tools, frame.situation)
        found = earlier.failed if failed else earlier.succeeded
        entries = found.entries()
        if unsure := earlier.unsure.outcomes:
            frame.unsure_writes = tuple(outcome.call for outcome in unsure)
            if frame.unsure_writes_ran != failed:
                entries = found.with_more(unsure).entries()
        frame.spend(len(entries) >> 4)
        cut = missing_history(frame.situation)
        return cut.with_seen(entries, ends_rightly=True) if cut else entries

    type_ = list_of(_entry_type(outcomes.toolbox, tools, own=False, result=ANY, message=NUMBER))
    return replace(type_, truthy=failed), read


def _called(outcomes: CallOutcomes, tools: Tools) -> tuple[Type, Evaluator]:
    def read(frame: Frame) -> Value:
        earlier = _earlier_calls(outcomes, tools, frame.situation)
        for outcome in reversed(earlier.succeeded.outcomes):
            if not outcomes.answered_no(outcome):
                return True
            frame.spend(1)
        if refusals := earlier.succeeded.outcomes:
            return Unknown(f"the call of {refusals[-1].call.name} answered no", cause=Cause.UNREADABLE)
        if unsure := earlier.unsure.outcomes:
            return unsure_about(unsure[-1].call)
        if cut := missing_history(frame.situation):
            return Unknown(
                f"{cut.why}, and the rest shows no call of {' or '.join(sorted(tools)[:3])}", cause=cut.cause
            )
        return False

    return BOOL, read


def unsure_about(call: ToolCall) -> Unknown:
    return Unknown(f"nothing shows whether an earlier call of {call.name} took effect", cause=Cause.UNREADABLE)


def _proposed(outcomes: CallOutcomes, tools: Tools, later_too: bool) -> tuple[Type, Evaluator]:
    toolbox = outcomes.toolbox

    def counts(other: ToolCall, call: ToolCall | None) -> bool:
        return other.name in tools and other is not call and (later_too or call is None or other.index < call.index)

    def entry(call: ToolCall, frame: Frame) -> Value:
        # Added to `calls`, these can be asked for a result. Sending calls together must not switch such a rule off.
        result = Unknown(f"another call of {call.name} in this message has not run; send them one at a time")
        arguments = toolbox.proposed_arguments(call, frame.situation)
        return {"args": arguments, "tool": call.name, "result": result, "message": call.message}

    def read(frame: Frame) -> Calls:
        calls = frame.situation.conversation.turns[-1].calls
        frame.spend(len(calls))
        return tuple([entry(other, frame) for other in calls if counts(other, frame.call)])

    return list_of(_entry_type(toolbox, tools, own=True)), read


CALL_FUNCTIONS = [
    CallFunction("called", "whether an earlier call of the tool succeeded", _called),
    CallFunction(
        "calls",
        "the earlier calls that succeeded, each with `.args`, `.result`, `.tool` and `.message` (its index)",
        lambda outcomes, tools: _earlier(outcomes, tools, failed=False),
    ),
    CallFunction(
        "failed",
        "the same for those that failed; as a condition, whether there are any",
        lambda outcomes, tools: _earlier(outcomes, tools, failed=True),
    ),
    CallFunction(
        "pending",
        "the calls before this one in the proposed message, each with `.args` and `.tool`",
        lambda outcomes, tools: _proposed(outcomes, tools, later_too=False),
        looks_back=False,
    ),
    CallFunction(
        "siblings",
        "all the other calls in the proposed message",
        lambda outcomes, tools: _proposed(outcomes, tools, later_too=True),
        looks_back=False,
    ),
]
