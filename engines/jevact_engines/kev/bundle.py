"""The files of Kev on ONNX: a graph, the head and the tokenizer, as `jevact export` or others lay them out."""

import json
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pydantic import AliasPath, BaseModel, Field, PositiveInt
from safetensors.numpy import load_file

from jevact_dsl.judge import EngineError
from jevact_engines.kev.head import Head, Temperature
from jevact_engines.kev.releases import SHORTEST_CONTEXT
from jevact_engines.kev.source import Source, explained

MANIFEST = "jevact-export.json"
GRAPH = "model.onnx"
HEAD = "head.safetensors"
TOKENIZER = "tokenizer.json"
SMALL_FILES = (MANIFEST, HEAD, TOKENIZER, "head.json", "kev.json", "head.bin", "genai_config.json")
VERSION = 1
_RELEASED_HEAD_SIZE = 256
_Model = TypeVar("_Model", bound=BaseModel)


class Drift(BaseModel):
    """How far an export's probabilities are from the checkpoint's in fp32 on torch."""

    questions: int
    max: float
    median: float
    changed_answers: int


class _Versioned(BaseModel):
    version: int = VERSION


class Manifest(_Versioned):
    """The content of `jevact-export.json`, which describes an export."""

    checkpoint: str
    precision: str
    temperature: Temperature
    context_tokens: PositiveInt
    drift: Drift | None = None


class _HeadJson(BaseModel):
    temperature: Temperature


class _KevJson(_HeadJson):
    hidden_size: PositiveInt
    head_dim: PositiveInt
    onnx: dict[str, str]


class _BuilderConfig(BaseModel):
    head_size: PositiveInt = Field(validation_alias=AliasPath("model", "decoder", "head_size"))


@dataclass(frozen=True)
class Bundle:
    """What a folder of Kev for ONNX Runtime holds, whoever exported it."""

    head: Head
    graph_files: tuple[str, ...] = (GRAPH, f"{GRAPH}.data")
    """The graph, then its weights."""
    packed: bool = False
    context_tokens: int = SHORTEST_CONTEXT


def read_bundle(source: Source) -> Bundle:
    if source.has(MANIFEST):
        return _exported(source)
    if source.has("head.json"):
        temperature = _read(source, "head.json", _HeadJson).temperature
        return Bundle(Head(load_file(source.file(HEAD)), temperature))
    if source.has("kev.json"):
        return _with_raw_head(source)
    raise EngineError(
        f"{source.name} has no {MANIFEST}, head.json or kev.json, so it is not Kev for ONNX Runtime; "
        "`jevact export CHECKPOINT DIR` makes that from a checkpoint"
    )


def builder_head_size(source: Source) -> int:
    """The width of an attention head, which the builder leaves open in the graph and writes beside it."""
    if not source.has("genai_config.json"):
        return _RELEASED_HEAD_SIZE
    return _read(source, "genai_config.json", _BuilderConfig).head_size


def _exported(source: Source) -> Bundle:
    if (version := _read(source, MANIFEST, _Versioned).version) > VERSION:
        raise EngineError(
            f"{source.name} is an export of version {version}, and this jevact reads version {VERSION}: "
            "upgrade jevact, or export the checkpoint again"
        )
    manifest = _read(source, MANIFEST, Manifest)
    head = Head(load_file(source.file(HEAD)), manifest.temperature)
    return Bundle(head, packed=True, context_tokens=manifest.context_tokens)


def _with_raw_head(source: Source) -> Bundle:
    config = _read(source, "kev.json", _KevJson)
    tensors = {}
    for side, values in zip("qk", np.fromfile(source.file("head.bin"), "<f4").reshape(2, -1), strict=True):
        tensors[f"{side}.weight"] = values[: -config.head_dim].reshape(config.head_dim, config.hidden_size)
        tensors[f"{side}.bias"] = values[-config.head_dim :]
    return Bundle(Head(tensors, config.temperature), (config.onnx["model"], config.onnx["data"]))


def _read(source: Source, file: str, model: type[_Model]) -> _Model:
    with explained(f"cannot use the {file} of {source.name}"):
        return model.model_validate(json.loads(source.file(file).read_bytes()))
