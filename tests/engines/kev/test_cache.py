import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.judge import JudgeError, Part, State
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


def hold_first_pass(judge):
    """Records the thread and length of each pass, and holds the first until a check has queued behind it."""
    passes, started, run = [], threading.Event(), judge.runtime.run

    def held(past, rows):
        started.set()
        deadline = time.monotonic() + 30
        while not passes and not judge._turns._checks and time.monotonic() < deadline:
            time.sleep(0.001)
        passes.append((threading.current_thread(), sum(len(row.tokens) for row in rows)))
        return run(past, rows)

    judge.runtime.run = held
    return passes, started


def test_a_check_waits_for_one_pass_of_other_prefetches_at_most(load):
    judge = load()
    passes, started = hold_first_pass(judge)
    with ThreadPoolExecutor(3) as pool:
        for number in range(3):
            pool.submit(judge.prefetch, state((Part("User", str(number)), *TURNS)))
        started.wait(30)
        judge.answer(state(6), QUESTIONS)
    mine = [place for place, (thread, _) in enumerate(passes) if thread is threading.current_thread()]
    assert mine == list(range(1, len(mine) + 1))
    assert len(passes) > len(mine) + 6


def test_a_check_takes_over_from_its_own_prefetch(load):
    judge = load()
    passes, started = hold_first_pass(judge)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(judge.prefetch, state(6))
        started.wait(30)
        usage = judge.answer(state(6), QUESTIONS).usage
    assert usage.tokens_reused == passes[0][1]
    assert sum(length for _, length in passes) == usage.tokens_read + usage.tokens_reused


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
