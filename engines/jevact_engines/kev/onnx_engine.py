"""Loading Kev on ONNX Runtime. Nothing here imports torch."""

from jevact_dsl.judge import EngineError, Question, State, install_command
from jevact_engines.kev import ReadAhead, capacity
from jevact_engines.kev.bundle import SMALL_FILES, TOKENIZER, builder_head_size, read_bundle
from jevact_engines.kev.encoding import Encoder
from jevact_engines.kev.judge import KevJudge
from jevact_engines.kev.onnx_runtime import CUDA, BuilderRuntime, PackedRuntime, has_cuda, open_session
from jevact_engines.kev.source import explained, locate


def load(
    name: str,
    device: str,
    threads: int | None,
    cache_bytes: int | None,
    context_tokens: int | None,
    read_ahead: ReadAhead,
) -> KevJudge:
    if device.startswith("cuda") and not has_cuda():
        raise EngineError(f"`device: {device}` needs onnxruntime-gpu: {install_command('onnx-gpu')}")
    gpu = int(device.partition(":")[2] or 0) if has_cuda() and device != "cpu" else None
    source = locate(name, SMALL_FILES)
    with explained(f"cannot load {name}"):
        bundle = read_bundle(source)
        encoder = Encoder(source.file(TOKENIZER))
        if gpu is None:
            capacity.require_memory(name, source.size(bundle.graph_files), capacity.free_host_memory(), "cpu")
        session = open_session(source.fetch(bundle.graph_files)[0], gpu, threads)
        # ONNX Runtime goes on without a provider whose libraries are missing.
        if device.startswith("cuda") and CUDA not in session.get_providers():
            raise EngineError(f"ONNX Runtime could not use {device}; check the driver, CUDA and cuDNN")
        runtime = PackedRuntime(session) if bundle.packed else BuilderRuntime(session, builder_head_size(source))
        budget = capacity.host_cache_bytes() if cache_bytes is None else cache_bytes
        context_tokens = context_tokens or bundle.context_tokens
        judge = KevJudge(f"onnx:{name}", runtime, encoder, bundle.head, context_tokens, budget, read_ahead)
        # Parts that do not belong together should fail now, not at the first write.
        judge.answer(State(()), {"trial": Question("")})
        judge.cache.clear()
    return judge
