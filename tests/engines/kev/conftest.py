import pytest
import torch

from jevact_engines import kev
from jevact_engines.kev.export import export_checkpoint
from tests.engines.kev import checkpoints
from tests.engines.kev.upstream import UpstreamKev


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On models this small, threads only wait for each other, and for the other test processes."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """One model as `lora` (on `base`), as `full` and as `onnx`."""
    folder = tmp_path_factory.mktemp("kev")
    config, weights = checkpoints.random_backbone(checkpoints.TINY)
    merged = checkpoints.write_adapter(folder / "lora", config, weights, checkpoints.tiny_tokenizer())
    checkpoints.write_full(folder / "full", config, merged, checkpoints.tiny_tokenizer())
    export_checkpoint(str(folder / "lora"), folder / "onnx", "fp32", print)
    return folder


@pytest.fixture(scope="session")
def upstream(tiny):
    return UpstreamKev(tiny / "full")


@pytest.fixture(params=["torch", "onnx"])
def load(request, tiny):
    """Loads the tiny model on each runtime, in passes so short that every state is cut several times."""

    def load(pass_tokens=48, **settings):
        if request.param == "torch":
            judge = kev.ENGINE.load(str(tiny / "lora"), dtype="float32", **settings)
        else:
            judge = kev.ONNX.load(str(tiny / "onnx"), threads=1, **settings)
        judge.runtime.pass_tokens = pass_tokens
        return judge

    return load
