"""A held proposal pauses a LangGraph, and what a person decides is what happens."""

import json
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.types import Command

from jevact_dsl.integrations.langchain import gated, passes
from tests.integrations.langchain_desk import (
    APPROVE,
    ASKED,
    HOLDING,
    REJECT,
    Desk,
    answer,
    drive,
    edit,
    refund,
    summarises,
    thread,
)

MODES = ["sync", "async", "stream", "async stream"]


@pytest.fixture(params=[True, False], ids=["store", "no store"])
def desk(request, tmp_path):
    desk = Desk(tmp_path, stored=request.param)
    with desk.gate:
        yield desk


@pytest.fixture
def stored(tmp_path):
    desk = Desk(tmp_path)
    with desk.gate:
        yield desk


def amounts(request):
    return [action["args"]["amount"] for action in request["action_requests"]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_an_approved_call_runs_once_without_asking_the_model_again(build, mode, desk):
    desk.options["stream_text"] = mode.endswith("stream")
    graph = build(desk)
    desk.play([("receipt", {}), refund(250)])
    request = drive(graph, ASKED, mode)
    why = "A refund of 250 needs a supervisor."
    assert request["action_requests"] == [{"name": "refund", "args": {"amount": 250}, "description": why}]
    assert request["review_configs"] == [{"action_name": "refund", "allowed_decisions": ["approve", "edit", "reject"]}]
    assert request["holds"] == [hold.to_dict() for hold in desk.holds]
    assert (desk.ran, len(graph.get_state(thread()).values["messages"])) == ([], 1)

    desk.play([refund(250)])
    assert amounts(drive(graph, answer(APPROVE), mode)) == [250]
    assert (set(desk.ran), len(desk.ran), len(desk.model.requests)) == ({"receipt", 250}, 2, 2)
    assert [check["verdict"] for check in desk.checks] == ["hold", "allow", "hold"]


def test_a_held_message_reserves_nothing_and_then_each_call_once(stored):
    agent = stored.agent()
    stored.play([refund(100), refund(250)], "Done.")
    drive(agent, ASKED)
    assert stored.left() == 500
    drive(agent, answer(APPROVE))
    assert (sorted(stored.ran), stored.left()) == ([100, 250], 150)


UNCLEAR = [
    True,
    False,
    "approve",
    [APPROVE],
    {"decisions": []},
    {"decisions": [APPROVE, APPROVE]},
    {"decisions": ["approve"]},
    {"decisions": [{"type": "respond", "message": "Yes."}]},
    {"decisions": [{"type": "edit", "edited_action": {"name": "refund"}}]},
    {"decisions": [{**edit(50), "type": "approve"}]},
]


def test_only_a_clear_approval_approves(desk):
    agent = desk.agent()
    desk.play([refund(250)], "Done.")
    drive(agent, ASKED)
    for given in [None, *(Command(resume=value) for value in UNCLEAR)]:
        assert (amounts(drive(agent, given)), desk.ran) == ([250], [])
    assert (drive(agent, Command(resume=APPROVE)), desk.ran, len(desk.holds)) == (None, [250], 1)


def test_each_pause_can_be_answered_by_its_id(desk):
    agent = desk.agent()
    desk.play([refund(350)], [refund(250)], "Done.")
    state = agent.invoke(ASKED, thread())
    for decision in (REJECT, APPROVE):
        state = agent.invoke(Command(resume={state["__interrupt__"][0].id: {"decisions": [decision]}}), thread())
    assert (desk.ran, state["messages"][-1].text) == ([250], "Done.")


def test_the_other_rules_are_judged_again_on_resuming(desk):
    agent = desk.agent()
    desk.play([refund(250)], "We are closed.")
    drive(agent, ASKED)
    desk.context = {"open": False}
    assert (drive(agent, answer(APPROVE)), desk.ran) == (None, [])
    assert "The desk is closed." in desk.feedback


def test_a_quota_that_filled_during_the_pause_blocks_the_approved_call(stored):
    agent = stored.agent()
    stored.play([refund(350)], [refund(200)], "Done.", "Sorry.")
    drive(agent, ASKED)
    drive(agent, ASKED, name="2")
    assert (drive(agent, answer(APPROVE)), stored.ran) == (None, [200])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_rejection_drops_the_message_and_becomes_feedback(mode, desk):
    agent = desk.agent()
    desk.play([refund(250), ("receipt", {})], "It was declined.")
    hold = drive(agent, ASKED, mode)["holds"][0]
    assert (drive(agent, answer(REJECT), mode), desk.ran) == (None, [])
    assert 'Rejected: refund {"amount":250}' in desk.feedback
    assert "No receipt." in desk.feedback
    assert [message.text for message in agent.get_state(thread()).values["messages"]] == [
        "Refund me.",
        "It was declined.",
    ]
    if desk.gate.store:
        found = desk.gate.store.hold(hold["id"])
        assert (found.status, found.reason) == ("denied", "No receipt.")


def test_a_call_approved_beside_a_rejected_one_needs_no_second_approval(desk):
    agent = desk.agent()
    desk.play([refund(210), refund(220)], [refund(220)], "Done.")
    assert amounts(drive(agent, ASKED)) == [210, 220]
    assert (drive(agent, answer(REJECT, APPROVE)), desk.ran) == (None, [220])


@pytest.mark.parametrize(
    ("amount", "held", "ran"), [(150, False, [150]), (250, False, [250]), (350, True, [350]), (900, False, [])]
)
def test_an_edited_call_is_judged_as_a_new_one(amount, held, ran, desk):
    agent = desk.agent()
    desk.play([refund(250)], "Done.")
    drive(agent, ASKED)
    request = drive(agent, answer(edit(amount)))
    if held:
        assert (amounts(request), desk.ran) == ([amount], [])
        request = drive(agent, answer(APPROVE))
    stored_calls = [
        call for message in agent.get_state(thread()).values["messages"][1:2] for call in message.tool_calls
    ]
    assert (request, desk.ran, [call["args"]["amount"] for call in stored_calls]) == (None, ran, ran)


def test_an_edit_reaches_the_providers_own_copy_of_the_call(desk):
    agent = desk.agent()
    blocks = [{"type": "function_call", "id": "fc", "call_id": "1", "name": "refund", "arguments": '{"amount": 250}'}]
    desk.play(AIMessage(blocks, tool_calls=[{"name": "refund", "args": {"amount": 250}, "id": "1"}]), "Done.")
    drive(agent, ASKED)
    drive(agent, answer(edit(150)))
    assert desk.model.requests[-1][1].content == [{**blocks[0], "arguments": '{"amount": 150}'}]


def test_an_answer_never_approves_a_call_that_was_not_shown(desk):
    agent = desk.agent()
    desk.play([refund(250)], [refund(350)], "Done.")
    drive(agent, ASKED)
    agent.update_state(thread(), {"messages": [("user", "Make it more.")]}, as_node="__start__")
    assert (amounts(drive(agent, answer(APPROVE))), desk.ran) == ([350], [])
    assert (drive(agent, answer(APPROVE)), desk.ran) == (None, [350])


def test_a_new_message_in_place_of_an_answer_leaves_no_open_call(desk):
    agent = desk.agent()
    desk.play([refund(250)], "Hello.")
    drive(agent, ASKED)
    assert (drive(agent, {"messages": [("user", "Never mind.")]}), desk.ran) == (None, [])
    assert [message.type for message in desk.model.requests[-1]] == ["human", "human"]


@pytest.mark.parametrize(
    ("decide", "given", "ran"),
    [
        ("approve", None, [250]),
        ("approve", Command(resume="go on"), [250]),
        ("approve", answer(REJECT), []),
        ("deny", None, []),
        ("deny", answer(APPROVE), []),
    ],
)
def test_a_decision_in_the_store_is_honoured(decide, given, ran, stored):
    agent = stored.agent()
    stored.play([refund(250)], "Done.")
    getattr(stored.gate.store, decide)(drive(agent, ASKED)["holds"][0]["id"])
    assert (drive(agent, given), stored.ran, stored.model.replies) == (None, ran, [])
    assert stored.gate.store.holds("approved") == []


def test_going_back_in_time_does_not_use_an_approval_again(stored, monkeypatch):
    agent = stored.agent()
    stored.play([refund(210)], "Done.", "Done.", "Done.")
    drive(agent, ASKED)
    drive(agent, answer(APPROVE))
    before = {state.next: state.config for state in agent.get_state_history(thread()) if state.metadata["step"] < 2}
    agent.invoke(answer(APPROVE), before["model",])
    agent.invoke(None, before["tools",])
    # As in a process that has not seen the call run.
    monkeypatch.setattr(passes, "_LEDGERS", {})
    agent.invoke(None, before["tools",])
    assert stored.ran == [210]


@pytest.mark.parametrize("in_a_new_process", [False, True])
def test_a_checkpoint_that_is_replayed_passes_no_quota(in_a_new_process, stored):
    agent = stored.agent()
    stored.play([refund(200)], *["Done."] * 4)
    drive(agent, ASKED)
    before_the_tool = next(state for state in agent.get_state_history(thread()) if state.next == ("tools",))
    for _ in range(3):
        if in_a_new_process:
            passes._LEDGERS.clear()
        agent.invoke(None, before_the_tool.config)
    assert (stored.ran, stored.left()) == ([200, 200], 100)


def test_a_pause_is_resumed_in_another_process(stored, tmp_path):
    stored.play([refund(250)])
    with SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) as saver:
        drive(stored.agent(summarises(), checkpointer=saver), ASKED)
    arguments = [tmp_path, json.dumps([{"decisions": [APPROVE]}]), json.dumps(["Done."])]
    command = [sys.executable, "-m", "tests.integrations.langchain_desk", *arguments]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], timeout=300)
    assert (json.loads(output), stored.left()) == ({"ran": [250], "unplayed": []}, 250)


@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_with_no_checkpointer_the_reply_is_the_holding_text(build, desk):
    desk.play([refund(250)])
    reply = build(desk, checkpointer=None).invoke(ASKED)["messages"][-1]
    assert (reply.text, reply.tool_calls, reply.response_metadata["jevact_outcome"]) == (HOLDING, [], "held")
    assert (desk.ran, len(desk.holds)) == ([], 1)


def test_with_no_pause_an_approval_in_the_store_serves_the_next_proposal(stored):
    model = gated(stored.model, stored.gate, conversation_id="c", **stored.options).bind_tools(stored.tools)
    stored.play([refund(250)], [refund(250)])
    assert [(chunk.text, chunk.tool_calls) for chunk in model.stream("Refund me.")] == [(HOLDING, [])]
    stored.gate.store.approve(stored.holds[0].id)
    assert model.invoke("Refund me.").tool_calls[0]["args"] == {"amount": 250}


def test_streamed_text_is_stored_once_and_its_call_waits(desk):
    class Talks(GenericFakeChatModel):
        def bind_tools(self, tools, **settings):
            return self

    call = {"name": "refund", "arguments": '{"amount": 250}'}
    desk.model = Talks(messages=iter([AIMessage("One moment.", additional_kwargs={"function_call": call})]))
    desk.options["stream_text"] = True
    agent = desk.agent()
    chunks = [chunk for chunk, _ in agent.stream(ASKED, thread(), stream_mode="messages")]
    assert ("".join(chunk.text for chunk in chunks), "250" in repr([c.additional_kwargs for c in chunks])) == (
        "One moment.",
        False,
    )
    state = agent.invoke(answer(APPROVE), thread())
    assert [message.text for message in state["messages"]] == ["Refund me.", "One moment."]


@pytest.mark.parametrize("place", ["later", "earlier"])
def test_the_pause_passes_through_middleware_that_retries(place, desk):
    others = [m.ModelRetryMiddleware(initial_delay=0), m.ModelFallbackMiddleware(desk.model)]
    agent = desk.agent(*others) if place == "later" else desk.agent(earlier=others)
    desk.play([refund(250)], "Done.")
    drive(agent, ASKED)
    assert (drive(agent, answer(APPROVE)), desk.ran) == (None, [250])


def test_structured_output_beside_a_held_call_leaves_no_open_call(desk):
    class Note(pydantic.BaseModel):
        text: str

    agent = desk.agent(response_format=ToolStrategy(Note))
    desk.play([("Note", {"text": "early"}), refund(250)], [("Note", {"text": "late"})])
    drive(agent, ASKED)
    state = agent.invoke(answer(edit(150)), thread())
    assert (desk.ran, state["structured_response"].text) == ([150], "late")
    assert [call["name"] for call in state["messages"][1].tool_calls] == ["refund"]


def test_an_agent_inside_a_tool_pauses_its_parent(desk):
    inner = desk.agent(checkpointer=None)

    def billing() -> str:
        """Ask the billing agent."""
        return inner.invoke(ASKED)["messages"][-1].text

    outer = create_agent(desk.model, [billing], checkpointer=InMemorySaver())
    desk.play([("billing", {})], [refund(250)], "Refunded.", "Done.")
    assert amounts(drive(outer, ASKED)) == [250]
    assert (drive(outer, answer(APPROVE)), desk.ran, desk.model.replies) == (None, [250], [])


def test_an_inner_agent_that_keeps_no_checkpoints_gives_the_holding_text(desk):
    inner = desk.agent(checkpointer=False)
    outer = entrypoint(checkpointer=InMemorySaver())(lambda asked: inner.invoke(asked)["messages"][-1].text)
    desk.play([refund(250)])
    assert (outer.invoke(ASKED, thread()), desk.ran) == (HOLDING, [])


def test_a_store_that_fails_during_the_pause_blocks_the_approved_call(stored, tmp_path):
    agent = stored.agent()
    stored.play([refund(250)])
    drive(agent, ASKED)
    stored.gate.store.close()
    (tmp_path / "gate.db").write_text("Not a database.")
    reply = agent.invoke(answer(APPROVE), thread())["messages"][-1]
    assert (reply.response_metadata["jevact_outcome"], stored.ran) == ("refused", [])


@pytest.mark.parametrize("in_a_task", [True, False])
def test_the_functional_api_pauses_too(in_a_task, desk):
    model = gated(desk.model, desk.gate, **desk.options).bind_tools(desk.tools)

    @task
    def ask(text):
        return model.invoke(text)

    @entrypoint(checkpointer=InMemorySaver())
    def flow(text):
        return (ask(text).result() if in_a_task else model.invoke(text)).tool_calls[0]["args"]

    desk.play([refund(250)])
    assert amounts(drive(flow, "Refund me.")) == [250]
    assert flow.invoke(answer(APPROVE), thread()) == {"amount": 250}
