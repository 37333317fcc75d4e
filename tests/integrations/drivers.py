"""The shop's agent, written as a user of each framework would write it. Each takes `(run, url, gate, **options)`."""

import asyncio
import ssl
from functools import partial
from inspect import isawaitable

import agents
import anthropic
import httpx2
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from jevact_dsl.integrations import anthropic as gated_anthropic
from jevact_dsl.integrations import langchain as gated_langchain
from jevact_dsl.integrations import openai as gated_openai
from jevact_dsl.integrations.openai_agents import gated_config
from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations.shop import PROMPT, SCHEMAS

agents.set_tracing_disabled(True)

# Loading the system's certificates for each client would take most of the tests' time.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def client(kind, url, **settings):
    http = httpx2.AsyncClient if kind.__name__.startswith("Async") else httpx2.Client
    settings = {"base_url": url, "max_retries": 0, **settings} if url else settings
    return kind(api_key="unused", http_client=http(verify=_NO_CERTIFICATES, trust_env=False), **settings)


def chat_openai(url, **settings):
    clients = {"http_client": client(openai.OpenAI, url)._client}
    clients["http_async_client"] = client(openai.AsyncOpenAI, url)._client
    return ChatOpenAI(
        model="scripted", base_url=url, api_key="x", max_retries=0, stream_usage=True, **clients, **settings
    )


def pydantic_model(url, kind=OpenAIChatModel):
    return kind("scripted", provider=OpenAIProvider(openai_client=client(openai.AsyncOpenAI, url)))


def agents_model(url, kind=agents.OpenAIResponsesModel):
    return kind("scripted", client(openai.AsyncOpenAI, url))


async def finished(value):
    return await value if isawaitable(value) else value


async def listed(items):
    items = await finished(items)
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


async def _reply(resource, mode, run, final, **request):
    if "stream" not in mode:
        return await finished(resource.create(model="scripted", **request))
    manager = resource.stream(model="scripted", **request)
    stream = await manager.__aenter__() if "async" in mode else manager.__enter__()
    run.seen += await listed(stream)
    return await finished(getattr(stream, final)())


async def chat_client(mode, run, url, gate, **options):
    api = gated_openai.gated(client(openai.AsyncOpenAI if "async" in mode else openai.OpenAI, url), gate, **options)
    tools = [{"type": "function", "function": {"name": k, "parameters": v}} for k, v in SCHEMAS.items()]
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PROMPT}]
    while True:
        reply = await _reply(api.chat.completions, mode, run, "get_final_completion", messages=history, tools=tools)
        history.append(message := reply.choices[0].message)
        run.seen += [reply, history]
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = run.call(call.function.name, call.function.arguments)
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def responses_client(mode, run, url, gate, **options):
    api = gated_openai.gated(client(openai.AsyncOpenAI if "async" in mode else openai.OpenAI, url), gate, **options)
    tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
    history = []
    while True:
        request = {"input": history or PROMPT, "tools": tools, "instructions": "Be brief."}
        reply = await _reply(api.responses, mode, run, "get_final_response", **request)
        history = (history or [{"role": "user", "content": PROMPT}]) + reply.output
        run.seen += [reply, history]
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return reply.output_text
        for call in calls:
            output = run.call(call.name, call.arguments)
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})


async def anthropic_client(mode, run, url, gate, **options):
    kind = anthropic.AsyncAnthropic if "async" in mode else anthropic.Anthropic
    api = gated_anthropic.gated(client(kind, url), gate, **options)
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    history = [{"role": "user", "content": PROMPT}]
    while True:
        request = {"messages": history, "tools": tools, "system": "Be brief.", "max_tokens": 100}
        reply = await _reply(api.messages, mode, run, "get_final_message", **request)
        history.append({"role": "assistant", "content": reply.content})
        run.seen += [reply, history]
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[0].text
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": run.call(c.name, c.input)} for c in calls]
        history.append({"role": "user", "content": results})


class Listener(BaseCallbackHandler):
    def __init__(self, seen):
        for event in ("chat_model_start", "llm_new_token", "llm_end", "chain_start", "chain_end", "tool_start"):
            setattr(self, f"on_{event}", lambda *arguments, **keywords: seen.append(repr((arguments, keywords))))


def _agent(run, model, gate, options):
    middleware = [gated_langchain.GateMiddleware(gate, **options)]
    tools = list(run.tools.values())
    return create_agent(model, tools, system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver())


def _graph(run, model, gate, options):
    model = gated_langchain.gated(model, gate, **options).bind_tools(list(run.tools.values()))
    graph = StateGraph(MessagesState)
    graph.add_node("model", (lambda state: state["messages"]) | model | (lambda reply: {"messages": [reply]}))
    graph.add_node("tools", ToolNode(list(run.tools.values())))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer=InMemorySaver())


async def langchain_run(build, mode, run, url, gate, **options):
    graph = build(run, chat_openai(url, callbacks=[Listener(run.seen)]), gate, options)
    arguments = {"messages": [("user", PROMPT)]}, {"configurable": {"thread_id": 1}, "callbacks": [Listener(run.seen)]}
    modes = ["messages", "updates", "debug"]
    start = {
        "sync": lambda: [graph.invoke(*arguments)],
        "async": lambda: graph.ainvoke(*arguments),
        "stream": lambda: graph.stream(*arguments, stream_mode=modes),
        "async stream": lambda: graph.astream(*arguments, stream_mode=modes),
        "events": lambda: graph.astream_events(*arguments, version="v2"),
    }[mode]
    run.seen += [await listed(start()), list(graph.get_state_history(arguments[1]))]
    return graph.get_state(arguments[1]).values["messages"][-1].text


def agents_run(kind, mode, run, url, gate, **options):
    class Hooks(agents.RunHooks):
        async def on_llm_start(self, context, agent, instructions, items):
            run.seen.append(items)

        async def on_llm_end(self, context, agent, response):
            run.seen.append(response)

    async def streamed():
        result = agents.Runner.run_streamed(agent, PROMPT, **settings)
        run.seen += [getattr(event, "data", None) for event in await listed(result.stream_events())]
        return result

    tools = [agents.function_tool(tool) for tool in run.tools.values()]
    agent = agents.Agent("shop", instructions="Be brief.", tools=tools, model=agents_model(url, kind))
    session = agents.SQLiteSession("one")
    settings = {"run_config": gated_config(gate, **options), "session": session, "hooks": Hooks()}
    if mode == "sync":
        result = agents.Runner.run_sync(agent, PROMPT, **settings)
    else:
        result = asyncio.run(streamed() if mode == "stream" else agents.Runner.run(agent, PROMPT, **settings))
    run.seen += [result.raw_responses, asyncio.run(session.get_items())]
    session.close()
    return result.final_output


def pydantic_run(mode, run, url, gate, **options):
    async def listen(context, events):
        run.seen += await listed(events)

    async def streamed():
        async with agent.run_stream_events(PROMPT) as events:
            run.seen += await listed(events)
        return run.seen[-1].result

    capabilities = [GateCapability(gate, **options)]
    agent = pydantic_ai.Agent(pydantic_model(url), tools=list(run.tools.values()), capabilities=capabilities)
    if mode == "sync":
        result = agent.run_sync(PROMPT)
    else:
        handler = listen if mode == "events" else None
        result = asyncio.run(streamed() if mode == "stream" else agent.run(PROMPT, event_stream_handler=handler))
    run.seen.append(result.all_messages_json())
    return result.output


def _waited(driver):
    return lambda *arguments, **options: asyncio.run(driver(*arguments, **options))


_MODES = ("sync", "async", "stream", "async stream")
_FRAMEWORKS = {
    "openai chat": (_waited(chat_client), _MODES),
    "openai responses": (_waited(responses_client), _MODES),
    "anthropic": (_waited(anthropic_client), _MODES),
    "langchain": (_waited(partial(langchain_run, _agent)), (*_MODES, "events")),
    "langgraph": (_waited(partial(langchain_run, _graph)), (*_MODES, "events")),
    "agents responses": (partial(agents_run, agents.OpenAIResponsesModel), _MODES[:3]),
    "agents chat": (partial(agents_run, agents.OpenAIChatCompletionsModel), _MODES[1:3]),
    "pydantic-ai": (pydantic_run, (*_MODES[:3], "events")),
}
DRIVERS = {f"{name}, {mode}": partial(drive, mode) for name, (drive, modes) in _FRAMEWORKS.items() for mode in modes}
