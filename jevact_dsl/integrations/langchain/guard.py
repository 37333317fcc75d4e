"""Makes sure, at the last place before a tool runs, that its call is one that the gate has passed."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, assert_never

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode

from jevact_dsl import Decision, Gate
from jevact_dsl.conversation.formats.base import CALL_COUNT_KEY
from jevact_dsl.errors import InputError, StoreError
from jevact_dsl.gate import Hold
from jevact_dsl.gate.gate import Given
from jevact_dsl.integrations.binding import Binding
from jevact_dsl.integrations.evidence import RAN_BEFORE, RUNS_KEY, CallOutcome, note_of
from jevact_dsl.integrations.guard import inside_a_tool
from jevact_dsl.integrations.langchain.history import RAN_KEY, for_the_gate, in_own_conversation, thread_id
from jevact_dsl.integrations.langchain.passes import (
    Ledger,
    Mark,
    Pass,
    Run,
    digest,
    has_run,
    ledger_for,
    mark_of,
    note_run,
)
from jevact_dsl.integrations.langchain.pausing import Pause
from jevact_dsl.integrations.langchain.private_api import around_every_tool, messages_key, without_injected
from jevact_dsl.integrations.langchain.tools import marked, watched_tool
from jevact_dsl.language import shorten

_GUARDS: dict[int, "Guard"] = {}
"""By the identity of a call's config, which middleware cannot replace and an agent inside the tool does not share."""


@dataclass(frozen=True, slots=True)
class _Reply:
    """The agent's last message in a state, with what came before it."""

    history: list[BaseMessage]
    message: AIMessage
    mark: Mark | None
    earlier_calls: int

    @classmethod
    def last_in(cls, state: Any, key: str) -> "_Reply":
        if isinstance(state, list):
            state = {key: state}
        values = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
        messages = [message for message in values.get(key) or () if isinstance(message, BaseMessage)]
        position = next((n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage)), None)
        if position is None:
            return cls(messages, AIMessage(""), None, values.get(CALL_COUNT_KEY, 0))
        history, message = messages[:position], messages[position]
        assert isinstance(message, AIMessage)
        if mark := mark_of(message, history, values):
            return cls(history, message, mark, mark["earlier_calls"])
        count = max(values.get(CALL_COUNT_KEY, 0), message.response_metadata.get(CALL_COUNT_KEY, 0))
        return cls(history, message, None, count - len(message.tool_calls))

    def has(self, call: ToolCall) -> bool:
        """Whether the reply had this call when the gate passed it, or has it now if the gate never saw it."""
        if self.mark:
            return any(fields[:2] == [call["id"], digest(call)] for fields in self.mark["passes"])
        return any((other["id"], digest(other)) == (call["id"], digest(call)) for other in self.message.tool_calls)


class Guard:
    """Follows one tool call through the later middleware, which may change it, repeat it or answer it."""

    def __init__(self, binding: Binding, request: ToolCallRequest) -> None:
        self._binding, self._request = binding, request
        self._id = request.tool_call["id"]
        self._messages_key = "messages"
        self._pause = Pause(binding.gate, f"tool/{self._id}")
        self._proposed = digest(request.tool_call)
        self._runs: list[Run] = []

    @cached_property
    def _reply(self) -> _Reply:
        return _Reply.last_in(self._request.state, self._messages_key)

    @cached_property
    def _in_conversation(self) -> Binding:
        history = [*self._reply.history, self._reply.message]
        return in_own_conversation(self._binding, self._request.runtime.context, history)

    @cached_property
    def _ledger(self) -> Ledger:
        mark, message = self._reply.mark, self._reply.message
        return ledger_for(mark["id"] if mark else f"{thread_id()}/{message.id or id(message)}", mark)

    @contextmanager
    def watching(self) -> Iterator[None]:
        key = id(self._request.runtime.config)
        _GUARDS[key] = self
        try:
            with watched_tool(self._id, self._run_by_middleware):
                yield
        except GraphBubbleUp:
            # The state may be updated before the graph resumes, and that makes it another step.
            for run in self._runs:
                if run.passed and not run.may_have_had_effect:
                    self._ledger.put_back(replace(run.passed, answers=self._pause.answers))
                    run.passed = None
            raise
        except Exception:
            self._give_back(self._passes_of_failed_runs())
            raise
        finally:
            del _GUARDS[key]

    def settle(self, result: Any) -> None:
        """Once the call is answered: gives back what it reserved if middleware denied it, or notes that it has run."""
        unused = [*self._passes_of_removed_calls(), *self._passes_of_failed_runs()]
        is_error = isinstance(result, ToolMessage) and result.status == "error"
        if is_error and not self._runs:
            unused.append(self._ledger.take(self._id))
        store = self._binding.gate.store
        for run in self._runs:
            if is_error and run.outcome is None:
                unused.append(run.passed)
                run.passed = None
            elif store and run.passed and run.passed.run_id and run.may_have_had_effect:
                with suppress(StoreError):
                    note_run(store, run.passed.run_id)
        self._give_back(unused)

    async def asettle(self, result: Any) -> None:
        await self._off_the_loop(self.settle, result)

    async def _off_the_loop(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.to_thread(work, *arguments) if self._binding.gate.store else work(*arguments)

    def _passes_of_removed_calls(self) -> list[Pass | None]:
        return [*self._ledger.take_all_but([call["id"] for call in self._reply.message.tool_calls])]

    def _passes_of_failed_runs(self) -> list[Pass | None]:
        """In a named conversation the next check gives their amounts back, and until then a retry can use them."""
        passes: list[Pass | None] = []
        for run in self._runs:
            is_reserved = run.passed and run.passed.reservation
            if is_reserved and run.outcome is CallOutcome.FAILED and self._in_conversation.conversation_id is None:
                passes.append(run.passed)
                run.passed = None
        return passes

    def _give_back(self, passes: list[Pass | None]) -> None:
        if store := self._binding.gate.store:
            # An amount that cannot be given back stays counted.
            with suppress(StoreError):
                for unused in passes:
                    if unused and unused.reservation:
                        store.give_back(unused.reservation)

    def marked(self, result: Any) -> Any:
        """The result to store, with what the history would not tell of the call's runs."""
        if not self._runs:
            return marked(result, self._id, None, {})
        last, notes = self._runs[-1], dict[str, Any]()
        first, *repeats = runs = self._ledger.runs_of(self._id, last.position)
        stored = self._reply.message.tool_calls[last.position : last.position + 1]
        if first.passed and digest(first.call) not in map(digest, stored):
            notes[RAN_KEY] = {"name": first.name, "args": first.arguments}
        if repeats:
            notes[RUNS_KEY] = note_of(runs, last)
        return marked(result, self._id, last.outcome, notes)

    def execute(self, node: ToolNode, request: ToolCallRequest, run_tool: Callable[[], Any]) -> Any:
        with self._running(node, request) as run:
            if not self._has_passed(run, request.tool_call):
                approved = self._before_check(run)
                if isinstance(approved, ToolMessage):
                    return approved
                gate, messages, position = self._to_check(node, request, run)
                decision = gate.check_call(messages, position, **self._given(approved))
                if refusal := self._after_check(run, decision, approved):
                    return refusal
            with inside_a_tool(self._in_conversation):
                return run_tool()

    async def aexecute(self, node: ToolNode, request: ToolCallRequest, run_tool: Callable[[], Awaitable[Any]]) -> Any:
        with self._running(node, request) as run:
            if not await self._off_the_loop(self._has_passed, run, request.tool_call):
                approved = await self._off_the_loop(self._before_check, run)
                if isinstance(approved, ToolMessage):
                    return approved
                gate, messages, position = self._to_check(node, request, run)
                decision = await gate.acheck_call(messages, position, **self._given(approved))
                if refusal := self._after_check(run, decision, approved):
                    return refusal
            with inside_a_tool(self._in_conversation):
                return await run_tool()

    @contextmanager
    def _running(self, node: ToolNode, request: ToolCallRequest) -> Iterator[Run]:
        self._messages_key = messages_key(node)
        run = self._begin({**_what_runs(request), "id": self._id})
        try:
            with watched_tool(request.tool_call["id"], lambda name, arguments: run):
                yield run
        finally:
            run.is_open = False

    def _run_by_middleware(self, name: str, arguments: Any) -> Run:
        """Middleware that runs the tool itself leaves no place at which to answer for it, or to wait."""
        run = self._begin({"name": name, "args": arguments, "id": self._id})
        run.is_open = False
        if not (self._has_passed(run, run.call) or self._binding.gate.shadow):
            raise InputError(
                f"middleware ran {name} itself, with a call that the gate has not passed: "
                "give the call to `handler`, and the gate will check it"
            )
        return run

    def _begin(self, call: ToolCall) -> Run:
        """At the call's place in the reply, or the next free one. Some providers give several calls one id."""
        calls = self._reply.message.tool_calls
        own = [position for position, other in enumerate(calls) if other["id"] == self._id]
        same = [position for position in own if digest(calls[position]) == self._proposed]
        run = self._ledger.begin(call, [run.position for run in self._runs] or same or own or [len(calls)])
        self._runs = [*(other for other in self._runs if other is not run), run]
        return run

    def _has_passed(self, run: Run, given: ToolCall) -> bool:
        digests = [digest(run.call), digest({**run.call, "args": given["args"]})]
        if run.passed:
            return run.passed.digest in digests
        if run.is_repeat:
            return False
        found = self._ledger.take(self._id, digests[0]) or self._ledger.take(self._id, digests[1])
        if found is None or self._may_have_run(found):
            return False
        run.passed = found
        self._pause.skip(found.answers)
        return True

    def _may_have_run(self, found: Pass) -> bool:
        """If the store cannot tell, the call is checked again, and that check blocks it."""
        store = self._binding.gate.store
        with suppress(StoreError):
            return bool(store and found.run_id and has_run(store, found.run_id))
        return True

    def _before_check(self, run: Run) -> list[Hold] | ToolMessage:
        """Gives back what the earlier form of the call had reserved. Returns a person's approvals, or the rejection."""
        earlier, run.passed = run.passed or (None if run.is_repeat else self._ledger.take(self._id)), None
        self._give_back([*self._passes_of_removed_calls(), earlier])
        if run.is_repeat or not self._pause.awaits_review:
            return []
        review = self._pause.review()
        return self._not_run(run, [v.message for v in review.rejections]) if review.rejections else review.approved

    def _to_check(self, node: ToolNode, request: ToolCallRequest, run: Run) -> tuple[Gate, list[Any], int]:
        reply = self._reply
        calls: dict[int | Run, ToolCall] = dict(enumerate(reply.message.tool_calls))
        # Calls that are changed at the same time each find the other here, or at least the later one does.
        for other in list(self._ledger.runs):
            if other.counts or other.passed:
                calls[other if other.is_repeat else other.position] = other.call
        place = run if run.is_repeat else run.position
        if not reply.has(run.call):
            # A rule sees only the calls before its own, and the others were judged without this one.
            calls[place] = calls.pop(place)
        prompt = [self._ledger.system_message] if self._ledger.system_message else []
        history, _ = for_the_gate([*prompt, *reply.history], reply.earlier_calls)
        proposal = AIMessage(reply.message.text, tool_calls=list(calls.values()))
        tools = {**node.tools_by_name, **({request.tool.name: request.tool} if request.tool else {})}
        gate = self._binding.gate_for(lambda: [convert_to_openai_tool(tool) for tool in tools.values()])
        return gate, [*history, proposal], list(calls).index(place)

    def _given(self, approved: list[Hold]) -> Given:
        return self._in_conversation.given(self._request.runtime.context, approved=approved)

    def _after_check(self, run: Run, decision: Decision, approved: list[Hold]) -> ToolMessage | None:
        match decision.verdict:
            case "allow":
                run.passed = Pass(self._id, digest(run.call), next(iter(decision.reservations.values()), None))
                return None
            case "hold":
                # A resumed node begins again, so a pause would repeat the earlier runs.
                if self._pause.is_possible and not run.is_repeat:
                    self._pause.wait(decision.holds, approved, editable=0, kept={})
                return self._not_run(run, [hold.message for hold in decision.holds])
            case "block":
                return self._not_run(run, [violation.message for violation in decision.violations])
            case _:
                assert_never(decision.verdict)

    def _not_run(self, run: Run, reasons: list[str]) -> ToolMessage:
        run.failed()
        shown = shorten(f"{run.name} {json.dumps(run.arguments, ensure_ascii=False, default=str)}", 1_500)
        if run.is_repeat:
            lines = [RAN_BEFORE, f"Error: the policy gate did not let it run: {shown}"]
        else:
            lines = [f"Error: the call was changed after you sent it, and the policy gate did not let it run: {shown}"]
        lines += [f"- {' '.join(reason.split())}" for reason in dict.fromkeys(reasons)]
        return ToolMessage("\n".join(lines), name=run.name, tool_call_id=self._id, status="error")


def _what_runs(request: ToolCallRequest) -> ToolCall:
    """Middleware can swap the tool as well as the call. Arguments that are hidden from the model are not judged."""
    call, tool = request.tool_call, request.tool
    return call if tool is None else {**call, "name": tool.name, "args": without_injected(tool, call["args"])}


def _refuse_if_changed(node: ToolNode, request: ToolCallRequest) -> None:
    """For a tool node with no gate, which has no way to check a gated model's call again."""
    reply = _Reply.last_in(request.state, messages_key(node))
    if reply.mark is None or reply.mark["shadow"]:
        return
    call = _what_runs(request)
    passed = {Pass(*fields).digest for fields in reply.mark["passes"]}
    if passed.isdisjoint([digest(call), digest({**call, "args": request.tool_call["args"]})]):
        raise InputError(
            f"the call of {call['name']} was changed after the gate had passed it, and this tool node cannot check it: "
            "give it the `wrap_tool_call` and `awrap_tool_call` of a GateMiddleware"
        )


def _execute(node: ToolNode, request: ToolCallRequest, config: Any, run: Callable[[], Any]) -> Any:
    if guard := _GUARDS.get(id(config)):
        return guard.execute(node, request, run)
    _refuse_if_changed(node, request)
    return run()


async def _aexecute(node: ToolNode, request: ToolCallRequest, config: Any, run: Callable[[], Awaitable[Any]]) -> Any:
    if guard := _GUARDS.get(id(config)):
        return await guard.aexecute(node, request, run)
    _refuse_if_changed(node, request)
    return await run()


around_every_tool(_execute, _aexecute)
