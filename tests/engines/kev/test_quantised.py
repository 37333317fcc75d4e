"""Quantised checkpoints, whose tensors keep their names and shapes, and mean nothing without their scales."""

import json
import shutil

import pytest
import torch

from jevact_dsl.judge import EngineError
from jevact_engines import kev
from tests.engines.kev.samples import QUESTIONS, gap, state
from tests.engines.kev.test_loading import ADAPTER, content, document, tensors

SHARD = "model-00001-of-00001.safetensors"
BACKBONES = {"full": "full", "lora": "base"}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}


def quantised(dtype, scale_name=None):
    def change(stored):
        for name in [name for name in stored if "proj" in name]:
            scale = stored[name].float().abs().max() / 127
            stored[name] = (stored[name] / scale).to(dtype)
            if scale_name:
                stored[name.removesuffix("weight") + scale_name] = scale
        return stored

    return change


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def refusal_of(checkpoint):
    with pytest.raises(EngineError, match=r"is quantised.*--precision int8.*llama.cpp or Ollama.*systemone:") as error:
        kev.ENGINE.load(str(checkpoint))
    return str(error.value)


@pytest.mark.parametrize("form", BACKBONES)
@pytest.mark.parametrize(
    ("dtype", "scale_name", "sign"),
    [
        (torch.float8_e4m3fn, "weight_scale_inv", "weight_scale_inv"),
        (torch.int8, "SCB", "SCB"),
        (torch.bfloat16, "weight_scale", "weight_scale"),
        (torch.float8_e5m2, None, "stored as float8_e5m2"),
        (torch.int8, "step", "stored as int8"),
    ],
)
def test_the_weights_show_it_when_the_config_does_not(copy, form, dtype, scale_name, sign):
    tensors(f"{BACKBONES[form]}/{SHARD}", quantised(dtype, scale_name))(copy)
    assert sign in refusal_of(copy / form)


@pytest.mark.parametrize("form", BACKBONES)
def test_the_config_shows_it_before_any_weights_are_fetched(copy, form):
    document(f"{BACKBONES[form]}/config.json", quantization_config=FP8)(copy)
    content(f"{BACKBONES[form]}/{SHARD}", None)(copy)
    assert f"{BACKBONES[form]} is quantised (its config.json" in refusal_of(copy / form)


def test_the_text_config_of_a_base_may_show_it(copy):
    text_config = json.loads((copy / "base/config.json").read_text())["text_config"]
    document("base/config.json", text_config=text_config | {"quantization_config": FP8})(copy)
    assert "quantization_config" in refusal_of(copy / "lora")


def test_a_quantised_adapter(copy):
    tensors(ADAPTER, quantised(torch.int8))(copy)
    assert "lora is quantised" in refusal_of(copy / "lora")


@pytest.mark.parametrize("form", BACKBONES)
def test_it_is_not_exported(jevact, copy, tmp_path, form):
    tensors(f"{BACKBONES[form]}/{SHARD}", quantised(torch.float8_e4m3fn, "weight_scale"))(copy)
    result = jevact("export", copy / form, tmp_path / "out")
    assert (result.exit_code, "is quantised" in result.stderr, list(tmp_path.iterdir())) == (2, True, [copy])


def test_half_precision_and_an_empty_quantization_config_still_load(copy, upstream):
    document("full/config.json", quantization_config=None)(copy)
    tensors(f"full/{SHARD}", lambda stored: {name: tensor.half() for name, tensor in stored.items()})(copy)
    judge = kev.ENGINE.load(str(copy / "full"), dtype="float32")
    assert gap(judge.answer(state(2), QUESTIONS), upstream.answer(state(2), QUESTIONS)) < 0.01
