import asyncio
import os
import pickle
import subprocess
import sys
import threading
from contextvars import ContextVar

import pytest

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.judge import JudgeError, Reply
from jevact_dsl.judge.conformance import check_judge
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.judge.wrappers import JudgeWrapper, Priced, Timeout, with_timeout
from tests.engines.hash_judge import EXCHANGE, QUESTIONS, HashJudge


def ask(judge):
    return judge.answer(EXCHANGE, QUESTIONS)


def ask_async(judge):
    return asyncio.run(judge.aanswer(EXCHANGE, QUESTIONS))


either_way = pytest.mark.parametrize("ask", [ask, ask_async])


class Stuck(HashJudge):
    prefetches = True

    def __init__(self):
        super().__init__()
        self.freed = threading.Event()
        self.threads = []

    def answer(self, state, questions):
        self.prefetch(state)
        return super().answer(state, questions)

    def prefetch(self, state):
        self.threads.append(threading.current_thread())
        self.freed.wait()


@pytest.fixture
def stuck():
    judge = Stuck()
    yield judge
    judge.freed.set()


@pytest.mark.parametrize("wrap", [JudgeWrapper, Timeout, lambda judge: Priced(judge, 1)])
def test_a_wrapped_judge_conforms_and_shows_its_traits_as_they_are_now(wrap):
    inner = HashJudge()
    judge = wrap(inner)
    check_judge(judge)
    inner.context_tokens, judge.name = 99, "renamed"
    assert (judge.context_tokens, judge.scopes, inner.name) == (99, inner.scopes, "renamed")
    assert ask(judge).probabilities == ask(inner).probabilities


@either_way
def test_overriding_answer_is_enough_for_a_wrapper(ask):
    class Silent(JudgeWrapper):
        def answer(self, state, questions):
            return Reply({})

    assert ask(Silent(HashJudge())) == Reply({})


@either_way
def test_a_hung_judge_fails_and_is_used_again_once_it_recovers(ask, stuck):
    judge = Timeout(stuck, 0.02)
    with pytest.raises(JudgeError, match=r"hash gave no answer in 0\.02 s"):
        ask(judge)
    judge.prefetch(EXCHANGE)
    stuck.freed.set()
    judge.seconds = 60
    assert ask(judge).probabilities.keys() == QUESTIONS.keys()


@either_way
def test_neither_threads_nor_work_pile_up_behind_a_hung_judge(ask, stuck, monkeypatch):
    monkeypatch.setattr(limits, "JUDGE_THREADS", 3)
    judge = Timeout(stuck, 0.005)
    for _ in range(30):
        with pytest.raises(JudgeError):
            ask(judge)
    stuck.freed.set()
    judge.seconds = 60
    ask(judge)
    assert len(set(stuck.threads)) <= 3
    assert len(stuck.threads) <= 4


def test_calls_beyond_the_threads_wait_their_turn(monkeypatch):
    monkeypatch.setattr(limits, "JUDGE_THREADS", 2)
    judge = Timeout(HashJudge())

    async def crowd():
        return await asyncio.gather(*(judge.aanswer(EXCHANGE, QUESTIONS) for _ in range(50)))

    assert asyncio.run(crowd()) == [ask(HashJudge())] * 50


@either_way
def test_calls_in_a_row_share_one_thread_and_see_the_callers_context(ask):
    request, seen = ContextVar("request"), []
    inner = HashJudge()
    inner.answer = lambda *_: seen.append((threading.current_thread(), request.get()))
    judge = Timeout(inner)
    for number in range(3):
        request.set(number)
        ask(judge)
    assert seen == [(seen[0][0], number) for number in range(3)]


@either_way
@pytest.mark.parametrize("error", [KeyError("boom"), TimeoutError("boom"), StopIteration("boom")])
def test_a_crash_is_a_judge_failure_with_its_cause(ask, error):
    def crash(*_):
        raise error

    inner = HashJudge()
    inner.answer = crash
    with pytest.raises(JudgeError, match=r"hash failed: \w+.*boom"):
        ask(Timeout(inner, 5))


def test_a_hung_judge_does_not_keep_the_process_alive():
    program = """
import asyncio, threading
from jevact_dsl.judge import Judge, JudgeError, State, workers
from jevact_dsl.judge.wrappers import Timeout
workers._UNWINDING_SECONDS = 0.01
class Hung(Judge):
    def answer(self, state, questions):
        threading.Event().wait()
judge = Timeout(Hung(), 0.01)
for ask in (judge.answer, lambda *request: asyncio.run(judge.aanswer(*request))):
    try:
        ask(State(()), {})
    except JudgeError:
        print("failed")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, ["failed", "failed"], "")


def test_a_judge_that_has_answered_can_be_forked_and_pickled():
    judge = Timeout(HashJudge(), 20)
    expected = ask(judge)
    assert ask(pickle.loads(pickle.dumps(judge))) == expected
    if not (child := os.fork()):
        try:
            os._exit(ask(judge) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_timeout_is_added_only_where_it_is_needed(tmp_path):
    timed, silent = Recorder(Timeout(HashJudge(), 900), tmp_path / "a.jsonl"), load_judge("none")
    assert (with_timeout(timed), with_timeout(silent)) == (timed, silent)
    assert isinstance(with_timeout(JudgeWrapper(HashJudge())), Timeout)
    assert ask(Timeout(HashJudge(), float("inf"))) == ask(HashJudge())
    with pytest.raises(InputError):
        Timeout(HashJudge(), 0)


@either_way
def test_cost_counts_read_tokens_reused_tokens_and_answers(ask):
    read, reused = len(EXCHANGE.text), len(QUESTIONS)
    assert ask(Priced(HashJudge(), 2, 0.5, 0.01)).usage.cost == pytest.approx((read * 2 + reused * 0.5) / 1e6 + 0.02)
    assert ask(Priced(HashJudge(), 2)).usage.cost == pytest.approx((read + reused) * 2 / 1e6)
