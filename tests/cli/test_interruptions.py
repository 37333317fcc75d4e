"""Ctrl-C, and crashes, which must never look like a verdict."""

import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import click
import pytest
from click.testing import CliRunner

from jevact_dsl.cli.main import main
from jevact_dsl.gate import Gate
from jevact_dsl.judge import Judge, JudgeError, State
from jevact_dsl.judge.wrappers import Timeout
from tests.engines.mock_server import mock_server
from tests.evaluation import shop

PATIENCE = 60


@pytest.mark.parametrize("jobs", [1, 4])
def test_ctrl_c_waits_for_no_judge_and_keeps_the_earlier_files(jevact, tmp_path, jobs):
    policy, messages = shop.write_policy(tmp_path), shop.run(shop.refund())["messages"]
    two_writes = {"now": shop.NOW, "messages": [*messages, {"role": "tool", "tool_call_id": "c0", "content": "Done."}]}
    two_writes["messages"].append(shop.proposal(shop.CANCEL))
    # Code blocks the first runs, so their decisions are written before the judge is asked.
    runs = shop.write_runs(tmp_path, [shop.run(shop.refund(99))] * 50 + [two_writes] * 20)
    command = ["replay", policy, runs, "--decisions", tmp_path / "decisions", "--report", tmp_path / "report"]
    assert jevact(*command, "--engine", "none").exit_code == 0
    asked, released = threading.Semaphore(0), threading.Event()

    def never(body):
        asked.release()
        released.wait()
        return 503, {}

    with mock_server(never) as server:
        profile = {"engine": f"systemone:{server.url}", "request_timeout": 600, "timeout": 600}
        (tmp_path / "jevact.yaml").write_text(json.dumps({"engines": {"stuck": profile}}))
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with subprocess.Popen(
            [sys.executable, "-m", "jevact_dsl", *command, "--engine", "stuck", "--jobs", str(jobs)],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            # A test run in the background inherits a SIGINT that is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                assert all(asked.acquire(timeout=PATIENCE) for _ in range(jobs))
                process.send_signal(signal.SIGINT)
                assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == (b"", 130)
            finally:
                process.kill()
                released.set()
    assert len(server.posts) == jobs
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


class Panic(BaseException):
    """As a Rust library raises."""


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


@pytest.mark.parametrize("command", [["check"], ["replay"], ["replay", "--jobs", "2"]], ids=" ".join)
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (RecursionError("too deep"), "jevact crashed with RecursionError: too deep"),
        (EOFError("cut"), "jevact crashed with EOFError: cut"),
        (Panic("\x1b[2J"), "jevact crashed with Panic: \\x1b[2J"),
        (click.ClickException("from a plugin"), "from a plugin"),
    ],
)
def test_a_crash_is_one_line_and_exit_2(tmp_path, monkeypatch, command, error, message):
    monkeypatch.setattr(Gate, "check_conversation", raising(error))
    monkeypatch.delenv("JEVACT_TRACEBACK", raising=False)
    files = shop.write_policy(tmp_path), shop.write_runs(tmp_path, [shop.run(shop.refund())])
    result = CliRunner().invoke(main, [*command, *map(str, files), "--engine", "none"])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith(f"error: {message}")


@pytest.mark.parametrize("arguments", [["--help"], ["validate", "airline"]], ids=" ".join)
def test_a_broken_install_exits_with_2_and_can_show_where(monkeypatch, arguments):
    monkeypatch.setattr("jevact_dsl.cli.main.import_module", raising(ImportError("no lark")))
    result = CliRunner().invoke(main, arguments, env={"JEVACT_TRACEBACK": "1"})
    assert result.exit_code == 2
    assert "in get_command" in result.stderr and "crashed with ImportError: no lark" in result.stderr


def test_a_judge_whose_threads_are_all_stuck_is_still_closed_and_asked_no_more(monkeypatch):
    monkeypatch.setattr("jevact_dsl.limits.JUDGE_THREADS", 1)
    asked, closed, states = threading.Event(), threading.Event(), []

    class Stuck(Judge):
        def answer(self, state, questions):
            states.append(state.text)
            asked.set()
            closed.wait(PATIENCE)
            raise JudgeError("it was closed")

        def close(self):
            closed.set()

    judge = Timeout(Stuck())
    with ThreadPoolExecutor(2) as callers:
        first = callers.submit(judge.answer, State.plain("first"), {})
        assert asked.wait(PATIENCE)
        second = callers.submit(judge.answer, State.plain("second"), {})
        while not judge._judge_threads._waiting and not second.done():
            time.sleep(0.001)
        judge.close()
        assert closed.is_set()
    assert isinstance(first.exception(), JudgeError) and isinstance(second.exception(), JudgeError)
    assert states == ["first"]
