"""What the gate learns of tools' results and of earlier calls in LangChain and LangGraph."""

import asyncio
import itertools

import fastmcp
import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from jevact_dsl.integrations.langchain import GateMiddleware, gated
from tests.integrations import bank as b

pytestmark = pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")

ASKED = {"messages": [("user", "Pay.")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


def scripted(*turns):
    replies = []
    for turn in turns:
        for name, arguments in turn:
            replies.append(AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(len(replies))}]))
        replies.append(AIMessage("Done."))
    return Scripted(messages=iter(replies))


def tools(pay=b.pays, account=b.ACCOUNTS["dict"]):
    return [b.as_pay(pay), b.as_get_account(account), b.send_receipt, b.withdraw]


@pytest.fixture
def teller(bank, steps):
    def build(model, tools, *later, earlier=()):
        middleware = [*earlier, GateMiddleware(bank, on_step=steps.append), *later]
        agent = create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver())
        return lambda given=ASKED: agent.ainvoke(given, THREAD)

    return build


def answer(request, text=b.BLAND, **fields):
    return ToolMessage(text, tool_call_id=request.tool_call["id"], **fields)


@m.wrap_tool_call
async def own_words(request, handler):
    try:
        return await handler(request)
    except Exception:
        return answer(request)


def for_pay(wrap):
    @m.wrap_tool_call
    async def around_pay(request, handler):
        return await (wrap(request, handler) if request.tool_call["name"] == "pay" else handler(request))

    return around_pay


async def impatient(request, handler):
    try:
        return await asyncio.wait_for(handler(request), 0.2)
    except TimeoutError:
        return answer(request, status="error")


async def denies(request, handler):
    return answer(request, status="error")


async def denies_in_words(request, handler):
    return answer(request)


async def answers_from_a_cache(request, handler):
    return answer(request, '{"paid": true}')


async def rejects_the_result(request, handler):
    await handler(request)
    return answer(request, status="error")


def in_turn(*behaviours):
    behaviours = itertools.cycle(behaviours)
    return lambda: next(behaviours)()


def retrying():
    return m.ToolRetryMiddleware(max_retries=1, initial_delay=0, on_failure=lambda error: b.BLAND)


ENDINGS = {
    "returns": (b.pays, own_words, b.HAPPENED),
    "raises, own words": (b.raises, own_words, b.FAILED),
    "loses its request": (b.loses_its_request, own_words, b.UNKNOWN),
    "times out": (b.hangs, for_pay(impatient), b.UNKNOWN),
    "raises twice": (b.raises, retrying(), b.FAILED),
    "raises, then returns": (in_turn(b.raises, b.pays), retrying(), b.HAPPENED),
    "is lost, then raises": (in_turn(b.loses_its_request, b.raises), retrying(), b.UNKNOWN),
    "is denied": (b.pays, for_pay(denies), b.FAILED),
    "is denied without the flag": (b.pays, for_pay(denies_in_words), b.UNKNOWN),
    "is cached": (b.raises, for_pay(answers_from_a_cache), b.HAPPENED),
    "has its result rejected": (b.pays, for_pay(rejects_the_result), b.UNKNOWN),
}


@pytest.mark.parametrize(("pay", "middleware", "expected"), ENDINGS.values(), ids=list(ENDINGS))
def test_how_a_call_ended_is_known(pay, middleware, expected, teller, steps):
    asyncio.run(teller(scripted(b.PAY_RECEIPT_PAY), tools(pay), middleware)())
    assert b.verdicts(steps) == expected


@pytest.mark.parametrize("error", [ToolException, ValueError])
def test_a_sync_tools_failure_is_known_in_a_later_run(error, bank, steps):
    def pay() -> str:
        """Pay the bill."""
        raise error("no funds")

    @m.wrap_tool_call
    def own_words(request, handler):
        try:
            return handler(request)
        except ValueError:
            return answer(request)

    model = scripted(b.PAY_RECEIPT_PAY[:1], b.PAY_RECEIPT_PAY[1:])
    both = [StructuredTool.from_function(pay, handle_tool_error=b.BLAND), b.send_receipt]
    middleware = [GateMiddleware(bank, on_step=steps.append), own_words]
    agent = create_agent(model, [*both, *tools()[1::2]], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke(ASKED, THREAD)
    del steps[1:]
    agent.invoke(ASKED, THREAD)
    assert b.verdicts(steps) == b.FAILED


@pytest.mark.parametrize(("decision", "expected"), [("approve", b.HAPPENED), ("reject", b.FAILED)])
def test_a_persons_decision_is_known(decision, expected, teller, steps):
    start = teller(scripted(b.PAY_RECEIPT_PAY), tools(), m.HumanInTheLoopMiddleware({"pay": True}))
    asyncio.run(start())
    asyncio.run(start(Command(resume={"decisions": [{"type": decision}]})))
    assert b.verdicts(steps)[:3] == expected[:3]


@pytest.mark.parametrize("account", b.ACCOUNTS.values(), ids=list(b.ACCOUNTS))
def test_a_returned_object_gives_a_record(account, teller, steps):
    asyncio.run(teller(scripted(b.LOOK_AND_WITHDRAW), tools(account=account))())
    assert b.verdicts(steps) == b.ACCOUNT_WAS_READ


async def with_mcp(teller, script, server, timeout=60):
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(fastmcp.Client(server, timeout=timeout)) as adapter:
        await teller(scripted(script), [*await adapter.list_tools(), b.send_receipt, b.withdraw])()


@pytest.mark.parametrize(("pay", "expected"), b.MCP_PAYMENTS)
def test_how_an_mcp_call_ended_is_known(pay, expected, teller, steps):
    asyncio.run(with_mcp(teller, b.PAY_RECEIPT_PAY, b.mcp_server(pay), b.mcp_timeout(pay)))
    assert b.verdicts(steps) == expected


@pytest.mark.parametrize("lookup", b.MCP_ACCOUNTS)
def test_an_mcp_result_gives_a_record(lookup, teller, steps):
    asyncio.run(with_mcp(teller, b.LOOK_AND_WITHDRAW, b.mcp_server(get_account=lookup)))
    assert b.verdicts(steps) == b.ACCOUNT_WAS_READ


def keeps_the_last(count):
    @m.before_model
    def trim(state, runtime):
        return {"messages": [RemoveMessage(id=message.id) for message in state["messages"][:-count]]}

    return trim


def summarises():
    writer = Scripted(messages=itertools.repeat("The bill was paid."))
    return m.SummarizationMiddleware(writer, trigger=("messages", 5), keep=("messages", 2))


@pytest.mark.parametrize("cut", [summarises(), keeps_the_last(2)], ids=["summary", "trim"])
def test_a_limit_holds_when_the_state_is_cut(cut, teller, steps):
    state = asyncio.run(teller(scripted(b.PAY_LOOK_PAY), tools(), cut)())
    assert b.verdicts(steps) == b.LIMIT_HELD
    assert "Paid." not in [message.text for message in state["messages"]]


@pytest.mark.parametrize(("first", "verdict"), [([("pay", {})], "block"), ([], "allow")])
def test_a_cut_that_leaves_only_the_users_message_matters_if_it_took_calls(first, verdict, teller, steps):
    @m.before_agent
    def forget(state, runtime):
        return keeps_the_last(1).before_model(state, runtime)

    start = teller(scripted(first, [("pay", {})]), tools(), forget)
    for _ in range(2):
        asyncio.run(start())
    assert b.verdicts(steps)[-2] == verdict


@m.wrap_model_call
async def sends_only_the_prompt(request, handler):
    return await handler(request.override(messages=request.messages[:1]))


CLEARS = m.ContextEditingMiddleware(edits=[m.ClearToolUsesEdit(trigger=0, keep=0, clear_tool_inputs=True)])


@pytest.mark.parametrize("edit", [CLEARS, sends_only_the_prompt], ids=["context editing", "trim"])
@pytest.mark.parametrize("gate_first", [True, False])
def test_editing_a_request_hides_nothing_from_the_gate(edit, gate_first, teller, steps):
    model = scripted([*b.LOOK_AND_WITHDRAW, *b.PAY_RECEIPT_PAY])
    start = teller(model, tools(), edit) if gate_first else teller(model, tools(), earlier=[edit])
    asyncio.run(start())
    assert b.verdicts(steps) == [*b.ACCOUNT_WAS_READ[:-1], *b.HAPPENED]


@pytest.fixture
def own_graph(bank, steps):
    def run(script, tools, window=slice(None)):
        model = gated(scripted(script), bank, on_step=steps.append).bind_tools(tools)
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"][window])]})
        graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        asyncio.run(graph.compile().ainvoke(ASKED))

    return run


async def times_out():
    raise TimeoutError


@pytest.mark.parametrize(("pay", "expected"), [(b.pays, b.HAPPENED), (b.raises, b.FAILED), (times_out, b.UNKNOWN)])
def test_how_a_call_ended_is_known_in_a_graph_of_ones_own(pay, expected, own_graph, steps):
    own_graph(b.PAY_RECEIPT_PAY, tools(pay))
    assert b.verdicts(steps) == expected


def test_a_limit_holds_when_a_graph_of_ones_own_trims_the_messages(own_graph, steps):
    own_graph(b.PAY_LOOK_PAY, tools(), slice(-2, None))
    assert b.verdicts(steps) == b.LIMIT_HELD
