"""The three gated APIs behind one interface, so that a test can run on each with its official client.

Tests write conversations and replies as Chat Completions messages, and each API puts them in its own form.
"""

import json
from dataclasses import dataclass

import anthropic
import openai
from aiohttp import web

from tests.integrations import provider


@dataclass
class Said:
    """What a client made of a reply."""

    text: str
    calls: list
    report: dict
    final: object
    events: list


def _calls(message):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls") or ()]


class Api:
    def __repr__(self):
        return self.path.rsplit("/")[-1]

    def client(self, url, http, key="client-secret", asynchronous=False):
        kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return kind(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=http)

    def whole(self, message, number=1):
        return self._build(self._reply(message), number, False)

    def events(self, message, number=1):
        return self._build(self._reply(message), number, True)

    def _reply(self, message):
        thinking = message.get("thinking", "")
        return provider.Reply(message.get("content") or "", _calls(message), thinking, model=message.get("model"))

    def encoded(self, events):
        names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        return "".join(
            f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)
        ).encode()

    def stream(self, events):
        return web.Response(body=self.encoded(events), content_type="text/event-stream")

    def respond(self, message, stream, number=1):
        return self.stream(self.events(message, number)) if stream else web.json_response(self.whole(message, number))

    def ask(self, client, stream, messages, **fields):
        request = self.request(messages) | fields
        if not stream:
            return self.said(self.resource(client).create(**request), [])
        with self.resource(client).stream(**request) as events:
            seen = list(events)
            return self.said(getattr(events, self.final)(), seen)

    async def aask(self, client, messages):
        async with self.resource(client).stream(**self.request(messages)) as events:
            seen = [event async for event in events]
            return self.said(await getattr(events, self.final)(), seen)


class Chat(Api):
    path, key, final = "/v1/chat/completions", "messages", "get_final_completion"
    json_format = {"response_format": {"type": "json_object"}}  # noqa: RUF012
    _build = staticmethod(provider.chat)

    def resource(self, client):
        return client.chat.completions

    def request(self, messages):
        return {"model": "m", "messages": messages}

    def text_of(self, event):
        return event.delta if event.type == "content.delta" else ""

    def said(self, completion, events):
        message = completion.choices[0].message
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
        holders = [event.chunk for event in events if event.type == "chunk"] or [completion]
        [report] = [holder.jevact for holder in holders if hasattr(holder, "jevact")]
        return Said(message.content or "", calls, report, completion, events)


class Responses(Api):
    path, key, final = "/v1/responses", "input", "get_final_response"
    json_format = {"text": {"format": {"type": "json_object"}}}  # noqa: RUF012
    _build = staticmethod(provider.responses)

    def resource(self, client):
        return client.responses

    def request(self, messages):
        items = []
        for message in messages:
            if message["role"] == "tool":
                result = {"call_id": message["tool_call_id"], "output": message["content"]}
                items.append({"type": "function_call_output", **result})
            elif message.get("content"):
                items.append({"role": message["role"], "content": message["content"]})
            for call in message.get("tool_calls") or ():
                items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
        return {"model": "m", "input": items}

    def text_of(self, event):
        return event.delta if event.type == "response.output_text.delta" else ""

    def said(self, response, events):
        calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
        return Said(response.output_text, calls, response.jevact, response, events)


class Messages(Api):
    path, key, final = "/v1/messages", "messages", "get_final_message"
    json_format = {"output_config": {"format": {"type": "json_schema", "schema": {}}}}  # noqa: RUF012
    _build = staticmethod(provider.messages)

    def client(self, url, http, key="client-secret", asynchronous=False):
        kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return kind(base_url=url, api_key=key, max_retries=0, http_client=http)

    def resource(self, client):
        return client.messages

    def request(self, messages):
        return {"model": "m", "max_tokens": 100, "messages": [self._message(message) for message in messages]}

    def _message(self, message):
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            return {"role": "user", "content": [result]}
        blocks = [{"type": "text", "text": message["content"]}] if message.get("content") else []
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        return {"role": message["role"], "content": blocks}

    def text_of(self, event):
        return event.text if event.type == "text" else ""

    def said(self, message, events):
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        [holder] = [event for event in events if event.type == "message_delta"] or [message]
        return Said(text, calls, holder.jevact, message, events)


COMPLETIONS, RESPONSES, MESSAGES = APIS = Chat(), Responses(), Messages()
BY_PATH = {api.path: api for api in APIS}
API_ERRORS = (openai.APIError, anthropic.APIError)
