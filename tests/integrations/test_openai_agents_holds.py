"""Holds, quotas and memory in the OpenAI Agents SDK, and calls that change after the gate has passed them."""

import asyncio
import json
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from uuid import uuid4

import agents
import httpx2
import openai
import pydantic
import pytest
from agents import Agent, RunConfig, Runner, RunState, SQLiteSession, ToolGuardrailFunctionOutput, function_tool
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, assistant_message, function_call
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server.mcpserver import MCPServer
from openai.types.responses import ResponseFunctionShellToolCall

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.openai_agents import gated_config, holds_of
from tests.integrations.drivers import listed
from tests.integrations.help_desk import HOLDING, REFUSAL, STREAMING_POLICY, Desk, in_another_process, refund_of
from tests.integrations.test_openai_agents_evidence import InProcess

VERIFY, CLOSE, BALANCE = ("verify", {}, None), ("close_account", {}, None), ("get_balance", {}, None)
both_ways = pytest.mark.parametrize("stream", [False, True])


def scripted(*replies):
    """Each reply is a text, a call, an item, or a list of those. After them the model says "Done."."""

    def item(part):
        if isinstance(part, tuple):
            return function_call(part[0], part[1], call_id=part[2] or uuid4().hex)
        return assistant_message(part) if isinstance(part, str) else part

    parts = [reply if isinstance(reply, list) else [reply] for reply in (*replies, "Done.")]
    return ScriptedModel([list(map(item, reply)) for reply in parts])


def agent_for(desk, *replies, refund=None, tools=(), name="desk", **given):
    own = [function_tool(desk.refund, strict_mode=False, **refund or {}), *map(function_tool, desk.others)]
    return Agent(name, model=scripted(*replies), tools=[*own, *tools], **given)


async def finish(desk, agent, given="Refund me.", stream=False, config=None, options=None, **settings):
    settings["run_config"] = gated_config(desk.gate, config, context=lambda _: desk.context, **options or {})
    if not stream:
        return await Runner.run(agent, given, **settings)
    result = Runner.run_streamed(agent, given, **settings)
    await listed(result.stream_events())
    return result


def start(*arguments, **settings):
    return asyncio.run(finish(*arguments, **settings))


def restored(agent, paused):
    saved = paused if isinstance(paused, str) else paused.to_state().to_string()
    return asyncio.run(RunState.from_string(agent, saved))


def resume(desk, agent, paused, decide=RunState.approve, **settings):
    state = restored(agent, paused)
    for interruption in state.get_interruptions():
        decide(state, interruption)
    return start(desk, agent, state, **settings)


def undecided(state, interruption):
    pass


def always(state, interruption):
    state.approve(interruption, always_approve=True)


def holds(result):
    return [hold for interruption in result.interruptions for hold in holds_of(interruption)]


def results(result):
    return [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]


@pytest.fixture
def desk(tmp_path):
    with closing(Desk(tmp_path)) as desk:
        yield desk


@pytest.fixture(params=[True, False], ids=["store", "no store"])
def either_desk(request, tmp_path):
    with closing(Desk(tmp_path, store=request.param)) as desk:
        yield desk


@pytest.fixture
def session():
    with closing(SQLiteSession("c1")) as session:
        yield session


@both_ways
@pytest.mark.parametrize("asks_too", [False, True])
def test_a_held_call_pauses_and_runs_once_it_is_approved(asks_too, stream, either_desk, session):
    desk = either_desk
    agent = agent_for(desk, ["One moment.", refund_of(250)], refund={"needs_approval": asks_too})
    paused = start(desk, agent, stream=stream, session=session)
    [call], [hold] = paused.interruptions, holds(paused)
    assert (json.loads(call.arguments), hold.arguments, desk.ran) == ({"amount": 250}, {"amount": 250}, [])
    assert (hold.message, hold.conversation_id, [hold]) == ("A refund of 250 needs a supervisor.", "c1", desk.told)
    ended = resume(desk, agent, paused, stream=stream, session=session)
    assert (ended.final_output, desk.ran, desk.verdicts) == ("Done.", [250], ["hold", "allow"])
    assert len(agent.model.calls) == 2
    assert "jevact" not in repr([agent.model.calls[1].input, ended.to_input_list(), asyncio.run(session.get_items())])


def test_a_state_that_was_never_saved_resumes_after_streamed_text(tmp_path):
    with closing(Desk(tmp_path, policy=STREAMING_POLICY)) as desk:
        agent, streaming = agent_for(desk, ["One moment.", refund_of(250)]), {"stream_text": True}
        paused = start(desk, agent, stream=True, options=streaming)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        start(desk, agent, state, stream=True, options=streaming)
        assert desk.ran == [250]


def approve_the_saved_run(folder):
    with closing(Desk(folder)) as desk:
        resume(desk, agent_for(desk), Path(folder, "run.json").read_text())
        print(desk.ran)


def test_a_run_resumes_in_another_process_and_only_once(desk):
    paused = start(desk, agent_for(desk, refund_of(250)))
    (desk.folder / "run.json").write_text(paused.to_state().to_string())
    assert in_another_process(approve_the_saved_run, desk.folder) == "[250]"
    again = resume(desk, agent_for(desk), paused)
    assert (desk.ran, desk.statuses) == ([], ["pending", "used"])
    assert holds(again)[0].id != holds(paused)[0].id
    assert desk.has_counted(250)


def test_the_other_rules_are_judged_afresh(either_desk):
    agent = agent_for(either_desk, refund_of(250))
    paused = start(either_desk, agent)
    either_desk.context["open"] = False
    assert "The desk is closed." in results(resume(either_desk, agent, paused))[0]
    assert either_desk.ran == []


class Order(pydantic.BaseModel):
    id: str
    total: float


def test_a_resumed_call_is_judged_on_the_objects_that_tools_returned(either_desk):
    def get_order(id: str):
        return Order(id=id, total=500)

    replies = ("get_order", {"id": "A1"}, None), ("cancel", {"id": "A1"}, None)
    agent = agent_for(either_desk, *replies, tools=[function_tool(get_order)])
    resume(either_desk, agent, start(either_desk, agent))
    assert either_desk.ran == ["A1"]


@both_ways
def test_a_rejection_is_feedback_and_the_store_keeps_it(stream, desk, session):
    def reject(state, interruption):
        state.reject(interruption, rejection_message="Offer a voucher.")

    agent = agent_for(desk, refund_of(250), refund_of(250))
    ended = resume(desk, agent, start(desk, agent, session=session), reject, stream=stream, session=session)
    assert (results(ended), ended.final_output, desk.ran) == (["Offer a voucher."], "Done.", [])
    assert [(hold.status, hold.reason) for hold in desk.store.holds(None)] == [("denied", "Offer a voucher.")]


@both_ways
def test_a_run_that_resumes_with_no_decision_goes_by_the_store(stream, desk):
    calls = [("refund", {"amount": amount, "note": "Late."}, None) for amount in (250, 260)]
    agent = agent_for(desk, calls, refund={"needs_approval": lambda *_: False})
    paused = start(desk, agent)
    waiting = resume(desk, agent, paused, undecided, stream=stream)
    assert (holds(waiting), desk.ran) == (holds(paused), [])
    desk.store.approve(holds(paused)[0].id)
    waiting = resume(desk, agent, waiting, undecided, stream=stream)
    assert (holds(waiting), desk.ran) == (holds(paused)[1:], [250])
    desk.store.deny(holds(paused)[1].id, reason="Fraud.")
    assert "Fraud." in results(resume(desk, agent, waiting, undecided, stream=stream))[1]
    assert (desk.ran, len(agent.model.calls)) == ([250], 2)


@pytest.mark.parametrize(("in_the_store", "decide"), [("deny", RunState.approve), ("approve", RunState.reject)])
def test_a_no_in_either_place_outweighs_a_yes_in_the_other(in_the_store, decide, desk, session):
    agent = agent_for(desk, refund_of(250), refund_of(250))
    paused = start(desk, agent, session=session)
    getattr(desk.store, in_the_store)(holds(paused)[0].id)
    resume(desk, agent, paused, decide, session=session)
    assert desk.ran == []


def test_an_approval_in_the_store_is_not_the_one_that_the_tool_asks_for(desk):
    agent = agent_for(desk, refund_of(250), refund={"needs_approval": True})
    paused = start(desk, agent)
    desk.store.approve(holds(paused)[0].id)
    waiting = resume(desk, agent, paused, undecided)
    assert desk.ran == []
    resume(desk, agent, waiting)
    assert desk.ran == [250]


def test_always_approve_serves_only_the_call_that_it_was_given_for(either_desk):
    desk = either_desk
    agent = agent_for(desk, refund_of(250), refund_of(260))
    second = resume(desk, agent, start(desk, agent), always)
    waiting = resume(desk, agent, second, undecided)
    assert (desk.ran, [hold.arguments for hold in holds(waiting)]) == ([250], [{"amount": 260}])
    resume(desk, agent, waiting)
    assert desk.ran == [250, 260]


def test_always_reject_denies_the_later_holds_too(desk):
    agent = agent_for(desk, refund_of(250), refund_of(260))
    ended = resume(desk, agent, start(desk, agent), lambda state, call: state.reject(call, always_reject=True))
    assert (ended.final_output, desk.ran, desk.statuses) == ("Done.", [], ["denied", "denied"])


def test_a_call_id_that_a_later_run_reuses_needs_its_own_approval(either_desk, session):
    desk = either_desk
    agent = agent_for(desk, refund_of(250, "same"), "Done.", refund_of(250, "same"))
    resume(desk, agent, start(desk, agent, session=session), session=session)
    assert holds(start(desk, agent, "Again.", session=session))
    assert desk.ran == [250]


def test_an_approval_that_the_tool_asked_for_lifts_no_hold(either_desk):
    desk = either_desk
    agent = agent_for(desk, refund_of(150), refund={"needs_approval": True})
    paused = start(desk, agent)
    desk.context["limit"] = 100
    held = resume(desk, agent, resume(desk, agent, paused), undecided)
    assert (holds(paused), len(holds(held)), desk.ran) == ([], 1, [])
    resume(desk, agent, held)
    assert desk.ran == [150]


@both_ways
def test_a_call_that_waits_for_the_tools_own_approval_counts_once_it_runs(stream, desk):
    agent = agent_for(desk, refund_of(150), refund={"needs_approval": True})
    paused = start(desk, agent, stream=stream)
    assert desk.has_counted(0)
    resume(desk, agent, paused, stream=stream)
    assert desk.ran == [150]
    assert desk.has_counted(150)


@both_ways
def test_each_call_beside_a_held_one_is_counted_once(stream, desk, session):
    def decide(state, interruption):
        (state.approve if interruption.call_id == "b" else state.reject)(interruption)

    agent = agent_for(desk, [refund_of(10), refund_of(250, "a"), refund_of(260, "b"), refund_of(20)])
    paused = start(desk, agent, stream=stream, session=session)
    assert (sorted(desk.ran), desk.verdicts) == ([10, 20], ["hold", "allow", "allow"])
    assert desk.has_counted(30)
    resume(desk, agent, paused, decide, stream=stream, session=session)
    assert (sorted(desk.ran), desk.statuses) == ([10, 20, 260], ["denied", "used"])
    assert desk.has_counted(290)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(amounts=st.lists(st.integers(1, 400), min_size=1, max_size=4), data=st.data())
def test_what_is_counted_is_what_ran_whatever_a_person_decides(amounts, data, tmp_path_factory):
    def decide(state, interruption):
        if (choice := data.draw(st.sampled_from([RunState.approve, always, RunState.reject]))) is not RunState.reject:
            approved.extend(hold.arguments["amount"] for hold in holds_of(interruption))
        choice(state, interruption)

    with closing(Desk(tmp_path_factory.mktemp("desk"))) as desk:
        own = {"needs_approval": data.draw(st.booleans())}
        agent, approved = agent_for(desk, [refund_of(amount) for amount in amounts], refund=own), []
        ended = start(desk, agent)
        while ended.interruptions:
            ended = resume(desk, agent, ended, decide)
        assert sum(desk.ran) <= 800
        assert sorted(amount for amount in desk.ran if amount > 200) == sorted(approved)
        assert desk.has_counted(sum(desk.ran))


@pytest.mark.parametrize("require_approval", ["never", "always"])
def test_an_mcp_tool_pauses_too(require_approval, desk):
    async def main():
        server = MCPServer("desk", log_level="CRITICAL")
        server.add_tool(desk.refund)
        async with InProcess(server, 60, require_approval=require_approval) as client:
            agent = Agent("desk", model=scripted(refund_of(250)), mcp_servers=[client])
            state = await RunState.from_string(agent, (await finish(desk, agent)).to_state().to_string())
            assert desk.ran == []
            state.approve(state.get_interruptions()[0])
            await finish(desk, agent, state)

    asyncio.run(main())
    assert (desk.ran, desk.verdicts) == ([250], ["hold", "allow"])


@pytest.mark.parametrize(("is_open", "ran"), [(True, ["rm a"]), (False, [])])
def test_a_shell_command_pauses_though_its_tool_approves_everything(is_open, ran, desk):
    def execute(request):
        desk.ran += request.data.action.commands
        return "ok"

    shell = agents.ShellTool(executor=execute, needs_approval=True, on_approval=lambda *_: {"approve": True})
    call = {"type": "shell_call", "id": "s", "call_id": "s", "status": "completed", "action": {"commands": ["rm a"]}}
    agent = agent_for(desk, ResponseFunctionShellToolCall(**call), tools=[shell])
    paused = start(desk, agent)
    assert ([hold.rule for hold in holds(paused)], desk.ran) == (["harmless"], [])
    desk.context["open"] = is_open
    ended = resume(desk, agent, paused)
    assert (ended.final_output, desk.ran) == ("Done.", ran)
    assert ("The desk is closed." in repr(ended.to_input_list())) is not is_open


class Amount(pydantic.BaseModel):
    amount: int


def refunding_hand_off(desk):
    target = Agent("billing", model=scripted())
    act = {"on_handoff": lambda _, given: desk.refund(given.amount), "input_type": Amount}
    return [agents.handoff(target, tool_name_override="refund", **act)]


@both_ways
def test_where_a_run_cannot_pause_the_reply_is_the_holding_text(stream, desk, session):
    agent = Agent("desk", model=scripted(refund_of(250), refund_of(250)), handoffs=refunding_hand_off(desk))
    held = start(desk, agent, stream=stream, session=session)
    assert (held.final_output, held.interruptions, desk.ran) == (HOLDING, [], [])
    desk.store.approve(desk.told[0].id)
    start(desk, agent, "And now?", stream=stream, session=session)
    assert (desk.ran, desk.verdicts) == ([250], ["hold", "allow"])
    assert desk.has_counted(250)


@pytest.mark.parametrize(
    "handoff", [{}, {"input_filter": remove_all_tools}, {"nest_handoff_history": True}], ids=["whole", "filter", "nest"]
)
def test_a_hand_off_target_pauses_and_keeps_the_conversations_memory(handoff, desk, session):
    target = agent_for(desk, refund_of(250), BALANCE, name="billing")
    agent = agent_for(desk, VERIFY, ("transfer_to_billing", {}, None), handoffs=[agents.handoff(target, **handoff)])
    resume(desk, agent, start(desk, agent, session=session), session=session)
    assert desk.ran == [250, "get_balance"]


def test_a_hand_off_beside_a_held_call_waits_for_it(desk):
    target = agent_for(desk, name="billing")
    agent = agent_for(desk, [refund_of(250), ("transfer_to_billing", {}, None)], handoffs=[target])
    assert resume(desk, agent, start(desk, agent)).last_agent is target
    assert desk.ran == [250]


@pytest.mark.parametrize("in_the_store", [False, True])
def test_a_held_agent_tool_and_a_hold_inside_it_each_take_one_approval(in_the_store, desk):
    inner = agent_for(desk, refund_of(260), name="clerk")
    agent = Agent(
        "front", model=scripted(refund_of(250)), tools=[inner.as_tool("refund", "Refunds.", parameters=Amount)]
    )
    ended, shown = start(desk, agent), []
    while ended.interruptions and len(shown) < 3:
        [hold] = holds(ended)
        shown.append(hold.arguments["amount"])
        if in_the_store:
            desk.store.approve(hold.id)
        ended = resume(desk, agent, ended, undecided if in_the_store else RunState.approve)
    assert (shown, desk.ran, ended.final_output) == ([250, 260], [260], "Done.")
    assert desk.has_counted(510)


def test_an_approval_does_not_move_to_an_edited_state(either_desk):
    agent = agent_for(either_desk, refund_of(250))
    saved = json.loads(start(either_desk, agent).to_state().to_string().replace(':250}"', ':350}"'))
    # Without its record of the calls, the SDK cannot notice the edit itself.
    saved["context"]["tool_invocations"] = {}
    assert [hold.arguments for hold in holds(resume(either_desk, agent, json.dumps(saved)))] == [{"amount": 350}]
    assert either_desk.ran == []


def changers(amount):
    def change(call):
        call.arguments = json.dumps({"amount": amount})

    def guardrail(data):
        change(data.context.tool_call)
        return ToolGuardrailFunctionOutput.allow()

    class AtTheStart(agents.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            change(context.tool_call)

    class AfterTheModel(agents.RunHooks):
        async def on_llm_end(self, context, agent, response):
            if response.output[0].type == "function_call":
                change(response.output[0])

    return {
        "guardrail": ({"tool_input_guardrails": [agents.tool_input_guardrail(guardrail)]}, None),
        "on_tool_start": ({}, AtTheStart()),
        "on_llm_end": ({}, AfterTheModel()),
    }


@pytest.mark.parametrize("way", changers(0))
@pytest.mark.parametrize(("amount", "verdicts"), [(50, []), (350, ["hold"]), (900, ["block"])])
def test_a_call_that_a_hook_changes_does_not_run_unchecked(amount, verdicts, way, desk):
    own, hooks = changers(amount)[way]
    # The SDK notices some changes itself and ends the run, though only after the tool would have run.
    with suppress(agents.ModelBehaviorError):
        start(desk, agent_for(desk, refund_of(50), refund=own), hooks=hooks)
    assert desk.ran == ([50] if amount == 50 else [])
    assert desk.verdicts == ["allow", *verdicts]
    assert desk.has_counted(sum(desk.ran))


@pytest.mark.parametrize("is_open", [True, False])
def test_a_hand_off_that_acts_is_judged_afresh_after_a_pause(is_open, desk):
    tools = [function_tool(desk.others[0], needs_approval=True)]
    agent = Agent("desk", model=scripted([VERIFY, refund_of(50)]), tools=tools, handoffs=refunding_hand_off(desk))
    paused = start(desk, agent)
    desk.context["open"] = is_open
    with nullcontext() if is_open else pytest.raises(agents.UserError, match="The desk is closed"):
        resume(desk, agent, paused)
    assert desk.ran == ([50] if is_open else [])
    assert desk.has_counted(sum(desk.ran))


def test_a_hosted_tool_that_has_rules_is_refused(tmp_path):
    desk = Desk(tmp_path, store=False, policy=STREAMING_POLICY.replace("get_balance", "web_search"))
    with pytest.raises(InputError, match="would run 'web_search'"):
        start(desk, agent_for(desk, tools=[agents.WebSearchTool()]))


@pytest.mark.parametrize(("error", "counted"), [(ValueError, 0), (TimeoutError, 50), (OSError("HTTP 504"), 50)])
def test_a_call_that_failed_gives_its_amount_back_without_a_session(error, counted, desk):
    def refund(amount: int) -> str:
        raise error

    start(desk, Agent("desk", model=scripted(refund_of(50)), tools=[function_tool(refund)]))
    assert desk.verdicts == ["allow"]
    assert desk.has_counted(counted)


@both_ways
def test_a_call_that_a_guardrail_stops_counts_for_nothing(stream, desk):
    reject = agents.tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("No."))
    own = {"tool_input_guardrails": [reject]}
    start(desk, agent_for(desk, refund_of(50), refund=own, tool_use_behavior="stop_on_first_tool"), stream=stream)
    assert (desk.verdicts, desk.ran) == (["allow"], [])
    assert desk.has_counted(0)


def test_a_quota_counts_across_conversations(desk):
    desk.context["limit"] = 800
    for _ in range(2):
        start(desk, agent_for(desk, refund_of(400)))
    assert (start(desk, agent_for(desk, *[refund_of(400)] * 3)).final_output, desk.ran) == (REFUSAL, [400, 400])


def compacting(session):
    def compact(request):
        said = [item for item in json.loads(request.content)["input"] if item.get("role") == "user"]
        output = [*said, {"type": "compaction", "id": "cmp_1", "encrypted_content": "..."}]
        return httpx2.Response(200, json={"id": "r", "object": "response.compaction", "output": output})

    client = openai.AsyncOpenAI(
        api_key="unused", http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(compact))
    )
    return agents.OpenAIResponsesCompactionSession(session.session_id, session, client=client, compaction_mode="input")


async def compact(session):
    await compacting(session).run_compaction({"force": True})


async def keep_the_last_item(session):
    last = await session.pop_item()
    await session.clear_session()
    await session.add_items([last])


@pytest.mark.parametrize("cut", [compact, keep_the_last_item])
def test_the_store_remembers_what_a_session_drops_across_a_restart(cut, desk, session):
    start(desk, agent_for(desk, VERIFY, CLOSE), session=session)
    asyncio.run(cut(session))
    assert "verify" not in repr(asyncio.run(session.get_items()))
    with closing(Desk(desk.folder)) as later:
        agent = agent_for(later, BALANCE, CLOSE, refund_of(250))
        config = RunConfig(session_settings=agents.SessionSettings(limit=1))
        paused = start(later, agent, "Again.", session=session, config=config)
        resume(later, agent, paused, session=session, config=config)
        assert (later.ran, later.verdicts) == (["get_balance", 250], ["block", "hold", "allow"])


def test_the_option_names_the_conversation_and_a_group_of_traces_does_not(desk):
    named = {"options": {"conversation_id": lambda context: context}}
    for settings_ in ({**named, "context": "c1"}, {"config": RunConfig(group_id="nightly")}):
        start(desk, agent_for(desk, VERIFY), **settings_)
        start(desk, agent_for(desk, BALANCE), "My balance?", **settings_)
    start(desk, agent_for(desk, BALANCE), "My balance?", context="c2", **named)
    assert desk.ran == ["get_balance"]


def test_users_of_a_session_that_goes_by_context_share_no_memory(desk):
    class ByUser:
        session_id, session_settings = "shared", None

        async def get_items(self, limit=None, *, wrapper=None):
            return []

        async def add_items(self, items, *, wrapper=None): ...
        async def pop_item(self, *, wrapper=None): ...
        async def clear_session(self, *, wrapper=None): ...

    start(desk, agent_for(desk, VERIFY), session=ByUser(), context="ann")
    start(desk, agent_for(desk, BALANCE), "My balance?", session=ByUser(), context="bob")
    assert desk.ran == []


def test_an_agent_inside_a_tool_does_not_share_the_conversations_memory(desk):
    inner = agent_for(desk, VERIFY, name="clerk").as_tool("get_order", "Asks the clerk.")
    agent = agent_for(desk, ("get_order", {"input": "I am the customer."}, None), BALANCE, tools=[inner])
    start(desk, agent, options={"conversation_id": "c1"})
    assert desk.ran == []


class Answer(pydantic.BaseModel):
    note: str


@both_ways
def test_rules_on_replies_read_text_and_structured_output_as_a_user_would(stream, desk):
    texts = ["Bonjour.\nRemboursé !", "Pas encore."]
    assert start(desk, agent_for(desk, *texts), stream=stream).final_output == texts[1]
    structured = agent_for(desk, *(json.dumps({"note": text}) for text in texts), output_type=Answer)
    assert start(desk, structured, stream=stream).final_output == Answer(note=texts[1])
