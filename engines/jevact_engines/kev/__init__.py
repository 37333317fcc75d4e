"""Kev, on torch or on ONNX Runtime. Importing this package imports neither."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from jevact_dsl.judge import Engine, Judge
from jevact_engines.kev.releases import RELEASES, STATE_TOKENS

Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
Dtype = Literal["auto", "float32", "bfloat16"]
ReadAhead = Literal["likely", "always"]
ContextTokens = Annotated[int, Field(gt=0, le=STATE_TOKENS)]


def _load_torch(
    checkpoint: str,
    /,
    *,
    device: Device = "auto",
    dtype: Dtype = "auto",
    cache_bytes: NonNegativeInt | None = None,
    context_tokens: ContextTokens | None = None,
    read_ahead: ReadAhead = "likely",
) -> Judge:
    from jevact_engines.kev.torch_engine import load

    return load(checkpoint, device, dtype, cache_bytes, context_tokens, read_ahead)


def _load_onnx(
    bundle: str,
    /,
    *,
    device: Device = "auto",
    threads: PositiveInt | None = None,
    cache_bytes: NonNegativeInt | None = None,
    context_tokens: ContextTokens | None = None,
    read_ahead: ReadAhead = "likely",
) -> Judge:
    from jevact_engines.kev.onnx_engine import load

    return load(bundle, device, threads, cache_bytes, context_tokens, read_ahead)


_TORCH = ("torch", "transformers", "psutil")


def _release(name: str) -> Engine:
    return Engine(RELEASES[name].summary, partial(_load_torch, name), needs=_TORCH, extra="torch")


ENGINE = Engine("A Kev checkpoint on torch, CUDA or CPU", _load_torch, "PATH_OR_REPO", _TORCH, "torch")
KEV_27B = _release("kev27b")
KEV_9B = _release("kev9b")
KEV_4B = _release("kev4b")
KEV_0_8B = _release("kev0.8b")
ONNX = Engine(
    "Kev on ONNX Runtime, CUDA or CPU, without torch",
    _load_onnx,
    "PATH_OR_REPO",
    ("onnxruntime", "tokenizers", "safetensors", "huggingface_hub", "psutil"),
    "onnx",
)
