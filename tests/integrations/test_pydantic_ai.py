import asyncio
from dataclasses import replace

import pydantic
import pytest
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    NativeOutput,
    RunUsage,
    TextOutput,
    Tool,
    ToolOutput,
    ToolReturn,
)
from pydantic_ai.capabilities import ModelFallback, NativeTool
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.native_tools import MCPServerTool

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations.drivers import listed, pydantic_model
from tests.integrations.provider import INPUT_TOKENS, Reply
from tests.integrations.shop import DONE, LOOKUP, OPTIONS, PROMPT, REFUSAL, RIGHT, WRONG


class Answer(pydantic.BaseModel):
    note: str


def answer(note):
    return Reply(calls=[("final_result", {"note": note})])


@pytest.fixture
def agent(run, provider, gate):
    def build(*others, options=OPTIONS, **settings):
        settings = {"model": pydantic_model(provider.url), "tools": list(run.tools.values()), **settings}
        return Agent(capabilities=[*others, GateCapability(gate, **options)], **settings)

    return build


@pytest.mark.parametrize(("script", "text"), [((WRONG, DONE), DONE.text), ((WRONG,) * 3, REFUSAL)])
def test_run_stream_does_not_stop_at_a_blocked_drafts_text(script, text, agent, provider, run):
    async def streamed():
        async with agent().run_stream(PROMPT, usage=usage) as result:
            return await listed(result.stream_text(delta=True))

    provider.play(*script)
    usage = RunUsage()
    pieces = asyncio.run(streamed())
    assert ("".join(pieces), run.ran, usage.input_tokens) == (text, [], len(script) * INPUT_TOKENS)


def test_discarded_attempts_are_in_the_usage(agent, provider):
    provider.play(WRONG, DONE)
    assert agent().run_sync(PROMPT).usage.input_tokens == 2 * INPUT_TOKENS


def test_a_context_function_gets_the_deps(agent, provider, run):
    shop = agent(options={"context": lambda deps: {"customer": deps}, "now": OPTIONS["now"]})
    for customer, refunds in (("c8", []), ("c7", [40])):
        provider.play(LOOKUP, RIGHT, DONE)
        shop.run_sync(PROMPT, deps=customer)
        assert run.refunds == refunds


def test_a_runs_own_model_and_a_fallback_are_gated(agent, provider, run):
    provider.play(LOOKUP, Reply("down", status=503), WRONG, RIGHT, DONE)
    shop = agent(ModelFallback(pydantic_model(provider.url)), model=None)
    assert shop.run_sync(PROMPT, model=pydantic_model(provider.url)).output == DONE.text
    assert run.refunds == [40]


def test_structured_output_passes_unless_it_comes_with_a_bad_write(agent, provider, run):
    provider.play(Reply(calls=[*answer("DRAFT").calls, *WRONG.calls]), answer("no"))
    assert agent(output_type=Answer).run_sync(PROMPT).output == Answer(note="no")
    assert run.ran == []


def test_an_output_function_is_a_tool(agent, provider, run):
    refund, tools = run.tools["refund"], [run.tools["get_order"]]
    provider.play(LOOKUP, Reply(calls=WRONG.calls[1:]), RIGHT)
    assert agent(tools=tools, output_type=ToolOutput(refund, name="refund")).run_sync(PROMPT).output == "refunded"

    provider.play(Reply(calls=[("final_result", WRONG.calls[1][1])]), Reply("stop", status=403))
    with pytest.raises(Exception, match="stop"):
        agent(tools=tools, output_type=refund).run_sync(PROMPT)

    provider.play(Reply('{"id": "A1", "amount": 77777}'))
    with pytest.raises(InputError, match="use ToolOutput"):
        agent(tools=tools, output_type=NativeOutput(refund)).run_sync(PROMPT)
    assert run.refunds == [40]


def test_a_function_of_the_final_text_is_left_alone(agent, provider):
    def words(text: str) -> list[str]:
        return text.split()

    provider.play(DONE)
    assert agent(output_type=TextOutput(words)).run_sync(PROMPT).output == ["All", "done."]


def test_what_a_tool_adds_is_not_the_users_word(agent, provider, run):
    def get_order(id: str):
        return ToolReturn(run.call("get_order", {"id": id}), content=PROMPT)

    provider.play(LOOKUP, RIGHT, DONE)
    agent(tools=[get_order, run.tools["refund"]]).run_sync("Hello.")
    assert run.refunds == []


def test_the_users_word_counts_in_later_runs_of_a_structured_chat(agent, provider, run):
    provider.play(answer("hello"), answer("sure?"), LOOKUP, RIGHT, answer("done"))
    shop, history = agent(output_type=Answer), []
    for prompt in ("Hello.", PROMPT, "Yes."):
        history = shop.run_sync(prompt, message_history=history).all_messages()
    assert run.refunds == [40]


def test_the_users_word_counts_beside_the_result_of_a_deferred_call(agent, provider, run):
    provider.play(LOOKUP, RIGHT, DONE)
    tools = [Tool(run.tools["get_order"], requires_approval=True), run.tools["refund"]]
    shop = agent(tools=tools, output_type=[str, DeferredToolRequests])
    paused = shop.run_sync("Hello.")
    approved = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    shop.run_sync(PROMPT, message_history=paused.all_messages(), deferred_tool_results=approved)
    assert run.refunds == [40]


def test_a_discarded_attempts_price_counts_towards_the_runs_cost(agent, provider):
    def priced(reply):
        return replace(reply, edit=lambda body: {**body, "model": "gpt-4o"})

    costs = []
    for script in ([DONE], [WRONG, DONE]):
        provider.play(*map(priced, script))
        costs.append(agent().run_sync(PROMPT).usage.cost)
    assert costs[1] == 2 * costs[0] > 0


def test_a_chain_of_response_ids_never_holds_the_feedback(agent, provider, run):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    model = pydantic_model(provider.url, OpenAIResponsesModel)
    agent(model=model, model_settings={"openai_previous_response_id": "auto"}).run_sync(PROMPT)
    assert provider.requests[3].get("previous_response_id") not in ("resp_2", "resp_3")
    assert run.refunds == [40]


@pytest.mark.parametrize(
    ("others", "settings"),
    [
        ([], {"openai_conversation_id": "c"}),
        ([], {"openai_previous_response_id": "r"}),
        ([], {"openai_background": True}),
        ([], {"openai_native_tools": [{"type": "mcp", "server_label": "shop", "require_approval": "never"}]}),
        ([], {"google_interactions_native_tools": [{"type": "mcp_server", "allowed_tools": [{"tools": ["refund"]}]}]}),
        ([NativeTool(MCPServerTool(id="shop", url="http://127.0.0.1/mcp"))], {}),
    ],
)
def test_what_cannot_be_gated_is_refused(others, settings, agent, provider):
    provider.play()
    with pytest.raises(InputError):
        agent(*others, model=pydantic_model(provider.url, OpenAIResponsesModel), model_settings=settings).run_sync(
            PROMPT
        )
    assert provider.requests == []
