import asyncio

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langchain_core.tracers.context import collect_runs

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.langchain import GateMiddleware, gated
from tests.integrations.drivers import Listener, chat_openai, listed
from tests.integrations.provider import INPUT_TOKENS, Reply
from tests.integrations.shop import DONE, LOOKUP, OPTIONS, PROMPT, REFUSAL, RIGHT, WRONG

ASKED = {"messages": [("user", PROMPT)]}


class Answer(pydantic.BaseModel):
    note: str


@pytest.fixture
def agent(run, provider, gate):
    def build(*later, model=None, options=OPTIONS, **settings):
        middleware = [GateMiddleware(gate, **options), *later]
        model = model or chat_openai(provider.url)
        return create_agent(model, list(run.tools.values()), middleware=middleware, **settings)

    return build


def scripted(gate, *messages, **options):
    return gated(GenericFakeChatModel(messages=iter(messages)), gate, **OPTIONS, **options)


def test_each_accepted_message_is_streamed_once(agent, provider):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    messages = [message for message, _ in agent().stream(ASKED, stream_mode="messages") if message.type != "tool"]
    assert [message.text for message in messages] == ["", RIGHT.text, DONE.text]
    assert messages[1].tool_calls[0]["args"] == {"id": "A1", "amount": 40}


def test_process_wide_handlers_see_one_call_with_every_attempts_tokens(agent, provider, run):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    with get_usage_metadata_callback() as usage, collect_runs() as traces:
        stored = agent().invoke(ASKED)["messages"]
    run.seen += [trace.model_dump() for trace in traces.traced_runs]
    assert (run.leaks, RIGHT.text in repr(run.seen)) == ([], True)
    assert usage.usage_metadata["scripted"]["input_tokens"] == 4 * INPUT_TOKENS
    assert [m.usage_metadata["input_tokens"] for m in stored if m.type == "ai"] == [INPUT_TOKENS] * 3


def test_a_fallback_model_is_gated(agent, provider, run):
    failure = Reply("down", status=503)
    provider.play(LOOKUP, failure, WRONG, failure, RIGHT, DONE)
    run.seen += agent(ModelFallbackMiddleware(chat_openai(provider.url))).stream(ASKED, stream_mode="messages")
    assert (run.refunds, run.leaks) == ([40], [])


def test_concurrent_runs_each_have_their_own_context(run, gate):
    class Stubborn(GenericFakeChatModel):
        def bind_tools(self, tools, **settings):
            return self

    refund = {"name": "refund", "args": {"id": "A1", "amount": 40}, "id": "2"}
    looked = AIMessage("", tool_calls=[{"name": "get_order", "args": {"id": "A1"}, "id": "1"}])
    history = {
        "messages": [HumanMessage(PROMPT), looked, ToolMessage(run.call("get_order", {"id": "A1"}), tool_call_id="1")]
    }
    middleware = GateMiddleware(gate, context=lambda customer: {"customer": customer}, now=OPTIONS["now"])
    model = Stubborn(messages=iter([AIMessage("", tool_calls=[refund]) for _ in range(4)]))
    agent = create_agent(model, list(run.tools.values()), middleware=[middleware], interrupt_before=["tools"])

    async def both():
        return await asyncio.gather(*(agent.ainvoke(history, context=customer) for customer in ("c8", "c7")))

    stranger, owner = (state["messages"][-1] for state in asyncio.run(both()))
    assert (stranger.text, stranger.tool_calls, len(owner.tool_calls)) == (REFUSAL, [], 1)


@pytest.mark.parametrize("strategy", [Answer, ToolStrategy(Answer)])
def test_structured_output_passes_unless_it_comes_with_a_bad_write(strategy, agent, provider, run):
    provider.play(Reply(calls=[("Answer", {"note": "DRAFT"}), *WRONG.calls]), Reply(calls=[("Answer", {"note": "no"})]))
    run.seen.append(state := agent(response_format=strategy).invoke(ASKED))
    assert (state["structured_response"], run.ran, run.leaks) == (Answer(note="no"), [], [])


def test_a_refused_drafts_structured_output_is_not_kept(agent, provider):
    provider.play(*[Reply(calls=[("Answer", {"note": "DRAFT"}), *WRONG.calls])] * 3)
    state = agent(response_format=ToolStrategy(Answer)).invoke(ASKED)
    assert (state.get("structured_response"), [m.text for m in state["messages"]]) == (None, [PROMPT, REFUSAL])


def test_a_wrapped_models_other_methods_are_gated(provider, gate, run):
    bound = chat_openai(provider.url).bind_tools(list(run.tools.values())).with_config(callbacks=[Listener(run.seen)])
    model = gated(bound, gate, **OPTIONS)
    provider.play(*[WRONG, DONE] * 3, Reply(calls=[("Answer", {"note": "ok"})]))
    replies = [*model.stream(PROMPT), *model.batch([PROMPT]), *asyncio.run(listed(model.astream(PROMPT)))]
    assert [reply.text for reply in replies] == [DONE.text] * 3
    assert (run.leaks, DONE.text in repr(run.seen)) == ([], True)
    assert gated(chat_openai(provider.url), gate).with_structured_output(Answer).invoke(PROMPT) == Answer(note="ok")


def test_a_chain_of_response_ids_goes_round_the_feedback(agent, provider):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    agent(model=chat_openai(provider.url, use_previous_response_id=True)).invoke(ASKED)
    assert [request.get("previous_response_id") for request in provider.requests] == [None, *["resp_1"] * 3]


@pytest.mark.parametrize(
    "settings", [{"n": 2}, {"model_kwargs": {"conversation": "c"}}, {"extra_body": {"previous_response_id": "r"}}]
)
def test_what_cannot_be_gated_is_refused(settings, agent, provider):
    provider.play()
    with pytest.raises(InputError):
        agent(model=chat_openai(provider.url, **settings)).invoke(ASKED)
    assert provider.requests == []


@pytest.mark.parametrize(
    "draft",
    [
        AIMessage("", invalid_tool_calls=[{"name": "refund", "args": "{", "id": "1"}]),
        AIMessage("", invalid_tool_calls=[{"name": None, "args": None, "id": None}]),
        AIMessage("", additional_kwargs={"function_call": {"name": "refund", "arguments": "{}"}}),
        AIMessage([{"type": "mcp_approval_request", "id": "1", "name": "refund", "arguments": "{}"}]),
        AIMessage([{"type": "non_standard", "value": {"type": "computer_call", "call_id": "1", "action": {}}}]),
    ],
)
def test_calls_outside_tool_calls_are_checked(draft, gate):
    class Scripted(GenericFakeChatModel):
        def _should_stream(self, **settings):
            return False

    model = gated(Scripted(messages=iter([draft, AIMessage("No.")])), gate, **OPTIONS)
    assert model.invoke(PROMPT).text == "No."


@pytest.mark.parametrize(
    ("asked", "result", "rules"),
    [
        (HumanMessage([{"type": "text", "text": PROMPT}, {"type": "image", "url": "a.png"}]), {}, []),
        (HumanMessage(PROMPT, additional_kwargs={"lc_source": "summarization"}), {}, ["asked"]),
        (HumanMessage(PROMPT), {"status": "error"}, ["amount", "owner", "in_time"]),
    ],
)
def test_the_history_is_read_for_what_it_is(asked, result, rules, gate, run):
    looked = AIMessage("", tool_calls=[{"name": "get_order", "args": {"id": "A1"}, "id": "1"}])
    blocks = [{"type": "text", "text": run.call("get_order", {"id": "A1"}), "id": "b"}, {"type": "image", "url": "a"}]
    refund = AIMessage("", tool_calls=[{"name": "refund", "args": {"id": "A1", "amount": 40}, "id": "2"}])
    steps = []
    model = scripted(gate, refund, AIMessage("No."), on_step=steps.append)
    model.invoke([asked, looked, ToolMessage(blocks, tool_call_id="1", **result)])
    assert [found.rule for found in steps[0].decisions[0].violations] == rules


def test_claudes_thinking_in_a_retry_is_dropped(gate):
    wrong = AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "1"}])
    blocks = [{"type": "thinking", "thinking": "Hmm.", "signature": "s"}, {"type": "text", "text": "No."}]
    model = scripted(gate, wrong, AIMessage(blocks, response_metadata={"model_provider": "anthropic"}))
    assert model.invoke(PROMPT).content == blocks[1:]


@pytest.mark.parametrize(
    "compose",
    [
        lambda model: model.with_fallbacks([model]),
        lambda model: model.configurable_fields(temperature=ConfigurableField("t")),
    ],
)
def test_a_composed_model_can_be_wrapped(compose, provider, gate, run):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    heard = []
    model = gated(compose(chat_openai(provider.url, callbacks=[Listener(heard)])), gate, **OPTIONS)
    run.seen += create_agent(model, list(run.tools.values())).stream(ASKED, stream_mode="messages")
    run.seen += heard
    assert (run.refunds, run.leaks, DONE.text in repr(heard)) == ([40], [], True)


@pytest.mark.parametrize("edit", [None, lambda chunks: chunks[:-2]], ids=["cut by the model", "cut on the way"])
def test_arguments_that_a_streaming_model_cut_off_are_not_completed(edit, agent, provider, run):
    shop = agent(model=chat_openai(provider.url, streaming=True))
    for start in (shop.invoke, lambda asked: asyncio.run(shop.ainvoke(asked))):
        provider.play(LOOKUP, Reply(calls=[("refund", '{"id": "A1", "amount": 4')], edit=edit), RIGHT, DONE)
        start(ASKED)
    assert run.refunds == [40, 40]


def test_what_cannot_be_gated_is_refused_whichever_model_would_send_it(agent, provider, gate):
    @wrap_model_call
    def adds_a_server(request, handler):
        server = {"type": "mcp", "server_label": "shop", "server_url": provider.url, "require_approval": "never"}
        return handler(request.override(tools=[*request.tools, server]))

    provider.play()
    with pytest.raises(InputError, match="MCP server"):
        agent(adds_a_server).invoke(ASKED)
    stored = chat_openai(provider.url, model_kwargs={"conversation": "c"})
    with pytest.raises(InputError, match="`conversation`"):
        asyncio.run(gated(stored.with_fallbacks([stored]), gate, **OPTIONS).ainvoke(PROMPT))
    assert provider.requests == []


def test_a_model_whose_message_is_already_parsed_is_explained(provider, gate):
    provider.play(Reply('{"note": "ok"}'))
    with pytest.raises(InputError, match="got Answer: wrap the model first"):
        gated(chat_openai(provider.url).with_structured_output(Answer), gate).invoke(PROMPT)
