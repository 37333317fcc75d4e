import asyncio
from dataclasses import replace

import agents
import openai
import pydantic
import pytest
from agents import Agent, ModelSettings, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message, function_call

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.openai_agents import gated_config
from tests.integrations.drivers import agents_model, client, listed
from tests.integrations.provider import INPUT_TOKENS, Reply
from tests.integrations.shop import DONE, LOOKUP, OPTIONS, PROMPT, REFUSAL, RIGHT, WRONG

both_ways = pytest.mark.parametrize("stream", [False, True])


class Answer(pydantic.BaseModel):
    note: str


@pytest.fixture
def shop(run, provider):
    tools = [agents.function_tool(tool) for tool in run.tools.values()]
    return Agent("shop", tools=tools, model=agents_model(provider.url))


@pytest.fixture
def start(gate):
    async def finish(agent, stream=False, **settings):
        settings.setdefault("run_config", gated_config(gate, **OPTIONS))
        if not stream:
            return await Runner.run(agent, PROMPT, **settings)
        await listed((result := Runner.run_streamed(agent, PROMPT, **settings)).stream_events())
        return result

    return lambda *arguments, **settings: asyncio.run(finish(*arguments, **settings))


@both_ways
def test_a_hand_off_target_is_gated_and_keeps_its_own_model(stream, start, shop, provider, run):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    triage = Agent(
        "triage", handoffs=[shop], model=ScriptedModel([[function_call("transfer_to_shop", {}, call_id="h")]])
    )
    assert start(triage, stream).last_agent is shop
    assert run.refunds == [40]


def test_a_hand_off_goes_with_its_blocked_sibling_and_one_with_arguments_is_a_tool(start, shop, provider):
    acted = []
    acting = agents.handoff(Agent("billing"), on_handoff=lambda _, answer: acted.append(answer), input_type=Answer)
    provider.play(
        Reply(calls=[("transfer_to_sales", {}), *WRONG.calls]),
        Reply(calls=[("transfer_to_billing", {"note": ""})]),
        DONE,
    )
    assert start(shop.clone(handoffs=[Agent("sales"), acting])).last_agent.name == "shop"
    assert acted == []


def test_an_agent_used_as_a_tool_is_gated(start, shop, provider, run):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    inner = shop.as_tool(
        "get_order", "Asks the shop.", input_builder=lambda _: PROMPT, parameters=pydantic.create_model("Id", id=str)
    )
    model = ScriptedModel([[function_call("get_order", {"id": "A1"}, call_id="t")], [assistant_message("Outer.")]])
    assert start(Agent("front", tools=[inner], model=model)).final_output == "Outer."
    assert run.refunds == [40]


@both_ways
@pytest.mark.parametrize("responses", [True, False])
@pytest.mark.parametrize(
    "settings",
    [{}, {"model_settings": ModelSettings(tool_choice="required", temperature=0.5, extra_args={"user": "u"})}],
)
def test_the_model_is_asked_exactly_what_it_is_asked_without_the_gate(
    settings, responses, stream, start, shop, provider, gate
):
    models = agents.OpenAIProvider(openai_client=client(openai.AsyncOpenAI, provider.url), use_responses=responses)

    async def shorten(data):
        return replace(data.model_data, instructions="Be brief.")

    base = RunConfig(model_provider=models, call_model_input_filter=shorten)
    agent = Agent("shop", tools=shop.tools, **settings)
    requests = []
    for config in (base, gated_config(gate, base, **OPTIONS)):
        provider.play(LOOKUP, DONE)
        start(agent, stream, run_config=config)
        requests.append(list(provider.requests))
    assert requests[0] == requests[1]


@both_ways
@pytest.mark.parametrize("script", [(WRONG, WRONG, DONE), (WRONG, WRONG, WRONG)])
def test_discarded_attempts_are_in_the_usage(script, stream, start, shop, provider):
    provider.play(*script)
    usage = start(shop, stream).context_wrapper.usage
    assert usage.input_tokens == 3 * INPUT_TOKENS
    assert usage.requests == len(usage.request_usage_entries) == (1 if stream else 3)


@both_ways
def test_a_refusal_in_the_place_of_structured_output_is_the_sdks_refusal(stream, start, shop, provider):
    provider.play(WRONG, WRONG, WRONG)
    with pytest.raises(agents.ModelRefusalError, match=REFUSAL):
        start(shop.clone(output_type=Answer), stream)


def test_concurrent_runs_share_one_configuration(shop, gate, run):
    def refunding():
        calls = [LOOKUP.calls[0], RIGHT.calls[0]]
        script = [[function_call(*call, call_id=call[0])] for call in calls]
        return shop.clone(model=ScriptedModel([*script, [assistant_message("Over.")]]))

    async def both():
        await asyncio.gather(*(Runner.run(refunding(), PROMPT, context=who, run_config=config) for who in ("c8", "c7")))

    steps = []
    config = gated_config(gate, context=lambda who: {"customer": who}, now=OPTIONS["now"], on_step=steps.append)
    asyncio.run(both())
    assert [step.run for step in steps if step.outcome == "revised"] == ["c8"]
    assert run.refunds == [40]


@pytest.mark.parametrize("settings", [{"conversation_id": "c"}, {"previous_response_id": "r"}])
def test_history_on_the_server_is_refused(settings, start, shop, provider):
    provider.play()
    with pytest.raises(InputError, match="on the provider's server"):
        start(shop, **settings)
    assert provider.requests == []


def test_a_chain_of_responses_stops_before_its_second_request(start, shop, provider, run):
    provider.play(LOOKUP, WRONG)
    with pytest.raises(InputError, match="`previous_response_id`"):
        start(shop, auto_previous_response_id=True)
    assert run.refunds == []


def test_a_hosted_mcp_server_without_approvals_is_refused(start, shop):
    tool = agents.HostedMCPTool({"type": "mcp", "server_label": "shop", "require_approval": "never"})
    with pytest.raises(InputError, match="MCP server 'shop'"):
        start(shop.clone(tools=[tool]))


def test_a_cut_stream_shows_nothing(shop, provider, gate, run):
    provider.play(Reply(WRONG.text, WRONG.calls, edit=lambda events: events[:-1]))

    async def listen():
        async for event in Runner.run_streamed(shop, PROMPT, run_config=gated_config(gate)).stream_events():
            run.seen.append(getattr(event, "data", None))

    with pytest.raises(agents.ModelBehaviorError):
        asyncio.run(listen())
    assert (run.leaks, run.ran) == ([], [])


def test_replacing_the_input_filter_stops_the_run(start, shop, gate):
    with pytest.raises(InputError, match="pass it to gated_config"):
        start(shop, run_config=replace(gated_config(gate), call_model_input_filter=None))
