"""Each provider's wire format, for mocks on loopback, and an environment in which no SDK can find a real account."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest


def isolate(monkeypatch):
    """Call before any client is made."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "BOTO_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, os.devnull)


def text_of(body):
    """All that the model would read of the messages, in any provider's request."""
    match body:
        case str():
            return body
        case list():
            return "".join(map(text_of, body))
        case {"role": "system" | "developer"}:
            return ""
    return "".join(text_of(body[key]) for key in ("messages", "contents", "content", "parts", "text") if key in body)


def stated(body, probability=0.8, reason="It is the wrong order."):
    """The reply of a model that gives each question's first option, or yes, this probability."""
    asked = re.findall(r"(?m)^(\d+)\. .*(?:\n- ([^:\n]*))?", text_of(body).rpartition("\nQuestions:")[2])
    answers = [
        {"question": int(n), "reason": reason, "option": "yes" if o in ("", "no") else o, "probability": probability}
        for n, o in asked
    ]
    return json.dumps({"answers": answers})


def _openai(text, end="done"):
    message = {"role": "assistant", "content": None, "refusal": "No."} if end == "refused" else {"content": text}
    choice = {"index": 0, "message": message, "finish_reason": "length" if end == "cut off" else "stop"}
    usage = {"prompt_tokens": 50, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 40}}
    return {"id": "1", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}


def _anthropic(text, end="done"):
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": text}],
        "stop_reason": {"done": "end_turn", "cut off": "max_tokens", "refused": "refusal"}[end],
        "usage": {
            "input_tokens": 4,
            "cache_creation_input_tokens": 6,
            "cache_read_input_tokens": 40,
            "output_tokens": 7,
        },
    }


def _gemini(text, end="done"):
    content = {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": text}]}
    finish = {"done": "STOP", "cut off": "MAX_TOKENS", "refused": "SAFETY"}[end]
    usage = {"promptTokenCount": 50, "cachedContentTokenCount": 40, "candidatesTokenCount": 7}
    return {"candidates": [{"content": content, "finishReason": finish}], "usageMetadata": usage, "modelVersion": "m"}


def _bedrock(text, end="done"):
    usage = {"inputTokens": 4, "cacheWriteInputTokens": 6, "cacheReadInputTokens": 40, "outputTokens": 7}
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
        "stopReason": {"done": "end_turn", "cut off": "max_tokens", "refused": "content_filtered"}[end],
        "usage": {**usage, "totalTokens": 57},
        "metrics": {"latencyMs": 1},
    }


@dataclass(frozen=True)
class Wire:
    engine: str
    reply: Callable
    """Takes the model's text and how it ended. Each reply has 50 tokens in, 40 of them cached, and 7 out."""
    url_variable: str
    key_variable: str
    key_header: str
    schema_key: str
    cache_mark: str | None
    path: str = ""

    def point_at(self, server, monkeypatch):
        monkeypatch.setenv(self.url_variable, server.url + self.path)
        monkeypatch.setenv(self.key_variable, "made-up-key")


OPENAI = Wire(
    "openai:gpt-5.6",
    _openai,
    "OPENAI_BASE_URL",
    "OPENAI_API_KEY",
    "authorization",
    "response_format",
    "prompt_cache_breakpoint",
    "/v1",
)
ANTHROPIC = Wire(
    "anthropic:claude-sonnet-4-6",
    _anthropic,
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_KEY",
    "x-api-key",
    "output_config",
    "cache_control",
)
GEMINI = Wire(
    "gemini:gemini-3.5-flash",
    _gemini,
    "GOOGLE_GEMINI_BASE_URL",
    "GEMINI_API_KEY",
    "x-goog-api-key",
    "responseJsonSchema",
    None,
)
BEDROCK = Wire(
    "bedrock:eu.anthropic.claude-sonnet-4-6",
    _bedrock,
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "AWS_BEARER_TOKEN_BEDROCK",
    "authorization",
    "outputConfig",
    "cachePoint",
)

every_provider = pytest.mark.parametrize(
    "wire", [OPENAI, ANTHROPIC, GEMINI, BEDROCK], ids=lambda wire: wire.engine.partition(":")[0]
)
