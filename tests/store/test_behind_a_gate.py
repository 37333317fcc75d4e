"""What a gate promises of its store, with many processes, and when the store fails."""

import json
import signal
import socket
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from jevact_dsl import Gate
from jevact_dsl.gate.state.digests import digest
from jevact_dsl.testing import call
from tests.gate.payments import HISTORY
from tests.store import crowd
from tests.store.helpers import used
from tests.support.postgres import PASSWORD

QUOTA = digest(None, "monthly", [])


def run_crowd(work, location):
    command = [sys.executable, "-m", "tests.store.crowd", work, location]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    result, reported = json.loads(done.stdout), defaultdict(list)
    assert set(result["exit_codes"]) == {0 if work == "spend" else -signal.SIGKILL}, done.stderr
    for kind, value in result["events"]:
        reported[kind].append(value)
    return reported, result["holds"]


def test_8_processes_make_1000_calls_and_fill_a_quota_exactly(location, store):
    reported, _ = run_crowd("spend", location)
    assert len(reported["allowed"]) + len(reported["blocked"]) == 1000
    assert sum(reported["allowed"]) == crowd.MOST == used(store, QUOTA)["refund"]


def test_killing_processes_passes_no_quota_and_loses_no_approval(location, store, sql):
    reported, holds = run_crowd("until_killed", location)
    killed = crowd.KILLS + crowd.PROCESSES
    counted = used(store, QUOTA)["refund"]
    assert reported["blocked"] and reported["approved"]
    assert sum(reported["allowed"]) <= counted <= min(crowd.MOST, sum(reported["allowed"]) + 9 * killed)
    assert counted == sum(int(amount) for (amount,) in sql("SELECT amount FROM jevact_reservations"))

    status = {id: store.hold(id).status for id in holds}
    assert all(status[id] in ("approved", "used") for id in reported["approved"])
    assert all(status[id] == "used" and times == 1 for id, times in Counter(reported["passed"]).items())
    gate = Gate(crowd.POLICY, "none", store=store)
    for number, id in enumerate(holds):
        passes = [crowd.credit(gate, number).allowed for _ in range(2)]
        assert passes == [status[id] == "approved", False]


def blocked_for(gate, name):
    """Why a write is blocked. A read, which has no rules, is not."""
    assert gate.check([*HISTORY, call("verify", pin="1")], conversation_id=name)
    decision = gate.check([*HISTORY, call("refund", amount=1)], conversation_id=name)
    [violation] = decision.violations
    assert (decision.verdict, violation.rule, violation.by) == ("block", "store", "gate")
    assert PASSWORD not in json.dumps(decision.to_dict())
    return violation.message


@pytest.mark.parametrize("name", [None, "c1"])
def test_a_newer_store_blocks_writes(store, sql, name):
    gate = Gate(crowd.POLICY, "none", store=store)
    assert crowd.refund(gate, 1)
    sql("UPDATE jevact_format SET version = version + 1")
    assert "is from a newer release of jevact" in blocked_for(gate, name)


def test_a_locked_store_blocks_writes_until_it_is_free(store, open_store, location, impatient):
    gate = Gate(crowd.POLICY, "none", store=store)
    assert crowd.refund(gate, 1)
    with open_store(location).transaction([QUOTA]), impatient():
        assert "is locked" in blocked_for(gate, None)
    assert crowd.refund(gate, 1)


@pytest.mark.parametrize("name", [None, "c1"])
def test_a_store_that_is_down_blocks_writes(open_store, tmp_path, name):
    gate = Gate(crowd.POLICY, "none", store=open_store(tmp_path / "unmounted" / "jevact.db"))
    assert "jevact.db cannot be opened: there is no such folder" in blocked_for(gate, name)

    pytest.importorskip("psycopg")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}/jevact"
        gate = Gate(crowd.POLICY, "none", store=open_store(f"postgresql://me:{PASSWORD}@{address}"))
        assert f"postgresql://{address} cannot be reached" in blocked_for(gate, name)
