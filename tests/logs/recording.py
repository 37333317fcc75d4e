"""Runs a gated agent under real tracing libraries: `python -m tests.logs.recording FOLDER`.

Each case leaves an export, `CASE.jsonl`, and what the live gate decided, `CASE.audit`. Instrumentation patches the
frameworks for good, so each case has a process of its own, forked after the slow imports.
"""

import asyncio
import json
import multiprocessing
import os
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry import trace
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from jevact_dsl import Gate
from jevact_dsl.integrations import langchain as gated_langchain
from jevact_dsl.integrations import openai as gated_openai
from jevact_dsl.integrations.openai_agents import gated_config
from jevact_dsl.integrations.pydantic_ai import GateCapability
from tests.integrations.drivers import agents_model, chat_openai, client, pydantic_model
from tests.integrations.provider import Reply, scripted_provider
from tests.logs.desk import SCHEMAS, SESSION, write_policy

PROMPTS = ("Refund order A1, please.", "Yes.")
SCRIPT = (
    Reply(calls=[("get_order", {"id": "A1"}), ("get_order", {"id": "B2"})]),
    Reply("Shall I refund 40?"),
    Reply("Here is more.", [("refund", {"id": "A1", "amount": 77777})]),
    # The bank turns this one down, so it does not count as the one refund that an order may have.
    Reply(calls=[("refund", {"id": "A1", "amount": 39})]),
    Reply("Once more.", [("refund", {"id": "A1", "amount": 40})]),
    Reply(calls=[("refund", {"id": "A1", "amount": 1})]),
    Reply("All done."),
)


def get_order(id: str) -> str:
    """Look up an order."""
    return json.dumps({"id": id, "total": 40})


def refunding(failure):
    def refund(id: str, amount: float) -> str:
        """Refund an order."""
        if amount == 39:
            raise failure("The bank is closed today.")
        return "refunded"

    return refund


def call_tool(name, arguments, trace=None):
    try:
        tool = {"get_order": get_order, "refund": refunding(ValueError)}[name]
        return (trace or _as_it_is)(tool)(**json.loads(arguments))
    except ValueError as error:
        # If the tool is traced, only its span tells that it failed.
        return "Tomorrow." if trace else f"Error: {error}"


def _as_it_is(tool):
    return tool


def chat_client(url, gate, wrap=_as_it_is, stream=False, trace=None):
    api = wrap(gated_openai.gated(client(openai.OpenAI, url), gate)).chat.completions
    tools = [{"type": "function", "function": {"name": name, "parameters": it}} for name, it in SCHEMAS.items()]
    history = [{"role": "system", "content": "Be brief."}]

    def ask():
        if not stream:
            return api.create(model="scripted", messages=history, tools=tools)
        with api.stream(model="scripted", messages=history, tools=tools) as events:
            return events.get_final_completion()

    for prompt in PROMPTS:
        history.append({"role": "user", "content": prompt})
        while True:
            history.append(message := ask().choices[0].message)
            for call in message.tool_calls or ():
                result = call_tool(call.function.name, call.function.arguments, trace)
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if not message.tool_calls:
                break


def responses_client(url, gate):
    api = gated_openai.gated(client(openai.OpenAI, url), gate).responses
    tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
    history = []
    for prompt in PROMPTS:
        history.append({"role": "user", "content": prompt})
        while True:
            reply = api.create(model="scripted", input=history, tools=tools, instructions="Be brief.")
            history += reply.output
            calls = [item for item in reply.output if item.type == "function_call"]
            for call in calls:
                result = call_tool(call.name, call.arguments)
                history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
            if not calls:
                break


def langchain_agent(url, gate, callbacks=()):
    middleware = [*([gated_langchain.GateMiddleware(gate)] if gate else []), ToolRetryMiddleware(max_retries=0)]
    tools = [get_order, refunding(ValueError)]
    agent = create_agent(
        chat_openai(url), tools, system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": SESSION}, "callbacks": list(callbacks)}
    for prompt in PROMPTS:
        agent.invoke({"messages": [("user", prompt)]}, config)


def agents_sdk(url, gate, kind=agents.OpenAIResponsesModel):
    tools = [agents.function_tool(get_order), agents.function_tool(refunding(ValueError))]
    agent = agents.Agent("desk", instructions="Be brief.", tools=tools, model=agents_model(url, kind))
    session = agents.SQLiteSession(SESSION)
    for prompt in PROMPTS:
        asyncio.run(agents.Runner.run(agent, prompt, run_config=gated_config(gate), session=session))
    session.close()


def pydantic_agent(url, gate):
    tools = [get_order, refunding(pydantic_ai.ModelRetry)]
    agent = pydantic_ai.Agent(
        pydantic_model(url), instructions="Be brief.", tools=tools, capabilities=[GateCapability(gate)]
    )
    history = None
    for prompt in PROMPTS:
        history = agent.run_sync(prompt, message_history=history).all_messages()


def pydantic_own(**settings):
    pydantic_ai.Agent.instrument_all(pydantic_ai.InstrumentationSettings(**settings))


def openinference_openai():
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()


def openinference_langchain():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()


def openinference_agents():
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)
    agents.set_tracing_disabled(False)


def openllmetry_openai():
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()


def openllmetry_langchain():
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument()


def contrib_openai():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()


def with_opentelemetry(agent, *instrumentations, attributes=128, console=False):
    def record(url, gate, export):
        provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=attributes))
        exporter = ConsoleSpanExporter(out=export.open("w")) if console else FileSpanExporter(export)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        for instrument in instrumentations:
            instrument()
        agent(url, gate)
        provider.shutdown()

    return record


def langfuse_langchain(url, gate):
    import langfuse.langchain

    langchain_agent(url, gate, [langfuse.langchain.CallbackHandler()])


def langfuse_observed(url, gate):
    import langfuse.openai

    langfuse.observe(chat_client)(url, gate, trace=langfuse.observe)


def with_langfuse(url, gate, export, agent=langfuse_langchain):
    """Langfuse's SDK sends OpenTelemetry spans with attributes of its own."""
    import langfuse

    keys = {"public_key": "unused", "secret_key": "unused", "base_url": url}
    sdk = langfuse.Langfuse(**keys, span_exporter=FileSpanExporter(export))
    with langfuse.propagate_attributes(session_id=SESSION):
        agent(url, gate)
    sdk.shutdown()


class _LangSmith(BaseHTTPRequestHandler):
    """Keeps each run as the SDK posts and patches it, which is how the service gives it back."""

    def do_POST(self):
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.runs.setdefault(fields["id"], {}).update({k: v for k, v in fields.items() if v is not None})
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_PATCH = do_POST

    def log_message(self, *arguments):
        pass


def with_langsmith(agent):
    def record(url, gate, export):
        import langsmith

        with ThreadingHTTPServer(("127.0.0.1", 0), _LangSmith) as server:
            server.runs = {}
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            address = f"http://127.0.0.1:{server.server_port}"
            sdk = langsmith.Client(address, api_key="unused", auto_batch_tracing=False, info={})
            with langsmith.tracing_context(enabled=True, client=sdk):
                agent(url, gate)
            server.shutdown()
        export.write_text("".join(json.dumps(run) + "\n" for run in server.runs.values()))

    return record


def langsmith_wrapped(api):
    from langsmith.wrappers import wrap_openai

    return wrap_openai(api)


def langsmith_traced(url, gate):
    from langsmith import traceable

    traceable(chat_client)(url, gate, langsmith_wrapped, trace=traceable)


def ungated(case):
    return lambda url, gate, export: case(url, None, export)


CASES = {
    "pydantic-ai": with_opentelemetry(pydantic_agent, pydantic_own),
    "pydantic-ai-twice-instrumented": with_opentelemetry(pydantic_agent, pydantic_own, openinference_openai),
    "pydantic-ai-without-content": with_opentelemetry(pydantic_agent, partial(pydantic_own, include_content=False)),
    "pydantic-ai-console": with_opentelemetry(pydantic_agent, pydantic_own, console=True),
    "openinference-chat": with_opentelemetry(chat_client, openinference_openai),
    "openinference-chat-streamed": with_opentelemetry(partial(chat_client, stream=True), openinference_openai),
    "openinference-chat-over-the-limit": with_opentelemetry(chat_client, openinference_openai, attributes=32),
    "openinference-responses": with_opentelemetry(responses_client, openinference_openai),
    "openinference-langchain": with_opentelemetry(langchain_agent, openinference_langchain),
    "openinference-langchain-twice-instrumented": with_opentelemetry(
        langchain_agent, openinference_langchain, openinference_openai
    ),
    "openinference-agents": with_opentelemetry(agents_sdk, openinference_agents),
    "openinference-agents-chat": with_opentelemetry(
        partial(agents_sdk, kind=agents.OpenAIChatCompletionsModel), openinference_agents
    ),
    "openllmetry-chat": with_opentelemetry(chat_client, openllmetry_openai),
    "openllmetry-responses": with_opentelemetry(responses_client, openllmetry_openai),
    "openllmetry-langchain": with_opentelemetry(langchain_agent, openllmetry_langchain),
    "contrib-chat": with_opentelemetry(chat_client, contrib_openai),
    "langfuse-langchain": with_langfuse,
    "langsmith-langchain": with_langsmith(langchain_agent),
    "langfuse-ungated": ungated(with_langfuse),
    "langsmith-ungated": ungated(with_langsmith(langchain_agent)),
    "langfuse-observed": partial(with_langfuse, agent=langfuse_observed),
    "langsmith-traced": with_langsmith(langsmith_traced),
    "langsmith-chat": with_langsmith(partial(chat_client, wrap=langsmith_wrapped)),
}


def record(folder, case):
    with scripted_provider() as provider, Gate(folder, engine="none", audit=folder / f"{case}.audit") as gate:
        provider.play(*SCRIPT)
        CASES[case](provider.url, gate, folder / f"{case}.jsonl")


def main(folder):
    # The Agents SDK would otherwise send its own traces to OpenAI.
    agents.set_trace_processors([])
    write_policy(folder)
    for case in sys.argv[2:] or CASES:
        process = multiprocessing.get_context("fork").Process(target=record, args=(folder, case), name=case)
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{case} failed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
