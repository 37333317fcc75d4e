"""A loopback server that plays scripted replies in the Chat Completions, Responses and Messages APIs."""

import gzip
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and arguments, as an object or as raw text."""
    thinking: str = ""
    edit: object = None
    """Changes the body, or the list of events, before it is sent."""
    status: int = 200
    cut: bool = False
    """Whether the model ran out of tokens."""
    filtered: bool = False
    """Whether it was a content filter that cut the reply."""
    dropped: bool = False
    """Whether the connection closes before the body is whole."""
    model: str | None = None


@dataclass
class Provider:
    url: str
    script: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)

    def play(self, *replies):
        self.script[:], self.requests[:], self.headers[:] = replies, [], []


def _pieces(text):
    return [text[start : start + 24] for start in range(0, len(text), 24)]


def _calls(reply, number):
    for index, (name, arguments) in enumerate(reply.calls):
        yield f"call_{number}_{index}", name, arguments if isinstance(arguments, str) else json.dumps(arguments)


def chat(reply, number, stream):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in _calls(reply, number)
    ]
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 110}
    envelope = {"id": f"chatcmpl-{number}", "created": 1, "model": reply.model or "scripted"}
    reasoning = {}
    if reply.thinking and "claude" in envelope["model"]:
        reasoning = {"thinking_blocks": [{"type": "thinking", "thinking": reply.thinking, "signature": "s"}]}
    elif reply.thinking and reply.model:
        reasoning = {"reasoning_content": reply.thinking}
    finish = "length" if reply.cut else "tool_calls" if calls else "stop"
    if reply.filtered:
        finish = "content_filter"
    if not stream:
        message = {"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}
        choices = [{"index": 0, "message": message | reasoning, "finish_reason": finish}]
        return {**envelope, "object": "chat.completion", "choices": choices, "usage": usage}
    deltas = [{"role": "assistant", **reasoning}, *({"content": piece} for piece in _pieces(reply.text))]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        fragments = _pieces(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in fragments]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
    return [{**envelope, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def responses(reply, number, stream):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}] if reply.text else []
    if reply.thinking and reply.model:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        items.insert(0, {"type": "reasoning", "id": f"rs_{number}", "summary": summary})
    for id, name, arguments in _calls(reply, number):
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments})
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 110}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": reply.model or "scripted"}
    status = "incomplete" if reply.cut else "completed"
    response |= {"usage": usage, "status": status, "output": [{**item, "status": status} for item in items]}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if not stream:
        return response
    events = [("created", {"response": {**response, "status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        if item["type"] == "message":
            events.append(("output_item.added", {**at, "item": {**item, "content": []}}))
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events += [("output_text.delta", {**at, "delta": piece, "logprobs": []}) for piece in _pieces(reply.text)]
        elif item["type"] == "reasoning":
            events.append(("output_item.added", {**at, "item": {**item, "summary": []}}))
        else:
            events.append(("output_item.added", {**at, "item": {**item, "arguments": ""}}))
            events += [("function_call_arguments.delta", {**at, "delta": text}) for text in _pieces(item["arguments"])]
        events.append(("output_item.done", {**at, "item": item}))
    events.append((status, {"response": response}))
    return [{"type": f"response.{kind}", "sequence_number": n, **fields} for n, (kind, fields) in enumerate(events)]


def messages(reply, number, stream):
    blocks = [({"type": "thinking", "signature": "s"}, "thinking", reply.thinking)] if reply.thinking else []
    blocks += [({"type": "text"}, "text", reply.text)] if reply.text else []
    blocks += [
        ({"type": "tool_use", "id": id, "name": name}, "input", text) for id, name, text in _calls(reply, number)
    ]
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": reply.model or "scripted"}
    message["usage"] = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    ending = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    if reply.cut:
        ending["stop_reason"] = "refusal" if reply.filtered else "max_tokens"
    if not stream:
        content = [{**block, key: json.loads(text or "{}") if key == "input" else text} for block, key, text in blocks]
        return {**message, "content": content, **ending}
    events = [("message_start", {"message": {**message, "content": []}})]
    for index, (block, key, text) in enumerate(blocks):
        kind, name, empty = ("input_json", "partial_json", {}) if key == "input" else (key, key, "")
        events.append(("content_block_start", {"index": index, "content_block": {**block, key: empty}}))
        for piece in _pieces(text):
            events.append(("content_block_delta", {"index": index, "delta": {"type": f"{kind}_delta", name: piece}}))
        events.append(("content_block_stop", {"index": index}))
    events += [("message_delta", {"delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}), ("message_stop", {})]
    return [{"type": kind, **fields} for kind, fields in events]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        provider = self.server.provider
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        provider.requests.append(request)
        provider.headers.append({name.lower(): value for name, value in self.headers.items()})
        reply = provider.script.pop(0) if provider.script else Reply("the script has ended", status=400)
        api = {"completions": chat, "responses": responses}.get(self.path.split("?")[0].rsplit("/")[-1], messages)
        body = api(reply, len(provider.requests), request.get("stream"))
        body = (reply.edit or (lambda same: same))(body) if reply.status == 200 else {"error": {"message": reply.text}}
        kind, text = "application/json", json.dumps(body)
        if isinstance(body, list):
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in body]
            text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, body, strict=True))
            kind, text = "text/event-stream", text + ("data: [DONE]\n\n" if api is chat else "")
        content = gzip.compress(text.encode())
        self.send_response(reply.status)
        headers = {"Content-Type": kind, "Content-Encoding": "gzip", "Content-Length": len(content) + reply.dropped}
        for name, value in {**headers, "X-Request-Id": len(provider.requests), "Retry-After-Ms": 1}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def scripted_provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.provider = Provider(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.provider
        finally:
            server.shutdown()
