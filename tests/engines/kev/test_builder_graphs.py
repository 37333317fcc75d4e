"""Graphs from the real onnxruntime-genai model builder, laid out as their publishers do."""

import json
import runpy
import shutil
import sys

import pytest
from safetensors.numpy import load_file
from transformers import PreTrainedTokenizerFast, Qwen3_5Config, Qwen3_5ForConditionalGeneration

from jevact_dsl.judge.conformance import check_judge
from jevact_engines import kev
from tests.engines.kev import checkpoints
from tests.engines.kev.samples import QUESTIONS, gap, state
from tests.engines.kev.upstream import UpstreamKev

GRAPH = ("model.onnx", "model.onnx.data")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builder")
    config, weights = checkpoints.random_backbone(checkpoints.TINY | {"head_dim": 256, "eos_token_id": 0})
    checkpoints.write_full(folder / "full", config, weights, checkpoints.tiny_tokenizer())
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
    whole = Qwen3_5ForConditionalGeneration(Qwen3_5Config(text_config=config.to_dict(), vision_config=vision))
    whole.model.language_model.load_state_dict(weights)
    whole.save_pretrained(folder / "whole")
    PreTrainedTokenizerFast(tokenizer_object=checkpoints.tiny_tokenizer()).save_pretrained(folder / "whole")
    command = "builder -i whole -o graph -p fp32 -e cpu --extra_options exclude_lm_head=true exclude_mtp=true"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", [*command.split(), "hf_token=false"])
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    return folder


def with_head_json(built, head, folder):
    for file in GRAPH:
        shutil.copy(built / "graph" / file, folder)
    shutil.copy(head, folder)
    (folder / "head.json").write_text(json.dumps({"temperature": checkpoints.TEMPERATURE, "head_dim": 32}))


def with_the_builders_config(built, head, folder):
    with_head_json(built, head, folder)
    shutil.copy(built / "graph/genai_config.json", folder)


def with_kev_json(built, head, folder):
    shutil.copytree(built / "graph", folder / "onnx")
    tensors = load_file(head)
    (folder / "head.bin").write_bytes(b"".join(tensors[f"{s}.{p}"].tobytes() for s in "qk" for p in ("weight", "bias")))
    files = {"model": "onnx/model.onnx", "data": "onnx/model.onnx.data"}
    described = {"temperature": checkpoints.TEMPERATURE, "hidden_size": 64, "head_dim": 32, "onnx": files}
    (folder / "kev.json").write_text(json.dumps(described))


@pytest.mark.parametrize("lay_out", [with_head_json, with_the_builders_config, with_kev_json])
def test_a_builder_graph_answers_as_its_checkpoint_does(built, tiny, tmp_path, lay_out):
    lay_out(built, tiny / "onnx/head.safetensors", tmp_path)
    shutil.copy(built / "full/tokenizer.json", tmp_path)
    judge, upstream = kev.ONNX.load(str(tmp_path), threads=1), UpstreamKev(built / "full")
    for asked in (state(2), state(6), state(6, "cancel 18"), state(1)):
        reply = judge.answer(asked, QUESTIONS)
        assert gap(reply, upstream.answer(asked, QUESTIONS)) < 1e-4
    assert reply.usage.tokens_reused > 1
    check_judge(judge)
