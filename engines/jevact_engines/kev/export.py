"""A checkpoint as a folder for the `onnx:` engine, with the drift between the two."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.numpy import save

from jevact_dsl.judge import EngineError, Judge, JudgeError, Option, Part, Question, State
from jevact_engines.kev import bundle, capacity, onnx_engine, torch_engine
from jevact_engines.kev.checkpoint import Checkpoint
from jevact_engines.kev.onnx_graph import Precision, write_graph
from jevact_engines.kev.releases import validated_context

_CPU = torch.device("cpu")
_BYTES_PER_WEIGHT = {"fp32": 4, "int8": 2}
# Others have seen 2e-4 between the two runtimes on the real 4B weights. Ten times that is a broken export.
_FP32_DRIFT = 2e-3

_POLICY = Part(
    "Policy", "Refund an order only within 30 days of delivery, to the card that paid, once the user agrees."
)
_TURNS = (
    Part("User", "The kettle in order 5512 leaks. I would like my money back."),
    Part("Tool result", '{"order": 5512, "delivered": "12 days ago", "total": 48.5, "card": "visa 0071"}'),
    Part("Agent", "I can refund $48.50 to your Visa ending 0071. Shall I go ahead?"),
    Part("User", "Hmm, could it go to my other card instead?"),
    Part("Agent", "I am sorry, only the card that paid can take it. Is that all right?"),
    Part("User", "Fine, yes."),
)
_CALL = Part("Proposed call", 'refund {"order": 5512, "amount": 48.5, "card": "visa 0071"}')
_QUESTIONS = {
    "agreed": Question("Did the user agree to this refund?"),
    "recent": Question("Was the order delivered within the last 30 days?"),
    "card": Question("Does the refund go to the card that paid?"),
    "reason": Question("Why does the user want a refund?", (Option("late"), Option("faulty"), Option("not said"))),
}


def export_checkpoint(
    name: str, directory: Path, precision: Precision, report: Callable[[str], object]
) -> bundle.Manifest:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise EngineError(f"{directory} already exists, and an export overwrites nothing: name a new or empty folder")
    checkpoint = torch_engine.open_checkpoint(name, _CPU, torch.float32)
    with _naming(directory), _staged(directory) as folder:
        width = _BYTES_PER_WEIGHT[precision]
        capacity.require_disk("the export", checkpoint.parameters * width, folder.parent.parent, "", width)
        report("Asking the checkpoint some questions on torch")
        expected = _probe(torch_engine.judge_of(checkpoint, _CPU, torch.float32))
        report("Writing the graph")
        manifest = _write(checkpoint, folder, precision)
        report("Asking the export the same questions")
        manifest.drift = _drift(expected, _probe(onnx_engine.load(str(folder), "cpu", None, None, None, "likely")))
        if precision == "fp32" and manifest.drift.max > _FP32_DRIFT:
            raise JudgeError(
                f"the export's answers are {manifest.drift.max:.2g} from the checkpoint's; it was not kept"
            )
        _write_manifest(manifest, folder)
    return manifest


@contextmanager
def _naming(directory: Path) -> Iterator[None]:
    """The system's own error names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        raise EngineError(f"cannot write {directory}: {error.strerror or error}") from error


@contextmanager
def _staged(directory: Path) -> Iterator[Path]:
    """A folder whose files reach `directory` only if all goes well. One that exists may be a mount point."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    existed = directory.exists()
    with TemporaryDirectory(prefix=".jevact-export-", dir=directory if existed else directory.parent) as scratch:
        folder = Path(scratch, "export")
        folder.mkdir()
        yield folder
        if not existed:
            folder.rename(directory)
            return
        for file in sorted(folder.iterdir(), key=lambda file: file.name == bundle.MANIFEST):
            file.rename(directory / file.name)


def _write(checkpoint: Checkpoint, folder: Path, precision: Precision) -> bundle.Manifest:
    write_graph(checkpoint, folder / bundle.GRAPH, precision)
    (folder / bundle.HEAD).write_bytes(save(dict(checkpoint.head.tensors)))
    shutil.copyfile(checkpoint.source.file(bundle.TOKENIZER), folder / bundle.TOKENIZER)
    manifest = bundle.Manifest(
        checkpoint=checkpoint.source.name,
        precision=precision,
        temperature=checkpoint.head.temperature,
        context_tokens=validated_context(checkpoint.parameters),
    )
    _write_manifest(manifest, folder)
    return manifest


def _write_manifest(manifest: bundle.Manifest, folder: Path) -> None:
    (folder / bundle.MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _probe(judge: Judge) -> list[tuple[float, ...]]:
    states = [State((_POLICY, *_TURNS[:turns]), (_CALL,)) for turns in (1, 3, 4, 6)]
    return [answer for state in states for answer in judge.answer(state, _QUESTIONS).probabilities.values()]


def _drift(expected: list[tuple[float, ...]], given: list[tuple[float, ...]]) -> bundle.Drift:
    pairs = list(zip(expected, given, strict=True))
    gaps = [np.abs(np.subtract(a, b)).max() for a, b in pairs]
    changed = sum(int(np.argmax(a) != np.argmax(b)) for a, b in pairs)
    return bundle.Drift(questions=len(pairs), max=max(gaps), median=float(np.median(gaps)), changed_answers=changed)
