"""A refund desk on LangChain, for the tests of holds, changed calls and memory.

`python -m tests.integrations.langchain_desk FOLDER TURNS SCRIPT` carries on from the files in a folder.
"""

import asyncio
import json
import sys
from pathlib import Path
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic import Field

from jevact_dsl import Gate
from jevact_dsl.integrations.langchain import GateMiddleware, gated

HOLDING = "A supervisor will look at this."
POLICY = f"""
version: 1
name: desk
holding: {HOLDING}
context: {{open: bool}}
reads:
  verify:
  helper:
  balance:
    rules: {{verified: "called('verify')"}}
writes:
  receipt:
  voucher:
    rules:
      total: sum(c.args.amount for c in calls('voucher') + siblings('voucher')) + args.amount <= 100
  close:
    rules: {{once: "len(calls('close') + pending('close')) == 0"}}
  refund:
    rules:
      open: {{require: context.open, message: The desk is closed.}}
      ceiling: {{require: args.amount <= 400, message: Never above 400.}}
      small: {{require: args.amount <= 200, on_fail: hold, message: 'A refund of {{amount}} needs a supervisor.'}}
"""
QUOTA = """\
    quotas:
      total: {amount: args.amount, max: 500}
"""

ASKED = {"messages": [("user", "Refund me.")]}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "No receipt."}


def edit(amount, name="refund"):
    return {"type": "edit", "edited_action": {"name": name, "args": {"amount": amount}}}


def answer(*decisions):
    return Command(resume={"decisions": list(decisions)})


def refund(amount):
    return "refund", {"amount": amount}


class Script(BaseChatModel):
    """Gives each reply once. A reply is a text, a message, or a list of calls."""

    replies: list = Field(default_factory=list)
    requests: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "script"

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        self.requests.append(messages)
        reply = self.replies.pop(0)
        if isinstance(reply, list):
            reply = AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid4().hex} for name, args in reply])
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])


class Desk:
    """A gate, a scripted model and tools that note what they ran."""

    def __init__(self, folder, *, stored=True, policy=None, **settings):
        (folder / "desk.yaml").write_text(policy or (POLICY + QUOTA if stored else POLICY))
        self.ran, self.checks, self.holds, self.context = [], [], [], {"open": True}
        store = folder / "gate.db" if stored else None
        self.gate = Gate(
            folder / "desk.yaml", "none", store=store, audit=self.checks.append, on_hold=self.holds.append, **settings
        )
        self.model = Script()
        self.options = {"context": lambda _: self.context}

        def verify() -> str:
            """Verify the customer."""
            return self._note("verify")

        def balance() -> str:
            """Read the balance."""
            return self._note("balance")

        def receipt() -> str:
            """Send a receipt."""
            return self._note("receipt")

        def close() -> str:
            """Close the account."""
            return self._note("close")

        def voucher(amount: int) -> str:
            """Give a voucher."""
            return self._note(f"voucher {amount}")

        def refund(amount: int) -> str:
            """Refund the customer."""
            return self._note(amount)

        self.tools = [verify, balance, receipt, close, voucher, refund]

    def _note(self, what):
        self.ran.append(what)
        return "Fine."

    def play(self, *replies):
        self.model.replies += replies

    @property
    def feedback(self):
        return self.model.requests[-1][-1].text

    def agent(self, *later, earlier=(), **settings):
        middleware = [*earlier, GateMiddleware(self.gate, **self.options), *later]
        return create_agent(
            self.model, self.tools, middleware=middleware, **{"checkpointer": InMemorySaver(), **settings}
        )

    def graph(self, *, guarded=True, **settings):
        model = gated(self.model, self.gate, **self.options).bind_tools(self.tools)
        middleware = GateMiddleware(self.gate, **self.options)
        wrappers = {"wrap_tool_call": middleware.wrap_tool_call, "awrap_tool_call": middleware.awrap_tool_call}
        graph = StateGraph(MessagesState)
        # A node may give the model a message that is new each time it runs.
        prompt = lambda state: [("system", f"Request {uuid4()}."), *state["messages"]]  # noqa: E731
        graph.add_node("model", prompt | model | (lambda reply: {"messages": [reply]}))
        graph.add_node("tools", ToolNode(self.tools, **(wrappers if guarded else {})))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile(**{"checkpointer": InMemorySaver(), **settings})

    def left(self):
        """What is left of the quota of 500, found by asking the gate and giving each amount back."""
        gate = self.gate.with_policy(self.gate.policy.with_tools([_REFUND], subset=True))
        probe = [AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": 50}, "id": "probe"}])]
        taken = []
        while decision := gate.check(probe, context={"open": True}):
            taken += decision.reservations.values()
        for reservation in taken:
            gate.store.give_back(reservation)
        return 50 * len(taken)


_REFUND = {"name": "refund", "input_schema": {"type": "object", "properties": {"amount": {"type": "integer"}}}}


def thread(name="1"):
    return {"configurable": {"thread_id": name}}


def drive(graph, given, mode="sync", name="1"):
    """Runs the graph until it ends or pauses. Returns the request of its pause, if there is one."""

    async def streamed():
        return [chunk async for chunk in graph.astream(given, thread(name), stream_mode="messages")]

    match mode:
        case "sync":
            graph.invoke(given, thread(name))
        case "async":
            asyncio.run(graph.ainvoke(given, thread(name)))
        case "stream":
            list(graph.stream(given, thread(name), stream_mode="messages"))
        case "async stream":
            asyncio.run(streamed())
    return next((found.value for found in graph.get_state(thread(name)).interrupts), None)


def summarises():
    return SummarizationMiddleware(
        FakeListChatModel(responses=["Some talk."]), trigger=("messages", 4), keep=("messages", 1)
    )


def _main(folder, given, script):
    desk = Desk(Path(folder))
    desk.play(*json.loads(script))
    given = json.loads(given)
    with desk.gate, SqliteSaver.from_conn_string(f"{folder}/graph.db") as saver:
        agent = desk.agent(summarises(), checkpointer=saver)
        for turn in given:
            drive(agent, {"messages": [("user", turn)]} if isinstance(turn, str) else Command(resume=turn))
    print(json.dumps({"ran": desk.ran, "unplayed": desk.model.replies}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
