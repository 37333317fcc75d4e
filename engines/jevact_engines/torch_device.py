"""Which device torch runs on, and how much memory it has free."""

import torch

from jevact_dsl.judge import EngineError
from jevact_engines.kev import capacity
from jevact_engines.kev.source import explained


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count()
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    if name != "cpu" and int(name.partition(":")[2] or 0) >= gpus:
        raise EngineError(f"`device: {name}` was asked for, and torch {torch.__version__} sees {gpus} CUDA devices")
    return torch.device(name)


def free_memory(device: torch.device) -> int:
    if device.type == "cpu":
        return capacity.free_host_memory()
    with explained(f"cannot use {device}"):
        return torch.cuda.mem_get_info(device)[0]
