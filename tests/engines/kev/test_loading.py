"""Checkpoints that cannot be used, and machines that are too small."""

import json
import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3_5TextConfig, Qwen3_5TextModel

from jevact_dsl.judge import EngineError
from jevact_engines import kev
from jevact_engines.kev import capacity
from jevact_engines.kev.releases import RELEASES, validated_context
from tests.engines.kev import checkpoints
from tests.engines.kev.samples import QUESTIONS, gap, state

ADAPTER = "lora/adapter_model.safetensors"
SHARD = "base/model-00001-of-00001.safetensors"
FIRST = "base_model.model.layers.0.mlp.up_proj.lora_A.weight"


def head(**fields):
    return lambda root: torch.save(torch.load(root / "lora/head.pt") | fields, root / "lora/head.pt")


def document(file, **fields):
    return lambda root: (root / file).write_text(json.dumps(json.loads((root / file).read_text()) | fields))


def tensors(file, change):
    return lambda root: save_file(change({k: t.clone() for k, t in load_file(root / file).items()}), root / file)


def content(file, data):
    return lambda root: (root / file).unlink() if data is None else (root / file).write_bytes(data)


FAULTS = {
    "has no head.pt": content("lora/head.pt", None),
    "not a torch file": content("lora/head.pt", b"version https://git-lfs.github.com/spec/v1\n"),
    "tensors and plain values": head(args=SimpleNamespace()),
    "option_isolation": head(option_isolation=True),
    "special_embeddings": head(special_embeddings=True),
    "lora_placement": head(lora_placement="question"),
    "temperature": head(temperature=0),
    "says `full` weights": head(weights="full"),
    "has no adapter_config.json": content("lora/adapter_config.json", None),
    "../elsewhere is neither a folder": head(base="../elsewhere"),
    "the head is not": head(head={"q.bias": torch.zeros(3)}),
    "has no tokenizer.json": content("lora/tokenizer.json", None),
    "tokenizer.json: ": content("lora/tokenizer.json", b"{"),
    "lacks Kev's delimiter": lambda root: checkpoints.tiny_tokenizer().save(str(root / "lora/tokenizer.json")),
    "the backbone is qwen3,": content("base/config.json", b'{"model_type": "qwen3"}'),
    "alpha_pattern": document("lora/adapter_config.json", alpha_pattern={"up_proj": 1}),
    "does not match the base model: see base_model": tensors(ADAPTER, lambda t: {k: t[k] for k in t if k != FIRST}),
    "does not match the base model: see extra": tensors(ADAPTER, lambda t: t | {"extra": torch.zeros(1)}),
    "norm.weight is missing": tensors(SHARD, lambda t: {k: t[k] for k in t if not k.endswith("model.norm.weight")}),
    "has the shape": tensors(SHARD, lambda t: t | {"model.language_model.norm.weight": torch.zeros(1)}),
    "cannot load the weights": content(SHARD, b"cut short"),
    "has no model-00001": content(SHARD, None),
}


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_faulty_checkpoint_is_refused_with_the_cause(copy, complaint):
    FAULTS[complaint](copy)
    with pytest.raises(EngineError) as refusal:
        kev.ENGINE.load(str(copy / "lora"))
    assert complaint in str(refusal.value)


def test_rank_stabilised_adapters_and_unknown_fields(copy, upstream):
    document("lora/adapter_config.json", use_rslora=True, lora_alpha=checkpoints.ALPHA / checkpoints.RANK**0.5)(copy)
    head(args={"epochs": 2}, lora_placement="full")(copy)
    judge = kev.ENGINE.load(str(copy / "lora"), dtype="float32")
    assert gap(judge.answer(state(2), QUESTIONS), upstream.answer(state(2), QUESTIONS)) < 1e-5


def test_the_0_8b_shape_has_the_releases_size_and_only_27b_has_the_long_context():
    with torch.device("meta"):
        model = Qwen3_5TextModel(Qwen3_5TextConfig(**checkpoints.SHAPE_0_8B))
    assert model.num_parameters() == RELEASES["kev0.8b"].parameters
    assert [validated_context(release.parameters) for release in RELEASES.values()] == [65_536, 8192, 8192, 8192]


def test_a_device_that_is_not_there(load):
    with pytest.raises(EngineError, match="cuda:99"):
        load(device="cuda:99")


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**13))
    monkeypatch.setattr(capacity, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    (tmp_path / "memory.max").write_text("max\n")
    assert capacity.free_host_memory() == 10**13
    (tmp_path / "memory.max").write_text(f"{10**11}\n")
    assert capacity.free_host_memory() < 10**11
