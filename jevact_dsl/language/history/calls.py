"""The functions over earlier calls, and over the other calls of the proposal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.language.checker import Checker, is_mistaken, mistaken
from jevact_dsl.language.diagnostics import Code, Mistake
from jevact_dsl.language.frame import Frame
from jevact_dsl.language.history.fold import fold
from jevact_dsl.language.history.outcomes import Outcome, Outcomes
from jevact_dsl.language.syntax import Node
from jevact_dsl.language.terms import Constant, Evaluator, Input, Term
from jevact_dsl.language.toolbox import Toolbox
from jevact_dsl.language.types import ANY, BOOL, NUMBER, Type, list_of, owned
from jevact_dsl.language.values import Unknown, Value

Tools = frozenset[str]
Calls = tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class CallFunction:
    name: str
    summary: str
    build: Callable[[Outcomes, Tools], tuple[Type, Evaluator]]

    @property
    def usage(self) -> str:
        return f"{self.name}('tool')"

    def invoke(self, outcomes: Outcomes, checker: Checker, node: Node) -> Term:
        tools = self._tools(outcomes, checker, node)
        if not tools:
            return mistaken(node.span)
        checker.session.used.update((self.name, tool) for tool in tools)
        type_, read = self.build(outcomes, tools)
        return Input(type_, node.span, read, history=(self.name, tools))

    def _tools(self, outcomes: Outcomes, checker: Checker, node: Node) -> Tools:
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


def _earlier(outcomes: Outcomes, tools: Tools, failed: bool) -> tuple[Type, Evaluator]:
    def entry(outcome: Outcome) -> Value:
        call = outcome.call
        return {"args": outcome.args, "tool": call.name, "result": outcome.result, "message": call.message}

    def read(frame: Frame) -> Calls:
        def advance(found: Calls, turns: Sequence[Turn]) -> Calls:
            new = outcomes.among(turns, tools, frame.situation)
            return found + tuple(entry(outcome) for outcome in new if outcome.failed is failed)

        return fold(frame.situation, key, (), advance)

    key = outcomes, tools, failed
    type_ = list_of(_entry_type(outcomes.toolbox, tools, own=False, result=ANY, message=NUMBER))
    return replace(type_, truthy=failed), read


def _called(outcomes: Outcomes, tools: Tools) -> tuple[Type, Evaluator]:
    def read(frame: Frame) -> bool:
        def advance(found: bool, turns: Sequence[Turn]) -> bool:
            return found or any(not outcome.failed for outcome in outcomes.among(turns, tools, frame.situation))

        return fold(frame.situation, key, False, advance)

    key = outcomes, tools
    return BOOL, read


def _proposed(outcomes: Outcomes, tools: Tools, later_too: bool) -> tuple[Type, Evaluator]:
    toolbox = outcomes.toolbox

    def counts(other: ToolCall, call: ToolCall | None) -> bool:
        return other.name in tools and other is not call and (later_too or call is None or other.index < call.index)

    def entry(call: ToolCall, frame: Frame) -> Value:
        # Added to `calls`, these can be asked for a result. Sending calls together must not switch such a rule off.
        result = Unknown(f"another call of {call.name} in this message has not run; send them one at a time", own=True)
        arguments = toolbox.proposed_arguments(call, frame.situation)
        return {"args": arguments, "tool": call.name, "result": result, "message": call.message}

    def read(frame: Frame) -> Calls:
        calls = frame.situation.conversation.turns[-1].calls
        frame.spend(len(calls))
        return tuple(entry(other, frame) for other in calls if counts(other, frame.call))

    return list_of(_entry_type(toolbox, tools, own=True), own=True), read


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
    ),
    CallFunction(
        "siblings",
        "all the other calls in the proposed message",
        lambda outcomes, tools: _proposed(outcomes, tools, later_too=True),
    ),
]
