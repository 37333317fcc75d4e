import json
import shutil
import subprocess
import sys

import pytest

from jevact_dsl.judge import EngineError, JudgeError
from jevact_engines import kev
from jevact_engines.kev import export, export_command
from tests.engines.kev.samples import QUESTIONS, gap, state


def test_export_reports_its_drift_and_stands_alone(jevact, tiny, upstream, tmp_path):
    source = shutil.copytree(tiny / "full", tmp_path / "source")
    result = jevact("export", source, tmp_path / "new/my model", "--format", "json")
    report = json.loads(result.stdout)
    assert (report["precision"], report["version"], report["drift"]["questions"]) == ("fp32", 1, 16)
    assert 0 < report["drift"]["max"] < 1e-5
    shutil.rmtree(source)
    judge = kev.ONNX.load(str((tmp_path / "new/my model").rename(tmp_path / "moved")))
    assert gap(judge.answer(state(6), QUESTIONS), upstream.answer(state(6), QUESTIONS)) < 1e-5


def test_int8_into_an_empty_folder_drifts_a_little_wherever_the_state_is_cut(jevact, tiny, upstream, tmp_path):
    result = jevact("export", tiny / "lora", tmp_path, "--precision", "int8")
    assert "in int8" in result.stdout and "Drift" in result.stdout
    assert {file.name for file in tmp_path.iterdir()} == {file.name for file in (tiny / "onnx").iterdir()}
    for pass_tokens in (7, 512):
        judge = kev.ONNX.load(str(tmp_path), threads=1)
        judge.runtime.pass_tokens = pass_tokens
        assert 1e-5 < gap(judge.answer(state(6), QUESTIONS), upstream.answer(state(6), QUESTIONS)) < 0.08


@pytest.mark.parametrize("target", [".", "mine.txt"])
def test_nothing_is_overwritten(jevact, tiny, tmp_path, target):
    (tmp_path / "mine.txt").write_text("mine")
    result = jevact("export", tiny / "lora", tmp_path / target)
    assert (result.exit_code, [file.read_text() for file in tmp_path.iterdir()]) == (2, ["mine"])
    assert "overwrites nothing" in result.stderr


@pytest.mark.parametrize("target", [".", "new"])
@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space"), 2), (JudgeError(), 3)]
)
def test_a_failure_leaves_nothing_behind(jevact, tiny, tmp_path, monkeypatch, target, error, code):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(export, "_drift", fail)
    result = jevact("export", tiny / "lora", tmp_path / target)
    assert (result.exit_code, list(tmp_path.iterdir())) == (code, [])
    assert (f"cannot write {tmp_path / target}: No space" in result.stderr) == isinstance(error, OSError)


def test_an_fp32_export_that_answers_differently_is_not_kept(jevact, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("jevact_engines.kev.onnx_graph._L2_EPSILON", 1.0)
    result = jevact("export", tiny / "lora", tmp_path / "out")
    assert (result.exit_code, list(tmp_path.iterdir())) == (3, [])
    assert "not kept" in result.stderr


def test_a_missing_extra_gives_its_install_command(jevact, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(export_command, "find_spec", lambda name: None)
    result = jevact("export", tiny / "lora", tmp_path)
    assert result.exit_code == 2 and ".[export]" in result.stderr


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("jevact-export.json", '{"version": 2}', "version 2, and this jevact reads version 1"),
        ("jevact-export.json", '{"version": 1}', "temperature"),
        ("jevact-export.json", '{"temperature": Infinity}', "temperature: .* finite"),
        ("jevact-export.json", "{", "cannot use the jevact-export.json"),
        ("jevact-export.json", None, "`jevact export CHECKPOINT DIR`"),
        ("head.safetensors", None, "has no head.safetensors"),
        ("model.onnx", "cut short", "cannot load"),
        ("model.onnx.data", "cut short", "cannot load"),
        ("model.onnx.data", None, "has no model.onnx.data"),
    ],
)
def test_a_damaged_or_newer_export_is_refused(tiny, tmp_path, file, content, complaint):
    folder = shutil.copytree(tiny / "onnx", tmp_path / "onnx")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(EngineError, match=complaint):
        kev.ONNX.load(str(folder))


def test_a_process_exits_cleanly_in_the_middle_of_a_prefetch(tiny):
    program = f"""
import time
from jevact_dsl import Gate
from jevact_engines.kev import ONNX
judge = ONNX.load({str(tiny / "onnx")!r}, threads=1, context_tokens=65_536)
Gate("airline", judge).loop([{{"role": "user", "content": "7" * 30_000}}])
while not judge.cache.bytes:
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_onnx_imports_no_torch_and_listing_the_engines_imports_no_runtime(tiny):
    program = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
from jevact_dsl.judge import Question, State
from jevact_engines.kev import ONNX, export_command
assert not {{"numpy", "onnxruntime", "tokenizers", "torch", "huggingface_hub"}} & sys.modules.keys()
ONNX.load({str(tiny / "onnx")!r}).answer(State.plain("a"), {{"q": Question("b")}})
assert not {{"torch", "transformers", "onnx"}} & sys.modules.keys()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
