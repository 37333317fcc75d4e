"""The audit log stays readable on a full disk, and gets the checks that are under way when the server stops."""

import json
import sys

import pytest

from jevact_dsl import Gate, load_policy
from jevact_dsl.gate.audit import AuditFile
from jevact_dsl.server.backlog import Backlog
from tests.server.harness import BAD, DESK, GOOD, HISTORY, NOW, as_command, eventually
from tests.server.test_faults import Faulty


def records(audit):
    return [json.loads(line) for line in audit.read_text().splitlines()]


@pytest.mark.skipif(sys.platform != "linux", reason="a limit on another process's files stands in for the full disk")
def test_a_full_disk_tears_no_record_and_shows_until_there_is_room(upstream, tmp_path):
    import resource

    def health():
        response = served.http.get("/healthz")
        return response.status_code, response.json()["status"], served.metric("jevact_audit_failing")

    audit = tmp_path / "audit.jsonl"
    upstream.script = lambda body: GOOD
    with as_command(DESK, "--upstream", upstream.url, "--engine", "none", "--now", NOW, "--audit", audit) as served:
        assert served.chat().status_code == 200
        before = audit.read_bytes()
        limits = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
        assert served.chat().status_code == 500
        assert health() == (503, "audit_failing", 1)
        assert audit.read_bytes() == before

        # A load balancer sends nothing to an unhealthy server, so it must recover without a request.
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, limits)
        assert health() == (200, "ok", 0)
        assert audit.read_bytes() == before
        assert served.chat().status_code == 200
    assert [record["outcome"] for record in records(audit)] == ["passed"] * 2


def test_a_reply_names_its_records_which_name_the_callers_trace_and_conversation(upstream, jevact, tmp_path):
    audit, saved, trace = tmp_path / "audit.jsonl", tmp_path / "saved.jsonl", "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01", "X-Jevact-Conversation": "c1"}
    upstream.script = [BAD, GOOD]
    options = "--upstream", upstream.url, "--engine", "none", "--audit", audit, "--save-proposals", saved
    with as_command(DESK, *options, "--now", NOW) as served:
        ids = served.chat(headers=headers).json()["jevact"]["ids"]
        ids.append(served.http.post("/v1/check", json={"messages": [*HISTORY, GOOD]}, headers=headers).json()["id"])
    assert [(r["id"], r["trace_id"], r["conversation_id"]) for r in records(audit)] == [(id, trace, "c1") for id in ids]
    replayed = json.loads(jevact("replay", DESK, saved, "--engine", "none", "--decisions", "-").stdout)
    assert (replayed["run"], replayed["verdict"]) == (ids[0], "block")


def test_in_shadow_a_failing_log_shows_and_takes_the_server_out_of_no_pool(serve, upstream, tmp_path):
    path = tmp_path / "audit.jsonl"
    audit = AuditFile(path)
    served = serve(Gate(load_policy(DESK), "none", audit=audit, shadow=True), audit=audit)
    path.unlink()
    path.mkdir()
    upstream.script = [GOOD]
    assert served.chat().status_code == 200
    eventually(lambda: served.metric("jevact_audit_failing"))
    health = served.http.get("/healthz")
    assert (health.status_code, health.json()["status"]) == (200, "audit_failing")


def test_half_a_line_left_by_a_crash_does_not_take_the_next_record_with_it(tmp_path):
    audit = tmp_path / "audit.jsonl"
    audit.write_text('{"version": 1, "ti')
    gate = Gate(load_policy(DESK), "none", audit=audit)
    for proposal in (GOOD, BAD):
        gate.check([*HISTORY, proposal], now=NOW)
    assert [json.loads(line)["verdict"] for line in audit.read_text().splitlines()[1:]] == ["allow", "block"]


@pytest.fixture
def shadow_with_pending_checks(serve, upstream, tmp_path):
    judge, audit = Faulty("hangs"), tmp_path / "audit.jsonl"
    served = serve(Gate(load_policy(DESK), judge, audit=audit, shadow=True))
    upstream.script = lambda body: GOOD
    assert [served.chat().status_code for _ in range(3)] == [200] * 3
    yield served, judge, audit
    judge.over.set()


def test_a_stopping_server_gives_shadow_checks_the_time_that_requests_get(shadow_with_pending_checks, monkeypatch):
    served, judge, audit = shadow_with_pending_checks
    finish, given = Backlog.finish, []

    async def released_once_stopping(backlog, seconds):
        given.append(seconds)
        judge.fault = None
        judge.over.set()
        return await finish(backlog, seconds)

    monkeypatch.setattr(Backlog, "finish", released_once_stopping)
    monkeypatch.setattr("jevact_dsl.server.listening._DRAINING_SECONDS", 1000)
    served.stop()
    assert len(records(audit)) == 3
    assert 900 < given[0] < 1000


def test_shadow_checks_that_a_stopping_server_drops_are_reported(shadow_with_pending_checks, monkeypatch, caplog):
    served, _, audit = shadow_with_pending_checks
    monkeypatch.setattr("jevact_dsl.server.listening._DRAINING_SECONDS", 0.05)
    served.stop()
    assert records(audit) == []
    assert "3 replies unchecked" in caplog.text
