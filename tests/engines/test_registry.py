import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import PositiveInt

from jevact_dsl.errors import JevactError
from jevact_dsl.judge import Engine, EngineError, Judge, Reply, Usage
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import configured_engine, load_judge
from jevact_dsl.language import PolicyError
from tests.engines.hash_judge import EXCHANGE, QUESTIONS, HashJudge


class Echo(Judge):
    """Answers with what it was loaded with."""

    def __init__(self, target, /, *, size: PositiveInt = 1, words: Path | None = None):
        self.given = target, size, words

    def answer(self, state, questions):
        return Reply({}, Usage(1_000_000), self.given)


def load_keyed(key: "str", more=None):
    return Echo((key, more))


ECHO = Engine("Echoes", Echo, "PATH_OR_REPO")
KEYED = Engine("Needs a setting", load_keyed)
LARGE = Engine("Needs more", Echo, needs=("no_such_module",), extra="torch")
FAULTY = Engine("Crashes", lambda: 1 / 0)


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    """An empty working folder, and another party's package of engines installed beside jevact."""
    points = {name: f"{__name__}:{name.upper()}" for name in ("echo", "keyed", "large", "faulty")}
    points |= {"gone": "no_such_module:ENGINE", "odd": f"{__name__}:Echo"}
    info = tmp_path / "site" / "plugin-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[jevact.engines]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()))
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.chdir(tmp_path)
    for name in ("JEVACT_ENGINE", "JEVACT_CONFIG"):
        monkeypatch.delenv(name, raising=False)


def configure(text, path="jevact.yaml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(text.encode())


def given(judge):
    return judge.answer(EXCHANGE, {}).notes


def test_the_argument_then_the_environment_then_the_file_then_the_default(monkeypatch):
    def chosen(name=None):
        return load_judge(name, default="echo:default").name

    with pytest.raises(EngineError, match="no engine is chosen"):
        load_judge()
    assert (chosen(), configured_engine()) == ("echo:default", None)
    configure("default: mine\nengines:\n  mine: echo:file\n")
    assert (chosen(), configured_engine()) == ("echo:file", "mine")
    monkeypatch.setenv("JEVACT_ENGINE", "echo:environment")
    assert (chosen(), configured_engine()) == ("echo:environment", "echo:environment")
    assert chosen("mine") == "echo:file"


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "version: 1\nengines:\n"])
def test_a_file_with_no_profiles_chooses_nothing(text):
    configure(text)
    assert (configured_engine(), load_judge("none").name) == (None, "none")


def test_a_profile_gives_settings_a_timeout_and_a_price():
    configure(
        "\ufeffengines:\r\n  a: &a {engine: 'echo:x:1', size: '3', timeout: 7}\r\n\r\n  b: {<<: *a, price: 0.4}\r\n"
    )
    assert (given(load_judge("a")), load_judge("a").seconds) == (("x:1", 3, None), 7)
    assert load_judge("b").answer(EXCHANGE, {}).usage.cost == pytest.approx(0.4)


def test_a_profile_may_take_its_engines_name():
    configure("engines:\n  keyed: {engine: keyed, key: k, more: [1]}\n")
    assert given(load_judge("keyed"))[0] == ("k", [1])


def test_paths_are_relative_to_the_file_and_stay_out_of_the_name(monkeypatch, tmp_path):
    configure(
        "engines:\n  local: {engine: 'echo:model', words: w.txt, tuning: t.yaml}\n  hub: echo:owner/name\n"
        "  saved: recorded:a.jsonl\n",
        "deploy/judges.yaml",
    )
    Path("deploy/model").mkdir()
    live = Recorder(HashJudge(), "deploy/a.jsonl").answer(EXCHANGE, QUESTIONS)
    monkeypatch.setenv("JEVACT_CONFIG", "deploy/judges.yaml")
    local, saved = load_judge("local"), load_judge("saved")
    assert given(local) == ("deploy/model", 1, Path("deploy/w.txt"))
    assert (local.name, local.tuning_file) == ("echo:model", tmp_path / "deploy/t.yaml")
    assert given(load_judge("hub"))[0] == "owner/name"
    assert (saved.name, saved.answer(EXCHANGE, QUESTIONS)) == ("hash", live)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smal", "did you mean `small`"),
        ("opnai:gpt", "did you mean `openai`"),
        ("prodution", "did you mean `production`"),
        ("openai", "write openai:MODEL"),
        ("none:x", "takes nothing after a colon"),
        ("large", r"needs no_such_module: pip install .*\[torch\]"),
        ("keyed", "needs a profile in jevact.yaml that sets key"),
        ("faulty", "did not load: ZeroDivisionError"),
        ("gone", "cannot be imported"),
        ("odd", "not an Engine"),
        ("recorded:absent.jsonl", "cannot read absent.jsonl"),
    ],
)
def test_a_name_that_cannot_be_loaded_is_explained(name, message):
    configure("engines: {production: none}")
    with pytest.raises(JevactError, match=message) as caught:
        load_judge(name)
    assert caught.value.exit_code == 2


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("default: a\nengine:\n  a: none", (2, 1), "`engines`"),
        ("default: gpo\nengines:\n  gpu: none", (1, 10), "`gpu`"),
        ("version: 2", (1, 10), "upgrade"),
        ("default: a\nengines:\n  a:\n    engine: kev27", (4, 13), "`kev27b`"),
        ("default: a\nengines:\n  a:\n    size: 2", (3, 3), "`engine:`"),
        ("default: a\nengines:\n  a:\n    engine: echo:x\n    sise: 2", (5, 5), "`size`"),
        ("default: a\nengines:\n  a:\n    engine: echo:x\n    timout: 2", (5, 5), "`timeout`"),
        ("default: a\nengines:\n  a:\n    engine: echo:x\n    size: -2", (5, 11), "greater than 0"),
        ("default: a\nengines:\n  a:\n    engine: keyed", (3, 3), "`key:`"),
        ("default: a\nengines:\n  a:\n    engine: none\n    timeout: 0", (5, 14), "greater than 0"),
        ("default: a\nengines:\n  a:\n    engine: none\n    price: {inptu: 1}", (5, 13), "`input`"),
        ("default: a\nengines:\n  a:\n    engine: small\n    device: gpu", (5, 13), "cuda"),
    ],
)
def test_a_mistake_in_the_file_has_a_place_and_advice(text, place, advice):
    configure(text)
    with pytest.raises(PolicyError) as caught:
        load_judge()
    (found,) = caught.value.diagnostics
    assert (found.line, found.column) == place
    assert advice in found.message + found.help


def test_a_broken_package_does_not_hide_the_other_engines(jevact):
    result = jevact("engines")
    assert (result.exit_code, "echo:PATH_OR_REPO" in result.stdout) == (0, True)
    assert "gone cannot be imported" in result.stderr


def test_loading_none_imports_nothing_slow():
    program = (
        "import sys; from jevact_dsl.judge.registry import load_judge; load_judge('none'); "
        "sys.exit(sorted({'asyncio', 'concurrent.futures', 'numpy', 'torch'} & sys.modules.keys()) or None)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
