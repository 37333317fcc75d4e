"""The backbone on ONNX Runtime. The past is kept in host memory, whichever device runs the graph."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jevact_dsl.judge import JudgeError
from jevact_engines.kev.packing import pack
from jevact_engines.kev.runtime import CPU_PASS_TOKENS, Floats, Pass, Past, Row

# The official builds report usage to Microsoft unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

CUDA = "CUDAExecutionProvider"
_PAST_INPUT = re.compile(r"past(?:_key_values)?\.(\d+\.(?:key|value|conv|recurrent))")
_OUT_OF_MEMORY = re.compile("allocate memory|bad.alloc|out of memory|Available memory", re.IGNORECASE)
_FATAL_ONLY = 4


def has_cuda() -> bool:
    return CUDA in onnxruntime.get_available_providers()


def open_session(graph: Path, gpu: int | None, threads: int | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Each error is raised as well as logged.
    options.log_severity_level = _FATAL_ONLY
    # Every pass has new shapes, so a plan made for the last one's memory is never used.
    options.enable_mem_pattern = False
    # Between checks the cores belong to the application.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu is not None:
        onnxruntime.preload_dlls()
        # TF32 would move answers by more than fp32 is allowed to.
        providers.insert(0, (CUDA, {"device_id": gpu, "use_tf32": 0}))
    return onnxruntime.InferenceSession(str(graph), options, providers, enable_fallback=False)


class _OnnxRuntime:
    # On CUDA too: attention may hold a score for every pair of tokens.
    pass_tokens = CPU_PASS_TOKENS

    def __init__(self, session: Any, token_inputs: set[str], head_size: int = 0) -> None:
        self._session = session
        self._past_inputs: dict[str, str] = {}
        self._empty: dict[str, Floats] = {}
        for value in session.get_inputs():
            if match := _PAST_INPUT.fullmatch(value.name):
                self._past_inputs[match[1]] = value.name
                self._empty[match[1]] = _empty_past(value, head_size)
        others = {value.name for value in session.get_inputs()} - {*self._past_inputs.values()}
        if others != token_inputs or not self._empty:
            raise ValueError(f"the graph must take {', '.join(sorted(token_inputs))} and a past for each layer")
        self._growing = [name for name in self._empty if name.endswith(("key", "value"))]

    def _past_feed(self, past: Past) -> dict[str, Floats]:
        tensors = {**self._empty, **past.recurrent}
        if past.segments:
            tensors |= {name: np.concatenate([s[name] for s in past.segments], 2) for name in self._growing}
        return {self._past_inputs[name]: tensor for name, tensor in tensors.items()}

    def _call(self, hidden_name: str, feed: Mapping[str, Any], new_tokens: int) -> Pass:
        try:
            hidden, *presents = self._session.run([hidden_name, *(f"present.{name}" for name in self._empty)], feed)
        except MemoryError:
            raise
        except Exception as error:
            if _OUT_OF_MEMORY.search(str(error)):
                raise MemoryError from error
            raise JudgeError(f"ONNX Runtime failed: {error}") from error
        # Outputs are views of the runtime's arena, which never shrinks: the cache must own what it counts.
        state = dict(zip(self._empty, presents, strict=True))
        segment = {name: state.pop(name)[:, :, -new_tokens:].copy() for name in self._growing}
        return Pass(hidden, segment, {name: tensor.copy() for name, tensor in state.items()})


class PackedRuntime(_OnnxRuntime):
    """A graph that `jevact export` wrote."""

    def __init__(self, session: Any) -> None:
        super().__init__(session, {"tokens", "positions", "visible", "read", "grid", "ungrid", "taps"})
        self._carried = next(len(tensor) for name, tensor in self._empty.items() if name.endswith("conv"))

    def run(self, past: Past, rows: Sequence[Row]) -> Pass:
        packing = pack(rows, past.length, self._carried)
        return self._call("hidden", {**packing, **self._past_feed(past)}, len(packing["tokens"]))


class BuilderRuntime(_OnnxRuntime):
    """A graph from the onnxruntime-genai model builder, whose attention continues only one row at a time."""

    def __init__(self, session: Any, head_size: int) -> None:
        super().__init__(session, {"input_ids", "attention_mask", "position_ids"}, head_size)

    def run(self, past: Past, rows: Sequence[Row]) -> Pass:
        shared, lines = self._past_feed(past), []
        for row in rows:
            end = past.length + len(row.tokens)
            feed = {
                "input_ids": np.array([row.tokens], np.int64),
                "attention_mask": np.ones((1, end), np.int64),
                "position_ids": np.tile(np.arange(past.length, end), (3, 1, 1)),
            }
            result = self._call("hidden_states", feed | shared, len(row.tokens))
            lines.append(result.hidden[0, row.read])
        return Pass(np.concatenate(lines), result.segment, result.recurrent)


def _empty_past(value: Any, head_size: int) -> Floats:
    """The sizes that a graph can leave open are the batch, the past's length and an attention head's width."""
    shape = [
        size if isinstance(size, int) else {0: 1, 2: 0, 3: head_size}[axis] for axis, size in enumerate(value.shape)
    ]
    return np.zeros(shape, np.float16 if value.type == "tensor(float16)" else np.float32)
