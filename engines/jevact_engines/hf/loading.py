"""Fetching and loading an instruction model, once it is known to fit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from logging import ERROR
from typing import Any

import torch
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.utils import logging

from jevact_dsl.judge import EngineError
from jevact_engines.hf import t5
from jevact_engines.hf.model import Model
from jevact_engines.kev import onednn
from jevact_engines.kev.capacity import size
from jevact_engines.kev.source import Source, explained, locate
from jevact_engines.torch_device import choose_device, free_memory

_INDEX = "model.safetensors.index.json"
_SMALL_FILES = ("config.json", "*token*.json", "vocab.json", "merges.txt", "*.model", "chat_template.jinja", _INDEX)
# Weights, and room for one pass.
_WORKING_FACTOR = 1.15


def load_model(name: str, device_name: str, dtype_name: str) -> Model:
    device = choose_device(device_name)
    if dtype_name == "auto":
        dtype_name = "bfloat16" if device.type == "cuda" else "float32"
    dtype = getattr(torch, dtype_name)
    with disable_progress_bars():
        source = locate(name, _SMALL_FILES)
    with explained(f"cannot load {name}"), _quiet():
        config = AutoConfig.from_pretrained(source.file("config.json").parent, trust_remote_code=False)
        weights = _weight_files(source)
        stored: Any = config.dtype or torch.float32
        _require_memory(name, source.size(weights) * dtype.itemsize / stored.itemsize, device)
        source.fetch(weights)
        tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
        network = _network(source, config, dtype, device)
    if onednn.applies(device, dtype) and t5.applies(network):
        return Model(network, tokenizer, partial(_pack, network, source, weights))
    return Model(network, tokenizer)


def _weight_files(source: Source) -> list[str]:
    if not source.has(_INDEX):
        return ["model.safetensors"]
    return sorted(set(json.loads(source.file(_INDEX).read_bytes())["weight_map"].values()))


def _require_memory(name: str, weight_bytes: float, device: torch.device) -> None:
    needed, free = weight_bytes * _WORKING_FACTOR, free_memory(device)
    if needed > free:
        raise EngineError(
            f"{name} needs about {size(needed)} of memory on {device}, and {size(free)} is free. "
            f"What fits: a model of up to {free / _WORKING_FACTOR / 4e6:,.0f} million parameters in float32 "
            "(hf:google/flan-t5-base has 250 million), a judge on another machine (systemone:URL), or none."
        )


def _network(source: Source, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    if getattr(config, "dense_act_fn", None) == "gelu_new":
        # The same function, in one kernel instead of eight.
        config.dense_act_fn = "gelu_pytorch_tanh"
    kind: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    network, report = kind.from_pretrained(
        source.folder, config=config, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    if report["missing_keys"]:
        raise EngineError(f"{source.name} is not a whole language model: it lacks {min(report['missing_keys'])}")
    if onednn.applies(device, dtype):
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _OneDnnLinear
    return network.to(device).eval()


def _pack(network: Any, source: Source, files: list[str]) -> None:
    """Each weight is mapped on its own. Read through the network's mapping, all would stay in memory twice."""
    unpacked = t5.packable_weights(network)
    with explained(f"cannot load {source.name}"):
        for file in map(source.file, files):
            with safe_open(file, "pt") as shard:
                names = [name for name in shard.offset_keys() if name in unpacked]
            for name in names:
                with safe_open(file, "pt") as shard:
                    packed = onednn.PackedLinear(shard.get_tensor(name).float())
                network.set_submodule(name.removesuffix(".weight"), packed)


class _OneDnnLinear(torch.nn.Linear):
    """oneDNN on the weights as they are mapped."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return onednn.linear(input, self.weight, self.bias)


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers draws a bar while loading, and warns about T5's output layer, which is rightly untied."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(ERROR)
    hook = logging.set_tqdm_hook(lambda tqdm, arguments, options: tqdm(*arguments, **{**options, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
