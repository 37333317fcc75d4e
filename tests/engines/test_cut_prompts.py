"""A server that cuts the judge's state to fit its context, as Ollama does without an error."""

import json
import re
from contextlib import closing

import pytest

from jevact_dsl.judge import JudgeError, State
from jevact_dsl.testing import call, say, user
from jevact_engines import generative
from jevact_engines.generative import first_token, stated
from tests.engines.cutting_server import READ_WHOLE, counted, cut_to, halved_beyond, tokens_of
from tests.engines.test_openai_engine import ONE, with_logprobs, without_logprobs
from tests.evaluation import shop


def ask(server, tokens, logprobs=True):
    """One question, whose prompt is exactly this long for the mock."""
    with closing(generative.load("chat", base_url=f"{server.url}/v1", retries=0, logprobs=logprobs)) as judge:
        empty = State.plain("")
        asked = first_token.write_request(empty, ONE["agreed"]) if logprobs else stated.write_prompt(empty, ONE)
        frame = len(asked.instructions + (asked.text if logprobs else asked.changing)) // 4
        return judge.answer(State.plain("yes " * (tokens - frame)), ONE)


@pytest.mark.parametrize("logprobs", [True, False])
@pytest.mark.parametrize(
    ("usage", "tokens", "kept"),
    [
        (cut_to(4096), 6591, "4,096"),
        (cut_to(4096), 4097, "4,096"),
        (cut_to(4095), 4200, "4,095"),
        (cut_to(512), 600, "512"),
        (cut_to(10_000), 10_100, "10,000"),
        (cut_to(3333), 6000, "3,333"),
        (halved_beyond(4096), 4100, "2,050"),
        (halved_beyond(5500), 5600, "2,752"),
    ],
)
def test_a_cut_is_a_failure_that_names_the_settings(serve, logprobs, usage, tokens, kept):
    with pytest.raises(JudgeError, match=f"cut the prompt to {kept} tokens.*OLLAMA_CONTEXT_LENGTH.*`context_tokens`"):
        ask(serve(counted(with_logprobs, usage)), tokens, logprobs)


@pytest.mark.parametrize("tokens", [300, 2048, 4096, 5000, 6591])
@pytest.mark.parametrize("counting", READ_WHOLE)
def test_a_server_that_reads_everything_raises_no_alarm(serve, counting, tokens):
    reply = ask(serve(counted(with_logprobs, READ_WHOLE[counting])), tokens)
    assert reply.probabilities["agreed"] == pytest.approx((0.25, 0.75))


@pytest.mark.parametrize("usage", [cut_to(4096), halved_beyond(4096)])
@pytest.mark.parametrize(("tokens", "requests"), [(2050, 2), (3300, 1), (4094, 2)])
def test_a_state_that_fits_is_answered_and_only_a_suspect_count_is_checked(serve, usage, tokens, requests):
    server = serve(counted(with_logprobs, usage))
    assert ask(server, tokens).probabilities["agreed"] == pytest.approx((0.25, 0.75))
    assert len(server.posts) == requests


def test_the_second_request_may_be_refused_but_must_not_fail(serve):
    def server(status):
        whole = counted(with_logprobs, READ_WHOLE["every token"])
        return serve(lambda body: (status, {"error": "no"}) if tokens_of(body) > 4096 else whole(body))

    assert ask(server(400), 4096).probabilities["agreed"] == pytest.approx((0.25, 0.75))
    with pytest.raises(JudgeError, match="HTTP 503"):
        ask(server(503), 4096)


def test_the_write_is_blocked_until_the_advice_is_taken(serve, jevact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = serve(counted(without_logprobs, cut_to(4096)))
    talk = [user("Hello."), *[m for n in range(12) for m in (say(f"{n} offers. " * 200), user("Go on."))]]
    (tmp_path / "talk.json").write_text(json.dumps([*talk, call("cancel", id="A1")]))

    def check(**settings):
        profile = {"engine": "openai:chat", "base_url": f"{server.url}/v1", **settings}
        (tmp_path / "jevact.yaml").write_text(json.dumps({"engines": {"local": profile}}))
        result = jevact("check", shop.write_policy(tmp_path), "talk.json", "--engine", "local", "--format", "json")
        return result.exit_code, json.loads(result.stdout)

    code, decision = check()
    assert (code, decision["verdict"]) == (3, "block")
    code, decision = check(context_tokens=int(re.search(r"profile to (\d+)", decision["judge_error"])[1]))
    assert (code, decision["verdict"]) == (0, "allow")


def test_the_first_token_is_limited_under_the_name_that_the_server_takes(serve):
    ollama = serve(with_logprobs)
    ask(ollama, 300)
    assert [body["max_tokens"] for body in ollama.posts] == [1]

    refusal = 400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}}
    reasoning = serve(lambda body: refusal if "max_tokens" in body else with_logprobs(body))
    assert ask(reasoning, 300).probabilities["agreed"] == pytest.approx((0.25, 0.75))
    assert reasoning.posts[-1]["max_completion_tokens"] == 1
