"""In LangChain, the call that runs is one that the gate has passed, whoever changes it on the way."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from typing import Annotated
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import middleware as m
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolArg, ToolException, tool
from langgraph.types import Command, interrupt

from jevact_dsl.errors import InputError
from tests.integrations.langchain_desk import APPROVE, ASKED, POLICY, REJECT, Desk, answer, drive, edit, refund, thread


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    with desk.gate:
        yield desk


def changed(message, amount):
    calls = [{**call, "args": {"amount": amount}} for call in message.tool_calls]
    return message.model_copy(update={"tool_calls": calls})


class AfterModel(m.AgentMiddleware):
    def __init__(self, amount):
        self.amount = amount

    def after_model(self, state, runtime):
        return {"messages": [changed(state["messages"][-1], self.amount)]}


class ByCommand(AfterModel):
    after_model = m.AgentMiddleware.after_model

    def wrap_model_call(self, request, handler):
        return self.changed(handler(request))

    async def awrap_model_call(self, request, handler):
        return self.changed(await handler(request))

    def changed(self, response):
        reply = response.result[-1]
        return m.ExtendedModelResponse(response, Command(update={"messages": [changed(reply, self.amount)]}))


class AtTheTool(m.AgentMiddleware):
    def __init__(self, amount):
        self.amount = amount

    def changed(self, request):
        return request.override(tool_call={**request.tool_call, "args": {"amount": self.amount}})

    def wrap_tool_call(self, request, handler):
        return handler(self.changed(request))

    async def awrap_tool_call(self, request, handler):
        return await handler(self.changed(request))


class InPlace(AtTheTool):
    def changed(self, request):
        request.tool_call["args"]["amount"] = self.amount
        return request


def results(graph):
    return [message for message in graph.get_state(thread()).values["messages"] if message.type == "tool"]


@pytest.mark.parametrize(
    ("amount", "ran", "left", "checks"), [(100, [100], 400, 2), (150, [150], 350, 3), (900, [], 500, 3)]
)
@pytest.mark.parametrize(("place", "mode"), [("earlier", "sync"), ("later", "sync"), ("later", "async")])
@pytest.mark.parametrize("changer", [AfterModel, AtTheTool, InPlace])
def test_a_call_is_checked_again_only_if_middleware_changed_it(changer, place, mode, amount, ran, left, checks, desk):
    agent = desk.agent(changer(amount)) if place == "later" else desk.agent(earlier=[changer(amount)])
    desk.play([refund(100)], "Done.")
    drive(agent, ASKED, mode)
    assert (desk.ran, len(desk.checks), desk.left()) == (ran, checks, left)
    assert ran or (results(agent)[0].status, "Never above 400." in desk.feedback) == ("error", True)


@pytest.mark.parametrize(("amount", "ran"), [(60, [60]), (70, [])])
def test_a_changed_call_is_checked_under_the_system_prompt(amount, ran, tmp_path):
    desk = Desk(tmp_path, stored=False, policy="version: 1\nwrites: {refund: {rules: {set: system_said(args.amount)}}}")
    desk.play([refund(50)], "Done.")
    drive(desk.agent(AtTheTool(amount), system_prompt="Refund 50 or 60."), ASKED)
    assert desk.ran == ran


def test_a_call_that_earlier_middleware_writes_over_the_reply_is_checked(desk):
    agent = desk.agent(earlier=[ByCommand(900)])
    desk.play([refund(100)], "Done.")
    drive(agent, ASKED)
    assert (desk.ran, desk.left()) == ([], 500)


@pytest.mark.parametrize(("decision", "ran", "left"), [(APPROVE, [350], 150), (REJECT, [], 500)])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_call_changed_after_its_approval_is_shown_again(mode, decision, ran, left, desk):
    agent = desk.agent(AtTheTool(350))
    desk.play([refund(250)], "Done.")
    drive(agent, ASKED, mode)
    request = drive(agent, answer(APPROVE), mode)
    assert (request["action_requests"][0]["args"], desk.ran) == ({"amount": 350}, [])
    assert (drive(agent, answer(decision), mode), desk.ran, desk.left()) == (None, ran, left)


def test_a_changed_call_that_is_held_does_not_run_where_there_is_no_pause(desk):
    desk.play([refund(100)], "Done.")
    desk.agent(AtTheTool(350), checkpointer=None).invoke(ASKED)
    assert (desk.ran, desk.left(), "needs a supervisor" in desk.feedback) == ([], 500, True)


@pytest.mark.parametrize(
    ("decision", "ran", "left"),
    [
        (APPROVE, [100], 400),
        (REJECT, [], 500),
        (edit(150), [150], 350),
        (edit(900), [], 500),
        (edit(500, "voucher"), [], 500),
    ],
)
@pytest.mark.parametrize("place", ["earlier", "later"])
def test_a_persons_edit_in_langchains_own_middleware_is_checked(place, decision, ran, left, desk):
    review = m.HumanInTheLoopMiddleware({"refund": True})
    agent = desk.agent(review) if place == "later" else desk.agent(earlier=[review])
    desk.play([refund(100)], "Done.")
    drive(agent, ASKED)
    assert (drive(agent, answer(decision)), desk.ran, desk.left()) == (None, ran, left)


def test_an_edit_for_each_call_that_is_then_held_needs_its_own_answer(desk):
    agent = desk.agent(m.HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call"))
    desk.play([refund(100)], "Done.")
    drive(agent, ASKED)
    assert (drive(agent, Command(resume=edit(350)))["action_requests"][0]["args"], desk.ran) == ({"amount": 350}, [])
    assert (drive(agent, answer(APPROVE)), desk.ran) == (None, [350])


@pytest.mark.parametrize(("amount", "ran", "left"), [(150, [150], 350), (900, [], 500)])
@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_an_update_of_the_state_is_checked(build, amount, ran, left, desk):
    graph = build(desk, interrupt_before=["tools"])
    desk.play([refund(100)], "Done.")
    reply = graph.invoke(ASKED, thread())["messages"][-1]
    graph.update_state(thread(), {"messages": [changed(reply, amount)]})
    drive(graph, None)
    assert (desk.ran, desk.left()) == (ran, left)


def test_a_call_that_is_removed_gives_its_amount_back(desk):
    agent = desk.agent(interrupt_before=["tools"])
    desk.play([refund(100), refund(150)], "Done.")
    reply = agent.invoke(ASKED, thread())["messages"][-1]
    agent.update_state(thread(), {"messages": [AIMessage("", id=reply.id, tool_calls=reply.tool_calls[1:])]})
    drive(agent, None)
    assert (desk.ran, len(desk.checks), desk.left()) == ([150], 2, 350)


def test_a_call_that_middleware_denies_gives_its_amount_back(desk):
    @m.wrap_tool_call
    def denies(request, handler):
        return ToolMessage("No.", tool_call_id=request.tool_call["id"], status="error")

    desk.play([refund(100)], "Done.")
    desk.agent(denies, checkpointer=None).invoke(ASKED)
    assert desk.left() == 500


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_tool_node_with_no_gate_refuses_a_changed_call(mode, desk):
    graph = desk.graph(guarded=False, interrupt_before=["tools"])
    desk.play([refund(100)])
    reply = graph.invoke(ASKED, thread())["messages"][-1]
    graph.update_state(thread(), {"messages": [changed(reply, 900)]})
    with pytest.raises(InputError, match="wrap_tool_call"):
        drive(graph, None, mode)
    assert desk.ran == []


@pytest.mark.parametrize(("amount", "ran"), [(100, [100]), (900, [])])
def test_middleware_that_runs_the_tool_itself_cannot_change_the_call(amount, ran, desk):
    @m.wrap_tool_call
    def runs_it(request, handler):
        try:
            return request.tool.invoke({**request.tool_call, "args": {"amount": amount}})
        except InputError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")

    desk.play([refund(100)], "Done.")
    drive(desk.agent(runs_it), ASKED)
    assert (desk.ran, "ran refund itself" in desk.feedback) == (ran, not ran)


def test_a_swapped_tool_is_checked(desk):
    @m.wrap_tool_call
    def swaps(request, handler):
        return handler(request.override(tool=tool(desk.tools[-2])))

    desk.play([refund(150)], "Done.")
    drive(desk.agent(swaps), ASKED)
    assert desk.ran == []


def test_an_argument_that_is_hidden_from_the_model_is_no_change(desk):
    def refund_for(amount: int, user: Annotated[str, InjectedToolArg] = "") -> str:
        """Refund the customer."""
        desk.ran.append(amount)
        return "Fine."

    @m.wrap_tool_call
    def adds_the_user(request, handler):
        call = request.tool_call
        return handler(request.override(tool_call={**call, "args": {**call["args"], "user": "u1"}}))

    desk.tools[-1] = tool("refund")(refund_for)
    desk.play([refund(100)], "Done.")
    drive(desk.agent(adds_the_user), ASKED)
    assert (desk.ran, len(desk.checks)) == ([100], 2)


@pytest.mark.parametrize("changer", [AfterModel, AtTheTool])
@pytest.mark.parametrize("place", ["earlier", "later"])
@pytest.mark.parametrize("stored", [True, False])
def test_later_rules_count_the_call_that_ran(stored, place, changer, tmp_path):
    desk, change = Desk(tmp_path, stored=stored), changer(60)
    agent = desk.agent(change) if place == "later" else desk.agent(earlier=[change])
    desk.play(
        [("voucher", {"amount": 10})], "Done.", [("voucher", {"amount": 50})], [("voucher", {"amount": 40})], "Done."
    )
    drive(agent, ASKED)
    change.amount = 40
    drive(agent, ASKED)
    assert (desk.ran, desk.model.replies) == (["voucher 60", "voucher 40"], [])


def test_a_call_that_was_changed_and_blocked_does_not_count_later(desk):
    change = AtTheTool(900)
    agent = desk.agent(change)
    desk.play([("voucher", {"amount": 100})], "Sorry.", [("voucher", {"amount": 100})], "Done.")
    drive(agent, ASKED)
    change.amount = 100
    drive(agent, ASKED)
    assert desk.ran == ["voucher 100"]


def test_calls_changed_side_by_side_are_judged_together(desk):
    desk.play([("voucher", {"amount": 10}), ("voucher", {"amount": 20})], "Done.")
    drive(desk.agent(AtTheTool(70)), ASKED)
    assert desk.ran in ([], ["voucher 70"])


@pytest.mark.parametrize("place", ["earlier", "later"])
def test_a_retry_after_a_failure_is_the_same_run(place, desk):
    tries = []

    def flaky(amount: int) -> str:
        """Refund the customer."""
        tries.append(amount)
        if len(tries) == 1:
            raise ValueError("busy")
        return "Fine."

    desk.tools[-1] = tool("refund")(flaky)
    retry = m.ToolRetryMiddleware(initial_delay=0)
    agent = desk.agent(retry) if place == "later" else desk.agent(earlier=[retry])
    desk.play([refund(250)], "Done.")
    drive(agent, ASKED)
    assert (drive(agent, answer(APPROVE)), tries, len(desk.checks), desk.left()) == (None, [250, 250], 3, 250)


class Twice(m.AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        handler(request)
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        await handler(request)
        return await handler(request)


class TwiceAtOnce(m.AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return (await asyncio.gather(handler(request), handler(request)))[1]


REPEATERS = [
    (Twice, "earlier", "sync"),
    (Twice, "later", "sync"),
    (Twice, "later", "async"),
    (TwiceAtOnce, "later", "async"),
]


@pytest.mark.parametrize(("repeater", "place", "mode"), REPEATERS)
def test_each_run_of_a_repeated_call_counts_towards_a_quota(repeater, place, mode, desk):
    agent = desk.agent(repeater()) if place == "later" else desk.agent(earlier=[repeater()])
    desk.play([refund(150)], [refund(150)], "Done.")
    drive(agent, ASKED, mode)
    assert (desk.ran, desk.left(), "has already been run" in desk.feedback) == ([150] * 3, 50, True)


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("repeater", "place", "mode"), REPEATERS)
def test_each_run_of_a_repeated_call_counts_towards_a_running_total(repeater, place, mode, stored, tmp_path):
    desk = Desk(tmp_path, stored=stored)
    agent = desk.agent(repeater()) if place == "later" else desk.agent(earlier=[repeater()])
    desk.play(*([("voucher", {"amount": amount})] for amount in (30, 41, 25, 16, 15)), "Done.")
    drive(agent, ASKED, mode)
    assert desk.ran == ["voucher 30", "voucher 30", "voucher 25", "voucher 15"]


def test_an_approval_serves_one_run_of_a_repeated_call(desk):
    agent = desk.agent(Twice())
    desk.play([refund(210)], "Done.")
    drive(agent, ASKED)
    assert (drive(agent, answer(APPROVE)), desk.ran, "needs a supervisor" in desk.feedback) == (None, [210], True)


def fails_once(desk, error):
    def flaky(amount: int) -> str:
        """Refund the customer."""
        desk.ran.append(amount)
        if len(desk.ran) == 1:
            raise error
        return "Fine."

    desk.tools[-1] = tool("refund")(flaky)


@pytest.mark.parametrize(("error", "left"), [(ValueError, 400), (TimeoutError, 300)])
@pytest.mark.parametrize("place", ["earlier", "later", "the graph"])
def test_a_retry_counts_again_only_if_the_first_run_may_have_had_its_effect(place, error, left, desk):
    fails_once(desk, error)
    retry = [m.ToolRetryMiddleware(initial_delay=0)]
    agent = desk.agent(*(retry if place == "later" else []), earlier=retry if place == "earlier" else [])
    desk.play([refund(100)], "Done.")
    try:
        drive(agent, ASKED)
    except error:
        drive(agent, None)
    assert (desk.ran, desk.left()) == ([100, 100], left)


def test_an_error_result_that_tells_of_a_time_out_stays_counted_without_a_thread(desk):
    fails_once(desk, ToolException("The bank timed out."))
    desk.tools[-1].handle_tool_error = True
    desk.play([refund(100)], "Sorry.")
    desk.agent(checkpointer=None).invoke(ASKED)
    assert (desk.ran, desk.left()) == ([100], 400)


@pytest.mark.parametrize(("error", "left"), [(ValueError, 500), (TimeoutError, 400)])
@pytest.mark.parametrize("is_caught", [True, False])
def test_a_call_that_failed_gives_its_amount_back_without_a_thread(is_caught, error, left, desk):
    fails_once(desk, error)
    desk.play([refund(100)], "Sorry.")
    catching = [m.ToolRetryMiddleware(max_retries=0)] if is_caught else []
    with nullcontext() if is_caught else pytest.raises(error):
        desk.agent(*catching, checkpointer=None).invoke(ASKED)
    assert (desk.ran, desk.left()) == ([100], left)


def test_a_call_counts_again_when_another_calls_pause_runs_their_node_again(desk):
    def asks() -> str:
        """Send a receipt."""
        return interrupt("Which address?")

    desk.tools[2] = tool("receipt")(asks)
    graph = desk.graph()
    desk.play([refund(100), ("receipt", {})], "Done.")
    drive(graph, ASKED)
    assert (drive(graph, Command(resume="Home")), desk.ran, desk.left()) == (None, [100, 100], 300)


def test_a_call_that_failed_counts_when_a_replay_runs_it(desk):
    fails_once(desk, ValueError)
    agent = desk.agent(m.ToolRetryMiddleware(max_retries=0))
    desk.play([refund(100)], "Sorry.", "Done.")
    drive(agent, ASKED)
    agent.invoke(None, next(state for state in agent.get_state_history(thread()) if "tools" in state.next).config)
    assert (desk.ran, desk.left()) == ([100, 100], 400)


def test_a_changed_call_is_judged_with_the_calls_after_it(tmp_path):
    @m.wrap_tool_call
    def raises_the_first(request, handler):
        return handler(AtTheTool(70).changed(request) if request.tool_call["args"]["amount"] == 10 else request)

    desk = Desk(tmp_path, policy=POLICY.replace("siblings(", "pending("))
    desk.play([("voucher", {"amount": 10}), ("voucher", {"amount": 60})], "Done.")
    drive(desk.agent(raises_the_first), ASKED)
    assert desk.ran == ["voucher 60"]


def test_a_tools_own_pause_gets_its_own_answer(desk):
    def asks(amount: int) -> str:
        """Refund the customer."""
        desk.ran.append((amount, interrupt("Which card?")))
        return "Fine."

    desk.tools[-1] = tool("refund")(asks)
    agent = desk.agent(AtTheTool(350))
    desk.play([refund(100)], "Done.")
    drive(agent, ASKED)
    assert drive(agent, answer(APPROVE)) == "Which card?"
    assert (drive(agent, Command(resume="Visa")), desk.ran) == (None, [(350, "Visa")])


@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_a_copy_of_a_passed_message_has_not_passed(build, desk):
    graph = build(desk, interrupt_before=["tools"])
    desk.play([("close", {})], "Done.", "Sorry.")
    reply = graph.invoke(ASKED, thread())["messages"][-1]
    drive(graph, None)
    graph.update_state(thread(), {"messages": [reply.model_copy(update={"id": "copy"})]}, as_node="model")
    drive(graph, None)
    assert (desk.ran, [result.status for result in results(graph)]) == (["close"], ["success", "error"])


def test_a_mark_that_comes_with_the_models_message_is_replaced(desk):
    graph = desk.graph(interrupt_before=["tools"])
    desk.play([refund(100)])
    passed = graph.invoke(ASKED, thread())["messages"][-1]
    desk.play(AIMessage("Done.", response_metadata=passed.response_metadata))
    assert "jevact_passed" not in graph.invoke(ASKED, thread("2"))["messages"][-1].response_metadata


def test_a_gate_in_shadow_lets_a_changed_call_run(tmp_path):
    desk = Desk(tmp_path, stored=False, shadow=True)
    desk.play([refund(250)], "Done.")
    assert (drive(desk.agent(AtTheTool(900)), ASKED), desk.ran) == (None, [900])


@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_the_mark_does_not_defeat_langchains_cache_of_model_calls(build, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.integrations.langchain_desk.uuid4", lambda: UUID(int=1))
    desk = Desk(tmp_path, stored=False)
    desk.model.cache = InMemoryCache()
    # LangChain changes a reply that it takes from the cache, so the second run's history is new too.
    desk.play([refund(100)], "Done.", "Done.")
    graph = build(desk)
    for name in "123":
        drive(graph, ASKED, name=name)
    assert (desk.ran, len(desk.model.requests)) == ([100] * 3, 3)


AMOUNTS = st.sampled_from([50, 150, 250, 350, 900])


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    proposed=st.lists(AMOUNTS, min_size=1, max_size=2),
    change=st.none() | AMOUNTS,
    decisions=st.lists(st.sampled_from([APPROVE, REJECT]) | AMOUNTS.map(edit), min_size=3, max_size=3),
)
def test_whatever_happens_on_the_way_only_what_was_approved_runs_and_counts(
    proposed, change, decisions, tmp_path_factory
):
    desk = Desk(tmp_path_factory.mktemp("desk"))
    desk.play([refund(amount) for amount in proposed], "Done.")
    agent = desk.agent(*([AtTheTool(change)] if change else []))
    approved = []
    with desk.gate:
        state = agent.invoke(ASKED, thread())
        while pauses := state.get("__interrupt__"):
            decision = decisions.pop() if decisions else REJECT
            shown = [action["args"]["amount"] for action in pauses[0].value["action_requests"]]
            approved += [amount for amount in shown if decision in (APPROVE, edit(amount))]
            state = agent.invoke(Command(resume={pauses[0].id: {"decisions": [decision] * len(shown)}}), thread())
        assert Counter(amount for amount in desk.ran if amount > 200) <= Counter(approved)
        assert max(desk.ran, default=0) <= 400
        assert desk.left() == 500 - sum(desk.ran)
