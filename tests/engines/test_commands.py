import json
import subprocess
import sys

import pytest

from jevact_dsl.judge import Engine
from jevact_dsl.judge.systemone import read_request
from tests.engines.hash_judge import HashJudge


def request(state):
    return {"state": state, "questions": {"ok": {"type": "noul", "instructions": "Is it fine?"}}}


def reply_to(body):
    asked = read_request(body)
    return asked.reply_body(HashJudge().answer(asked.state, asked.questions), "hash")


def answers(result):
    return [json.loads(line)["answers"] for line in result.stdout.splitlines()]


A, B = request("línea\u2028one"), request({"turns": ["two"]})
LINE_A, LINE_B = json.dumps(A, ensure_ascii=False), json.dumps(B)


@pytest.fixture
def ask(jevact, serve):
    server = serve(lambda body: (400, {"detail": "too long"}) if body["state"] == "fail" else reply_to(body))
    return lambda text, *options: jevact("ask", "-", "--engine", f"systemone:{server.url}", *options, stdin=text)


@pytest.mark.parametrize(
    ("text", "bodies"),
    [
        (f"{LINE_A}\n{LINE_B}", [A, B]),
        (f"\ufeff{LINE_A}\r\n\r\n  {LINE_B}\r\n", [A, B]),
        ("\ufeff\n" + json.dumps(B, indent=2), [B]),
        (json.dumps(B, indent=0), [B]),
        (LINE_B.replace(', "questions"', ',\n "questions"'), [B]),
    ],
)
def test_ask_prints_one_unrounded_reply_a_line(ask, text, bodies):
    result = ask(text)
    assert (result.exit_code, answers(result)) == (0, [reply_to(body)["answers"] for body in bodies])


def test_ask_reports_bad_lines_by_number_and_answers_the_rest(ask):
    result = ask(f'{LINE_A[:20]}\n{LINE_A}\n\n{{"state": 1}}\n{LINE_B}\n')
    assert (result.exit_code, len(answers(result))) == (2, 2)
    first, second = result.stderr.splitlines()
    assert "line 1: the request is not JSON" in first
    assert "line 4: not a /v1/systemone request: questions" in second


def test_ask_exits_3_when_the_judge_fails(ask):
    result = ask(f"{json.dumps(request('fail'))}\n{LINE_B}")
    assert (result.exit_code, len(answers(result))) == (3, 1)
    assert "too long" in result.stderr


def test_ask_refuses_nothing_to_ask_and_no_one_to_ask(ask, jevact):
    assert ask("\n").exit_code == 2
    result = jevact("ask", "-", "--engine", "none", stdin=LINE_A)
    assert (result.exit_code, "answers no questions" in result.stderr) == (2, True)


def test_ask_records_and_replays(ask, jevact, tmp_path):
    live = ask(LINE_A, "--record", tmp_path / "a.jsonl")
    replayed = jevact("ask", "-", "--engine", f"recorded:{tmp_path / 'a.jsonl'}", stdin=LINE_A)
    assert answers(replayed) == answers(live) == [reply_to(A)["answers"]]


def test_engines_lists_each_engine_with_its_settings(jevact):
    listed = {entry["name"]: entry for entry in json.loads(jevact("engines", "--format", "json").stdout)["engines"]}
    assert {"none", "recorded", "small", "hf", "openai", "systemone", "kev27b", "onnx"} <= listed.keys()
    assert (listed["openai"]["usage"], listed["none"]["ready"]) == ("openai:MODEL", True)
    assert listed["small"]["settings"] == ["path", "device"]


def test_engines_says_what_a_missing_one_needs(jevact, monkeypatch):
    engine = Engine("Needs more", HashJudge, needs=("no_such_module",), extra="torch")
    monkeypatch.setattr("jevact_dsl.cli.engines.installed_engines", lambda: {"large": engine})
    output = jevact("engines").stdout
    assert "no_such_module" in output
    assert "[torch]" in output


def test_engines_imports_no_heavy_library():
    program = (
        "import sys; from jevact_dsl.cli.main import main; main(['engines'], standalone_mode=False); "
        "sys.exit(sorted({'torch', 'transformers', 'openai', 'httpx2', 'onnxruntime'} & sys.modules.keys()) or None)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
