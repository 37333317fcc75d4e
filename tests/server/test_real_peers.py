"""The official client, through the proxy, to recorded agents' wrong writes and to a real llama.cpp server."""

import gzip
import json

import openai
import pytest

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import ScriptedJudge, say, user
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
