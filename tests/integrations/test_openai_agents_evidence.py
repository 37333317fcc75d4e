"""What the gate learns of tools' results and of earlier calls in the OpenAI Agents SDK."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

import agents
import pytest
from agents import Agent, RunConfig, Runner, SessionSettings, SQLiteSession, ToolGuardrailFunctionOutput, function_tool
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerStdio
from agents.run_config import ModelInputData
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp.client._memory import InMemoryTransport

from jevact_dsl.integrations.openai_agents import gated_config
from tests.integrations import bank as b
from tests.integrations.drivers import listed

_IDS = itertools.count()


def scripted(*turns):
    """Each turn is a list of calls, one for each proposal, or of lists of parallel calls. It ends in words."""
    replies = []
    for turn in turns:
        for calls in turn:
            calls = calls if isinstance(calls, list) else [calls]
            replies.append([function_call(name, arguments, call_id=f"c{next(_IDS)}") for name, arguments in calls])
        replies.append([assistant_message("Done.")])
    return ScriptedModel(replies)


def teller(model, pay=b.pays, account=b.ACCOUNTS["dict"], **settings):
    tools = map(function_tool, (b.as_get_account(account), b.send_receipt, b.withdraw))
    return Agent("teller", model=model, tools=[function_tool(b.as_pay(pay), **settings), *tools])


@pytest.fixture(params=["whole", "streamed"])
def start(request, bank, steps):
    async def start(agent, prompt="Pay.", session=None, **config):
        settings = {"run_config": gated_config(bank, RunConfig(**config), on_step=steps.append), "session": session}
        if request.param == "whole":
            return await Runner.run(agent, prompt, **settings)
        result = Runner.run_streamed(agent, prompt, **settings)
        await listed(result.stream_events())
        return result

    return start


@pytest.fixture
def finish(start):
    return lambda *arguments, **settings: asyncio.run(start(*arguments, **settings))


def bland(*arguments):
    return b.BLAND


def reject(data):
    return ToolGuardrailFunctionOutput.reject_content(b.BLAND)


ENDINGS = {
    "returns": (b.pays, {}, b.HAPPENED),
    "returns in time": (b.pays, {"timeout": 60}, b.HAPPENED),
    "raises": (b.raises, {}, b.FAILED),
    "raises in time": (b.raises, {"timeout": 60, "failure_error_function": bland}, b.FAILED),
    "raises, own words": (b.raises, {"failure_error_function": bland}, b.FAILED),
    "loses its request": (b.loses_its_request, {}, b.UNKNOWN),
    "times out": (b.hangs, {"timeout": 0.01}, b.UNKNOWN),
    "times out, own words": (b.hangs, {"timeout": 0.01, "timeout_error_function": bland}, b.UNKNOWN),
    "input guardrail": (b.pays, {"tool_input_guardrails": [agents.tool_input_guardrail(reject)]}, b.FAILED),
    "output guardrail": (b.pays, {"tool_output_guardrails": [agents.tool_output_guardrail(reject)]}, b.UNKNOWN),
}
every_ending = pytest.mark.parametrize(("pay", "settings", "expected"), ENDINGS.values(), ids=list(ENDINGS))


@every_ending
def test_how_a_call_ended_is_known(pay, settings, expected, finish, steps):
    finish(teller(scripted(b.PAY_RECEIPT_PAY), pay, **settings))
    assert b.verdicts(steps) == expected


@every_ending
def test_a_stored_session_keeps_how_a_call_ended_and_the_model_is_not_told(pay, settings, expected, finish, steps):
    session = SQLiteSession("one")
    finish(teller(scripted(b.PAY_RECEIPT_PAY[:1]), pay, **settings), session=session)
    del steps[1:]
    model = scripted(b.PAY_RECEIPT_PAY[1:])
    finish(teller(model), session=session)
    session.close()
    assert b.verdicts(steps) == expected
    outputs = [item for item in model.calls[0].input if item.get("type") == "function_call_output"]
    assert [set(item) for item in outputs] == [{"type", "call_id", "output"}]


def test_the_runs_own_error_formatter_hides_no_failure(finish, steps):
    finish(teller(scripted(b.PAY_RECEIPT_PAY), b.raises), tool_error_formatter=bland)
    assert b.verdicts(steps) == b.FAILED


@pytest.mark.parametrize(
    ("pay", "decide", "expected"),
    [
        (b.pays, lambda state, call: state.approve(call), b.HAPPENED),
        (b.raises, lambda state, call: state.approve(call), b.FAILED),
        (b.pays, lambda state, call: state.reject(call), b.FAILED),
        (b.pays, lambda state, call: state.reject(call, rejection_message=b.BLAND), b.FAILED),
    ],
)
def test_a_persons_decision_is_known_after_a_restart(pay, decide, expected, finish, steps):
    saved = finish(teller(scripted(b.PAY_RECEIPT_PAY), pay, needs_approval=True)).to_state().to_string()
    agent = teller(scripted(b.PAY_RECEIPT_PAY[1:]), pay, needs_approval=True, failure_error_function=bland)
    state = asyncio.run(agents.RunState.from_string(agent, saved))
    decide(state, state.get_interruptions()[0])
    finish(agent, state)
    assert b.verdicts(steps)[:3] == expected[:3]


def test_a_run_without_the_gate_is_left_alone(bank):
    gated_config(bank)
    result = Runner.run_sync(teller(scripted([("pay", {})]), b.raises), "Pay.")
    assert set(result.to_input_list()[2]) == {"type", "call_id", "output"}


@pytest.mark.parametrize("account", b.ACCOUNTS.values(), ids=list(b.ACCOUNTS))
def test_a_returned_object_gives_a_record(account, finish, steps):
    finish(teller(scripted(b.LOOK_AND_WITHDRAW), account=account))
    assert b.verdicts(steps) == b.ACCOUNT_WAS_READ


class InProcess(MCPServerStdio):
    def __init__(self, server, timeout, **settings):
        super().__init__({"command": "unused"}, client_session_timeout_seconds=timeout, **settings)
        self._server = server

    @asynccontextmanager
    async def create_streams(self):
        async with InMemoryTransport(self._server) as streams:
            yield streams


async def with_mcp(start, script, server, timeout=60):
    async with InProcess(server, timeout) as client:
        tools = [function_tool(b.send_receipt), function_tool(b.withdraw)]
        await start(Agent("teller", model=scripted(script), tools=tools, mcp_servers=[client]))


@pytest.mark.parametrize(("pay", "expected"), b.MCP_PAYMENTS)
def test_how_an_mcp_call_ended_is_known(pay, expected, start, steps):
    asyncio.run(with_mcp(start, b.PAY_RECEIPT_PAY, b.mcp_server(pay), b.mcp_timeout(pay)))
    assert b.verdicts(steps) == expected


@pytest.mark.parametrize("lookup", b.MCP_ACCOUNTS)
def test_an_mcp_result_gives_a_record(lookup, start, steps):
    asyncio.run(with_mcp(start, b.LOOK_AND_WITHDRAW, b.mcp_server(get_account=lookup)))
    assert b.verdicts(steps) == b.ACCOUNT_WAS_READ


# A cut must neither let a second payment through, nor stop the receipt or a first payment.
FIRST_CALLS = pytest.mark.parametrize(
    ("first", "expected"), [(("pay", {}), ["allow", "block"]), (b.LOOK, ["block", "allow"])], ids=["paid", "unpaid"]
)


@FIRST_CALLS
def test_an_input_filter_hides_nothing_from_the_gate(first, expected, finish, steps):
    def only_the_prompt(data):
        return ModelInputData(data.model_data.input[:1], data.model_data.instructions)

    model = scripted([first, *b.PAY_RECEIPT_PAY[1:]])
    finish(teller(model), call_model_input_filter=only_the_prompt)
    assert b.verdicts(steps)[1:3] == expected
    assert len(model.calls[1].input) == 1


@FIRST_CALLS
@pytest.mark.parametrize(
    ("own", "config"),
    [
        (SessionSettings(limit=1), {}),
        (None, {"session_settings": SessionSettings(limit=2)}),
        (None, {"session_input_callback": lambda history, new: new}),
    ],
    ids=["session's limit", "run's limit", "callback"],
)
def test_a_window_on_a_session_hides_nothing_from_the_gate(first, expected, own, config, finish, steps):
    session = SQLiteSession("one", session_settings=own)
    model = scripted([first], b.PAY_RECEIPT_PAY[1:])
    for _ in range(2):
        finish(teller(model), session=session, **config)
    session.close()
    assert b.verdicts(steps)[2:4] == expected
    assert first[0] not in [item.get("name") for item in model.calls[2].input]


def test_a_session_that_takes_the_runs_context_is_read_with_it(finish, steps):
    class ByContext:
        session_id, session_settings = "one", SessionSettings(limit=1)

        def __init__(self):
            self.items = []

        async def get_items(self, limit=None, *, wrapper=None):
            return self.items[-(limit or 1) :] if wrapper else []

        async def add_items(self, items, *, wrapper=None):
            self.items += items

        async def pop_item(self, *, wrapper=None):
            return self.items.pop()

        async def clear_session(self, *, wrapper=None):
            self.items.clear()

    session, model = ByContext(), scripted(b.PAY_RECEIPT_PAY[:1], b.PAY_RECEIPT_PAY[1:])
    for _ in range(2):
        finish(teller(model), session=session)
    assert b.verdicts(steps)[2:4] == ["allow", "block"]


@FIRST_CALLS
@pytest.mark.parametrize("together", [False, True], ids=["before", "beside"])
@pytest.mark.parametrize(
    "settings", [{"input_filter": remove_all_tools}, {"nest_handoff_history": True}], ids=["filter", "summary"]
)
def test_a_hand_off_hides_nothing_from_the_gate(first, expected, together, settings, finish, steps):
    calls = [first, ("transfer_to_teller", {})]
    desk = teller(scripted([calls] if together else calls)).clone(name="desk")
    desk.handoffs = [agents.handoff(teller(scripted(b.PAY_RECEIPT_PAY[1:])), **settings)]
    finish(desk)
    assert b.verdicts(steps)[-3:-1] == expected


def test_a_limit_holds_in_a_run_that_resumes_after_a_filtered_hand_off(finish, steps):
    target = teller(scripted([b.LOOK, ("pay", {})]))
    target.tools[1].needs_approval = True
    desk = teller(scripted([("pay", {}), ("transfer_to_teller", {})])).clone(name="desk")
    desk.handoffs = [agents.handoff(target, input_filter=remove_all_tools)]
    state = finish(desk).to_state()
    state.approve(state.get_interruptions()[0])
    finish(desk, state)
    assert b.verdicts(steps) == b.LIMIT_HELD


def test_a_limit_cannot_pass_after_a_compaction(finish, steps):
    history = [{"type": "compaction", "encrypted_content": json.dumps("paid")}, {"role": "user", "content": "Pay."}]
    finish(teller(scripted([("pay", {})])), history)
    assert b.verdicts(steps) == ["block", "allow"]
