"""Whether a model fits in memory and on disk, and what would if it does not."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from jevact_dsl.judge import EngineError
from jevact_engines.kev.releases import RELEASES

_BFLOAT16_BYTES = 2
# Weights, and room for one pass over a long state.
_WORKING_FACTOR = 1.15
_HOST_CACHE_BYTES = 4 << 30
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_host_memory() -> int:
    free = psutil.virtual_memory().available
    # The kernel reports the whole machine's memory even inside a container.
    with suppress(OSError, ValueError):
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def host_cache_bytes() -> int:
    return min(free_host_memory() // 4, _HOST_CACHE_BYTES)


def require_memory(name: str, weight_bytes: int, free: int, device: str, bytes_per_weight: int = 4) -> None:
    needed = weight_bytes * _WORKING_FACTOR
    if needed <= free:
        return
    room = free / _WORKING_FACTOR
    fitting = _releases_within(room / bytes_per_weight)
    halved = [other for other in _releases_within(room / _BFLOAT16_BYTES) if other not in fitting]
    advice = _advice([f"{other} with `dtype: bfloat16`" for other in halved] + fitting)
    raise EngineError(f"{name} needs about {size(needed)} of memory on {device}, and {size(free)} is free. {advice}")


def require_disk(name: str, needed: int, folder: Path, remedy: str, bytes_per_weight: int = _BFLOAT16_BYTES) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        advice = _advice(_releases_within(free / _WORKING_FACTOR / bytes_per_weight))
        raise EngineError(
            f"{name} needs {size(needed)} of disk in {folder}, and {size(free)} is free. {remedy} {advice}"
        )


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _releases_within(parameters: float) -> list[str]:
    return [name for name, release in RELEASES.items() if release.parameters <= parameters]


def _advice(fitting: list[str]) -> str:
    remote = "run Kev on another machine, or quantised in a recent llama.cpp or Ollama, and use systemone:URL."
    return f"What fits: {', '.join(fitting)}. Or {remote}" if fitting else f"No Kev release fits: {remote}"
