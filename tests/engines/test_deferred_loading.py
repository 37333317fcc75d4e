"""`jevact check` loads the embedded judge only for a question, and is otherwise as if it had been loaded."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from jevact_dsl import EngineError, Gate
from jevact_dsl.judge import Judge, Reply, Usage
from jevact_dsl.judge.traits import Traits
from jevact_engines import hf

EXAMPLES = Path(__file__).parents[2] / "policies/airline/examples"
BY_CODE, BY_THE_JUDGE = EXAMPLES / "not_eligible.json", EXAMPLES / "not_confirmed.json"


class Doubter(Judge):
    """Its no is sure enough for the thresholds of `small`, and not for the default ones."""

    scopes, thresholds = hf.SMALL.scopes, hf.SMALL.thresholds

    def answer(self, state, questions):
        return Reply(dict.fromkeys(questions, (0.6, 0.4)), Usage(tokens_read=1000))


@pytest.fixture
def loads(monkeypatch, tmp_path):
    """Makes `small` a `Doubter`, and lists each time that it is loaded."""
    loaded = []

    def load():
        loaded.append(Doubter())
        return loaded[-1]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hf, "SMALL", replace(hf.SMALL, load=load, needs=()))
    return loaded


def timeless(result):
    decision = json.loads(result.stdout)
    decision["usage"] |= {"seconds": 0, "judge_seconds": 0}
    return result.exit_code, decision, result.stderr


@pytest.mark.parametrize(("example", "is_asked"), [(BY_CODE, False), (BY_THE_JUDGE, True)])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--explain --show-state",
        "--tuning tuning.yaml",
        "--engine profile",
        "--record {}.jsonl",
        "--store {}.db --conversation c",
    ],
)
def test_the_decision_is_that_of_a_loaded_judge(jevact, loads, monkeypatch, example, is_asked, options):
    Path("tuning.yaml").write_text("{engine: small, threshold: 0.7}")
    Path("jevact.yaml").write_text("{version: 1, engines: {profile: {engine: small, tuning: tuning.yaml, price: 2}}}")
    deferred = jevact("check", "airline", example, "--format", "json", *options.format("deferred").split())
    assert len(loads) == is_asked
    monkeypatch.setattr(hf, "SMALL", replace(hf.SMALL, scopes=None))
    loaded = jevact("check", "airline", example, "--format", "json", *options.format("loaded").split())
    assert len(loads) == is_asked + 1
    assert timeless(deferred) == timeless(loaded)


def test_answers_that_a_recording_holds_need_no_model(jevact, loads):
    first, second = (jevact("check", "airline", BY_THE_JUDGE, "--record", "answers.jsonl") for _ in range(2))
    assert (first.exit_code, second.exit_code, len(loads)) == (1, 1, 1)
    assert json.loads(Path("answers.jsonl").read_text().splitlines()[0])["judge"] == Traits.of(loads[0]).model_dump(
        mode="json"
    )


def test_a_missing_extra_stops_only_what_needs_the_model(jevact, loads, monkeypatch):
    monkeypatch.setattr(hf, "SMALL", replace(hf.SMALL, needs=("no_such_library",)))
    assert jevact("check", "airline", BY_CODE).exit_code == 1
    stopped = jevact("check", "airline", BY_THE_JUDGE, "--audit", "audit.jsonl", "--record", "answers.jsonl")
    assert (stopped.exit_code, stopped.stdout, Path("audit.jsonl").read_text()) == (2, "", "")
    assert stopped.stderr.startswith('error: the engine small needs no_such_library: pip install ".[torch]"')
    with pytest.raises(EngineError, match="needs no_such_library"):
        Gate("airline", "small")
    served = jevact("serve", "airline", "--engine", "small", "--port", "0")
    assert served.exit_code == 2 and "needs no_such_library" in served.stderr


def test_a_check_that_code_decides_imports_only_what_it_uses(tmp_path, monkeypatch):
    monkeypatch.delenv("JEVACT_ENGINE", raising=False)
    command = [sys.executable, "-X", "importtime", "-m", "jevact_dsl", "check", "airline", BY_CODE]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith("BLOCK") and "jevact_dsl.gate.deciding" in imported
    assert not imported & {"torch", "transformers", "huggingface_hub", "peewee"}
    assert not imported & {"jevact_dsl.store", "jevact_dsl.gate.audit", "jevact_dsl.gate.state.memory"}
