"""With a store, LangChain's thread is a conversation that the gate remembers."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.langchain import GateMiddleware
from tests.integrations.langchain_desk import ASKED, POLICY, Desk, drive, refund, summarises, thread

VERIFY, BALANCE, CLOSE, RECEIPT = ([(name, {})] for name in ("verify", "balance", "close", "receipt"))


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    with desk.gate:
        yield desk


def voucher(amount):
    return [("voucher", {"amount": amount})]


@m.before_agent
def trims(state, runtime):
    return {"messages": [RemoveMessage(id=message.id) for message in state["messages"][:-1]]}


CUTS = {
    "summary": summarises(),
    "trim": trims,
    "context editing": m.ContextEditingMiddleware(
        edits=[m.ClearToolUsesEdit(trigger=0, keep=0, clear_tool_inputs=True)]
    ),
}


@pytest.mark.parametrize(("cut", "gate_first"), list(itertools.product(CUTS, [True, False])))
def test_a_cut_and_a_restart_change_no_verdict(cut, gate_first, tmp_path):
    ran = []
    for script in (
        [VERIFY, voucher(60), "Done."],
        ["Hello."],
        [BALANCE, voucher(50), voucher(40), CLOSE, CLOSE, "Done."],
    ):
        desk = Desk(tmp_path)
        desk.play(*script)
        with desk.gate, SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) as saver:
            placed = {"earlier": [] if gate_first else [CUTS[cut]], "checkpointer": saver}
            drive(desk.agent(*([CUTS[cut]] if gate_first else []), **placed), ASKED)
        ran += desk.ran
    assert (ran, desk.model.replies) == (["verify", "voucher 60", "balance", "voucher 40", "close"], [])
    assert "verify" not in repr(desk.model.requests[-1]) or cut == "context editing"


def test_another_process_remembers_what_was_summarised(desk, tmp_path):
    desk.play(VERIFY, CLOSE, "Done.", "Hello.")
    with SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) as saver:
        agent = desk.agent(summarises(), checkpointer=saver)
        drive(agent, ASKED)
        drive(agent, ASKED)
        assert "verify" not in repr(agent.get_state(thread()).values["messages"])
    arguments = [tmp_path, json.dumps(["And now?"]), json.dumps([CLOSE, BALANCE, "Done."])]
    command = [sys.executable, "-m", "tests.integrations.langchain_desk", *arguments]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], timeout=300)
    assert json.loads(output) == {"ran": ["balance"], "unplayed": []}


@pytest.mark.parametrize(("option", "ran"), [(None, ["verify"]), ("ticket-7", ["verify", "balance"])])
def test_the_conversation_is_the_thread_unless_the_option_names_it(option, ran, desk):
    desk.options["conversation_id"] = option
    agent = desk.agent()
    desk.play(VERIFY, "Done.", BALANCE, "Done.")
    drive(agent, ASKED, name=1)
    drive(agent, {"messages": [("user", "My balance?")]}, name=2)
    assert (desk.ran, desk.gate.store.forget(option or "1")) == (ran, True)


@pytest.mark.parametrize(("option", "config"), [(None, None), ("ticket-7", None), (None, thread())])
def test_each_run_of_an_agent_inside_a_tool_is_a_conversation_of_its_own(option, config, desk):
    desk.options["conversation_id"] = option
    inner = desk.agent(checkpointer=None)

    def helper() -> str:
        """Ask the helper."""
        return inner.invoke({"messages": [("user", "Do it.")]}, config)["messages"][-1].text

    middleware = [GateMiddleware(desk.gate, **desk.options)]
    outer = create_agent(desk.model, [*desk.tools, helper], middleware=middleware, checkpointer=InMemorySaver())
    ask = [("helper", {})]
    desk.play(ask, VERIFY, BALANCE, "Verified.", ask, BALANCE, "Refused.", BALANCE, "Done.")
    drive(outer, ASKED)
    assert (desk.ran, desk.model.replies) == (["verify", "balance"], [])


def test_an_agent_that_is_a_node_keeps_its_conversation_between_turns(desk):
    graph = (
        StateGraph(MessagesState).add_node("desk", desk.agent(summarises(), checkpointer=None)).add_edge(START, "desk")
    )
    graph.add_node("trim", lambda state: {"messages": [RemoveMessage(id=x.id) for x in state["messages"][:-1]]})
    parent = graph.add_edge("desk", "trim").compile(checkpointer=InMemorySaver())
    desk.play(VERIFY, "Done.", BALANCE, "Done.")
    drive(parent, ASKED)
    drive(parent, ASKED)
    assert desk.ran == ["verify", "balance"]


@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_a_quota_counts_across_threads(build, desk):
    graph = build(desk)
    for name in "abc":
        desk.play([refund(190)], "Done.")
        drive(graph, ASKED, name=name)
    assert (desk.ran, "380 is used" in desk.feedback) == ([190, 190], True)


REPLIES = """
replies:
  rules:
    honest: called('refund') or not search(reply, '(?i)refunded')
    receipt: not called('refund') or called('receipt') or len(pending('*')) > 0
"""


@pytest.mark.parametrize("mode", ["sync", "async stream"])
@pytest.mark.parametrize("build", [Desk.agent, Desk.graph])
def test_rules_on_replies_keep_text_from_the_user(build, mode, tmp_path):
    desk = Desk(tmp_path, stored=False, policy=POLICY + REPLIES)
    graph = build(desk)
    desk.play("Refunded, I promise.", [refund(50)], "Refunded, with no receipt.", RECEIPT, "Refunded.")
    drive(graph, ASKED, mode)
    texts = [x.text for x in graph.get_state(thread()).values["messages"] if x.type == "ai" and x.text]
    assert (desk.ran, texts) == ([50, "receipt"], ["Refunded."])
    with pytest.raises(InputError, match="replies"):
        GateMiddleware(desk.gate, stream_text=True)
