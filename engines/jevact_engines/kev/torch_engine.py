"""Loading Kev on torch."""

import torch

from jevact_engines.kev import ReadAhead, capacity
from jevact_engines.kev.checkpoint import Checkpoint
from jevact_engines.kev.judge import KevJudge
from jevact_engines.kev.releases import RELEASES, validated_context
from jevact_engines.kev.source import explained
from jevact_engines.kev.torch_runtime import TorchRuntime
from jevact_engines.torch_device import choose_device, free_memory


def load(
    name: str,
    device_name: str,
    dtype_name: str,
    cache_bytes: int | None,
    context_tokens: int | None,
    read_ahead: ReadAhead,
) -> KevJudge:
    device = choose_device(device_name)
    if dtype_name == "auto":
        # As upstream's server chooses.
        dtype_name = "bfloat16" if device.type == "cuda" else "float32"
    dtype = getattr(torch, dtype_name)
    return judge_of(open_checkpoint(name, device, dtype), device, dtype, cache_bytes, context_tokens, read_ahead)


def open_checkpoint(name: str, device: torch.device, dtype: torch.dtype) -> Checkpoint:
    """The checkpoint, if it fits in the device's memory. A release that does not is refused before any download."""

    def require(parameters: int) -> None:
        capacity.require_memory(name, parameters * dtype.itemsize, free_memory(device), str(device), dtype.itemsize)

    if name in RELEASES:
        require(RELEASES[name].parameters)
    checkpoint = Checkpoint(name)
    require(checkpoint.parameters)
    return checkpoint


def judge_of(
    checkpoint: Checkpoint,
    device: torch.device,
    dtype: torch.dtype,
    cache_bytes: int | None = None,
    context_tokens: int | None = None,
    read_ahead: ReadAhead = "likely",
) -> KevJudge:
    with explained(f"cannot load {checkpoint.name} on {device}"):
        runtime = TorchRuntime(checkpoint, device, dtype)
    if cache_bytes is None:
        cache_bytes = free_memory(device) // 2 if device.type == "cuda" else capacity.host_cache_bytes()
    name = checkpoint.name if checkpoint.name in RELEASES else f"kev:{checkpoint.name}"
    context_tokens = context_tokens or validated_context(checkpoint.parameters)
    return KevJudge(name, runtime, checkpoint.encoder, checkpoint.head, context_tokens, cache_bytes, read_ahead)
