"""A Kev checkpoint in either released form: an adapter on a base model, or full weights."""

import json
import math
import pickle
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field, PositiveInt
from safetensors import safe_open
from safetensors.torch import load_file
from transformers import AutoConfig, Qwen3_5TextConfig, Qwen3_5TextModel

from jevact_dsl.judge import EngineError
from jevact_engines.kev.encoding import Encoder
from jevact_engines.kev.head import Head, Temperature
from jevact_engines.kev.releases import RELEASES
from jevact_engines.kev.source import Source, explained, locate

_INDEX = "model.safetensors.index.json"
_BACKBONE_FILES = ("config.json", _INDEX)
_ADAPTER_CONFIG = "adapter_config.json"
_BASE_PREFIX = "model.language_model."
_FULL_PRECISION = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
# What FP8, compressed-tensors, GPTQ, AWQ, MLX and bitsandbytes store beside a weight, or in its place.
_QUANTISER_TENSOR = re.compile(r"[._](scales?|scale_inv|qweight|packed|SCB|absmax)$")


class _HeadFile(BaseModel):
    """`head.pt`. The fields with one allowed value mark variants of Kev that would be read wrongly."""

    base: str
    head: dict[str, Any]
    base_revision: str | None = None
    temperature: Temperature = 1.0
    weights: Literal["lora", "full"] = "lora"
    option_isolation: Literal[False] = False
    special_embeddings: Literal[False] = False
    lora_placement: Literal["full"] = "full"


class _AdapterConfig(BaseModel):
    r: PositiveInt
    lora_alpha: float
    target_modules: list[str]
    use_rslora: bool = False
    alpha_pattern: dict[str, float] | None = Field(None, max_length=0)

    @property
    def scale(self) -> float:
        return self.lora_alpha / (math.sqrt(self.r) if self.use_rslora else self.r)


class Checkpoint:
    """A released or fine-tuned Kev. Making one fetches only small files; `weights` fetches the rest."""

    def __init__(self, name: str) -> None:
        self.name = name
        pinned = f"{release.repo}@{release.commit}" if (release := RELEASES.get(name)) else name
        self.source = locate(pinned, ("head.pt", "tokenizer.json", _ADAPTER_CONFIG, *_BACKBONE_FILES))
        described = _read_head(self.source)
        self._is_adapter = self.source.has(_ADAPTER_CONFIG)
        if self._is_adapter != (described.weights == "lora"):
            found = "has an" if self._is_adapter else "has no"
            raise EngineError(f"{name} {found} {_ADAPTER_CONFIG}, but its head.pt says `{described.weights}` weights")
        self._backbone = self.source
        if self._is_adapter:
            folder, revision = self.source.folder, described.base_revision
            self._backbone = locate(described.base, _BACKBONE_FILES, beside=folder, revision=revision)
        self.config = _read_config(self._backbone)
        self.encoder = Encoder(self.source.file("tokenizer.json"))
        with explained(f"cannot use {name}"):
            self.shapes = {key: tensor.shape for key, tensor in self.skeleton().state_dict().items()}
            self.head = Head(
                {key: t.detach().float().numpy() for key, t in described.head.items()}, described.temperature
            )
            self.head.require_width(self.config.hidden_size)

    @property
    def parameters(self) -> int:
        return sum(shape.numel() for shape in self.shapes.values())

    def skeleton(self) -> Qwen3_5TextModel:
        """The backbone's modules, without weights."""
        with torch.device("meta"):
            return Qwen3_5TextModel(self.config)

    def weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """One tensor at a time, so that the model is never in memory twice. Those with an adapter come as fp32."""
        with explained(f"cannot load the weights of {self.name}"), ExitStack() as stack:
            deltas = self._adapter() if self._is_adapter else {}
            shards = [stack.enter_context(safe_open(path, "pt")) for path in self._backbone.fetch(self._shard_names())]
            stored = {key.removeprefix(_BASE_PREFIX): (shard, key) for shard in shards for key in shard.keys()}  # noqa: SIM118
            if extra := next(filter(_QUANTISER_TENSOR.search, stored), None):
                raise _quantised(self._backbone, f"it holds {extra}")
            for name, shape in self.shapes.items():
                if name not in stored:
                    raise ValueError(f"{name} is missing")
                shard, key = stored[name]
                tensor = shard.get_tensor(key)
                _require_full_precision(self._backbone, name, tensor)
                if tensor.shape != shape:
                    raise ValueError(f"{name} has the shape {list(tensor.shape)}, and config.json gives {list(shape)}")
                yield name, torch.addmm(tensor.float(), *deltas[name]) if name in deltas else tensor

    def _shard_names(self) -> list[str]:
        if not self._backbone.has(_INDEX):
            return ["model.safetensors"]
        return sorted(set(json.loads(self._backbone.file(_INDEX).read_bytes())["weight_map"].values()))

    def _adapter(self) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """For each adapted weight, two matrices whose product is added to it."""
        config = _AdapterConfig.model_validate(json.loads(self.source.file(_ADAPTER_CONFIG).read_bytes()))
        tensors = load_file(self.source.fetch(["adapter_model.safetensors"])[0])
        for name, tensor in tensors.items():
            _require_full_precision(self.source, name, tensor)
        targets = tuple(f".{module}.weight" for module in config.target_modules)
        keys = {
            name: [f"base_model.model.{name.removesuffix('weight')}lora_{side}.weight" for side in "BA"]
            for name in self.shapes
            if f".{name}".endswith(targets)
        }
        if odd := tensors.keys() ^ {key for pair in keys.values() for key in pair}:
            raise ValueError(f"the adapter does not match the base model: see {min(odd)}, the first of {len(odd)}")
        return {name: (tensors[b].float() * config.scale, tensors[a].float()) for name, (b, a) in keys.items()}


def _require_full_precision(source: Source, name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in _FULL_PRECISION:
        raise _quantised(source, f"{name} is stored as {str(tensor.dtype).removeprefix('torch.')}")


def _quantised(source: Source, sign: str) -> EngineError:
    """Such weights keep their names and shapes, so they would load, and without their scales answer noise."""
    return EngineError(
        f"{source.name} is quantised ({sign}), and jevact reads weights of 16 bits or more. "
        "Use the unquantised checkpoint: with `dtype: bfloat16`, or through `jevact export --precision int8` and "
        "onnx:DIR. Or serve a quantised GGUF of Kev with a recent llama.cpp or Ollama, and use systemone:URL"
    )


def _read_head(source: Source) -> _HeadFile:
    if not source.has("head.pt"):
        raise EngineError(f"{source.name} has no head.pt, so it is not a Kev checkpoint; an export runs with onnx:PATH")
    with explained(f"cannot use the head.pt of {source.name}"):
        try:
            return _HeadFile.model_validate(torch.load(source.file("head.pt"), map_location="cpu", weights_only=True))
        except pickle.UnpicklingError as error:
            # torch's own message suggests loading it unsafely.
            raise ValueError("it is not a torch file of tensors and plain values") from error


def _read_config(source: Source) -> Qwen3_5TextConfig:
    with explained(f"cannot use the config.json of {source.name}"):
        whole = AutoConfig.from_pretrained(source.file("config.json"), trust_remote_code=False)
        config = whole.get_text_config()
        if any(getattr(part, "quantization_config", None) for part in (whole, config)):
            raise _quantised(source, "its config.json has a quantization_config")
        if not isinstance(config, Qwen3_5TextConfig):
            raise ValueError(f"the backbone is {config.model_type}, and Kev 1.0 uses qwen3_5")
        rope: dict[str, Any] = dict(config.rope_parameters or {})
        if config.attention_bias or config.hidden_act != "silu" or rope.get("rope_type") != "default":
            raise ValueError("attention_bias, hidden_act or rope_type differs from Kev 1.0")
        return config
