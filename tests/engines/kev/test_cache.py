import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.judge import JudgeError, Part, State
from jevact_engines.kev.turns import Turns
from tests.engines.kev.samples import POLICY, QUESTIONS, TURNS, gap, state


def tokens(judge, *parts):
    """Of a state of these parts, with the delimiter that starts it."""
    return 1 + judge.count_tokens("".join(part.rendered for part in parts))


def test_a_conversation_is_read_once(load):
    judge = load()
    first = judge.answer(state(2), QUESTIONS).usage
    again = judge.answer(state(2), QUESTIONS).usage
    assert (first.tokens_reused, again.tokens_reused) == (0, tokens(judge, *state(2).parts))
    assert first.tokens_read == again.tokens_read + again.tokens_reused
    assert judge.answer(state(2, "cancel 18"), QUESTIONS).usage.tokens_reused == tokens(judge, *state(2).body)
    assert judge.answer(state(6), QUESTIONS).usage.tokens_reused == tokens(judge, *state(2).body)


def test_warming_runs_each_kind_of_pass_and_leaves_no_trace(load):
    judge, passes = load(128), set()
    run = judge.runtime.run
    judge.runtime.run = lambda past, rows: passes.add((past.length > 0, len(rows) > 1)) or run(past, rows)
    judge.warm()
    assert (passes, judge.cache.bytes) == ({(False, False), (True, False), (True, True)}, 0)
    assert judge.answer(state(2), QUESTIONS) == load(128).answer(state(2), QUESTIONS)


def test_another_conversation_reuses_the_policy(load):
    judge = load(512)
    judge.answer(state(6), QUESTIONS)
    assert judge.answer(state(TURNS[3:]), QUESTIONS).usage.tokens_reused == tokens(judge, POLICY)


def test_an_edit_costs_what_follows_it_and_at_most_one_pass_more(load):
    judge = load()
    judge.answer(state(6), QUESTIONS)
    reused = judge.answer(state((*TURNS[:4], Part("Agent", "No."), TURNS[5])), QUESTIONS).usage.tokens_reused
    assert reused > tokens(judge, POLICY, *TURNS[:4]) - 48


def test_plain_text_that_grows_inside_a_word_is_mostly_reused(load, upstream):
    judge, text = load(512), state(6).text + "the order was canc"
    judge.answer(State.plain(text), QUESTIONS)
    grown = State.plain(text + "elled")
    assert upstream.encode(grown.text)[: judge.count_tokens(text)] != upstream.encode(text)
    reply = judge.answer(grown, QUESTIONS)
    assert reply.usage.tokens_reused > judge.count_tokens(text) - 10
    assert gap(reply, upstream.answer(grown, QUESTIONS)) < 1e-5


def test_prefetch_leaves_only_the_tail_to_read(load):
    judge = load()
    judge.prefetch(state(6, "not yet known"))
    assert judge.prefetches
    assert judge.answer(state(6), QUESTIONS).usage.tokens_reused == tokens(judge, *state(6).body)


def test_no_budget_means_no_cache(load):
    judge = load(cache_bytes=0)
    judge.prefetch(state(2))
    assert [judge.answer(state(2), QUESTIONS).usage.tokens_reused for _ in range(2)] == [0, 0]
    assert not judge.prefetches


def test_the_budget_bounds_the_memory_that_is_really_held(load):
    judge, made = load(cache_bytes=400_000), []
    run = judge.runtime.run

    def watched(past, rows):
        result = run(past, rows)
        made.extend(weakref.ref(t) for t in (*result.segment.values(), *result.recurrent.values()) if t is not None)
        return result

    judge.runtime.run = watched
    for number in range(8):
        reply = judge.answer(state((Part("User", str(number)), *TURNS[:3])), QUESTIONS)
        assert reply.usage.tokens_reused >= (tokens(judge, POLICY) if number else 0)
    gc.collect()
    alive = [tensor for tensor in (ref() for ref in made) if tensor is not None]
    assert 200_000 < sum(tensor.nbytes for tensor in alive) == judge.cache.bytes <= 400_000
    for tensor in alive:
        assert tensor.base is None if hasattr(tensor, "base") else tensor.untyped_storage().nbytes() == tensor.nbytes


_STATES = st.one_of(
    st.builds(state, st.lists(st.sampled_from(TURNS[2:]), max_size=4), st.sampled_from(["cancel 17", "cancel 18"])),
    st.integers(0, 120).map(lambda length: State.plain(state(6).text[:length])),
)


def test_any_order_of_requests_under_any_budget(load, upstream):
    judges = [load(cache_bytes=budget) for budget in (60_000, 300_000, 10**8)]

    @settings(max_examples=15)
    @given(st.sampled_from(judges), st.lists(st.tuples(st.booleans(), _STATES), min_size=2, max_size=6))
    def check(judge, requests):
        for prefetch, asked in requests:
            if prefetch:
                judge.prefetch(asked)
            else:
                assert gap(judge.answer(asked, QUESTIONS), upstream.answer(asked, QUESTIONS)) < 1e-5

    check()


def test_threads_under_eviction(load, upstream):
    judge = load(cache_bytes=300_000)
    states = [state(TURNS[start:end]) for start in range(3) for end in range(4, 7)]
    with ThreadPoolExecutor(8) as pool:
        work = [(pool.submit(judge.prefetch, s), pool.submit(judge.answer, s, QUESTIONS)) for s in states * 2]
    for asked, (prefetch, answer) in zip(states * 2, work, strict=True):
        assert prefetch.result() is None
        assert gap(answer.result(), upstream.answer(asked, QUESTIONS)) < 1e-5


class Queue:
    """Starts requests in order behind a first pass that is held, and records whose each pass is and its length."""

    def __init__(self, judge):
        self.passes, self._judge, self._run = [], judge, judge.runtime.run
        self._started, self._released = threading.Event(), threading.Event()
        judge.runtime.run = self._held

    def run(self, **requests):
        with ExitStack() as stack:
            futures = {}
            for name, (function, *arguments) in requests.items():
                futures[name] = stack.enter_context(ThreadPoolExecutor(1, name)).submit(function, *arguments)
                self._started.wait(30)
                deadline = time.monotonic() + 30
                while len(self._judge._turns._tickets) < len(futures) and time.monotonic() < deadline:
                    time.sleep(0.001)
            self._released.set()
        return {name: future.result() for name, future in futures.items()}

    @property
    def order(self):
        return [name for name, _ in groupby(name for name, _ in self.passes)]

    def _held(self, past, rows):
        self._started.set()
        self._released.wait(30)
        self.passes.append((threading.current_thread().name.partition("_")[0], sum(len(row.tokens) for row in rows)))
        return self._run(past, rows)


def another(number):
    return state((Part("User", str(number)), *TURNS))


def test_a_check_waits_for_one_pass_of_other_prefetches_at_most(load):
    judge = load()
    queue = Queue(judge)
    queue.run(a=(judge.prefetch, another(1)), b=(judge.prefetch, another(2)), check=(judge.answer, state(6), QUESTIONS))
    assert queue.order == ["a", "check", "a", "b"]
    assert queue.passes[1][0] == "check"


def test_a_warm_check_overtakes_cold_ones_and_those_end_one_by_one(load):
    judge = load()
    judge.prefetch(state(6))
    queue = Queue(judge)
    requests = {"a": another(1), "b": another(2), "warm": state(6)}
    queue.run(**{name: (judge.answer, asked, QUESTIONS) for name, asked in requests.items()})
    assert queue.order == ["a", "warm", "a", "b"]


def test_a_long_request_is_not_overtaken_for_ever():
    turns = Turns()
    with turns.request(3) as long:
        for _ in range(2):
            with turns.request(1) as short, short():
                pass
        with turns.request(1), ThreadPoolExecutor(1) as pool:
            assert pool.submit(long()(lambda: "ran")).result(30) == "ran"


def test_a_check_takes_over_from_its_own_prefetch(load):
    judge = load()
    queue = Queue(judge)
    usage = queue.run(early=(judge.prefetch, state(6)), check=(judge.answer, state(6), QUESTIONS))["check"].usage
    assert usage.tokens_reused == queue.passes[0][1]
    assert sum(length for _, length in queue.passes) == usage.tokens_read + usage.tokens_reused


def test_closing_ends_the_prefetches_and_empties_the_cache(load):
    judge = load()
    queue = Queue(judge)
    queue.run(a=(judge.prefetch, another(1)), b=(judge.prefetch, another(2)), close=(judge.close,))
    assert (len(queue.passes), judge.cache.bytes) == (1, 0)


def test_a_long_read_does_not_push_out_another_conversation(load):
    roomy = load(512)
    for asked in (state(6), another(1)):
        roomy.answer(asked, QUESTIONS)
    judge = load(16, cache_bytes=int(1.2 * roomy.cache.bytes))
    for asked in (state(6), another(1)):
        judge.answer(asked, QUESTIONS)
    assert judge.answer(state(6), QUESTIONS).usage.tokens_reused == tokens(judge, *state(6).parts)


def run_out_of_memory(judge, monkeypatch, when):
    """Makes the library under the runtime fail as it does on a full GPU."""
    if hasattr(judge.runtime, "_session"):
        owner, method, error = judge.runtime._session, "run", RuntimeError("Failed to allocate memory for buffer")
    else:
        owner, method, error = judge.runtime, "_forward", torch.OutOfMemoryError("CUDA out of memory")
    original = getattr(owner, method)

    def failing(*arguments):
        if when():
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, method, failing)


def test_out_of_memory_drops_the_cache_and_retries_once(load, upstream, monkeypatch):
    judge, failures = load(), iter([False, True])
    judge.answer(state(2), QUESTIONS)
    run_out_of_memory(judge, monkeypatch, lambda: next(failures, False))
    reply = judge.answer(state(6), QUESTIONS)
    assert reply.usage.tokens_reused == 0
    assert gap(reply, upstream.answer(state(6), QUESTIONS)) < 1e-5


def test_out_of_memory_twice_is_a_judge_failure_and_the_judge_goes_on(load, upstream, monkeypatch):
    judge, failures = load(), iter([True] * 3)
    run_out_of_memory(judge, monkeypatch, lambda: next(failures, False))
    judge.prefetch(state(2))
    with pytest.raises(JudgeError, match="ran out of memory"):
        judge.answer(state(2), QUESTIONS)
    assert gap(judge.answer(state(2), QUESTIONS), upstream.answer(state(2), QUESTIONS)) < 1e-5
