"""`jevact serve` as its own process, and what it refuses to start with."""

import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from jevact_dsl.testing import say
from tests.server.harness import BAD, DESK, GOOD, NOW, REFUSAL, WORDY, as_command, calls_of, eventually
from tests.server.scripted_upstream import Held


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        ([], {}, "must be told its engine"),
        (["--host", "0.0.0.0"], {}, "set JEVACT_API_KEY"),
        (["--host", ""], {"JEVACT_API_KEY": " "}, "set JEVACT_API_KEY"),
        ([], {"JEVACT_UPSTREAM_KEY": "held-secret"}, "set JEVACT_API_KEY too"),
        ([], {"JEVACT_API_KEY": "secret\nmore"}, "a header cannot carry"),
        (["--upstream", "localhost:8000"], {}, "not a URL"),
        (["--upstream", "http://user:secret@127.0.0.1"], {}, "no password"),
        (["--now", "soon"], {}, "`now` is 'soon'"),
        (["--arm", "sham"], {}, "no arm"),
        (["--engine", "none", "--replicas", 2], {}, "needs an --engine"),
        (["--engine", "none", "--audit", DESK / "missing" / "audit.jsonl"], {}, "cannot write the audit log"),
    ],
)
def test_what_would_be_unsafe_or_useless_does_not_start(jevact, monkeypatch, arguments, environment, cause):
    for name in ("JEVACT_API_KEY", "JEVACT_UPSTREAM_KEY"):
        monkeypatch.setenv(name, environment.get(name, ""))
    result = jevact("serve", DESK, "--port", 0, *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert "secret" not in result.stderr


def test_a_port_in_use_is_named(jevact):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = jevact("serve", DESK, "--engine", "none", "--port", taken.getsockname()[1])
    assert (result.exit_code, "Address already in use" in result.stderr) == (2, True)


def test_the_judge_is_warm_before_the_first_check():
    with as_command(DESK, "--engine", "wordy", "--now", NOW, **WORDY) as served:
        assert f"process {served.process.pid} warm" in served.check(GOOD)["notes"]


def test_a_servers_life(upstream, tmp_path):
    folder, audit = shutil.copytree(DESK, tmp_path / "desk"), tmp_path / "audit.jsonl"
    arguments = folder, "--upstream", f"{upstream.url}?key=url-secret", "--engine", "none", "--now", NOW
    keys = {"JEVACT_API_KEY": "client-secret", "JEVACT_UPSTREAM_KEY": "held-secret"}
    with as_command(*arguments, "--audit", audit, **keys) as served:
        upstream.script = [BAD, GOOD, web.Response(status=302)]
        assert calls_of(served.ask(stream=True)) == [("refund", {"id": "A1", "amount": 50})]
        assert served.chat({"x-jevact-key": "client-secret"}).status_code == 502
        assert served.chat({"x-jevact-key": "wrong-secret"}).status_code == 401

        with (folder / "policy.yaml").open("a") as policy:
            policy.write("      small: args.amount <= 10\n")
        eventually(lambda: "reloaded the policy desk" in served.log)

        held = Held(say("That is too much."))
        upstream.script = [GOOD, held.handler]
        with ThreadPoolExecutor() as pool:
            under_way = pool.submit(served.ask, stream=False)
            assert held.arrived.wait(30)
            served.process.send_signal(signal.SIGTERM)
            held.release.set()
        assert under_way.result().jevact["rules"] == ["small"]
        assert served.process.wait(30) == 0
        assert "secret" not in served.log + audit.read_text()
        assert "Traceback" not in served.log
    assert [json.loads(line)["verdict"] for line in audit.read_text().splitlines()] == ["block", "allow"] * 2


def test_the_placebo_arm_blocks_each_write_once(upstream):
    upstream.script = [GOOD, BAD]
    with as_command(DESK, "--upstream", upstream.url, "--arm", "placebo") as served:
        reply = served.chat().json()
    assert (reply["jevact"]["rules"], reply["choices"][0]["message"]) == (["placebo"], BAD)


def test_with_its_judge_killed_the_gate_refuses_writes_and_goes_on(upstream, tmp_path):
    with as_command("generic", "--engine", "wordy", **WORDY) as judge:
        profile = {"engine": f"systemone:{judge.url}", "retries": 0}
        (tmp_path / "jevact.yaml").write_text(json.dumps({"default": "shared", "engines": {"shared": profile}}))
        with as_command(
            DESK, "--upstream", upstream.url, "--now", NOW, JEVACT_CONFIG=str(tmp_path / "jevact.yaml")
        ) as served:
            upstream.script = [GOOD, GOOD, say("Hello.")]
            assert calls_of(served.ask(stream=False))
            judge.process.kill()
            judge.process.wait()
            assert [served.ask(stream=True).choices[0].message.content for _ in range(2)] == [REFUSAL, "Hello."]


def test_stream_text_keeps_the_text_before_a_blocked_call(upstream):
    upstream.script = [BAD, say("No.")]
    with as_command(DESK, "--engine", "none", "--upstream", upstream.url, "--now", NOW, "--stream-text") as served:
        completion = served.ask(stream=True)
    assert (completion.choices[0].message.content, calls_of(completion)) == ("DRAFT\n\nNo.", [])
