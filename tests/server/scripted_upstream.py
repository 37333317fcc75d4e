"""A model's server on loopback whose replies a test writes, as Chat Completions messages."""

import asyncio
import inspect
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tests.server.apis import BY_PATH, COMPLETIONS

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
_ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}


@dataclass
class Seen:
    raw: bytes
    request: web.Request

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def headers(self):
        return self.request.headers


@dataclass
class Upstream:
    script: object = None
    """A list of replies or a function from a body to one. A reply is a message, a response, or an async handler."""
    url: str = ""
    seen: list = field(default_factory=list)

    async def handle(self, request):
        seen = Seen(await request.read(), request)
        self.seen.append(seen)
        reply = self.script.pop(0) if isinstance(self.script, list) else self.script(seen.body)
        if inspect.iscoroutinefunction(reply):
            reply = await reply(request)
        if not isinstance(reply, dict):
            return reply
        api = BY_PATH.get(request.path, COMPLETIONS)
        if api is COMPLETIONS and "thinking" not in reply:
            return respond(reply, seen.body)
        return api.respond(reply, seen.body.get("stream"), len(self.seen))


def respond(message, body):
    if not body.get("stream"):
        return web.json_response(completion(message))
    return stream(chunks(message, usage=body.get("stream_options", {}).get("include_usage")))


def completion(message, **more):
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(message)}
    return {**_ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE, **more}


def chunk(delta, finish_reason=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return {**_ENVELOPE, "object": "chat.completion.chunk", "choices": choices, **more}


def chunks(message, usage=False, size=4):
    """As OpenAI streams a message."""
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(message.get("content") or "", size))]
    for index, call in enumerate(message.get("tool_calls") or ()):
        first = {**call, "function": {**call["function"], "arguments": ""}}
        rest = [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"], size)]
        deltas += [{"tool_calls": [{**fragment, "index": index}]} for fragment in (first, *rest)]
    ending = [chunk({}, choices=[], usage=USAGE)] if usage else []
    return [*map(chunk, deltas), chunk({}, _finish_reason(message)), *ending]


def events(chunks, done=True):
    return ("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n" * done).encode()


def stream(chunks, done=True):
    return web.Response(body=events(chunks, done), content_type="text/event-stream")


def _pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _finish_reason(message):
    return "tool_calls" if message.get("tool_calls") else "stop"


class Held:
    """A reply that waits to be released, and notes a client that leaves first."""

    def __init__(self, reply):
        self.arrived, self.abandoned, self.release = threading.Event(), threading.Event(), threading.Event()
        self._reply = reply

    async def handler(self, request):
        self.arrived.set()
        try:
            while not self.release.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.abandoned.set()
            raise
        return self._reply


@contextmanager
def scripted_upstream(script=None):
    upstream = Upstream(script)
    app = web.Application(client_max_size=1 << 30)
    app.router.add_route("*", "/{path:.*}", upstream.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
    upstream.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield upstream
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
