"""A model's server that counts tokens as one with a prompt cache does, and a domain with many writes to compile."""

import json
import threading
from dataclasses import dataclass, field
from itertools import accumulate, product
from os.path import commonprefix

from tests.compiler.storage import run, tool
from tests.engines.providers import text_of

_CHARACTERS_PER_TOKEN = 4
_SHORTEST_CACHED = 1024
_THINGS = ("printer", "laptop", "badge", "mailbox", "licence", "desk", "locker", "monitor", "headset", "router")
_THINGS += ("camera", "tablet", "scanner")


def office(writes):
    """The prose, tools and runs of an office's help desk, which has no hand-off tool."""
    prose, tools, runs = ["# Help desk\n\nLook a thing up before you change it."], {}, []
    for thing, action in list(product(_THINGS, ("assign", "retire")))[:writes]:
        prose.append(
            f"## To {action} a {thing}\n\nYou may {action} a {thing} only if it is not under repair. Ask for the site "
            f"and for the reason first, and tell the employee that the {thing} will show in the register by tomorrow."
        )
        read, write = f"get_{thing}", f"{action}_{thing}"
        tools[read] = tool(read, f"Shows a {thing}, with its state and holder.", id="string")
        about = f"Use it to {action} a {thing}. The change is recorded in the register, and the holder is told of it."
        tools[write] = tool(write, about, id="string", employee="string", site="string", reason="string")
        record = {"id": "T1", "state": "ready", "holder": "E4", "site": "north", "bought": "2029-04-02"}
        arguments = {"id": "T1", "employee": "E7", "site": "north", "reason": "A new starter"}
        runs.append(run((read, {"id": "T1"}, record), (write, arguments, record | {"holder": "E7"})))
    return "\n\n".join(prose), list(tools.values()), runs


def office_answer(prompt, tools):
    if "# Task: the shared part" in prompt:
        names = [entry["name"] for entry in tools]
        reads = [name for name in names if name.startswith("get_")]
        return json.dumps({"reads": reads, "writes": [name for name in names if name not in reads], "handoffs": []})
    if "# Task: the problems" in prompt:
        return "problems: {}"
    return "rules:\n  named: {require: len(args.id) > 0, source: none}\nunenforced: []"


@dataclass
class PromptCache:
    """A start can be read from the cache only after the reply to a request that wrote it has begun.

    With `marks`, a request writes and reads the starts that end at a marked block, as Anthropic's API, Bedrock's and
    OpenAI's explicit mode do. Without, the longest start that it shares with an earlier request is read, in steps of
    128 tokens. Either way, a start of under 1,024 tokens is not cached.
    """

    marks: bool
    before_reply: object = lambda: None
    requests: list = field(default_factory=list)
    """The tokens of each: in all, read from the cache, and written to it."""
    _stored: set = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count(self, body):
        text = text_of(body)
        starts = _marked_starts(body) if self.marks else [text]
        starts = [start for start in starts if _tokens(start) >= _SHORTEST_CACHED]
        with self._lock:
            stored = set(self._stored)
        if self.marks:
            read = max((_tokens(start) for start in starts if start in stored), default=0)
            written = max(map(_tokens, starts), default=0) - read
        else:
            common = max((_tokens(commonprefix([text, other])) for other in stored), default=0)  # noqa: RUF071
            read, written = common // 128 * 128 if common >= _SHORTEST_CACHED else 0, 0
        self.before_reply()
        with self._lock:
            self._stored.update(starts)
            self.requests.append((_tokens(text), read, written))
        return _tokens(text), read, written

    @property
    def totals(self):
        return tuple(map(sum, zip(*self.requests, strict=True)))


def with_usage(reply, tokens, read, written):
    """A provider's reply, with these counts in that provider's own fields."""
    if "usageMetadata" in reply:
        reply["usageMetadata"] |= {"promptTokenCount": tokens, "cachedContentTokenCount": read}
    elif "choices" in reply:
        details = {"cached_tokens": read, "cache_write_tokens": written}
        reply["usage"] |= {"prompt_tokens": tokens, "prompt_tokens_details": details}
    elif "output" in reply:
        plain = tokens - read - written
        reply["usage"] |= {"inputTokens": plain, "cacheReadInputTokens": read, "cacheWriteInputTokens": written}
    else:
        plain = tokens - read - written
        reply["usage"] |= {
            "input_tokens": plain,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }
    return reply


def _marked_starts(body):
    content = body["messages"][0]["content"]
    blocks = content if isinstance(content, list) else []
    starts = accumulate(block.get("text", "") for block in blocks)
    marks = {"cache_control", "prompt_cache_breakpoint", "cachePoint"}
    return [start for start, block in zip(starts, blocks, strict=True) if marks & block.keys()]


def _tokens(text):
    return len(text) // _CHARACTERS_PER_TOKEN
