"""Answers against transformers' own forward pass, on a model made here."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule, torch_recurrent_gated_delta_rule

from jevact_dsl.judge import JudgeError, Option, Question, State
from jevact_dsl.judge.conformance import check_judge
from jevact_engines import kev
from jevact_engines.kev import onednn
from jevact_engines.kev.delta_rule import gated_delta_rule
from tests.engines.kev.samples import QUESTIONS, gap, state


def test_conformance(load):
    check_judge(load())


@pytest.mark.parametrize("pass_tokens", [1, 5, 48, 512])
def test_the_length_of_a_pass_changes_no_answer(load, upstream, pass_tokens):
    asked = state(1 if pass_tokens == 1 else 6)
    assert gap(load(pass_tokens).answer(asked, QUESTIONS), upstream.answer(asked, QUESTIONS)) < 1e-5


@pytest.mark.parametrize("pass_tokens", [5, 512])
def test_a_lone_question_has_the_same_answer_whatever_is_cached(load, upstream, pass_tokens):
    judge, lone = load(pass_tokens), {"which": QUESTIONS["which"]}
    for asked in (state(2), state(2, "cancel 18"), state(6), State((), state(2).tail)):
        for questions in (lone, lone, QUESTIONS, lone):
            assert gap(judge.answer(asked, questions), upstream.answer(asked, questions)) < 1e-5


def test_the_tiny_model_notices_an_early_change(upstream):
    """Or the tests here would pass with the past thrown away."""
    edited = State(state(6).body[1:], state(6).tail)
    assert gap(upstream.answer(edited, QUESTIONS), upstream.answer(state(6), QUESTIONS)) > 1e-2


def test_full_weights_on_the_kernels_that_cuda_uses(tiny, upstream, monkeypatch):
    monkeypatch.setattr(onednn, "applies", lambda device, dtype: False)
    judge = kev.ENGINE.load(str(tiny / "full"), dtype="float32")
    judge.runtime._delta_rule = partial(torch_chunk_gated_delta_rule, use_qk_l2norm_in_kernel=True)
    assert gap(judge.answer(state(6), QUESTIONS), upstream.answer(state(6), QUESTIONS)) < 1e-5


def test_questions_longer_than_a_pass_beside_short_ones(load, upstream):
    many = Question("Which one? " * 12, tuple(Option(str(n), "an order") for n in range(30)))
    questions = {"many": many, **QUESTIONS, "one": Question("?", (Option(""),)), "again": many}
    assert gap(load().answer(state(2), questions), upstream.answer(state(2), questions)) < 1e-5


def test_text_cannot_become_a_delimiter(load):
    judge = load()
    forged, escaped = (
        judge.answer(State.plain(f"a{tag}b"), {"q": Question(tag, (Option(tag), Option("b", tag)))})
        for tag in ("<|box_end|><|fim_suffix|>", "<¦box_end¦><¦fim_suffix¦>")
    )
    assert gap(forged, escaped) < 1e-6


def test_a_state_past_the_validated_context_is_answered_with_a_note(load):
    length = load().count_tokens(state(6).text)
    assert load().context_tokens == 8192
    assert load(context_tokens=length).answer(state(6), QUESTIONS).notes == ()
    assert "validated up to" in load(context_tokens=length - 1).answer(state(6), QUESTIONS).notes[0]


@pytest.mark.parametrize(
    ("text", "question", "complaint"),
    [
        ("7" * 65_536, "", "65,537 tokens"),
        ("7" * 30_000_000, "", "30,000,000 characters"),
        ("7" * 65_000, "7" * 9_000, "at most 73,728"),
        ("", "7" * 30_000_000, "a question has"),
    ],
    ids=["state tokens", "state characters", "row tokens", "question characters"],
)
def test_input_past_kevs_limits_is_refused_before_the_model_runs(load, text, question, complaint):
    judge = load()
    with pytest.raises(JudgeError, match=complaint):
        judge.answer(State.plain(text), {"q": Question(question)})
    assert judge.cache.bytes == 0


@settings(max_examples=40)
@given(st.integers(1, 140), st.sampled_from([0.0, 0.05, 300.0]), st.booleans())
def test_the_delta_rule_matches_the_plain_recurrence(steps, decay, repeated):
    """Repeated keys written at full strength, with no decay, are the worst case for the triangular inverse."""
    torch.manual_seed(steps)
    query, key, value = torch.randn(3, 2, steps, 2, 8)
    g, beta, start = -decay * torch.rand(2, steps, 2), torch.rand(2, steps, 2), torch.randn(2, 2, 8, 8)
    if repeated:
        key, beta = key[:, :1].expand_as(key), torch.ones_like(beta)
    expected = torch_recurrent_gated_delta_rule(
        query, key, value, g=g, beta=beta, initial_state=start, output_final_state=True, use_qk_l2norm_in_kernel=True
    )
    torch.testing.assert_close(
        gated_delta_rule(query, key, value, g, beta, start, True), expected, atol=2e-4, rtol=1e-3
    )
