"""One conversation in each form of each library, with that library's own test of whether messages are valid."""

import json
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters
from google.genai import types
from langchain_core.load import dumpd, load
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_from_dict, messages_to_dict
from pydantic_ai import messages as ai


@cache
def _converse_request():
    return ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2")).shape_for("ConverseRequest")


def valid_for_bedrock(messages, **request):
    validate_parameters({"modelId": "m", "messages": messages, **request}, _converse_request())
    return messages


def _langchain(text, lookup, result, failed, write):
    return [
        HumanMessage(text),
        AIMessage("", tool_calls=[{"name": "get_order", "args": lookup, "id": "1"}]),
        ToolMessage(json.dumps(result), tool_call_id="1", status="error" if failed else "success"),
        AIMessage("", tool_calls=[{"name": "refund", "args": write, "id": "2"}]),
    ]


def _pydantic_ai(text, lookup, result, failed, write):
    return [
        ai.ModelRequest([ai.UserPromptPart(text)]),
        ai.ModelResponse([ai.ToolCallPart("get_order", lookup, "1")]),
        ai.ModelRequest([ai.ToolReturnPart("get_order", result, "1", outcome="denied" if failed else "success")]),
        ai.ModelResponse([ai.ToolCallPart("refund", write, "2")]),
    ]


def _gemini(text, lookup, result, failed, write):
    answer = types.Part.from_function_response(name="get_order", response={"error" if failed else "result": result})
    return [
        types.Content(role="user", parts=[types.Part(text=text)]),
        types.Content(role="model", parts=[types.Part.from_function_call(name="get_order", args=lookup)]),
        types.Content(role="user", parts=[answer]),
        types.Content(role="model", parts=[types.Part.from_function_call(name="refund", args=write)]),
    ]


def _bedrock(text, lookup, result, failed, write):
    answer = {"toolUseId": "1", "content": [{"json": result}], "status": "error" if failed else "success"}
    return [
        {"role": "user", "content": [{"text": text}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "get_order", "input": lookup}}]},
        {"role": "user", "content": [{"toolResult": answer}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "2", "name": "refund", "input": write}}]},
    ]


def _loaded(dumps):
    with warnings.catch_warnings(action="ignore"):
        return load(dumps, allowed_objects="messages")


class Form(NamedTuple):
    build: Callable
    """The library's messages for a request, a lookup with its result, and a proposed refund."""
    dump: Callable = list
    load: Callable = list


def _each(function):
    return lambda messages: list(map(function, messages))


JSON_FORMS = {
    "LangChain model_dump": Form(
        _langchain,
        _each(lambda message: message.model_dump()),
        lambda dumps: messages_from_dict([{"type": dump["type"], "data": dump} for dump in dumps]),
    ),
    "LangChain messages_to_dict": Form(_langchain, messages_to_dict, messages_from_dict),
    "LangChain dumpd": Form(_langchain, dumpd, _loaded),
    "Pydantic AI JSON": Form(
        _pydantic_ai,
        lambda messages: json.loads(ai.ModelMessagesTypeAdapter.dump_json(messages)),
        ai.ModelMessagesTypeAdapter.validate_python,
    ),
    "Gemini snake_case": Form(_gemini, _each(types.Content.to_json_dict), _each(types.Content.model_validate)),
    "Gemini REST": Form(
        _gemini,
        _each(lambda content: content.model_dump(mode="json", by_alias=True, exclude_none=True)),
        _each(types.Content.model_validate),
    ),
    "Bedrock": Form(_bedrock, list, valid_for_bedrock),
}
FORMS = {"LangChain": Form(_langchain), "Pydantic AI": Form(_pydantic_ai), "Gemini": Form(_gemini), **JSON_FORMS}
