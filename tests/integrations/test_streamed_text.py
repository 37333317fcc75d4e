"""`stream_text=True` in each framework's own streaming: text goes out as it arrives, and only calls are held."""

import asyncio
import json
import threading
from functools import partial, reduce
from operator import add

import agents
import agents.testing
import pydantic
import pydantic_ai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIResponsesModel

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.langchain import GateMiddleware, gated
from jevact_dsl.integrations.openai_agents import gated_config
from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations.drivers import agents_model, chat_openai, listed, pydantic_model
from tests.integrations.provider import INPUT_TOKENS, Reply
from tests.integrations.shop import DONE, LOOKUP, OPTIONS, POLICY, PROMPT, REFUSAL, RIGHT, Run, write_policy

STREAMING = {**OPTIONS, "stream_text": True}
ASKED = {"messages": [("user", PROMPT)]}
HASTY = Reply("I will refund all that you have ever paid us.", [("refund", {"id": "A1", "amount": 77777})])


class Answer(pydantic.BaseModel):
    note: str


# Each reader gives `show` every piece of text, puts all else in `run.seen`, and returns the text that was stored.


def langchain_agent(run, model, gate, *later):
    return create_agent(model, list(run.tools.values()), middleware=[GateMiddleware(gate, **STREAMING), *later])


def langgraph_agent(run, model, gate):
    return create_agent(gated(model, gate, **STREAMING), list(run.tools.values()))


def read_graph(graph, run, show, is_async=False):
    def take(mode, item):
        run.seen.append(item)
        if mode == "messages" and item[0].type != "tool":
            show(item[0].text)

    async def read():
        async for event in graph.astream(ASKED, stream_mode=["messages", "values"]):
            take(*event)

    if is_async:
        asyncio.run(read())
    else:
        for event in graph.stream(ASKED, stream_mode=["messages", "values"]):
            take(*event)
    return "".join(message.text for message in run.seen[-1]["messages"] if message.type == "ai")


def read_langchain(build, is_async, model, run, gate, show):
    return read_graph(build(run, model, gate), run, show, is_async)


def read_agents(model, run, gate, show):
    async def read():
        tools = [agents.function_tool(tool) for tool in run.tools.values()]
        agent = agents.Agent("shop", tools=tools, model=model)
        result = agents.Runner.run_streamed(agent, PROMPT, run_config=gated_config(gate, **STREAMING))
        async for event in result.stream_events():
            run.seen.append(data := getattr(event, "data", None))
            if getattr(data, "type", None) == "response.output_text.delta":
                show(data.delta)
        run.seen.append(result.to_input_list())
        return agents.ItemHelpers.text_message_outputs(result.new_items)

    return asyncio.run(read())


def read_pydantic_ai(model, run, gate, show, *others):
    async def read():
        capabilities = [GateCapability(gate, **STREAMING), *others]
        agent = pydantic_ai.Agent(model, tools=list(run.tools.values()), capabilities=capabilities)
        async with agent.run_stream_events(PROMPT) as events:
            async for event in events:
                run.seen.append(event)
                match event:
                    case ai.PartStartEvent(part=ai.TextPart(text)) | ai.PartDeltaEvent(delta=ai.TextPartDelta(text)):
                        show(text)
        run.seen.append(stored := event.result.all_messages())
        return "".join(part.content for message in stored for part in message.parts if part.part_kind == "text")

    return asyncio.run(read())


READERS = {
    "langchain": (partial(read_langchain, langchain_agent, False), chat_openai),
    "langchain, async": (partial(read_langchain, langchain_agent, True), chat_openai),
    "langchain, responses": (
        partial(read_langchain, langchain_agent, True),
        partial(chat_openai, use_responses_api=True),
    ),
    "langchain, v1 blocks": (
        partial(read_langchain, langchain_agent, False),
        partial(chat_openai, output_version="v1"),
    ),
    "langgraph": (partial(read_langchain, langgraph_agent, False), partial(chat_openai, use_responses_api=True)),
    "langgraph, async": (partial(read_langchain, langgraph_agent, True), chat_openai),
    "agents responses": (read_agents, agents_model),
    "agents chat": (read_agents, partial(agents_model, kind=agents.OpenAIChatCompletionsModel)),
    "pydantic-ai": (read_pydantic_ai, pydantic_model),
    "pydantic-ai, responses": (read_pydantic_ai, partial(pydantic_model, kind=OpenAIResponsesModel)),
}


@pytest.fixture
def shown():
    return []


@pytest.fixture(params=READERS.values(), ids=list(READERS))
def read(request, provider, run, gate, shown):
    reader, model = request.param
    return lambda: reader(model(provider.url), run, gate, shown.append)


def test_a_revision_continues_the_stream_and_the_blocked_call_never_arrives(read, provider, run, shown):
    provider.play(LOOKUP, HASTY, RIGHT, DONE)
    stored = read()
    assert "".join(shown) == stored == f"{HASTY.text}\n\n{RIGHT.text}{DONE.text}"
    assert HASTY.text[:24] in shown
    assert (run.refunds, run.leaks) == ([40], [])
    retry, next_step = map(json.dumps, provider.requests[2:])
    assert "the user has already read" in retry and HASTY.text in retry
    assert (next_step.count(HASTY.text), next_step.count(RIGHT.text), "77777" in next_step) == (1, 1, False)


def test_the_refusal_follows_the_text_that_has_gone_out(read, provider, run, shown):
    provider.play(LOOKUP, HASTY, Reply(calls=HASTY.calls), HASTY)
    stored = read()
    assert "".join(shown) == stored == f"{HASTY.text}\n\n{HASTY.text}\n\n{REFUSAL}"
    assert (run.refunds, run.leaks) == ([], [])


def test_a_revision_needs_no_text(read, provider, run, shown):
    provider.play(LOOKUP, HASTY, Reply(calls=RIGHT.calls), DONE)
    stored = read()
    assert "".join(shown) == stored == f"{HASTY.text}\n\n{DONE.text}"
    assert run.refunds == [40]


def test_an_error_in_the_retry_ends_the_stream_without_the_call(read, provider, run, shown):
    provider.play(LOOKUP, HASTY, Reply("over quota", status=403))
    with pytest.raises(Exception, match="over quota"):
        read()
    assert "".join(shown).strip() == HASTY.text
    assert (run.refunds, run.leaks) == ([], [])


def reasoned_and_in_any_order(chunks, call_first):
    """Gives a Chat Completions stream reasoning, and perhaps puts its call before its text."""
    thought = {**chunks[0], "choices": [{"index": 0, "delta": {"reasoning_content": "Hmm."}, "finish_reason": None}]}
    deltas = chunks[1:-2]
    if call_first:
        deltas.sort(key=lambda chunk: "content" in chunk["choices"][0]["delta"])
    return [chunks[0], thought, *deltas, *chunks[-2:]]


@pytest.mark.parametrize("name", ["langchain", "langgraph, async", "agents chat", "pydantic-ai"])
@settings(max_examples=12, deadline=None, derandomize=True)
@given(drafts=st.lists(st.tuples(st.text("ab", max_size=30), st.booleans()), min_size=1, max_size=3))
def test_what_is_stored_is_what_was_shown_and_only_the_last_call_arrives(name, provider, gate, drafts):
    calls = [*[HASTY.calls] * (len(drafts) - 1), RIGHT.calls]
    script = [
        Reply(text, call, edit=partial(reasoned_and_in_any_order, call_first=call_first))
        for (text, call_first), call in zip(drafts, calls, strict=True)
    ]
    provider.play(LOOKUP, *script, DONE)
    (reader, model), run, shown = READERS[name], Run(), []
    stored = reader(model(provider.url), run, gate, shown.append)
    assert stored == "".join(shown)
    assert stored.replace("\n", "").endswith(script[-1].text + DONE.text)
    assert (run.refunds, run.leaks) == ([40], [])


class Chunks(BaseChatModel):
    """Each call streams the next of `scripts`, whose items are a chunk's content or a whole chunk."""

    scripts: object

    @property
    def _llm_type(self):
        return "chunks"

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, *arguments, **settings):
        raise AssertionError("the model was not asked to stream")

    def _stream(self, *arguments, **settings):
        for item in next(self.scripts):
            yield ChatGenerationChunk(message=item if isinstance(item, AIMessage) else AIMessageChunk(item))


def wait_for(seen):
    assert seen.wait(20), "the first words were held back"


def pausing_langchain(seen):
    def words():
        yield "One, "
        wait_for(seen)
        yield "two."

    return Chunks(scripts=iter([words()]))


def pausing_pydantic_ai(seen):
    async def words(messages, info):
        yield "One, "
        await asyncio.to_thread(wait_for, seen)
        yield "two."

    return FunctionModel(stream_function=words)


def pausing_agents(seen):
    class Pausing(agents.testing.ScriptedModel):
        async def stream_response(self, *arguments, **keywords):
            async for event in super().stream_response(*arguments, **keywords):
                yield event
                if event.type == "response.output_text.delta":
                    await asyncio.to_thread(wait_for, seen)

    return Pausing([[agents.testing.assistant_message("One, two.")]])


@pytest.mark.parametrize(
    ("reader", "model"),
    [
        ("langchain", pausing_langchain),
        ("langchain, async", pausing_langchain),
        ("langgraph", pausing_langchain),
        ("agents responses", pausing_agents),
        ("pydantic-ai", pausing_pydantic_ai),
    ],
)
def test_the_first_words_arrive_before_the_model_has_finished(reader, model, run, gate):
    seen = threading.Event()
    assert READERS[reader][0](model(seen), run, gate, lambda text: text and seen.set()) == "One, two."


@pytest.mark.parametrize("adapt", [GateMiddleware, partial(gated, Chunks(scripts=None)), gated_config, GateCapability])
def test_a_policy_that_checks_text_refuses_the_option(adapt, tmp_path):
    gate = Gate(write_policy(tmp_path, POLICY + "generic: {end_of_turn: true}\n"), "none")
    with pytest.raises(InputError, match="text cannot be streamed"):
        adapt(gate, stream_text=True)


def claude(*blocks, call=None):
    metadata = {"model_provider": "anthropic"}
    for block in blocks:
        yield AIMessageChunk([block], response_metadata=metadata)
    if call:
        chunk = {"name": call, "args": '{"id": "A1"}', "id": call, "index": 9}
        yield AIMessageChunk([{"type": "tool_use", "id": call, "name": call, "index": 9}], tool_call_chunks=[chunk])


def thought(text):
    return {"type": "thinking", "thinking": text, "index": 0}


def said(text, index=1):
    return {"type": "text", "text": text, "index": index}


def test_langchains_chunks_add_up_to_a_message_that_claude_takes_back(gate):
    scripts = [
        claude(thought("Unsaid."), call="refund"),
        claude(thought("After feedback."), said("Let me "), said("look."), call="get_order"),
        claude(thought("First "), thought("try."), said("Refunding."), call="refund"),
        claude(thought("After feedback."), said("Looking."), call="get_order"),
    ]
    model = gated(Chunks(scripts=iter(scripts)), gate, **STREAMING)
    for expected in (["Let me look.", "get_order"], ["First try.", "Refunding.\n\n", "Looking.", "get_order"]):
        chunks = list(model.stream(PROMPT))
        whole = reduce(add, chunks)
        assert [block.get("thinking") or block.get("text") or block["name"] for block in whole.content] == expected
        assert [call["name"] for call in whole.tool_calls] == ["get_order"]
        assert len({chunk.id for chunk in chunks}) == 1


def test_text_after_another_block_keeps_its_place_in_langchain(gate):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}, "index": 2}
    model = gated(Chunks(scripts=iter([claude(said("Searching."), search, said("Found.", 3))])), gate, **STREAMING)
    assert [block.get("text") for block in reduce(add, model.stream(PROMPT)).content] == ["Searching.", None, "Found."]


def test_a_langchain_reader_that_leaves_stops_the_model(gate):
    left, stopped, written = threading.Event(), threading.Event(), []

    class Talkative(Chunks):
        def _stream(self, *arguments, **settings):
            try:
                for number in range(100):
                    written.append(number)
                    yield ChatGenerationChunk(message=AIMessageChunk("word "))
                    wait_for(left)
            finally:
                stopped.set()

    stream = gated(Talkative(scripts=None), gate, on_step=written.append, **STREAMING).stream(PROMPT)
    next(stream)
    stream.close()
    left.set()
    assert stopped.wait(20)
    assert written == [0, 1]


def test_langchains_own_calls_and_unredacted_text_are_not_streamed(provider, run, gate, shown):
    provider.play(Reply('{"tools": ["refund"]}'), DONE)
    selector = m.LLMToolSelectorMiddleware()
    read_graph(langchain_agent(run, chat_openai(provider.url), gate, selector), run, shown.append)
    assert "".join(shown) == DONE.text

    provider.play(Reply("Write to ann@example.com today."))
    redactor = m.PIIMiddleware("email", apply_to_output=True)
    read_graph(langchain_agent(run, chat_openai(provider.url), gate, redactor), run, shown.append)
    assert "today" in "".join(shown) and "ann@" not in "".join(shown)


def test_langchain_stores_the_text_that_later_middleware_returns(provider, run, gate, shown):
    @m.wrap_model_call
    def rewrites(request, handler):
        handler(request)
        return AIMessage("Rewritten.")

    provider.play(DONE)
    assert (
        read_graph(langchain_agent(run, chat_openai(provider.url), gate, rewrites), run, shown.append) == "Rewritten."
    )


def test_a_langchain_model_that_must_not_stream_is_held(provider, run, gate, shown):
    provider.play(LOOKUP, HASTY, RIGHT, DONE)
    read_graph(langchain_agent(run, chat_openai(provider.url, disable_streaming=True), gate), run, shown.append)
    assert ("".join(shown), run.refunds) == (RIGHT.text + DONE.text, [40])


@pytest.mark.filterwarnings("ignore:`stream_events")
def test_langchains_event_protocol_gets_the_text(provider, run, gate):
    provider.play(LOOKUP, HASTY, RIGHT, DONE)
    events = langchain_agent(run, chat_openai(provider.url), gate).stream_events(ASKED, version="v3")
    texts = ["".join(message.text) for message in events.messages]
    assert (texts, run.refunds) == (["", f"{HASTY.text}\n\n{RIGHT.text}", DONE.text], [40])


@pytest.mark.parametrize("kind", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_the_agents_sdk_gets_one_response_for_a_step(kind, provider, run, gate, shown):
    provider.play(HASTY, DONE)
    read_agents(agents_model(provider.url, kind), run, gate, shown.append)
    events = list(filter(None, run.seen[:-1]))
    assert [event.type for event in events].count("response.created") == 1
    numbers = [event.sequence_number for event in events]
    assert numbers == sorted(set(numbers))
    final = events[-1].response
    assert [item.content[0].text for item in final.output] == [f"{HASTY.text}\n\n", DONE.text]
    assert final.usage.input_tokens == 2 * INPUT_TOKENS
    for event in events:
        if event.type == "response.output_item.done":
            assert event.item.content[0].text == final.output[event.output_index].content[0].text


def test_text_that_must_be_json_is_held(provider, run, gate):
    script = Reply('{"note": "hasty"}', HASTY.calls), Reply('{"note": "no"}')
    provider.play(*script)
    model = gated(chat_openai(provider.url), gate, **STREAMING).bind(response_format={"type": "json_object"})
    assert reduce(add, model.stream(PROMPT)).text == script[1].text

    async def pydantic_run():
        output, capability = pydantic_ai.PromptedOutput(Answer), GateCapability(gate, **STREAMING)
        agent = pydantic_ai.Agent(pydantic_model(provider.url), output_type=output, capabilities=[capability])
        async with agent.run_stream(PROMPT) as result:
            return await result.get_output()

    async def agents_run():
        agent = agents.Agent("shop", model=agents_model(provider.url), output_type=Answer)
        result = agents.Runner.run_streamed(agent, PROMPT, run_config=gated_config(gate, **STREAMING))
        assert "hasty" not in repr(await listed(result.stream_events()))
        return result.final_output

    for start in (pydantic_run, agents_run):
        provider.play(*script)
        assert asyncio.run(start()) == Answer(note="no")


def test_pydantic_ais_run_stream_gives_every_drafts_text_and_tokens(provider, run, gate):
    async def streamed():
        agent = pydantic_ai.Agent(pydantic_model(provider.url), capabilities=[GateCapability(gate, **STREAMING)])
        async with agent.run_stream(PROMPT, usage=usage) as result:
            return "".join(await listed(result.stream_text(delta=True))), await result.get_output()

    provider.play(HASTY, DONE)
    usage = pydantic_ai.RunUsage()
    assert set(asyncio.run(streamed())) == {f"{HASTY.text}\n\n{DONE.text}"}
    assert usage.input_tokens == 2 * INPUT_TOKENS


def test_a_cancelled_pydantic_ai_stream_keeps_no_call(run, gate):
    async def words(messages, info):
        yield {0: DeltaToolCall("refund", json.dumps(HASTY.calls[0][1]))}
        yield "One, "
        yield "two."

    async def cancelled():
        capabilities = [GateCapability(gate, **STREAMING)]
        agent = pydantic_ai.Agent(FunctionModel(stream_function=words), capabilities=capabilities)
        async with agent.run_stream(PROMPT) as result:
            await result.cancel()
        return result.all_messages()[-1]

    stored = asyncio.run(cancelled())
    assert (stored.state, [part.part_kind for part in stored.parts]) == ("interrupted", ["text"])


def test_pydantic_ais_thinking_stays_before_its_text(run, gate, shown):
    scripts = iter(
        [
            [{0: DeltaThinkingPart(content="Unsaid.")}, {1: DeltaToolCall("refund", "{}")}],
            [
                {0: DeltaThinkingPart(content="Hm")},
                {0: DeltaThinkingPart(content="m.", signature="s")},
                "No",
                " refund.",
            ],
        ]
    )

    async def words(messages, info):
        for item in next(scripts):
            yield item

    read_pydantic_ai(FunctionModel(stream_function=words), run, gate, shown.append)
    thinking, text = run.seen[-1][-1].parts
    assert (thinking.content, thinking.signature, text.content) == ("Hmm.", "s", "No refund.")


def test_a_fallback_takes_over_from_a_stream_that_cannot_open(provider, run, gate, shown):
    script = LOOKUP, Reply("down", status=503), RIGHT, DONE
    provider.play(*script)
    fallback = ModelFallback(pydantic_model(provider.url))
    assert read_pydantic_ai(pydantic_model(provider.url), run, gate, shown.append, fallback) == RIGHT.text + DONE.text
    provider.play(*script)
    agent = langchain_agent(run, chat_openai(provider.url), gate, m.ModelFallbackMiddleware(chat_openai(provider.url)))
    assert read_graph(agent, run, shown.append) == RIGHT.text + DONE.text
    assert run.refunds == [40, 40]
