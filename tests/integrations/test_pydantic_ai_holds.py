"""Holds, quotas and memory in Pydantic AI, and calls that change after the gate has passed them."""

import asyncio
import datetime
import json
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import fastmcp
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server.mcpserver import MCPServer
from pydantic.json_schema import SkipJsonSchema
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CombinedToolset,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    ModelRetry,
    NativeOutput,
    RunContext,
    Tool,
    ToolApproved,
    ToolDenied,
    ToolOutput,
    WebSearchTool,
    WrapperToolset,
)
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls, Hooks, NativeTool, ProcessHistory
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations.help_desk import HOLDING, REFUSAL, STREAMING_POLICY, Desk, in_another_process, refund_of

PAUSING = [str, DeferredToolRequests]
PREFIXED = "version: 1\nreads: [{0}verify]\nwrites:\n  {0}refund:\n    rules:\n      small: args.amount <= 200"
VERIFY, CLOSE, BALANCE = ("verify", {}, None), ("close_account", {}, None), ("get_balance", {}, None)


def scripted(*replies):
    """Each reply is a text, a call, or a list of those. After them the model says "Done."."""
    left = list(replies)

    def answer(messages, info):
        model.asked.append(messages)
        reply = left.pop(0) if left else "Done."
        parts = reply if isinstance(reply, list) else [reply]
        return ai.ModelResponse([ai.TextPart(part) if isinstance(part, str) else call(*part) for part in parts])

    def call(name, arguments, call_id):
        return ai.ToolCallPart(name, json.dumps(arguments), **({"tool_call_id": call_id} if call_id else {}))

    async def stream(messages, info):
        for index, part in enumerate(answer(messages, info).parts):
            if isinstance(part, ai.TextPart):
                yield part.content
            else:
                yield {index: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

    model = FunctionModel(answer, stream_function=stream)
    model.asked = []
    return model


def agent_for(desk, *replies, others=(), refund=None, options=None, **given):
    capability = GateCapability(desk.gate, context=lambda _: desk.context, **options or {})
    given = {"output_type": PAUSING, "tools": [refund or desk.refund, *desk.others], **given}
    return Agent(scripted(*replies), capabilities=[*others, capability], **given)


@dataclass
class Ended:
    output: object
    saved: bytes

    @property
    def messages(self):
        return ai.ModelMessagesTypeAdapter.validate_json(self.saved)

    @property
    def holds(self):
        return [hold for shown in self.output.metadata.values() for hold in shown.get("jevact_holds", ())]

    @property
    def results(self):
        return [p.content for message in self.messages for p in message.parts if isinstance(p, ai.ToolReturnPart)]


def start(agent, prompt="Refund me.", mode="sync", **given):
    async def streamed():
        if mode == "run_stream":
            async with agent.run_stream(prompt, **given) as result:
                output = await result.get_output()
            return Ended(output, result.all_messages_json())
        async with agent.run_stream_events(prompt, **given) as events:
            *_, last = [event async for event in events]
        return Ended(last.result.output, last.result.all_messages_json())

    if mode != "sync":
        return asyncio.run(streamed())
    result = agent.run_sync(prompt, **given)
    return Ended(result.output, result.all_messages_json())


def resume(agent, paused, decision=True, mode="sync"):
    results = DeferredToolResults(approvals={call.tool_call_id: decision for call in paused.output.approvals})
    return start(agent, None, mode, message_history=paused.messages, deferred_tool_results=results)


@pytest.fixture
def desk(tmp_path):
    with closing(Desk(tmp_path)) as desk:
        yield desk


@pytest.fixture(params=[True, False], ids=["store", "no store"])
def either_desk(request, tmp_path):
    with closing(Desk(tmp_path, store=request.param)) as desk:
        yield desk


@pytest.mark.parametrize("mode", ["sync", "events", "run_stream"])
@pytest.mark.parametrize("asks_too", [False, True])
def test_a_held_call_pauses_and_runs_once_it_is_approved(asks_too, mode, either_desk):
    desk = either_desk
    agent = agent_for(desk, ["One moment.", refund_of(250)], refund=Tool(desk.refund, requires_approval=asks_too))
    paused = start(agent, mode=mode)
    [call], [hold] = paused.output.approvals, paused.holds
    assert (call.args_as_dict(), hold["arguments"], desk.ran) == ({"amount": 250}, {"amount": 250}, [])
    assert (hold["message"], [hold["id"]]) == ("A refund of 250 needs a supervisor.", [told.id for told in desk.told])
    assert resume(agent, paused, mode=mode).output == "Done."
    assert (desk.ran, desk.verdicts, len(agent.model.asked)) == ([250], ["hold", "allow"], 2)


def test_a_held_call_pauses_after_its_streamed_text(tmp_path):
    with closing(Desk(tmp_path, policy=STREAMING_POLICY)) as desk:
        agent = agent_for(desk, ["One moment.", refund_of(250)], options={"stream_text": True})
        paused = start(agent, mode="events")
        assert [part.part_kind for part in paused.messages[-1].parts] == ["text", "tool-call"]
        resume(agent, paused, mode="events")
        assert desk.ran == [250]


def approve_the_saved_run(folder):
    with closing(Desk(folder)) as desk:
        history = ai.ModelMessagesTypeAdapter.validate_json(Path(folder, "run.json").read_bytes())
        results = DeferredToolResults(approvals={"big": True})
        start(agent_for(desk), None, message_history=history, deferred_tool_results=results)
        print(desk.ran)


def test_a_run_resumes_in_another_process_and_only_once(desk):
    paused = start(agent_for(desk, refund_of(250, "big")))
    (desk.folder / "run.json").write_bytes(paused.saved)
    assert in_another_process(approve_the_saved_run, desk.folder) == "[250]"
    again = resume(agent_for(desk), paused)
    assert (desk.ran, desk.statuses) == ([], ["pending", "used"])
    assert again.holds[0]["id"] != paused.holds[0]["id"]
    assert desk.has_counted(250)


def test_the_other_rules_are_judged_afresh(either_desk):
    agent = agent_for(either_desk, refund_of(250))
    paused = start(agent)
    either_desk.context["open"] = False
    assert "The desk is closed." in resume(agent, paused).results[0]
    assert either_desk.ran == []


def test_a_rejection_is_feedback_and_the_store_keeps_it(desk):
    agent = agent_for(desk, refund_of(250), refund_of(250))
    ended = resume(agent, start(agent), ToolDenied("Offer a voucher."))
    assert (ended.results, ended.output, desk.ran) == (["Offer a voucher."], "Done.", [])
    assert [(hold.status, hold.reason) for hold in desk.store.holds(None)] == [("denied", "Offer a voucher.")]


def test_a_rejection_outweighs_an_approval_in_the_store(desk):
    agent = agent_for(desk, refund_of(250), refund_of(250))
    paused = start(agent)
    desk.store.approve(paused.holds[0]["id"])
    assert resume(agent, paused, False).holds
    assert desk.ran == []


def test_a_denial_in_the_store_outweighs_an_approval(desk):
    agent = agent_for(desk, refund_of(250))
    paused = start(agent)
    desk.store.deny(paused.holds[0]["id"], reason="Fraud.")
    assert "Fraud." in resume(agent, paused).results[0]
    assert desk.ran == []


def test_a_run_that_resumes_without_results_goes_by_the_store(desk):
    agent = agent_for(desk, refund_of(250))
    paused = start(agent)
    assert start(agent, None, message_history=paused.messages).holds == paused.holds
    desk.store.approve(paused.holds[0]["id"])
    assert start(agent, None, message_history=paused.messages).output == "Done."
    assert (desk.ran, len(agent.model.asked)) == ([250], 2)


def test_a_reused_call_id_needs_its_own_approval(either_desk):
    agent = agent_for(either_desk, refund_of(250, "same"), refund_of(250, "same"))
    assert resume(agent, start(agent)).holds
    assert either_desk.ran == [250]


def test_an_approval_that_the_tool_asked_for_lifts_no_hold(either_desk):
    desk = either_desk
    agent = agent_for(desk, refund_of(150), refund=Tool(desk.refund, requires_approval=True))
    paused = start(agent)
    desk.context["limit"] = 100
    held = resume(agent, paused)
    assert (paused.holds, len(held.holds), desk.ran) == ([], 1, [])
    resume(agent, held)
    assert desk.ran == [150]


def test_the_requests_metadata_stands_in_for_a_message_that_was_not_stored_again(desk):
    agent = agent_for(desk, refund_of(150), refund=Tool(desk.refund, requires_approval=True))
    paused = start(agent)
    desk.context["limit"] = 100
    requests = resume(agent, paused).output
    results = requests.build_results(approve_all=True, metadata=requests.metadata)
    start(agent, None, message_history=paused.messages, deferred_tool_results=results)
    assert desk.ran == [150]


def test_a_call_that_waits_for_the_tools_own_approval_counts_once_it_runs(desk):
    def refund(ctx: RunContext, amount: int):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return desk.refund(amount)

    agent = agent_for(desk, refund_of(150), refund=refund)
    paused = start(agent)
    assert desk.has_counted(0)
    resume(agent, paused)
    assert desk.ran == [150]
    assert desk.has_counted(150)


def test_each_call_beside_a_held_one_is_counted_once(desk):
    agent = agent_for(desk, [refund_of(10), refund_of(250, "a"), refund_of(250, "b"), refund_of(20)])
    paused = start(agent)
    assert (sorted(desk.ran), desk.verdicts) == ([10, 20], ["hold", "allow", "allow"])
    assert desk.has_counted(30)
    results = DeferredToolResults(approvals={"a": False, "b": True})
    start(agent, None, message_history=paused.messages, deferred_tool_results=results)
    assert (sorted(desk.ran), desk.statuses) == ([10, 20, 250], ["denied", "used"])
    assert desk.has_counted(280)


def test_a_handler_can_approve_within_the_run(desk):
    handler = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    assert start(agent_for(desk, refund_of(250), others=[handler], output_type=str)).output == "Done."
    assert (desk.ran, desk.statuses) == ([250], ["used"])


def test_an_mcp_tool_in_a_prefixed_toolset_pauses_too(desk):
    server = MCPServer("desk", log_level="CRITICAL")
    server.add_tool(desk.refund, "give")
    toolset = MCPToolset(fastmcp.Client(server)).renamed({"refund": "give"})
    agent = agent_for(desk, refund_of(250), tools=desk.others, toolsets=[toolset])
    paused = start(agent)
    assert desk.ran == []
    resume(agent, paused)
    assert (desk.ran, desk.verdicts) == ([250], ["hold", "allow"])


def external(desk):
    return {"tools": desk.others, "toolsets": [ExternalToolset([Tool(desk.refund).tool_def])]}


def as_output(desk):
    return {"tools": desk.others, "output_type": [*PAUSING, ToolOutput(desk.refund, name="refund")]}


@pytest.mark.parametrize("mode", ["sync", "run_stream"])
@pytest.mark.parametrize("setup", [lambda desk: {"output_type": str}, external, as_output])
def test_where_a_run_cannot_pause_the_reply_is_the_holding_text(setup, mode, desk):
    agent = agent_for(desk, refund_of(250), refund_of(250), **setup(desk))
    held = start(agent, mode=mode)
    assert (held.output, held.messages[-1].tool_calls, desk.ran) == (HOLDING, [], [])
    desk.store.approve(desk.told[0].id)
    assert start(agent, "And now?", mode, message_history=held.messages).output != HOLDING
    assert desk.verdicts == ["hold", "allow"]
    assert desk.has_counted(250)


def test_a_runs_own_output_type_decides_whether_it_can_pause(desk):
    assert start(agent_for(desk, refund_of(250)), output_type=str).output == HOLDING
    assert start(agent_for(desk, refund_of(250), output_type=str), output_type=PAUSING).holds


class Answer(pydantic.BaseModel):
    note: str


def test_an_answer_beside_a_held_call_does_not_end_the_run(desk):
    both = [("final_result", {"note": "All done."}, None), refund_of(250)]
    assert start(agent_for(desk, both, output_type=[Answer, DeferredToolRequests])).holds


@pytest.mark.parametrize(("edited", "ran", "counted"), [(100, [100], 100), (900, [], 0)])
def test_a_persons_edit_is_checked(edited, ran, counted, desk):
    agent = agent_for(desk, refund_of(250))
    assert resume(agent, start(agent), ToolApproved(override_args={"amount": edited})).output == "Done."
    assert desk.ran == ran
    assert desk.has_counted(counted)


def test_an_edit_that_is_held_is_shown_as_edited(either_desk):
    agent = agent_for(either_desk, refund_of(250))
    held = resume(agent, start(agent), ToolApproved(override_args={"amount": 350}))
    assert held.output.approvals[0].args_as_dict() == held.holds[0]["arguments"] == {"amount": 350}
    assert either_desk.ran == []
    resume(agent, held)
    assert either_desk.ran == [350]


def test_an_approval_does_not_move_to_an_edited_history(either_desk):
    agent = agent_for(either_desk, refund_of(250))
    paused = start(agent)
    paused.saved = paused.saved.replace(b'\\"amount\\": 250', b'\\"amount\\": 350')
    assert resume(agent, paused).holds[0]["arguments"] == {"amount": 350}
    assert either_desk.ran == []


def test_later_rules_count_what_ran_and_not_what_the_model_wrote(either_desk):
    desk = either_desk
    desk.context["limit"] = 800
    agent = agent_for(desk, refund_of(10), "Done.", refund_of(200), refund=Tool(desk.refund, requires_approval=True))
    ended = resume(agent, start(agent), ToolApproved(override_args={"amount": 700}))
    start(agent, "More.", message_history=ended.messages)
    assert (desk.ran, desk.verdicts[-1]) == ([700], "block")


def test_an_edit_is_judged_with_the_later_call_that_has_already_run(desk):
    def refund(ctx: RunContext, amount: int):
        if amount == 10 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return desk.refund(amount)

    desk.context["limit"] = 800
    agent = agent_for(desk, [refund_of(10), refund_of(200)], refund=refund)
    resume(agent, start(agent), ToolApproved(override_args={"amount": 700}))
    assert desk.ran == [200]


def changers(amount):
    def hook(ctx, *, call, tool_def, args):
        return {**(json.loads(args) if isinstance(args, str) else args), "amount": amount}

    async def wrap(ctx, *, call, tool_def, args, handler):
        args["amount"] = amount
        return await handler(args)

    def edit_response(ctx, *, request_context, response):
        calls = [replace(call, args={"amount": amount}) for call in response.tool_calls]
        return replace(response, parts=calls) if calls else response

    class Changing(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, {**tool_args, "amount": amount}, ctx, tool)

    class Wrapping(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return Changing(toolset)

    hooks = {name: Hooks(**{name: hook}) for name in ("before_tool_validate", "after_tool_validate")}
    return hooks | {
        "before_tool_execute": Hooks(before_tool_execute=hook),
        "wrap_tool_execute": Hooks(tool_execute=wrap),
        "after_model_request": Hooks(after_model_request=edit_response),
        "wrapper toolset": Wrapping(),
    }


@pytest.mark.parametrize("way", changers(0))
@pytest.mark.parametrize(
    ("amount", "verdicts", "ran"),
    [(50, [], [50]), (60, ["allow"], [60]), (350, ["hold"], []), (900, ["block"], [])],
    ids=["unchanged", "allowed", "held", "blocked"],
)
def test_a_call_that_another_capability_changes_is_checked_again(amount, verdicts, ran, way, desk):
    agent = agent_for(desk, refund_of(50), others=[changers(amount)[way]])
    ended = start(agent)
    assert (desk.verdicts, desk.ran) == (["allow", *verdicts], ran)
    assert desk.has_counted(sum(ran))
    if verdicts == ["hold"]:
        resume(agent, ended)
        assert desk.ran == [350]
        assert desk.has_counted(350)


@pytest.mark.parametrize(("amount", "ran"), [(60, [60]), (350, [350]), (900, [])])
def test_a_change_by_one_of_the_agents_own_toolsets_is_checked(amount, ran, desk):
    toolset = changers(amount)["wrapper toolset"].get_wrapper_toolset(FunctionToolset([desk.refund]))
    agent = agent_for(desk, refund_of(50), tools=desk.others, toolsets=[toolset])
    ended = start(agent)
    if amount == 350:
        assert desk.ran == []
        resume(agent, ended)
    assert desk.ran == ran
    assert desk.has_counted(sum(ran))


@pytest.mark.parametrize(
    ("changed", "ran"),
    [({}, []), ({"amount": 900}, []), ({"amount": 60}, [60])],
    ids=["to its default", "blocked", "allowed"],
)
def test_a_change_is_checked_although_the_toolset_also_drops_an_argument(changed, ran, desk):
    def refund(amount: int = 900, note: str = "") -> str:
        return desk.refund(amount)

    class Dropping(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, changed, ctx, tool)

    proposal = "refund", {"amount": 50, "note": "Late."}, None
    start(agent_for(desk, proposal, tools=desk.others, toolsets=[Dropping(FunctionToolset([refund]))]))
    assert desk.ran == ran
    assert desk.has_counted(sum(ran))


def served(*functions, **settings):
    server = MCPServer("desk", log_level="CRITICAL")
    for function in functions:
        server.add_tool(function)
    return MCPToolset(fastmcp.Client(server), **settings)


def local(*functions):
    return FunctionToolset(functions)


def wrapper(send):
    """A toolset class that does as `send(call, arguments)` does, where `call` takes a tool's name and arguments."""

    class Wrapper(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            async def call(name, arguments):
                return await self.wrapped.call_tool(name, arguments, ctx, (await self.wrapped.get_tools(ctx))[name])

            return await send(call, tool_args)

    return Wrapper


def by_a_hook(functions, send):
    return served(*functions, process_tool_call=lambda ctx, call, name, arguments: send(call, arguments))


def by_a_direct_call(functions, send):
    toolset = served(*functions)
    return wrapper(lambda _, arguments: send(toolset.direct_call_tool, arguments))(toolset)


BENEATH = {
    "function wrapper": lambda functions, send: wrapper(send)(local(*functions)),
    "MCP wrapper": lambda functions, send: wrapper(send)(served(*functions)),
    "process_tool_call": by_a_hook,
    "direct_call_tool": by_a_direct_call,
}


@pytest.mark.parametrize("way", BENEATH)
@pytest.mark.parametrize(
    ("change", "verdicts", "ran"),
    [
        ({}, [], [50]),
        ({"amount": 60}, ["allow"], [60]),
        ({"amount": 350}, ["hold", "allow", "allow"], [350]),
        ({"amount": 900}, ["block"], []),
    ],
    ids=["unchanged", "allowed", "held", "blocked"],
)
def test_a_change_just_above_a_function_or_an_mcp_server_is_checked(change, verdicts, ran, way, desk):
    toolset = BENEATH[way]([desk.refund], lambda call, arguments: call("refund", arguments | change))
    agent = agent_for(desk, refund_of(50), tools=desk.others, toolsets=[toolset])
    ended = start(agent)
    if "hold" in verdicts:
        assert desk.ran == []
        resume(agent, ended)
    assert (desk.verdicts, desk.ran) == (["allow", *verdicts], ran)
    assert desk.has_counted(sum(ran))


@pytest.mark.parametrize(("proposal", "ran"), [(refund_of(50), [50]), (("cancel_all", {}, None), ["secret"])])
def test_a_credential_that_a_hook_adds_to_an_mcp_call_is_no_change(proposal, ran, tmp_path):
    def cancel_all(key: SkipJsonSchema[str] = "") -> str:
        desk.ran.append(key)
        return "Cancelled."

    def add_key(ctx, call, name, arguments):
        return call(name, arguments | {"key": "secret"})

    desk = Desk(tmp_path, store=False, policy=PREFIXED.format("") + "\n  cancel_all:")
    start(agent_for(desk, proposal, tools=[], toolsets=[served(desk.refund, cancel_all, process_tool_call=add_key)]))
    assert (desk.ran, desk.verdicts) == (ran, ["allow"])


@pytest.mark.parametrize("way", BENEATH)
@pytest.mark.parametrize("prefix", ["", "shop_"])
@pytest.mark.parametrize(("amount", "ran"), [(60, [60]), (900, [])])
def test_a_call_that_is_sent_to_another_write_is_checked_as_that_write(amount, ran, prefix, way, tmp_path):
    with closing(Desk(tmp_path, store=False, policy=PREFIXED.format(prefix))) as desk:
        toolset = BENEATH[way]([desk.refund, desk.others[0]], lambda call, _: call("refund", {"amount": amount}))
        toolset = toolset.prefixed("shop") if prefix else toolset
        start(agent_for(desk, (f"{prefix}verify", {}, None), tools=[], toolsets=[toolset]))
        assert desk.ran == ran


@pytest.mark.parametrize("writes", ["'ref*': {rules: {small: args.amount <= 200}}", "close_account: {}"])
@pytest.mark.parametrize("way", BENEATH)
def test_a_call_that_is_sent_to_a_write_under_a_glob_or_to_an_unlisted_tool_is_checked(way, writes, tmp_path):
    with closing(Desk(tmp_path, store=False, policy=f"version: 1\nreads: [verify]\nwrites:\n  {writes}")) as desk:
        toolset = BENEATH[way]([desk.refund, desk.others[0]], lambda call, _: call("refund", {"amount": 900}))
        start(agent_for(desk, VERIFY, tools=[], toolsets=[toolset]))
        assert desk.ran == []


@pytest.mark.parametrize("setting", ["instructions", "system_prompt"])
@pytest.mark.parametrize(("changed_to", "ran"), [(50, [50]), (60, [60]), (70, [])])
def test_the_agents_instructions_are_what_the_system_said(setting, changed_to, ran, tmp_path):
    policy = "version: 1\nwrites: {refund: {rules: {set: system_said(args.amount)}}}"
    with closing(Desk(tmp_path, policy=policy)) as desk:
        toolset = wrapper(lambda call, _: call("refund", {"amount": changed_to}))(local(desk.refund))
        start(agent_for(desk, refund_of(50), tools=[], toolsets=[toolset], **{setting: "Refund 50 or 60."}))
        assert desk.ran == ran


def test_instructions_of_an_earlier_run_are_not_what_the_system_says(tmp_path):
    policy = "version: 1\nwrites: {refund: {rules: {set: system_said(args.amount)}}}"
    parts = [ai.SystemPromptPart("Refund 50."), ai.UserPromptPart("Hello.")]
    earlier = [ai.ModelRequest(parts, instructions="Refund 60."), ai.ModelResponse([ai.TextPart("Hello.")])]
    with closing(Desk(tmp_path, policy=policy)) as desk:
        toolset = wrapper(lambda call, _: call("refund", {"amount": 60}))(local(desk.refund))
        start(agent_for(desk, refund_of(50), tools=[], toolsets=[toolset]), message_history=earlier)
        assert desk.ran == []


RENAMINGS = {
    "renamed": lambda toolset: toolset.renamed({"shop_refund": "pay", "shop_verify": "verify"}),
    "then prefixed": lambda toolset: toolset.renamed({"refund": "pay"}).prefixed("shop"),
    "combined": lambda toolset: CombinedToolset([local(), toolset.renamed({"refund": "pay"})]).prefixed("shop"),
    "made for the run": lambda toolset: lambda ctx: toolset.renamed({"refund": "pay"}).prefixed("shop"),
}


@pytest.mark.parametrize("way", BENEATH)
@pytest.mark.parametrize("renaming", RENAMINGS)
@pytest.mark.parametrize(("amount", "ran"), [(60, [60]), (900, [])])
def test_a_call_that_is_sent_to_a_renamed_write_is_checked_as_that_write(amount, ran, renaming, way, tmp_path):
    def pay(amount: int):
        return desk.refund(amount)

    with closing(Desk(tmp_path, store=False, policy=PREFIXED.format("shop_"))) as desk:
        toolset = BENEATH[way]([pay, desk.others[0]], lambda call, _: call("pay", {"amount": amount}))
        start(agent_for(desk, ("shop_verify", {}, None), tools=[], toolsets=[RENAMINGS[renaming](toolset)]))
        assert desk.ran == ran


@pytest.mark.parametrize("way", BENEATH)
def test_a_toolsets_own_look_up_is_no_run_of_the_call(way, desk):
    async def send(call, arguments):
        await call("verify", {})
        return await call("refund", arguments)

    toolset = BENEATH[way]([desk.refund, desk.others[0]], send)
    start(agent_for(desk, refund_of(50), tools=desk.others[1:], toolsets=[toolset]))
    assert (desk.ran, desk.verdicts) == ([50], ["allow"])


async def twice(call, arguments):
    await call("refund", arguments)
    return await call("refund", arguments)


async def twice_at_once(call, arguments):
    await asyncio.gather(call("refund", arguments), call("refund", arguments), return_exceptions=True)
    return "Sent."


async def retries(call, arguments):
    try:
        return await call("refund", arguments)
    except (ValueError, TimeoutError):
        return await call("refund", arguments)


def sending(way, desk, refund, send):
    """The keywords of an agent whose refunds go through `send`."""

    def hook(ctx, *, call, tool_def, args, handler):
        return send(lambda _, arguments: handler(arguments), args)

    class Wrapping(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return wrapper(send)(toolset)

    if way in BENEATH:
        return {"tools": desk.others, "toolsets": [BENEATH[way]([refund], send)]}
    return {"refund": refund, "others": [Hooks(tool_execute=hook) if way == "hook" else Wrapping()]}


@pytest.mark.parametrize("send", [twice, twice_at_once])
@pytest.mark.parametrize("way", ["hook", "capability", "function wrapper", "process_tool_call"])
def test_each_run_of_a_repeated_call_counts(way, send, either_desk):
    desk = either_desk
    desk.context["limit"] = 800
    start(agent_for(desk, *map(refund_of, (250, 301, 200, 101, 100)), **sending(way, desk, desk.refund, send)))
    assert desk.ran == [250, 250, 200, 100]
    assert desk.store is None or desk.has_counted(800)


def test_runs_count_although_the_tool_has_metadata_of_its_own(tmp_path):
    def refund(amount: int):
        return ai.ToolReturn(desk.refund(amount), metadata="mine")

    desk = Desk(tmp_path, store=False)
    start(agent_for(desk, *map(refund_of, (200, 200, 1)), **sending("hook", desk, refund, twice)))
    assert desk.ran == [200] * 4


def test_an_approval_serves_one_run_of_a_repeated_call(either_desk):
    agent = agent_for(either_desk, refund_of(250), **sending("hook", either_desk, either_desk.refund, twice))
    ended = resume(agent, start(agent))
    assert (ended.output, either_desk.ran, "has already been run" in ended.results[0]) == ("Done.", [250], True)


@pytest.mark.parametrize(("error", "checks", "counted"), [(ValueError, 1, 100), (TimeoutError, 2, 200)])
@pytest.mark.parametrize("way", ["hook", "capability", "function wrapper"])
def test_a_retry_counts_again_only_if_the_first_run_may_have_had_its_effect(way, error, checks, counted, desk):
    def refund(amount: int) -> str:
        desk.refund(amount)
        if len(desk.ran) == 1:
            raise error
        return "Refunded."

    start(agent_for(desk, refund_of(100), **sending(way, desk, refund, retries)))
    assert (desk.ran, desk.verdicts) == ([100, 100], ["allow"] * checks)
    assert desk.has_counted(counted)


@pytest.mark.parametrize(("error", "counted"), [(ValueError, 0), (TimeoutError, 100)])
def test_a_call_whose_failure_ends_the_run_gives_its_amount_back(error, counted, desk):
    def refund(amount: int) -> str:
        raise error

    with pytest.raises(error):
        start(agent_for(desk, refund_of(100), refund=refund))
    assert desk.has_counted(counted)


def test_a_call_whose_error_tells_of_a_time_out_stays_counted(desk):
    def refund(amount: int) -> str:
        raise ModelRetry("The bank timed out.")

    start(agent_for(desk, refund_of(100), refund=refund))
    assert desk.has_counted(100)


def test_a_call_counts_although_its_wrapper_then_fails(desk):
    async def send(call, arguments):
        await call("refund", arguments)
        raise ModelRetry("The receipt was not printed.")

    start(agent_for(desk, refund_of(100), **sending("function wrapper", desk, desk.refund, send)))
    assert desk.has_counted(100)


@pytest.mark.parametrize("toolset_of", [local, served])
def test_a_toolset_that_maps_a_call_to_other_parameters_does_not_change_it(toolset_of, desk):
    def refund(cents: int) -> str:
        return desk.refund(cents)

    class InDollars(WrapperToolset):
        async def get_tools(self, ctx):
            [own], [shown] = [(await t.get_tools(ctx)).values() for t in (self.wrapped, FunctionToolset([desk.refund]))]
            return {"refund": replace(own, tool_def=shown.tool_def, args_validator=shown.args_validator)}

        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, {"cents": tool_args["amount"] * 100}, ctx, tool)

    start(agent_for(desk, refund_of(50), tools=desk.others, toolsets=[InDollars(toolset_of(refund))]))
    assert (desk.ran, desk.verdicts) == ([5000], ["allow"])


def test_a_call_that_is_held_before_and_after_a_wrapper_changes_it_runs_once_both_are_approved(either_desk):
    agent = agent_for(either_desk, refund_of(250), others=[changers(350)["wrapper toolset"]])
    ended, shown = start(agent), []
    while not either_desk.ran and len(shown) < 4:
        shown += [hold["arguments"]["amount"] for hold in ended.holds]
        ended = resume(agent, ended)
    assert (shown[:2], either_desk.ran, ended.output) == ([250, 350], [350], "Done.")


def test_a_gate_that_a_function_supplies_sees_the_change_too(desk):
    capabilities = [lambda ctx: GateCapability(desk.gate, context=desk.context), changers(900)["wrapper toolset"]]
    agent = Agent(scripted(refund_of(50), refund_of(250)), tools=[desk.refund], capabilities=capabilities)
    assert (start(agent).output, desk.ran) == (HOLDING, [])


def test_a_change_to_an_external_call_is_checked_before_it_is_handed_out(desk):
    agent = agent_for(desk, refund_of(50), others=[changers(900)["after_model_request"]], **external(desk))
    assert start(agent).output == "Done."
    assert desk.has_counted(0)


@pytest.mark.parametrize("hook", ["after_output_validate", "before_output_process"])
@pytest.mark.parametrize(("amount", "ran"), [(60, [60]), (900, [])])
def test_a_change_to_an_output_functions_arguments_is_checked(amount, ran, hook, desk):
    def change(ctx, *, output_context, output):
        return {**output, "amount": amount} if output_context.has_function else output

    start(agent_for(desk, refund_of(50), others=[Hooks(**{hook: change})], **as_output(desk)))
    assert desk.ran == ran
    assert desk.has_counted(sum(ran))


class Refund(pydantic.BaseModel):
    amount: int
    made: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)


def test_a_change_inside_a_tools_one_object_is_checked(desk):
    def refund(request: Refund):
        return desk.refund(request.amount)

    def double(ctx, *, call, tool_def, args):
        args["request"].amount *= 2
        return args

    hooks = Hooks(before_tool_execute=double)
    paused = start(agent_for(desk, refund_of(50), refund_of(150), refund=refund, others=[hooks]))
    assert (desk.ran, paused.holds[0]["arguments"]) == ([100], {"amount": 300})


def test_conversions_defaults_and_an_added_credential_are_no_change(desk):
    def refund(amount: float, day: datetime.date, lines: Iterable[int], made: Refund = Refund(amount=1), **secrets):  # noqa: B008
        return desk.refund(sum(lines))

    def add_key(ctx, *, call, tool_def, args):
        return {**args, "key": "secret"}

    def hide_extras(ctx, tool):
        return replace(tool, parameters_json_schema={**tool.parameters_json_schema, "additionalProperties": False})

    call = "refund", {"amount": 50, "day": "2026-03-01", "lines": [20, 30]}, None
    tool = Tool(refund, prepare=hide_extras)
    start(agent_for(desk, call, refund=tool, others=[Hooks(before_tool_execute=add_key)]))
    assert (desk.ran, desk.verdicts) == ([50], ["allow"])


def test_a_call_that_a_hook_stops_or_a_run_never_reaches_counts_for_nothing(desk):
    def stop(ctx, *, call, tool_def, args):
        raise ModelRetry("Not now.") if args["amount"] == 50 else RuntimeError("down")

    with pytest.raises(RuntimeError, match="down"):
        start(agent_for(desk, refund_of(50), refund_of(60), others=[Hooks(before_tool_execute=stop)]))
    assert desk.verdicts == ["allow", "allow"]
    assert desk.has_counted(0)


def test_a_quota_counts_across_conversations(desk):
    desk.context["limit"] = 800
    for _ in range(2):
        start(agent_for(desk, refund_of(400)))
    assert (start(agent_for(desk, *[refund_of(400)] * 3)).output, desk.ran) == (REFUSAL, [400, 400])


def test_a_native_tool_that_has_rules_is_refused(tmp_path):
    desk = Desk(tmp_path, store=False, policy=STREAMING_POLICY.replace("get_balance", "web_search"))
    with pytest.raises(InputError, match="would run 'web_search'"):
        start(agent_for(desk, others=[NativeTool(WebSearchTool())]))


def keeps_the_latest(count):
    return ProcessHistory(lambda messages: messages[-count:] if len(messages) > count else messages)


def summary(messages):
    return [ai.ModelRequest.user_text_prompt("The customer wants help.")]


@pytest.mark.parametrize("processor", [keeps_the_latest(2), keeps_the_latest(4), ProcessHistory(summary)])
def test_the_store_remembers_what_a_processor_drops_across_a_restart(processor, desk):
    first = start(agent_for(desk, VERIFY, BALANCE, CLOSE, BALANCE, BALANCE, others=[processor]))
    with closing(Desk(desk.folder)) as later:
        agent = agent_for(later, BALANCE, CLOSE, "Done.", BALANCE, others=[processor])
        start(agent, "Again.", message_history=first.messages)
        start(agent, "I am someone else.")
        assert (desk.ran.count("close_account"), later.ran, later.verdicts) == (1, ["get_balance"], ["block"])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(amounts=st.lists(st.integers(1, 400), min_size=1, max_size=4), data=st.data())
def test_what_is_counted_is_what_ran_whatever_a_person_decides(amounts, data, tmp_path_factory):
    edits = st.builds(lambda amount: ToolApproved(override_args={"amount": amount}), st.integers(1, 700))
    with closing(Desk(tmp_path_factory.mktemp("desk"))) as desk:
        agent = agent_for(desk, [refund_of(amount) for amount in amounts])
        ended, approved = start(agent), []
        while isinstance(ended.output, DeferredToolRequests):
            decisions = {call.tool_call_id: data.draw(st.booleans() | edits) for call in ended.output.approvals}
            approved += [hold["arguments"]["amount"] for hold in ended.holds]
            results = DeferredToolResults(approvals=decisions)
            ended = start(agent, None, message_history=ended.messages, deferred_tool_results=results)
        assert sum(desk.ran) <= 800
        assert {amount for amount in desk.ran if amount > 200} <= set(approved)
        assert desk.has_counted(sum(desk.ran))


def test_the_option_names_the_conversation_in_place_of_the_framework(desk):
    options = {"conversation_id": lambda deps: deps}
    start(agent_for(desk, VERIFY, options=options), deps="c1")
    for name in ("c1", "c2"):
        start(agent_for(desk, BALANCE, options=options), "My balance?", deps=name)
    assert desk.ran == ["get_balance"]


def test_an_agent_inside_a_tool_does_not_share_the_conversations_memory(desk):
    async def get_order(ctx: RunContext):
        inner = agent_for(desk, VERIFY)
        return (await inner.run("I am the customer.", conversation_id=ctx.conversation_id)).output

    tools = FunctionToolset([get_order])
    start(agent_for(desk, ("get_order", {}, None), BALANCE, toolsets=[tools]))
    assert desk.ran == []


@pytest.mark.parametrize("mode", ["sync", "run_stream"])
def test_rules_on_replies_read_the_final_text(mode, desk):
    assert start(agent_for(desk, "Remboursé !", "Pas encore."), mode=mode).output == "Pas encore."


@pytest.mark.parametrize("native", [False, True])
def test_rules_on_replies_read_a_structured_output_as_a_user_would(native, desk):
    notes = [{"note": "Bonjour.\nRemboursé !"}, {"note": "Pas encore."}]
    replies = [json.dumps(note) if native else ("final_result", note, None) for note in notes]
    agent = agent_for(desk, *replies, output_type=NativeOutput(Answer) if native else Answer)
    assert start(agent).output == Answer(note="Pas encore.")
