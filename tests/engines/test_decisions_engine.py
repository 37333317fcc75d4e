from contextlib import closing

import pytest

from jevact_dsl.judge import JudgeError, Option, Question, Usage
from jevact_dsl.judge.conformance import check_judge
from jevact_dsl.judge.registry import load_judge
from tests.engines.hash_judge import AGREED, EXCHANGE, MOOD, QUESTIONS
from tests.engines.providers import OPENAI, text_of

REFUSAL = {"type": "refusal", "name": None}


def answer(question):
    if question["type"] == "predicate":
        return {"type": "predicate", "name": None, "probability": 0.75}
    values = [choice["value"] for choice in question["choices"]]
    if not 2 <= len(set(values)) == len(values):
        return REFUSAL
    shares = [{"value": value, "probability": int(value == values[0])} for value in reversed(values)]
    return {"type": "choice", "name": None, "choice": values[0], "confidence": 1, "probabilities": shares}


def decision(answers):
    usage = {"input_tokens": 50, "input_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 0}}
    return {"model": "gpt-6-luna", "answers": answers, "usage": usage}


def capable(body):
    return decision([answer(question) for question in body["questions"]])


@pytest.fixture
def server(serve, monkeypatch):
    server = serve(capable)
    OPENAI.point_at(server, monkeypatch)
    return server


@pytest.fixture
def judge(server, stack):
    return stack.enter_context(closing(load_judge("decisions:gpt-6-luna")))


def test_conforms(judge):
    check_judge(judge)


def test_one_request_answers_a_whole_check(judge, server):
    twins = Question("How bad?", (Option("low"), Option("low")))
    reply = judge.answer(EXCHANGE, {**QUESTIONS, "twins": twins})
    assert reply.probabilities == {"agreed": (0.25, 0.75), "mood": (1, 0, 0), "twins": (1, 0)}
    assert (reply.usage, judge.one_request) == (Usage(10, 40), True)
    [body] = server.posts
    assert (text_of(body["input"]), body["model"]) == (EXCHANGE.text, "gpt-6-luna")
    assert [question["instructions"] for question in body["questions"]] == [AGREED.text, MOOD.text, twins.text]
    assert "prompt_cache_breakpoint" in body["input"][0]["content"][0]
    assert server.headers[0]["authorization"] == "Bearer made-up-key"


def test_only_a_refused_question_is_asked_again(judge, server):
    server.reply = lambda body: (
        decision([answer(body["questions"][0]), REFUSAL]) if len(server.posts) == 1 else capable(body)
    )
    reply = judge.answer(EXCHANGE, QUESTIONS)
    assert (reply.probabilities["mood"], reply.usage) == ((1, 0, 0), Usage(20, 80))
    assert [question["instructions"] for question in server.posts[1]["questions"]] == [MOOD.text]


@pytest.mark.parametrize(
    "reply",
    [
        decision([REFUSAL]),
        decision([]),
        decision([{"type": "predicate", "probability": 0.5}] * 2),
        *(decision([{"type": "predicate", "probability": p}]) for p in (7, None, "0.9", True, float("nan"))),
        decision([{"type": "choice", "probabilities": [{"value": "calm", "probability": 1}]}]),
        b"<html>",
    ],
)
def test_a_second_unusable_answer_is_a_judge_failure(judge, server, reply):
    server.reply = lambda body: reply
    with pytest.raises(JudgeError, match=r"failed twice.*'agreed'"):
        judge.answer(EXCHANGE, {"agreed": AGREED})
    assert len(server.posts) == 2


def test_an_error_is_explained_without_the_key(judge, server):
    server.reply = lambda body: (401, {"error": {"message": "made-up-key is wrong"}})
    with pytest.raises(JudgeError, match=r"HTTP 401 \[key\] is wrong"):
        judge.answer(EXCHANGE, QUESTIONS)
