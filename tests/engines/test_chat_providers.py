"""What holds for every chat engine, through each provider's own SDK."""

import json
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.judge import EngineError, JudgeError, Part, Question, State, Usage
from jevact_dsl.judge.conformance import check_judge
from jevact_dsl.judge.registry import load_judge
from jevact_engines.generative.stated import write_prompt
from jevact_engines.remote import cache_groups
from tests.engines.hash_judge import AGREED, EXCHANGE, MOOD
from tests.engines.providers import ANTHROPIC, BEDROCK, GEMINI, OPENAI, every_provider, stated, text_of

ASKED = {"agreed": AGREED, "mood": MOOD, "opinion": Question("Is it a mistake?", guidance="Think of the user.")}


@pytest.fixture
def connect(stack, tmp_path, monkeypatch):
    def connect(wire, **settings):
        (tmp_path / "jevact.yaml").write_text(json.dumps({"engines": {"it": {"engine": wire.engine, **settings}}}))
        monkeypatch.setenv("JEVACT_CONFIG", str(tmp_path / "jevact.yaml"))
        return stack.enter_context(closing(load_judge("it")))

    return connect


@pytest.fixture
def server(wire, serve, monkeypatch):
    server = serve(lambda body: wire.reply(stated(body)))
    wire.point_at(server, monkeypatch)
    return server


def talk(turns):
    said = [Part("Agent" if n % 2 else "User", f"Line {n}.\nAnd more.") for n in range(turns)]
    return State((Part("Policy", "Be kind."), *said), (Part("Proposed call", f"cancel {turns}"),))


@every_provider
def test_conforms(wire, server, connect):
    check_judge(connect(wire))


@every_provider
@pytest.mark.filterwarnings("error::UserWarning")
def test_one_request_answers_a_whole_check(wire, server, connect):
    judge = connect(wire, extra_body={"made_up": 5})
    reply = judge.answer(talk(30), ASKED)
    assert (judge.name, judge.one_request) == (wire.engine, True)
    assert reply.probabilities == {"agreed": (0.2, 0.8), "mood": (0.8, 0.1, 0.1), "opinion": (0.2, 0.8)}
    assert (reply.reasons, reply.usage) == ({"opinion": "It is the wrong order."}, Usage(10, 40))
    [body], prompt = server.posts, write_prompt(talk(30), ASKED)
    assert text_of(body) == "".join(prompt.stable) + prompt.changing
    assert all(part in json.dumps(body) for part in (json.dumps(prompt.instructions), wire.schema_key, '"made_up": 5'))
    assert server.headers[-1][wire.key_header].removeprefix("Bearer ") == "made-up-key"


@pytest.mark.parametrize("wire", [OPENAI, ANTHROPIC, BEDROCK], ids=lambda wire: wire.cache_mark)
def test_a_later_check_has_a_cache_mark_where_the_earlier_one_had(wire, server, connect):
    judge = connect(wire)

    def marked(turns):
        judge.answer(talk(turns), ASKED)
        blocks = server.posts[-1]["messages"][-1]["content"]
        return [text_of(blocks[: n + 1]) for n, block in enumerate(blocks) if wire.cache_mark in block]

    earlier, later = marked(30), marked(40)
    assert len(later) == 4
    assert (later[0], later[-1]) == ("Policy: Be kind.\n", State(talk(40).body).text)
    assert max(set(earlier) & set(later), key=len) == State(talk(24).body).text


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.text(), min_size=1, max_size=30))
def test_cutting_a_prompt_for_the_cache_loses_nothing(texts):
    stable = write_prompt(State(tuple(Part("User", text) for text in texts)), {}).stable
    groups = cache_groups(stable)
    assert "".join(block for group in groups for block in group) == "".join(stable)
    assert len(groups) <= 4 and all(block.startswith("User:") for group in groups for block in group)


@every_provider
@pytest.mark.parametrize("fault", ["cut off", "refused", "left out", "prose", "no completion"])
def test_a_bad_reply_gets_one_retry(wire, server, connect, fault):
    def bad(body):
        if fault in ("cut off", "refused"):
            return wire.reply(stated(body), fault)
        return {"left out": wire.reply('{"answers": []}'), "prose": wire.reply("Looks fine.")}.get(fault, {"a": 1})

    judge = connect(wire)
    server.reply = lambda body: bad(body) if len(server.posts) == 1 else wire.reply(stated(body))
    reply = judge.answer(EXCHANGE, ASKED)
    assert reply.probabilities["agreed"] == (0.2, 0.8)
    assert reply.usage == (Usage(10, 40) if fault == "no completion" else Usage(20, 80))
    first, second = map(text_of, server.posts)
    assert second.startswith(first) and "cannot be used" in second
    server.reply = bad
    with pytest.raises(JudgeError, match="failed twice"):
        judge.answer(EXCHANGE, ASKED)
    assert len(server.posts) == 4


@every_provider
def test_a_passing_fault_is_retried_and_the_key_is_never_shown(wire, server, connect):
    busy = 503, {"error": {"message": "made-up-key must wait"}, "message": "made-up-key must wait"}
    server.reply = lambda body: (*busy, {"retry-after-ms": 1})
    with pytest.raises(JudgeError, match=r"HTTP 503 \[key\] must wait$"):
        connect(wire, retries=1).answer(EXCHANGE, ASKED)
    assert len(server.posts) == 2


@every_provider
def test_a_silent_server_times_out(wire, server, connect, stack):
    server.reply = lambda body: done.wait() and {}
    stack.callback((done := threading.Event()).set)
    with pytest.raises(JudgeError, match=r"(?i)timed out|timeout"):
        connect(wire, request_timeout=0.2, retries=0).answer(EXCHANGE, ASKED)
    assert len(server.posts) == 1


@every_provider
def test_the_environments_secrets_go_only_to_the_environments_server(wire, server, serve, connect, monkeypatch):
    other = serve(server.reply)
    for name in (
        "OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_AUTH_TOKEN GOOGLE_API_KEY "
        f"AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN {wire.key_variable}"
    ).split():
        monkeypatch.setenv(name, "secret")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway-Key: secret\nauthorization: Bearer secret")
    monkeypatch.setenv("JUDGE_KEY", "own")
    connect(wire, base_url=other.url + wire.path).answer(EXCHANGE, ASKED)
    assert wire.key_header not in other.headers[-1]
    connect(wire, base_url=other.url + wire.path, api_key_env="JUDGE_KEY").answer(EXCHANGE, ASKED)
    assert other.headers[-1][wire.key_header].removeprefix("Bearer ") == "own"
    assert "secret" not in str((other.headers, other.paths))
    connect(wire).answer(EXCHANGE, ASKED)
    assert server.headers[-1][wire.key_header].removeprefix("Bearer ") == "secret"


@every_provider
def test_a_redirect_is_not_followed(wire, server, serve, connect):
    elsewhere = serve(server.reply)
    server.reply = lambda body: (307, {}, {"Location": elsewhere.url + server.paths[-1]})
    with pytest.raises(JudgeError, match="307"):
        connect(wire).answer(EXCHANGE, ASKED)
    assert not elsewhere.posts


@every_provider
def test_a_missing_key_is_named_at_the_start(wire, serve, connect):
    with pytest.raises(EngineError, match="GOOGLE_API_KEY" if wire is GEMINI else wire.key_variable):
        connect(wire)


@pytest.mark.parametrize("wire", [BEDROCK])
def test_bedrock_signs_with_aws_credentials_and_needs_a_region(wire, server, connect, monkeypatch):
    monkeypatch.delenv(wire.key_variable)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    connect(wire).answer(EXCHANGE, ASKED)
    assert server.headers[-1]["authorization"].startswith("AWS4-HMAC-SHA256 Credential=made-up-id/")
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(EngineError, match="AWS_REGION"):
        connect(wire)


def test_listing_the_engines_and_loading_the_compiler_import_no_sdk():
    program = (
        "import sys, jevact_dsl.cli.compile, jevact_dsl.judge.registry as registry;"
        "[engine.missing for engine in registry.installed_engines().values()];"
        "print(*{'pydantic_ai', 'openai', 'anthropic', 'boto3', 'google.genai', 'httpx2'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
