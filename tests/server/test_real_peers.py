"""The official client, through the proxy, to recorded agents' wrong writes and to a real llama.cpp server."""

import gzip
import json
from itertools import product

import openai
import pytest

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import ScriptedJudge, say, user
from tests.server.apis import APIS
from tests.server.harness import DESK, calls_of
from tests.support.llama_server import llama_server

CLOCKS = {"airline": "2024-05-15T15:00", "retail": "2024-05-15T15:00", "telecom": "2025-02-25T12:08"}
REVISION = "Let me check that first."
# Like many models' templates, it takes no two user messages in a row.
STRICT_TEMPLATE = (
    "{% for m in messages %}{% if not loop.first and m.role == 'user' and messages[loop.index0 - 1].role == 'user' %}"
    "{{ raise_exception('Conversation roles must alternate') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def wrong_writes(folder, writes):
    with gzip.open(folder / "runs.jsonl.gz") as lines:
        for run in map(json.loads, lines):
            wrong = {
                label["message"] for label in run["labels"] if label["label"] == "wrong" and label["tool"] in writes
            }
            yield from ((run["messages"][:index], run["messages"][index]) for index in sorted(wrong))


@pytest.mark.parametrize("domain", CLOCKS)
def test_recorded_wrong_writes_are_stopped_as_the_library_stops_them(serve, upstream, shared, domain):
    library = Gate(domain, "none")
    served = serve(Gate(domain, "none"), now=CLOCKS[domain])
    stopped = 0
    for number, (history, wrong) in enumerate(wrong_writes(shared / "corpus" / domain, library.policy.writes)):
        upstream.script, upstream.seen = [wrong, say(REVISION)], []
        blocked = not library.check([*history, wrong], now=CLOCKS[domain]).allowed
        if not blocked and number % 10:
            continue
        completion = served.ask(stream=number % 2, messages=history)
        feedbacks = sum(seen.raw.count(FEEDBACK_HEADER.encode()) for seen in upstream.seen)
        if blocked:
            assert (calls_of(completion), completion.choices[0].message.content, feedbacks) == ([], REVISION, 1)
        else:
            assert (len(calls_of(completion)), feedbacks) == (len(wrong["tool_calls"]), 0)
        stopped += blocked
    assert stopped >= 5


def test_a_real_llama_cpp_server(serve):
    """Its model writes no calls, so a grammar makes it give up, which is gated as text."""
    handoff = (
        "handoff:\n  give_up_keywords: [nothing more I can do]\n"
        "  checklist: [{id: look, step: Look the order up, open_if: not called('get_order')}]\n"
    )
    policy = parse_policy((DESK / "policy.yaml").read_text() + handoff, DESK / "policy.yaml")
    giving_up = {"grammar": 'root ::= "There is nothing more I can do."'}
    with llama_server("--jinja", "--chat-template", STRICT_TEMPLATE) as url:
        served = serve(Gate(policy, ScriptedJudge({"giving_up": True, "solved": False})), upstream=url)
        direct = openai.OpenAI(base_url=url, api_key="none")
        assert [m.id for m in served.client().models.list()] == [m.id for m in direct.models.list()]
        asked = {"messages": [user("Say hello.")], "temperature": 0, "stop": [".", "!"], "max_tokens": 40}
        asked["extra_body"] = {"cache_prompt": False}
        said = direct.chat.completions.create(model="m", **asked).choices[0].message.content
        for stream in (False, True):
            assert served.ask(stream, **asked).choices[0].message.content == said
            served.ask(stream, messages=[user("Where is order A1?")], extra_body=giving_up)
        assert served.metric("jevact_steps_total", outcome="released") == 2
        with pytest.raises(openai.BadRequestError, match="context size"):
            served.ask(True, messages=[user("Hello. " * 5000)])


def test_each_api_of_a_real_llama_cpp_server(serve):
    """Its replies can be checked, and a stream loses no event, whether its text is held or not."""
    greeting = [user("Say hello.")]
    settings = {
        "extra_body": {"temperature": 0, "stop": [".", "!"], "stop_sequences": [".", "!"], "cache_prompt": False}
    }
    with llama_server("--jinja") as url:
        for api, stream_text in product(APIS, (False, True)):
            served = serve(upstream=url, stream_text=stream_text)
            client = api.client(served.url, served.http)
            whole = api.ask(client, False, greeting, **settings)
            events = list(api.resource(client).create(**api.request(greeting), stream=True, **settings))
            direct = api.resource(api.client(url.removesuffix("/v1"), served.http))
            assert len(events) == len(list(direct.create(**api.request(greeting), stream=True, **settings)))
            assert whole.text.strip()
            assert served.metric("jevact_steps_total", outcome="passed") == 2
