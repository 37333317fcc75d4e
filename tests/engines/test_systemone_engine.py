import asyncio
import multiprocessing
import socket
import threading
from contextlib import closing

import pytest

from jevact_dsl import Gate
from jevact_dsl.judge import EngineError, JudgeError, Option, Question, Usage
from jevact_dsl.judge.conformance import check_judge
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.systemone import models_body, read_request
from jevact_engines import systemone
from tests.engines.hash_judge import AGREED, EXCHANGE, MOOD, QUESTIONS, HashJudge
from tests.engines.mock_server import Overlap
from tests.support.shop import policy_of, refund

YES = {"type": "noul", "noul": 0.75}
CALM = {"type": "choice", "probabilities": {"other": 0.1, "calm": 0.7, "angry": 0.2}}
GOOD = {"answers": {"agreed": YES, "mood": CALM}, "usage": {"input_tokens": 60}}
SOON = {"retry-after-ms": 1}


@pytest.fixture
def connect(stack):
    return lambda url, **settings: stack.enter_context(closing(systemone.load(url, **settings)))


def served_by(judge):
    def reply(body):
        request = read_request(body)
        return request.reply_body(judge.answer(request.state, request.questions), judge.name)

    return reply


@pytest.mark.parametrize("is_jevact", [True, False])
def test_conforms(serve, connect, is_jevact):
    judge = HashJudge()
    check_judge(connect(serve(served_by(judge), models=models_body(judge) if is_jevact else (404, {})).url))


def test_a_judge_behind_our_server_is_the_same_judge(serve, connect):
    local = HashJudge()
    remote = connect(serve(served_by(local), models=models_body(local)).url)
    reply = remote.answer(EXCHANGE, QUESTIONS)
    assert local.asked == [(EXCHANGE, QUESTIONS)]
    direct = local.answer(EXCHANGE, QUESTIONS)
    assert (reply.usage, reply.notes) == (direct.usage, direct.notes)
    assert reply.probabilities == {name: pytest.approx(p) for name, p in direct.probabilities.items()}
    assert (remote.scopes, remote.context_tokens, remote.thresholds) == (local.scopes, 700, local.thresholds)


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/systemone"])
def test_other_servers_get_the_plain_protocol(serve, connect, suffix):
    server = serve(lambda body: GOOD)
    reply = connect(server.url + suffix).answer(EXCHANGE, QUESTIONS)
    assert reply.probabilities == {"agreed": (0.25, 0.75), "mood": (0.7, 0.2, 0.1)}
    assert reply.usage == Usage(60)
    criteria = {"calm": None, "angry": "shouts", "other": None}
    questions = {
        "agreed": {"type": "noul", "instructions": AGREED.text},
        "mood": {"type": "choice", "instructions": MOOD.text, "criteria": criteria},
    }
    assert server.posts == [{"model": "kev-latest", "state": EXCHANGE.text, "questions": questions}]


def test_options_of_the_same_name_keep_their_places(serve, connect):
    judge, question = HashJudge(), Question("How bad?", (Option("low"), Option("low"), Option("high")))
    assert len(connect(serve(served_by(judge)).url).answer(EXCHANGE, {"q": question}).probabilities["q"]) == 3
    assert judge.asked[0][1] == {"q": question}


@pytest.mark.parametrize(("base", "tokens"), [("Qwen/Qwen3.5-4B-Base", 8192), ("Qwen/Qwen3.8-27B", 65536)])
def test_states_are_held_to_the_context_that_kev_was_validated_on(serve, connect, base, tokens):
    server = serve(None, models={"models": [{"name": "kev-latest", "base": base, "max_state_tokens": 65536}]})
    assert connect(server.url).context_tokens == tokens
    assert connect(server.url, context_tokens=100).context_tokens == 100


def llama_cpp(name, n_ctx, n_params):
    entry = {"id": name, "owned_by": "llamacpp", "meta": {"n_ctx": n_ctx, "n_ctx_train": 262144, "n_params": n_params}}
    return {"models": [{"name": name, "model": name}], "object": "list", "data": [entry]}


def ollama(*names):
    return {"object": "list", "data": [{"id": name, "object": "model", "owned_by": "library"} for name in names]}


@pytest.mark.parametrize(
    ("models", "settings", "name", "tokens"),
    [
        (llama_cpp("ggml-org/Kev-4B-GGUF", 262144, 4_205_751_296), {}, "ggml-org/Kev-4B-GGUF", 8192),
        (llama_cpp("judge", 262144, 25_624_600_064), {}, "judge", 65536),
        (llama_cpp("judge", 32768, 25_624_600_064), {"model": "mine"}, "mine", 31744),
        (llama_cpp("kev.gguf", 4096, 752_393_024), {}, "kev.gguf", 3072),
        (ollama("qwen3:8b", "kevin:7b", "kev:latest"), {}, "kev:latest", 8192),
        (ollama("kev:27b-nvfp4"), {}, "kev:27b-nvfp4", 20_000),
        (ollama("kev:latest", "kev:27b-nvfp4"), {"model": "kev"}, "kev", 8192),
        (ollama("kev:latest"), {"context_tokens": 100}, "kev:latest", 100),
        ({"object": "list", "data": None}, {}, "kev-latest", 30_000),
    ],
)
def test_llama_cpp_and_ollama_need_no_settings(serve, connect, models, settings, name, tokens):
    server = serve(lambda body: GOOD, models=models)
    judge = connect(server.url, **settings)
    judge.answer(EXCHANGE, QUESTIONS)
    assert (server.posts[0]["model"], judge.context_tokens) == (name, tokens)


def test_the_user_chooses_between_several_kevs(serve):
    with pytest.raises(JudgeError, match=r"several Kev models \(kev:latest, kev:4b\).*`model`"):
        systemone.load(serve(None, models=ollama("kev:latest", "kev:4b")).url)


def test_ollama_is_asked_no_more_questions_at_once_than_it_takes(serve, connect):
    server = serve(served_by(HashJudge()), models=ollama("kev:latest"))
    questions = {f"q{n}": Question(f"Is it {n}?") for n in range(70)}
    assert connect(server.url).answer(EXCHANGE, questions).probabilities.keys() == questions.keys()
    assert [len(body["questions"]) for body in server.posts] == [64, 6]


def test_a_server_that_comes_up_late_never_judges_under_the_wrong_thresholds(serve, connect):
    local = HashJudge()
    server = serve(served_by(local), models=(503, {}))
    remote = connect(server.url)
    server.models = models_body(local)
    with pytest.raises(JudgeError, match="check again"):
        remote.answer(EXCHANGE, QUESTIONS)
    assert remote.thresholds == local.thresholds
    assert remote.answer(EXCHANGE, QUESTIONS).notes == ("read quickly",)


ASKED_FOR_A_REFUND = [{"role": "user", "content": "Refund A-100."}, refund()]


def asking(sees):
    return policy_of(f"writes: {{refund: {{questions: {{agreed: {{ask: Agreed, bad_if: no, sees: {sees}}}}}}}}}", "")


@pytest.mark.parametrize("models", [models_body(HashJudge()), ollama("kev:latest")], ids=["jevact", "ollama"])
@pytest.mark.parametrize("check", [Gate.check, lambda *given: asyncio.run(Gate.acheck(*given))], ids=["sync", "async"])
def test_the_first_check_after_a_server_comes_up_is_as_any_other(serve, models, check):
    server = serve(served_by(HashJudge()), models=(503, {}))
    with Gate(asking("last_exchange"), f"systemone:{server.url}") as gate:
        server.models = models
        first, second = check(gate, ASKED_FOR_A_REFUND), check(gate, ASKED_FOR_A_REFUND)
    assert first.judge_error is None and first.answers
    assert (first.verdict, first.answers) == (second.verdict, second.answers)


def test_what_is_recorded_of_a_late_server_replays_under_its_real_settings(serve, tmp_path):
    local, path = HashJudge(), tmp_path / "answers.jsonl"
    server = serve(served_by(local), models=(503, {}))
    with Gate(asking("last_exchange"), Recorder(systemone.load(server.url), path)) as gate:
        server.models = models_body(local)
        live = gate.check(ASKED_FOR_A_REFUND)
    with Gate(asking("last_exchange"), f"recorded:{path}") as gate:
        replayed = gate.check(ASKED_FOR_A_REFUND)
        assert gate.judge.thresholds == local.thresholds
    assert live.answers and (replayed.verdict, replayed.answers) == (live.verdict, live.answers)


def test_a_late_server_that_cannot_answer_the_policy_lets_no_write_pass(serve):
    server = serve(served_by(HashJudge()), models=(503, {}))
    with Gate(asking("all"), f"systemone:{server.url}") as gate:
        server.models = models_body(HashJudge())
        for _ in range(2):
            with pytest.raises(EngineError, match=r"cannot answer.*agreed"):
                gate.check(ASKED_FOR_A_REFUND)


def test_in_shadow_such_a_server_stops_nothing_and_is_reported_once(serve, caplog):
    server = serve(served_by(HashJudge()), models=(503, {}))
    with Gate(asking("all"), f"systemone:{server.url}", shadow=True) as gate:
        server.models = models_body(HashJudge())
        outcomes = [gate.step(ASKED_FOR_A_REFUND[:1], lambda _: refund()).message for _ in range(2)]
    assert all(message["tool_calls"] for message in outcomes)
    assert caplog.text.count("cannot answer these questions") == 1


@pytest.mark.parametrize(
    "reply",
    [
        {"answers": {"mood": CALM}},
        *({"answers": {"agreed": {"noul": p}, "mood": CALM}} for p in (7, -0.1, None, True, "0.9", float("nan"))),
        {"answers": {"agreed": CALM, "mood": CALM}},
        {"answers": {"agreed": YES, "mood": YES}},
        {"answers": {"agreed": YES, "mood": {"probabilities": {"calm": 0.5, "angry": 0.5}}}},
        {"answers": {"agreed": YES, "mood": {"probabilities": {"calm": 0.9, "angry": 0.9, "other": 0}}}},
        {**GOOD, "truncated": True},
        [],
        b"<html>",
        b"",
    ],
)
def test_an_unusable_reply_is_a_judge_failure(serve, connect, reply):
    with pytest.raises(JudgeError):
        connect(serve(lambda body: reply).url).answer(EXCHANGE, QUESTIONS)


def test_whole_numbers_and_rounding_are_accepted(serve, connect):
    answers = {"agreed": {"noul": 1}, "mood": {"probabilities": {"calm": 0.33, "angry": 0.33, "other": 0.33}}}
    reply = connect(serve(lambda body: {"answers": answers}).url).answer(EXCHANGE, QUESTIONS)
    assert reply.probabilities["agreed"] == (0, 1)


def test_passing_faults_are_retried(serve, connect):
    replies = iter([(429, {}, SOON), (529, b"busy", SOON), GOOD])
    assert connect(serve(lambda body: next(replies)).url).answer(EXCHANGE, QUESTIONS).usage == Usage(60)


@pytest.mark.parametrize(
    ("reply", "attempts", "message"),
    [
        ((500, {"error": {"message": "model failed"}}, SOON), 3, "HTTP 500 model failed$"),
        ((429, {}, {"retry-after": 3600}), 1, "HTTP 429$"),
        ((400, {"detail": {"error_type": "max_tokens_exceeded"}}), 1, "max_tokens_exceeded$"),
        ((422, {"detail": [{"msg": "too long", "input": EXCHANGE.text}]}), 1, "HTTP 422 too long$"),
        ((401, {"detail": "no key"}), 1, "api_key_env"),
    ],
)
def test_a_refusal_is_explained(serve, connect, reply, attempts, message):
    server = serve(lambda body: reply)
    with pytest.raises(JudgeError, match=message):
        connect(server.url).answer(EXCHANGE, QUESTIONS)
    assert len(server.posts) == attempts


def test_a_silent_server_times_out(serve, connect, stack):
    server = serve(lambda body: done.wait() and GOOD)
    stack.callback((done := threading.Event()).set)
    with pytest.raises(JudgeError, match="no reply in"):
        connect(server.url, request_timeout=0.2, retries=0).answer(EXCHANGE, QUESTIONS)


def test_a_server_that_is_down_fails_the_check_not_the_start(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        judge = connect(f"http://127.0.0.1:{reserved.getsockname()[1]}", retries=0)
        with pytest.raises(JudgeError, match="failed"):
            judge.answer(EXCHANGE, QUESTIONS)


def test_a_key_goes_only_where_it_was_meant_to(serve, connect, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "hosted-key")
    monkeypatch.setenv("JUDGE_KEY", "our-key\n")
    elsewhere = serve(lambda body: GOOD)
    connect(elsewhere.url).answer(EXCHANGE, QUESTIONS)
    server = serve(lambda body: (307, {"detail": "our-key moved"}, {"Location": f"{elsewhere.url}/v1/systemone"}))
    with pytest.raises(JudgeError, match=r"HTTP 307 \[key\] moved"):
        connect(server.url, api_key_env="JUDGE_KEY").answer(EXCHANGE, QUESTIONS)
    assert server.headers[-1]["authorization"] == "Bearer our-key"
    assert len(elsewhere.posts) == 1
    assert not any("authorization" in headers for headers in elsewhere.headers)


@pytest.mark.parametrize("url", ["127.0.0.1:8008", "ftp://127.0.0.1", "http://", "http://[", "http://127.0.0.1:x"])
def test_what_is_not_a_url_is_refused(url):
    with pytest.raises(EngineError, match="is not a URL"):
        systemone.load(url)


def test_secrets_are_named_not_written(serve):
    url = serve(None).url
    with pytest.raises(EngineError, match="api_key_env") as caught:
        systemone.load(url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(caught.value)
    with pytest.raises(EngineError, match="NO_SUCH_VARIABLE"):
        systemone.load(url, api_key_env="NO_SUCH_VARIABLE")


def test_coroutines_overlap_up_to_the_bound(serve, connect):
    overlap = Overlap(3)
    judge = connect(serve(lambda body: overlap.hold() or GOOD).url, concurrency=3)

    async def ask_nine():
        return await asyncio.gather(*(judge.aanswer(EXCHANGE, QUESTIONS) for _ in range(9)))

    assert len(asyncio.run(ask_nine())) == 9
    assert overlap.most == 3


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_can_ask(serve, connect):
    judge = connect(serve(lambda body: GOOD).url)
    worker = multiprocessing.get_context("fork").Process(target=judge.answer, args=(EXCHANGE, QUESTIONS), daemon=True)
    worker.start()
    worker.join(30)
    assert worker.exitcode == 0


def test_the_typesafe_sdk_reads_our_replies_and_we_read_its_requests(serve):
    sdk = pytest.importorskip("typesafe_sdk")
    judge = HashJudge()
    server = serve(served_by(judge), models=models_body(judge))
    questions = {
        "agreed": sdk.Noul(instructions=AGREED.text),
        "mood": sdk.Choice(instructions=MOOD.text, criteria={"calm": None, "angry": "shouts", "other": None}),
        "risk": sdk.Score(instructions="How risky?", criteria=["low", "high"]),
    }
    with sdk.TypeSafeClient(api_key="unused", base_url=server.url, compression=False) as client:
        answers = client.system_one(state={"user": "yes"}, questions=questions).answers
        assert [model.name for model in client.models.list().models] == ["hash"]
    state, asked = judge.asked[0]
    assert (state.text, asked["agreed"], asked["mood"]) == ("user: yes", AGREED, MOOD)
    expected = judge.answer(state, asked).probabilities
    assert answers["agreed"].noul == expected["agreed"][1]
    assert tuple(answers["mood"].probabilities.values()) == expected["mood"]
    assert answers["risk"].score == expected["risk"][1]
