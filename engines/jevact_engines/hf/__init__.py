"""Local instruction models, read from their answer logits. Importing this package does not import torch."""

from pathlib import Path

from jevact_dsl.judge import SCOPES, Engine, Judge, Thresholds
from jevact_engines.kev import Device, Dtype

SMALL_MODEL = "google/flan-t5-large"
_SMALL_REVISION = "0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a"
# It leans to yes, so a weak no counts and a strong yes may not. tests/benchmarks/small_judge.py measures these.
_SMALL_THRESHOLDS = Thresholds(no=0.45, yes=0.99)
# A whole conversation with its policy is far beyond what such a model reads well.
NARROW_SCOPES = SCOPES - {"all"}
_NEEDS = ("torch", "transformers", "psutil")


def load(model: str, /, *, device: Device = "auto", dtype: Dtype = "auto") -> Judge:
    from jevact_engines.hf.judge import InstructionJudge
    from jevact_engines.hf.loading import load_model

    thresholds = _SMALL_THRESHOLDS if model == SMALL_MODEL else Thresholds()
    return InstructionJudge(f"hf:{model}", load_model(model, device, dtype), thresholds)


def load_small(*, path: Path | None = None, device: Device = "auto") -> Judge:
    """`path` is a folder with a copy of the model, for a machine that cannot reach the Hub."""
    from jevact_engines.hf.judge import InstructionJudge
    from jevact_engines.hf.loading import load_model

    model = load_model(str(path or f"{SMALL_MODEL}@{_SMALL_REVISION}"), device, "float32")
    return InstructionJudge("small", model, _SMALL_THRESHOLDS)


SMALL = Engine(
    "The embedded judge, flan-t5-large: CPU, no key, a 3.1 GB download",
    load_small,
    needs=_NEEDS,
    extra="torch",
    scopes=NARROW_SCOPES,
    thresholds=_SMALL_THRESHOLDS,
)
ENGINE = Engine("A local instruction model on transformers", load, "PATH_OR_REPO", _NEEDS, "torch")
