"""What the gate learns of tools' results and of earlier calls in Pydantic AI."""

import asyncio

import fastmcp
import pytest
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool, ToolDenied
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.exceptions import SkipToolExecution, ToolFailed
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import FunctionModel

from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations import bank as b


def scripted(*turns):
    parts = iter(
        [part for turn in turns for part in (*(ai.ToolCallPart(*call) for call in turn), ai.TextPart("Done."))]
    )
    return FunctionModel(lambda messages, info: ai.ModelResponse([next(parts)]))


def tools(pay=b.pays, account=b.ACCOUNTS["dict"], **settings):
    return [Tool(b.as_pay(pay), **settings), b.as_get_account(account), b.send_receipt, b.withdraw]


@pytest.fixture
def teller(bank, steps):
    def build(model, tools, *others, **settings):
        capabilities = [*others, GateCapability(bank, on_step=steps.append)]
        return Agent(model, tools=tools, capabilities=capabilities, retries=2, **settings)

    return build


def restored(result):
    return ai.ModelMessagesTypeAdapter.validate_json(result.all_messages_json())


async def asks_for_a_retry():
    raise ModelRetry(b.BLAND)


async def reports_a_failure():
    raise ToolFailed(b.BLAND)


def skips_pay(result):
    def before(ctx, *, call, tool_def, args):
        if call.tool_name == "pay":
            raise SkipToolExecution(result)
        return args

    return Hooks(before_tool_execute=before)


def rejects_the_result(ctx, *, call, tool_def, args, result):
    raise ModelRetry(b.BLAND)


OWN_WORDS = Hooks(tool_execute_error=lambda ctx, **details: b.BLAND)
ENDINGS = {
    "returns": (tools(), [], b.HAPPENED),
    "asks for a retry": (tools(asks_for_a_retry), [], b.FAILED),
    "reports a failure": (tools(reports_a_failure), [], b.FAILED),
    "times out": (tools(b.hangs, timeout=0.01), [], b.UNKNOWN),
    "raises, own words": (tools(b.raises), [OWN_WORDS], b.FAILED),
    "loses its request": (tools(b.loses_its_request), [OWN_WORDS], b.UNKNOWN),
    "is denied in words": (tools(), [skips_pay(b.BLAND)], b.UNKNOWN),
    "is cached": (tools(b.raises), [skips_pay({"paid": True})], b.HAPPENED),
    "has its result rejected": (tools(), [Hooks(after_tool_execute=rejects_the_result)], b.UNKNOWN),
}
every_ending = pytest.mark.parametrize(("given", "others", "expected"), ENDINGS.values(), ids=list(ENDINGS))


@every_ending
def test_how_a_call_ended_is_known(given, others, expected, teller, steps):
    teller(scripted(b.PAY_RECEIPT_PAY), given, *others).run_sync("Pay.")
    assert b.verdicts(steps) == expected


@every_ending
def test_stored_messages_keep_how_a_call_ended(given, others, expected, teller, steps):
    first = teller(scripted(b.PAY_RECEIPT_PAY[:1]), given, *others).run_sync("Pay.")
    del steps[1:]
    teller(scripted(b.PAY_RECEIPT_PAY[1:]), tools()).run_sync("Go on.", message_history=restored(first))
    assert b.verdicts(steps) == expected


def test_a_failure_beside_a_call_that_pauses_the_run_is_kept(teller, steps):
    both = ai.ModelResponse([ai.ToolCallPart("pay", {}), ai.ToolCallPart(*b.LOOK, tool_call_id="look")])
    given = [b.as_pay(b.raises), Tool(b.as_get_account({}), requires_approval=True), b.send_receipt, b.withdraw]
    agent = teller(FunctionModel(lambda *_: both), given, OWN_WORDS, output_type=[str, DeferredToolRequests])
    paused = restored(agent.run_sync("Pay."))
    approved = DeferredToolResults(approvals={"look": True})
    agent.run_sync(model=scripted(b.PAY_RECEIPT_PAY[1:]), message_history=paused, deferred_tool_results=approved)
    assert b.verdicts(steps) == b.FAILED


@pytest.mark.parametrize(
    ("decision", "expected"), [(True, b.HAPPENED), (False, b.FAILED), (ToolDenied(b.BLAND), b.FAILED)]
)
def test_a_persons_decision_is_known(decision, expected, teller, steps):
    agent = teller(scripted(b.PAY_RECEIPT_PAY), tools(requires_approval=True), output_type=[str, DeferredToolRequests])
    paused = agent.run_sync("Pay.")
    results = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: decision})
    agent.run_sync(message_history=restored(paused), deferred_tool_results=results)
    assert b.verdicts(steps)[:3] == expected[:3]


def test_an_interrupted_call_may_have_happened(teller, steps):
    history = [
        ai.ModelRequest.user_text_prompt("Pay."),
        ai.ModelResponse([ai.ToolCallPart("pay", {}, "1")]),
        ai.ModelRequest([ai.ToolReturnPart("pay", b.BLAND, "1", outcome="interrupted")]),
    ]
    teller(scripted(b.PAY_RECEIPT_PAY[1:]), tools()).run_sync("Go on.", message_history=history)
    assert b.verdicts(steps) == b.UNKNOWN[1:]


@pytest.mark.parametrize("account", b.ACCOUNTS.values(), ids=list(b.ACCOUNTS))
def test_a_returned_object_gives_a_record(account, teller, steps):
    teller(scripted(b.LOOK_AND_WITHDRAW), tools(account=account)).run_sync("Withdraw.")
    assert b.verdicts(steps) == b.ACCOUNT_WAS_READ


def with_mcp(teller, script, server, timeout=60):
    toolset = MCPToolset(fastmcp.Client(server, timeout=timeout))
    asyncio.run(teller(scripted(script), [b.send_receipt, b.withdraw], toolsets=[toolset]).run("Pay."))


@pytest.mark.parametrize(("pay", "expected"), b.MCP_PAYMENTS)
def test_how_an_mcp_call_ended_is_known(pay, expected, teller, steps):
    with_mcp(teller, b.PAY_RECEIPT_PAY, b.mcp_server(pay), b.mcp_timeout(pay))
    assert b.verdicts(steps) == expected


@pytest.mark.parametrize("lookup", b.MCP_ACCOUNTS)
def test_an_mcp_result_gives_a_record(lookup, teller, steps):
    with_mcp(teller, b.LOOK_AND_WITHDRAW, b.mcp_server(get_account=lookup))
    assert b.verdicts(steps) == b.ACCOUNT_WAS_READ


def keeps_the_latest_call(messages):
    return [messages[0], *messages[1:][-2:]]


def starts_afresh(messages):
    return [ai.ModelRequest.user_text_prompt("The bill was paid. Carry on.")]


@pytest.mark.parametrize("processor", [keeps_the_latest_call, starts_afresh])
def test_a_limit_holds_when_a_processor_cuts_the_history_and_in_the_next_run(processor, teller, steps):
    first = teller(scripted(b.PAY_LOOK_PAY), tools(), ProcessHistory(processor)).run_sync("Pay.")
    teller(scripted([("pay", {})]), tools()).run_sync("Again.", message_history=restored(first))
    assert b.verdicts(steps) == [*b.LIMIT_HELD, "block", "allow"]


def test_a_cut_that_took_no_call_stops_nothing_and_nor_does_another_runs(teller, steps):
    agent = teller(scripted([("pay", {})], [], [("pay", {})]), tools(), ProcessHistory(starts_afresh))
    agent.run_sync("Pay.")
    agent.run_sync("Pay.", message_history=restored(agent.run_sync("Hello.")))
    assert b.verdicts(steps) == ["allow"] * 5


ASKED = ai.ModelRequest.user_text_prompt("Hello.")
COMPACTED = ai.ModelResponse([ai.CompactionPart("A greeting.", provider_name="anthropic")])


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        ([ai.ModelRequest([ai.CompactionPart("A greeting.")]), ai.ModelResponse([ai.TextPart("Hi.")])], "block"),
        ([ASKED, COMPACTED], "block"),
        ([ASKED, ai.ModelResponse([ai.TextPart("Hi.")]), ASKED, COMPACTED], "allow"),
    ],
    ids=["a summary", "a provider's, alone", "a provider's, after what it covers"],
)
def test_a_limit_cannot_pass_on_a_compaction_that_replaced_messages(history, verdict, teller, steps):
    teller(scripted([("pay", {})]), tools()).run_sync("Pay.", message_history=history)
    assert b.verdicts(steps)[0] == verdict
