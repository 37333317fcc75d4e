import json
import re

import pytest

from tests.compiler.storage import UPGRADE, example_in
from tests.engines.cutting_server import READ_WHOLE, counted, cut_to, tokens_of
from tests.engines.mock_server import Overlap, mock_server
from tests.engines.providers import every_provider, isolate, text_of

pytest.importorskip("openai")


def completion(text, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}


def prompt_of(body):
    return text_of(body)


def is_for(body, tool):
    return f"Write the rules and tests for `{tool}`" in prompt_of(body)


def capable(body):
    return completion(UPGRADE if is_for(body, "upgrade_project") else example_in(prompt_of(body)))


@pytest.fixture
def server(monkeypatch):
    isolate(monkeypatch)
    with mock_server(capable) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/v1")
        yield mock


def compile_(desk, *options):
    return desk.once(*options, llm="openai:large")


def test_one_command_compiles_and_shows_progress_tokens_and_cost(desk, server):
    result = compile_(desk, "--logs", desk.logs, "--price", 2, 10)
    assert result.exit_code == 0
    assert {body["model"] for body in server.posts} == {"large"}
    assert "write.resize_volume: ok (1,000 tokens in, 100 out)" in result.stderr
    assert "6,000 tokens in and 600 out, at a cost of 0.02" in result.stdout


@every_provider
def test_each_provider_compiles_and_has_a_cut_off_answer_sent_back(desk, server, wire, monkeypatch):
    def reply(body):
        end = "cut off" if len(server.posts) == 1 else "done"
        return wire.reply(capable(body)["choices"][0]["message"]["content"], end)

    server.reply = reply
    wire.point_at(server, monkeypatch)
    result = desk.once("--jobs", 1, "--format", "json", llm=wire.engine)
    usage, asked = json.loads(result.stdout)["usage"], len(server.posts)
    assert (result.exit_code, usage["repairs"], usage["tokens_in"], usage["tokens_out"]) == (
        0,
        1,
        50 * asked,
        7 * asked,
    )
    assert f"at {server.url}." in result.stderr
    assert server.headers[0][wire.key_header].endswith("made-up-key")


def test_a_password_in_the_address_is_used_and_never_shown(desk, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:hunter2@") + "/v1")
    result = compile_(desk)
    assert (result.exit_code, "hunter2" in result.output) == (0, False)
    assert server.headers[0]["authorization"].startswith("Basic ")


def test_the_server_is_named_before_anything_is_sent(desk, server, monkeypatch):
    notices = []
    monkeypatch.setattr("jevact_dsl.cli.compile.warn", lambda text: notices.append((len(server.posts), text)))
    compile_(desk, "--logs", desk.logs)
    sent, notice = notices[0]
    assert sent == 0
    assert "excerpts of 5 logged runs" in notice and f"large at {server.url}" in notice


def test_calls_run_side_by_side_up_to_the_bound(desk, server):
    overlap = Overlap(2)

    def held(body):
        # The first write goes ahead of the others, and beside it the problems.
        if len(server.posts) in (2, 3):
            overlap.hold()
        return capable(body)

    server.reply = held
    assert compile_(desk, "--jobs", 2).exit_code == 0
    assert overlap.most == 2


def test_a_second_compile_asks_nothing_and_another_model_shares_no_answers(desk, server):
    compile_(desk)
    asked = len(server.posts)
    usage = json.loads(compile_(desk, "--format", "json").stdout)["usage"]
    assert (len(server.posts), usage["cached"], usage["tokens_in"]) == (asked, asked, 0)
    desk.once(llm="openai:other")
    assert len(server.posts) == 2 * asked


def test_after_a_failure_only_the_missing_part_is_asked_again(desk, server):
    server.reply = lambda body: (
        (400, {"error": {"message": "too long"}}) if is_for(body, "resize_volume") else capable(body)
    )
    result = compile_(desk)
    assert (result.exit_code, "too long" in result.stderr) == (3, True)
    assert "consent" in (desk.out / "policy.yaml").read_text()
    server.reply = capable
    server.posts.clear()
    assert compile_(desk).exit_code == 0
    assert [is_for(body, "resize_volume") for body in server.posts] == [True]


def test_unusable_answers_are_not_kept(desk, server):
    server.reply = lambda body: completion(None) if is_for(body, "resize_volume") else capable(body)
    assert compile_(desk).exit_code == 3
    assert sum(is_for(body, "resize_volume") for body in server.posts) == 4
    server.reply = capable
    assert compile_(desk).exit_code == 0


def test_an_answer_that_hit_the_limit_is_retried_even_if_it_parses(desk, server):
    def cut_short(body):
        first = is_for(body, "upgrade_project") and "# Attempt" not in prompt_of(body)
        return completion("rules: {}\nunenforced: []", "length") if first else capable(body)

    server.reply = cut_short
    assert json.loads(compile_(desk, "--format", "json").stdout)["writes"]["upgrade_project"]["rules"] == 1


def test_a_damaged_cache_is_asked_afresh(desk, server):
    compile_(desk)
    for saved in (desk.out / ".jevact-compile" / "answers").rglob("*.json"):
        saved.write_bytes(saved.read_bytes()[:20])
    assert compile_(desk).exit_code == 0


@pytest.mark.parametrize("reply", [b"<html>", {"choices": []}, {"error": "busy"}, (404, b"")], ids=str)
def test_a_reply_that_is_no_completion_is_a_clear_failure(desk, server, reply):
    server.reply = lambda body: reply
    result = compile_(desk)
    assert result.exit_code == 3
    assert re.search(f"shared: {server.url} (failed|did not reply)", result.stderr)


def test_a_redirect_is_not_followed(desk, server):
    with mock_server(capable) as elsewhere:
        server.reply = lambda body: (307, b"", {"Location": f"{elsewhere.url}/v1/chat/completions"})
        assert compile_(desk).exit_code == 3
        assert elsewhere.posts == []


def test_the_key_is_sent_and_never_shown(desk, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    server.reply = lambda body: (401, {"error": {"message": "made-up-key is wrong"}})
    result = compile_(desk)
    assert server.headers[0]["authorization"] == "Bearer made-up-key"
    assert "is wrong" in result.stderr and "made-up-key" not in result.output


def test_an_address_that_is_no_url_is_refused(desk, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.removeprefix("http://"))
    result = compile_(desk)
    assert (result.exit_code, "OPENAI_BASE_URL" in result.stderr, server.posts) == (2, True, [])


def test_a_prompt_that_the_server_cut_is_a_failure_and_its_answer_is_not_kept(desk, server):
    server.reply = counted(capable, cut_to(2048))
    result = compile_(desk)
    assert result.exit_code == 3
    assert re.search("cut the prompt to 2,048 tokens.*OLLAMA_CONTEXT_LENGTH", result.stderr)
    cut = {prompt_of(body) for body in server.posts if tokens_of(body) > 2048 and "max_tokens" not in body}
    server.reply = capable
    server.posts.clear()
    assert compile_(desk).exit_code == 0
    assert cut <= {prompt_of(body) for body in server.posts}


@pytest.mark.parametrize("counting", ["cached apart", "long tokens", "no usage"])
def test_a_server_that_reads_everything_raises_no_alarm(desk, server, counting):
    server.reply = counted(capable, READ_WHOLE[counting])
    assert compile_(desk).exit_code == 0
