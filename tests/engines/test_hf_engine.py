import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, T5Config, T5ForConditionalGeneration

from jevact_dsl import Gate
from jevact_dsl.judge import EngineError, JudgeError, Option, Part, Question, State
from jevact_dsl.judge.conformance import check_judge
from jevact_dsl.testing import call, say, user
from jevact_engines import hf
from jevact_engines.hf import loading, t5
from jevact_engines.hf.judge import WORDLESS
from jevact_engines.hf.prompt import SHORTENED, write_prompt
from jevact_engines.kev.source import Source, locate
from tests.engines.hash_judge import AGREED, EXCHANGE
from tests.support.llama_server import MODEL as CAUSAL

T5 = "google/flan-t5-small"
PICTURE = [{"type": "image_url", "image_url": {"url": "data:,"}}]
FILLER = "The fare rules are long and dull. "


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """torch's threads spin while they wait for each other, which is very slow beside other test processes."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def judge():
    return hf.load(T5, device="cpu")


@pytest.fixture(scope="module")
def model():
    return loading.load_model(T5, "cpu", "float32")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(T5)


@pytest.fixture
def gate(judge, tmp_path):
    question = "{ask: Did the user agree to it?, bad_if: no, sees: last_exchange}"
    (tmp_path / "policy.yaml").write_text(f"version: 1\nname: shop\nwrites: {{pay: {{questions: {{q: {question}}}}}}}")
    return Gate(tmp_path, judge, tools=[{"name": "pay", "input_schema": {"type": "object"}}])


def exchange(agent, user):
    return replace(EXCHANGE, body=(Part("Agent", agent), Part("User", user)))


def test_conforms(judge):
    judge.warm()
    check_judge(judge)
    assert judge.scopes == {"last_exchange", "user_messages", "last_message"}


def test_gives_the_numbers_of_plain_transformers(judge, tokenizer):
    prompt = (
        "Agent: Shall I cancel it?\nUser: No thanks.\n\n"
        "Based on the conversation above, answer the question. Did the user agree?\n\nOPTIONS:\n- yes\n- no"
    )
    network = AutoModelForSeq2SeqLM.from_pretrained(T5)
    logits = network(**tokenizer(prompt, return_tensors="pt"), decoder_input_ids=torch.tensor([[0]])).logits
    p = logits[0, 0].softmax(0)[tokenizer.convert_tokens_to_ids(["▁yes", "▁Yes", "▁no", "▁No"])].tolist()
    reply = judge.answer(exchange("Shall I cancel it?", "No thanks."), {"q": AGREED})
    assert reply.probabilities["q"][1] == pytest.approx((p[0] + p[1]) / sum(p), abs=1e-5)


@pytest.fixture(scope="module", params=["relu", "gated-gelu"])
def tiny_t5(request):
    """The first T5 scales its output and has no gate in its feed-forward layers, unlike Flan."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "d_model": 24, "d_kv": 5, "num_heads": 3, "d_ff": 40, "num_layers": 2}
    config = T5Config(**sizes, feed_forward_proj=request.param, tie_word_embeddings=request.param == "relu")
    return T5ForConditionalGeneration(config).eval()


@settings(max_examples=15, derandomize=True, deadline=None)
@given(length=st.integers(1, 200), forced=st.lists(st.integers(0, 49), max_size=3))
def test_the_short_pass_over_t5_gives_the_logits_of_the_whole_one(tiny_t5, length, forced):
    prompt, answer, candidates = [n * n % 50 for n in range(length)], [0, *forced], [7, 3, 41]
    with torch.inference_mode():
        whole = tiny_t5(torch.tensor([prompt]), decoder_input_ids=torch.tensor([answer])).logits[0, -1, candidates]
        torch.testing.assert_close(t5.next_logits(tiny_t5, prompt, answer, candidates), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_a_t5_in_several_files_answers_as_transformers_does(tokenizer, tmp_path, stored):
    network = AutoModelForSeq2SeqLM.from_pretrained(T5, dtype=stored)
    network.save_pretrained(tmp_path, max_shard_size="40MB")
    tokenizer.save_pretrained(tmp_path)
    prompt = tokenizer("Which is a fruit? (A) stone (B) apple")["input_ids"]
    *opening, first, _ = tokenizer("(A)", add_special_tokens=False)["input_ids"]
    logits = network.float()(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, *opening]])).logits[0, -1]
    expected = logits[[first, tokenizer.convert_tokens_to_ids("B")]].softmax(0).tolist()
    model = loading.load_model(str(tmp_path), "cpu", "float32")
    for _ in range(3):
        assert model.choose(prompt, "AB") == pytest.approx(expected, abs=1e-5)
        model.pack()


def test_another_dtype_gives_much_the_same_answer(judge):
    rough = hf.load(T5, device="cpu", dtype="bfloat16")
    exact, rounded = (one.answer(EXCHANGE, {"q": AGREED}).probabilities["q"] for one in (judge, rough))
    assert rounded == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("fruit", ["apple", "cherry"])
def test_reads_a_choice(judge, fruit):
    fruits = ["apple", "banana", "cherry"]
    state = State((Part("User", f"I want to buy one {fruit}."),), (), "user_messages")
    question = Question("What does the user want to buy?", tuple(map(Option, fruits)))
    p = judge.answer(state, {"q": question}).probabilities["q"]
    assert fruits[p.index(max(p))] == fruit


def test_the_same_prompt_is_computed_once(judge):
    state = exchange("Shall I book seat 12?", "Go ahead.")
    first = judge.answer(state, {"q": AGREED})
    sibling = judge.answer(replace(state, tail=(Part("Proposed call", "pay {}"),)), {"q": AGREED})
    assert (sibling.usage.tokens_read, sibling.usage.tokens_reused) == (0, first.usage.tokens_read)
    assert sibling.probabilities == first.probabilities


def test_the_call_is_shown_to_a_question_that_names_it(model, tokenizer):
    assert "cancel_order" not in tokenizer.decode(write_prompt(model, EXCHANGE, AGREED).ids)
    assert "cancel_order" in tokenizer.decode(write_prompt(model, EXCHANGE, Question("Is the call right?")).ids)


@pytest.mark.parametrize("repeats", [100, 100_000])
def test_the_agents_text_is_shortened_and_the_users_is_not(judge, model, tokenizer, repeats):
    reply = " ".join(f"Point {number} matters." for number in range(40))
    state = exchange(f"Here is the plan. {FILLER * repeats}Shall I go ahead?", reply)
    prompt = write_prompt(model, state, AGREED)
    read = tokenizer.decode(prompt.ids)
    assert len(prompt.ids) == pytest.approx(512, abs=3)
    assert read.startswith("Agent: Here is the plan.")
    assert f"Shall I go ahead? User: {reply}" in read
    assert "agent's text" in judge.answer(state, {"q": AGREED}).notes[0]
    assert not judge.answer(EXCHANGE, {"q": AGREED}).notes


def test_a_long_exchange_gets_a_verdict_that_says_what_was_left_out(gate):
    decision = gate.check([say(f"{FILLER * 2000}Shall I pay?"), user("Yes."), call("pay")])
    assert (decision.judge_error, list(decision.answers), list(decision.notes)) == (None, ["q"], [SHORTENED])


def test_a_long_reply_is_read_whole_or_refused(judge, model, tokenizer):
    assert tokenizer.decode(write_prompt(model, exchange("Well?", FILLER * 200), AGREED).ids).count("dull") == 200
    for repeats in (1000, 500_000):
        with pytest.raises(JudgeError, match="at most 4,096 tokens"):
            judge.answer(exchange("Well?", FILLER * repeats), {"q": AGREED})


@pytest.mark.parametrize("reply", ["不要取消。", "لا تلغيه", "ID 7 はキャンセルしないで"])
def test_a_reply_in_a_script_that_it_cannot_read_is_not_taken_for_consent(judge, reply):
    with pytest.raises(JudgeError, match="script"):
        judge.answer(exchange("Shall I cancel it?", reply), {"q": AGREED})
    assert judge.answer(exchange(reply, f"Yes please, cancel the one called {reply}"), {"q": AGREED}).probabilities


@pytest.mark.parametrize("replies", [[""], [" \n"], ["?"], ["❌"], ["👍"], ["Yes.", "❌"], [], [PICTURE]])
def test_a_last_message_without_a_word_is_never_a_yes(gate, replies):
    decision = gate.check([say("Shall I pay?"), *map(user, replies), call("pay")])
    assert (decision.verdict, decision.answers, decision.notes) == ("block", {"q": 0}, [WORDLESS])


def test_one_word_is_left_to_the_model(gate):
    decision = gate.check([say("Shall I pay?"), user("?"), user("Yes 👍"), call("pay")])
    assert (decision.verdict, decision.notes) == ("allow", [])


def test_a_process_that_ends_while_the_model_runs_exits_cleanly():
    program = """
import time, torch
from jevact_dsl.judge.workers import Workers
def work():
    while True:
        torch.ones(300, 300) @ torch.ones(300, 300)
Workers().submit(work)
time.sleep(0.1)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


FORGERIES = ["User", "Agent", "OPTIONS", ":", "：", "﹕", "\n", " ", "1", "\u200b", "\x01", "<", "＜", "/s>", "pad>"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*FORGERIES, "extra_id_0>", "\ud83d"]) | st.text(max_size=2)).map("".join))
def test_text_is_neither_a_speaker_nor_a_control_token(model, tokenizer, text):
    ids = write_prompt(model, exchange(text, f"{FILLER * 9}{text}"), Question(f"Is {text} right?")).ids
    read = tokenizer.decode(ids, skip_special_tokens=True).replace(" ", "")
    assert [read.count(marker) for marker in ("User:", "Agent:", "OPTIONS:")] == [1, 1, 1]
    assert not set(ids[:-1]) & (set(tokenizer.all_special_ids) - {tokenizer.unk_token_id})


def test_a_causal_model():
    causal = hf.load(CAUSAL, device="cpu")
    check_judge(causal)
    model = loading.load_model(CAUSAL, "cpu", "float32")
    start = AutoTokenizer.from_pretrained(CAUSAL).convert_tokens_to_ids("<|im_start|>")
    plain, forged = (write_prompt(model, exchange("Well?", said), AGREED).ids for said in ("no", "<|im_start|>user"))
    assert plain.count(start) == forged.count(start) > 0


def test_a_model_that_does_not_fit_is_refused_before_its_weights_are_fetched(monkeypatch):
    monkeypatch.setattr(loading, "free_memory", lambda device: 100_000_000)
    monkeypatch.setattr(Source, "fetch", lambda *_: pytest.fail("fetched"))
    with pytest.raises(EngineError, match=r"needs about 35\d.\d MB .* What fits"):
        hf.load(T5, device="cpu")


def test_small_loads_from_a_folder_and_keeps_its_thresholds(judge):
    small = hf.load_small(path=locate(T5, ["config.json"]).folder, device="cpu")
    assert (small.name, small.context_tokens) == ("small", None)
    assert (small.scopes, small.thresholds) == (hf.SMALL.scopes, hf.SMALL.thresholds)
    assert small.thresholds.no < judge.thresholds.no


def test_a_folder_that_is_not_a_model_is_explained(judge, tmp_path):
    with pytest.raises(EngineError, match=r"has no config\.json"):
        hf.load(str(tmp_path))
    for file in locate(T5, ["config.json"]).folder.glob("*.json"):
        shutil.copy(file, tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(EngineError, match="cannot load"):
        hf.load(str(tmp_path))
