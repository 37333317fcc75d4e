"""Builds traces by hand, and writes the same ones in each format."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from jevact_dsl import Gate
from jevact_dsl.evaluation.replay import Judged, replay
from tests.logs.desk import TOOLS

START = datetime(2026, 3, 2, 9, tzinfo=UTC)


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def says(text, *calls):
    return {"role": "assistant", "content": text, **({"tool_calls": list(calls)} if calls else {})}


def call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def refund(call_id, amount, order="A1"):
    return says("", call(call_id, "refund", id=order, amount=amount))


def lookup(call_id="c0", order="A1"):
    return [says("", call(call_id, "get_order", id=order)), result(call_id, json.dumps({"id": order, "total": 40}))]


ASKED = user("Refund order A1, please.")
LOOKED_UP = [ASKED, *lookup()]


@dataclass
class Step:
    """A model call if `given` is a list of messages, and else a run of the tool `name`."""

    second: float
    given: object
    returned: object
    name: str = "chat"
    trace: str = "t1"
    session: str | None = None
    parent: str | None = None
    call_id: str | None = None
    error: str | None = None
    seconds: float = 1
    tools: list = field(default_factory=lambda: TOOLS)
    id: str = ""
    is_plain: bool = False
    """Whether a tool is traced as any function would be, with nothing to say that it is a tool."""

    def __post_init__(self):
        self.id = self.id or f"{self.trace}-{self.second}"
        self.is_model = isinstance(self.given, list)
        self.start = START + timedelta(seconds=self.second)
        self.end = self.start + timedelta(seconds=self.seconds)


def requests(messages, second=0, **settings):
    """A model call for each of the agent's messages, ten seconds apart."""
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [Step(second + 10 * number, messages[:at], messages[at], **settings) for number, at in enumerate(replies)]


def _parts(message):
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "text", "content": message["content"]}] if message["content"] else []
    parts += [{"type": "tool_call", "id": each["id"], **each["function"]} for each in message.get("tool_calls", ())]
    return {"role": message["role"], "parts": parts}


def genai(step):
    if not step.is_model:
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": step.call_id,
            "gen_ai.tool.call.arguments": json.dumps(step.given),
            "gen_ai.tool.call.result": step.returned,
            "gen_ai.conversation.id": step.session,
        }
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([_parts(message) for message in step.given]),
        "gen_ai.output.messages": step.returned and json.dumps([_parts(step.returned)]),
        "gen_ai.tool.definitions": json.dumps(step.tools),
        "gen_ai.conversation.id": step.session,
    }


def _flattened(messages, start, call_start, function):
    attributes = {}
    for number, message in enumerate(filter(None, messages)):
        own = start.format(number)
        attributes |= {f"{own}.{key}": message.get(key) for key in ("role", "content", "tool_call_id")}
        for index, each in enumerate(message.get("tool_calls", ())):
            inner = f"{own}.tool_calls.{index}.{call_start}"
            attributes[f"{inner}id"] = each["id"]
            attributes |= {f"{inner}{function}{key}": value for key, value in each["function"].items()}
    return attributes


def flat(step):
    if not step.is_model:
        return genai(step)
    attributes = {"llm.request.type": "chat", "traceloop.association.properties.session_id": step.session}
    for number, tool in enumerate(step.tools):
        attributes[f"llm.request.functions.{number}.name"] = tool["name"]
        attributes[f"llm.request.functions.{number}.parameters"] = json.dumps(tool["parameters"])
    attributes |= _flattened(step.given, "gen_ai.prompt.{}", "", "")
    return attributes | _flattened([step.returned], "gen_ai.completion.{}", "", "")


def openinference(step):
    attributes = {"openinference.span.kind": "LLM" if step.is_model else "TOOL", "session.id": step.session}
    if not step.is_model:
        values = {"input.value": json.dumps(step.given), "output.value": step.returned}
        return attributes | {"tool.name": step.name, "tool_call.id": step.call_id, **values}
    attributes |= {f"llm.tools.{number}.tool.json_schema": json.dumps(tool) for number, tool in enumerate(step.tools)}
    attributes |= _flattened(step.given, "llm.input_messages.{}.message", "tool_call.", "function.")
    return attributes | _flattened([step.returned], "llm.output_messages.{}.message", "tool_call.", "function.")


def _calls(message):
    for each in message.get("tool_calls", ()):
        yield each["id"], each["function"]["name"], json.loads(each["function"]["arguments"])


def _names(messages):
    return {call_id: name for message in messages for call_id, name, _ in _calls(message)}


def _gemini_content(message, names):
    if message["role"] == "tool":
        response = {"name": names[message["tool_call_id"]], "response": {"result": message["content"]}}
        return {"role": "user", "parts": [{"function_response": response}]}
    parts = [{"text": message["content"]}] if message["content"] else []
    parts += [{"function_call": {"name": name, "args": arguments}} for _, name, arguments in _calls(message)]
    return {"role": "model" if message["role"] == "assistant" else "user", "parts": parts}


def adk(step):
    """Only a tool's span has the call's id, and it has an empty request too."""
    request = {}
    if step.is_model:
        declared = [{"name": tool["name"], "parameters_json_schema": tool["parameters"]} for tool in step.tools]
        contents = [_gemini_content(message, _names(step.given)) for message in step.given]
        request = {"config": {"tools": [{"function_declarations": declared}]}, "contents": contents}
        attributes = {"gcp.vertex.agent.llm_response": json.dumps({"content": _gemini_content(step.returned, {})})}
    else:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": step.call_id,
            "gcp.vertex.agent.tool_call_args": json.dumps(step.given),
            "gcp.vertex.agent.tool_response": json.dumps({"result": step.returned}),
        }
    return {**attributes, "gcp.vertex.agent.llm_request": json.dumps(request)}


def _vercel_calls(message):
    return [{"toolCallId": call_id, "toolName": name, "input": given} for call_id, name, given in _calls(message)]


def _vercel_message(message, names):
    if call_id := message.get("tool_call_id"):
        output = {"type": "text", "value": message["content"]}
        parts = [{"type": "tool-result", "toolCallId": call_id, "toolName": names[call_id], "output": output}]
    else:
        parts = [{"type": "text", "text": message["content"]}] if message["content"] else []
    parts += [{"type": "tool-call", **each} for each in _vercel_calls(message)]
    return {"role": message["role"], "content": parts}


def vercel(step):
    if not step.is_model:
        ran = {"name": step.name, "id": step.call_id, "args": json.dumps(step.given), "result": step.returned}
        return {f"ai.toolCall.{key}": value for key, value in ran.items()}
    tools = [{"type": "function", "name": tool["name"], "inputSchema": tool["parameters"]} for tool in step.tools]
    return {
        "ai.prompt.messages": json.dumps([_vercel_message(message, _names(step.given)) for message in step.given]),
        "ai.prompt.tools": [json.dumps(tool) for tool in tools],
        "ai.response.text": step.returned["content"],
        "ai.response.toolCalls": json.dumps(_vercel_calls(step.returned)),
    }


def _any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [_any_value(member) for member in value]}}
    return {"stringValue": value}


def _attributes(step, dialect):
    return {"input.value": json.dumps(step.given), "session.id": step.session} if step.is_plain else dialect(step)


def otlp_span(step, dialect=genai):
    pairs = [{"key": key, "value": _any_value(value)} for key, value in _attributes(step, dialect).items() if value]
    return {
        "traceId": step.trace,
        "spanId": step.id,
        "parentSpanId": step.parent or "",
        "name": step.name,
        "startTimeUnixNano": str(round(step.start.timestamp() * 1000) * 10**6),
        "endTimeUnixNano": str(round(step.end.timestamp() * 1000) * 10**6),
        "attributes": pairs,
        "status": {"code": 2, "message": step.error} if step.error else {},
    }


def otlp(spans):
    return {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [{"scope": {}, "spans": spans}]}]}


def tempo(spans):
    times = "startTimeUnixNano", "endTimeUnixNano"
    spans = [span | {key: int(span[key]) for key in times} for span in spans]
    spans = [span | {"status": {"code": "STATUS_CODE_ERROR" if span["status"] else 0}} for span in spans]
    return {"batches": [{"resource": {"attributes": []}, "instrumentationLibrarySpans": [{"spans": spans}]}]}


def jaeger_span(step):
    tags = {**_attributes(step, genai), "error": bool(step.error), "otel.status_description": step.error}
    return {
        "traceID": step.trace,
        "spanID": step.id,
        "operationName": step.name,
        "references": [{"refType": "CHILD_OF", "spanID": step.parent}] if step.parent else [],
        "startTime": round(step.start.timestamp() * 10**6),
        "duration": round(step.seconds * 10**6),
        "tags": [{"key": key, "value": value} for key, value in tags.items() if value],
    }


def observation(step):
    return {
        "id": step.id,
        "traceId": step.trace,
        "parentObservationId": step.parent,
        "type": "GENERATION" if step.is_model else "SPAN" if step.is_plain else "TOOL",
        "name": step.name,
        "startTime": step.start.isoformat(),
        "endTime": step.end.isoformat(),
        "level": "ERROR" if step.error else "DEFAULT",
        "statusMessage": step.error,
        "input": json.dumps({"messages": step.given, "tools": step.tools} if step.is_model else step.given),
        "output": json.dumps(step.returned) if step.is_model and step.returned else step.returned,
        "metadata": json.dumps({"tool_call_id": step.call_id}),
    }


def langfuse_downloads(steps):
    """A trace's download lists its observations twice, first without their content."""
    for trace in dict.fromkeys(step.trace for step in steps):
        own = [step for step in steps if step.trace == trace]
        bare = [{**observation(step), "input": None, "output": None} for step in own]
        about = {"id": trace, "timestamp": own[0].start.isoformat(), "sessionId": own[0].session, "observations": bare}
        yield {"trace": about, "observations": [observation(step) for step in own]}


def langfuse_row(step):
    names = {"traceId": "trace_id", "parentObservationId": "parent_observation_id", "statusMessage": "status_message"}
    row = {names.get(key, key): value for key, value in observation(step).items() if not key.endswith("Time")}
    times = {f"{key}_time": f"{getattr(step, key):%Y-%m-%d %H:%M:%S.%f}" for key in ("start", "end")}
    return {**row, **times, "session_id": step.session}


def langsmith_run(step):
    reply = {"choices": [{"message": step.returned}]} if step.is_model else {"output": step.returned}
    return {
        "id": step.id,
        "trace_id": step.trace,
        "parent_run_id": step.parent,
        "session_id": "the project",
        "name": step.name,
        "inputs": {"messages": step.given} if step.is_model else step.given,
        "outputs": reply if step.returned else None,
        "run_type": "llm" if step.is_model else "chain" if step.is_plain else "tool",
        "start_time": step.start.replace(tzinfo=None).isoformat(),
        "end_time": step.end.replace(tzinfo=None).isoformat(),
        "error": step.error,
        "extra": {
            "metadata": {"thread_id": step.session, "ls_method": "traceable"},
            "invocation_params": {"tools": step.tools},
            "tool_call_id": step.call_id,
        },
    }


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


FORMATS = {
    "genai": lambda steps: json.dumps(otlp([otlp_span(step) for step in steps])),
    "flat": lambda steps: lines(otlp([otlp_span(step, flat)]) for step in steps),
    "openinference": lambda steps: json.dumps(otlp([otlp_span(step, openinference) for step in steps]), indent=1),
    "jaeger": lambda steps: json.dumps({"data": [{"spans": [jaeger_span(step) for step in steps]}]}),
    "langfuse downloads": lambda steps: lines(langfuse_downloads(steps)),
    "langfuse rows": lambda steps: lines(map(langfuse_row, steps)),
    "langsmith": lambda steps: json.dumps([langsmith_run(step) for step in steps]),
}


def verdicts(policy, *paths):
    """Each refund's amount with the rules that block it, and the text of each problem."""
    with Gate(policy, engine="none") as gate:
        return [
            (found.call.arguments["amount"], *(v.rule for v in found.violations))
            if isinstance(found, Judged)
            else str(found)
            for found in replay(gate, paths)
        ]
