"""What each adapter adds to one model call that proposes a write: python -m tests.benchmarks.adapters

The model is a scripted server on loopback that answers at once, so the time without the gate is the framework's own.
Calls with and without the gate alternate, and the history grows by one message for each. The times are the process's
CPU time, which leaves out a store's wait for the disk.
"""

import asyncio
import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import agents
import anthropic
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from pydantic_ai import messages as ai

from jevact_dsl import Gate
from jevact_dsl.integrations import anthropic as gated_anthropic
from jevact_dsl.integrations import langchain as gated_langchain
from jevact_dsl.integrations import openai as gated_openai
from jevact_dsl.integrations.openai_agents import gated_config
from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations.drivers import agents_model, chat_openai, client, listed, pydantic_model
from tests.integrations.provider import Reply, scripted_provider
from tests.integrations.shop import OPTIONS, PROMPT, RIGHT, Run, write_policy

SIZES = {"Short": (1, 25), "Long": (333, 25)}
"""Lookups in the history, and calls to time."""
REPLY = Reply("The order was sent yesterday, so it can be refunded in full. " * 5, RIGHT.calls)
TOOLS = list(Run().tools.values())


def lookups(count):
    for number in range(count):
        order = {"id": f"A{number + 1}"}
        yield f"Where is order {order['id']}?", f"old_{number}", order, Run().call("get_order", order)


def chat_history(count):
    for question, id, arguments, result in lookups(count):
        call = {"id": id, "type": "function", "function": {"name": "get_order", "arguments": json.dumps(arguments)}}
        yield {"role": "user", "content": question}
        yield {"role": "assistant", "content": None, "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": id, "content": result}


def responses_history(count):
    for question, id, arguments, result in lookups(count):
        yield {"role": "user", "content": question}
        yield {"type": "function_call", "call_id": id, "name": "get_order", "arguments": json.dumps(arguments)}
        yield {"type": "function_call_output", "call_id": id, "output": result}


def anthropic_history(count):
    for question, id, arguments, result in lookups(count):
        yield {"role": "user", "content": question}
        yield {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": "get_order", "input": arguments}],
        }
        yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}


def pydantic_history(count):
    for question, id, arguments, result in lookups(count):
        yield ai.ModelRequest.user_text_prompt(question)
        yield ai.ModelResponse([ai.ToolCallPart("get_order", arguments, id)])
        yield ai.ModelRequest([ai.ToolReturnPart("get_order", result, id)])
    # Without a reply here, the framework would merge each new prompt into the tool's message, as the tool's own text.
    yield ai.ModelResponse([ai.TextPart("It was sent yesterday.")])


def grown(history, message):
    history.append(message)
    return history


def user(text):
    return {"role": "user", "content": text}


def chat(url, gate, options, count, stream=False):
    api, history = client(openai.AsyncOpenAI, url), list(chat_history(count))
    create = (gated_openai.gated(api, gate, **options) if gate else api).chat.completions.create
    if stream:
        return lambda text: listed(create(model="m", messages=grown(history, user(text)), stream=True))
    return lambda text: create(model="m", messages=grown(history, user(text)))


def responses(url, gate, options, count):
    api, history = client(openai.AsyncOpenAI, url), list(responses_history(count))
    api = gated_openai.gated(api, gate, **options) if gate else api
    return lambda text: api.responses.create(model="m", input=grown(history, user(text)))


def messages(url, gate, options, count):
    api, history = client(anthropic.AsyncAnthropic, url), list(anthropic_history(count))
    api = gated_anthropic.gated(api, gate, **options) if gate else api
    return lambda text: api.messages.create(model="m", max_tokens=99, messages=grown(history, user(text)))


def langchain(url, gate, options, count):
    middleware = [gated_langchain.GateMiddleware(gate, **options)] if gate else []
    agent = create_agent(chat_openai(url), TOOLS, middleware=middleware, interrupt_before=["tools"])
    history = convert_to_messages(chat_history(count))
    return lambda text: agent.ainvoke({"messages": grown(history, user(text))})


def langgraph(url, gate, options, count):
    model, history = chat_openai(url), convert_to_messages(chat_history(count))
    model = (gated_langchain.gated(model, gate, **options) if gate else model).bind_tools(TOOLS)
    return lambda text: model.ainvoke(grown(history, user(text)))


def agents_sdk(url, gate, options, count):
    tools, history = list(map(agents.function_tool, TOOLS)), list(responses_history(count))
    agent = agents.Agent("shop", tools=tools, model=agents_model(url), tool_use_behavior="stop_on_first_tool")
    config = gated_config(gate, **options) if gate else agents.RunConfig()
    return lambda text: agents.Runner.run(agent, grown(history, user(text)), run_config=config)


def pydantic_agent(url, gate, options, count):
    capabilities, history = [GateCapability(gate, **options)] if gate else [], list(pydantic_history(count))
    refund = pydantic_ai.ToolOutput(TOOLS[1], name="refund")
    agent = pydantic_ai.Agent(pydantic_model(url), tools=TOOLS[:1], output_type=refund, capabilities=capabilities)
    return lambda text: agent.run(message_history=grown(history, ai.ModelRequest.user_text_prompt(text)))


ADAPTERS = {
    "`openai`, Chat": chat,
    "`openai`, Chat, streamed": lambda *arguments: chat(*arguments, stream=True),
    "`openai`, Responses": responses,
    "`anthropic`": messages,
    "LangChain middleware": langchain,
    "LangChain model": langgraph,
    "Agents SDK": agents_sdk,
    "Pydantic AI": pydantic_agent,
}


def setups(folder, stack):
    """Each gate to time, with the adapter's options for it."""
    policy = write_policy(folder)

    def gate(**settings):
        return stack.enter_context(Gate(policy, engine="none", **settings))

    return [
        (gate(), {}),
        (gate(audit=folder / "audit.jsonl"), {}),
        (gate(store=folder / "unnamed.db"), {}),
        (gate(store=folder / "named.db"), {"conversation_id": "c1"}),
    ]


async def medians(build, provider, gates, count, calls):
    """Without a gate, and then with each."""
    steps, asks = [], [build(provider.url, None, {}, count)]
    asks += [build(provider.url, gate, {**OPTIONS, **own, "on_step": steps.append}, count) for gate, own in gates]
    times = [[] for _ in asks]
    for number in range(calls):
        for ask, taken in zip(asks, times, strict=True):
            provider.play(REPLY)
            started = time.process_time()
            await ask(f"{PROMPT} ({number})")
            taken.append(1000 * (time.process_time() - started))
    assert [(step.outcome, step.decisions[0].check) for step in steps] == [("passed", "write")] * calls * len(gates)
    return [statistics.median(taken) for taken in times]


async def main():
    print("| Adapter | History | Without | Added | With `audit` | With `store` | With `store`, named |")
    with scripted_provider() as provider:
        for (name, build), (size, counts) in product(ADAPTERS.items(), SIZES.items()):
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                plain, *gated = await medians(build, provider, setups(Path(folder), stack), *counts)
            cells = (f"{figure:.1f}" for figure in (plain, *(each - plain for each in gated)))
            print("", name, size.lower(), *cells, "", sep=" | ", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
