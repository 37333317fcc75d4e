"""The judge on a real local Ray cluster. One cluster serves all of these tests, since starting it takes seconds."""

import ipaddress
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from jevact_dsl.testing import say, user
from tests.server.harness import DESK, GOOD, NOW, WORDY, as_command, calls_of, eventually, history
from tests.server.scripted_upstream import scripted_upstream

KEY = {"JEVACT_API_KEY": "client-secret"}
ON_RAY = DESK, "--now", NOW, "--replicas"


@pytest.fixture(scope="module")
def served():
    with (
        scripted_upstream(lambda body: GOOD) as upstream,
        as_command(
            *ON_RAY, 2, "--engine", "wordy", "--replica-cpus", 0.25, "--upstream", upstream.url, **WORDY, **KEY
        ) as served,
    ):
        served.http.headers["x-jevact-key"] = KEY["JEVACT_API_KEY"]
        yield served
        processes = processes_of(served)
    assert served.process.returncode == 0
    eventually(lambda: not any(map(runs, processes)))


def processes_of(served):
    server = psutil.Process(served.process.pid)
    return [server, *server.children(recursive=True)]


def runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def replica_for(served, messages):
    [note] = [note for note in served.check(GOOD, messages)["notes"] if note.startswith("process")]
    return int(note.split()[1])


def opening(number):
    return history(f"I am customer number {number}, and I would like a refund of order A1.")


def test_the_cluster_stays_on_loopback_and_never_sees_the_key(served):
    addresses, titles = set(), []
    for process in processes_of(served):
        with suppress(psutil.NoSuchProcess):
            addresses |= {end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end}
            titles.append(" ".join(process.cmdline()))
            assert process.pid == served.process.pid or "JEVACT_API_KEY" not in process.environ()
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses
    assert sum("ServeReplica" in title for title in titles) == 2
    # The first asks the cloud's metadata address; the second would be a way in without the key.
    assert not [title for title in titles if "dashboard.py" in title or "ProxyActor" in title]


def test_a_conversation_stays_with_one_replica(served):
    first = [replica_for(served, opening(number)) for number in range(30)]
    later = [replica_for(served, [*opening(number), say("Sure?"), user("Yes.")]) for number in range(30)]
    assert (first, len(set(first))) == (later, 2)


def test_replicas_judge_and_count_tokens_as_the_engine_does(served):
    assert [v["rule"] for v in served.check(GOOD, history("Don't refund it."))["violations"]] == ["agreed"]
    # By the usual estimate from its bytes, this would not fit the engine's context.
    assert served.check(GOOD, history("Refund " + "a" * 1000))["verdict"] == "allow"


def test_a_replica_is_warm_before_its_first_check(served):
    assert f"process {replica_for(served, opening(0))} warm" in served.check(GOOD, opening(0))["notes"]


def settings_to_join(served):
    [raylet] = [process for process in processes_of(served) if process.name() == "raylet"]
    [address] = [word.partition("=")[2] for word in raylet.cmdline() if word.startswith("--gcs-address=")]
    assert address.startswith("127.0.0.1:")
    settings = {
        name: value for name, value in raylet.environ().items() if name.startswith(("RAY_AUTH", "RAY_ENABLE_W"))
    }
    return {**settings, **WORDY, "RAY_ADDRESS": address}


def test_a_profiles_reviewer_gives_the_opinion_outside_the_replicas(served, tmp_path):
    (tmp_path / "jevact.yaml").write_text("version: 1\nengines:\n  reviewed: {engine: wordy, reviewer: wordy}\n")
    (tmp_path / "policy.yaml").write_text("version: 1\nreads: [get_order]\nwrites:\n  refund:\nsecond_opinion: true\n")
    arguments = tmp_path / "policy.yaml", "--tools", DESK / "tools.json", "--engine", "reviewed", "--replicas", 1
    environment = {**settings_to_join(served), "JEVACT_CONFIG": str(tmp_path / "jevact.yaml")}
    with as_command(*arguments, "--replica-cpus", 0.25, **environment) as second:
        assert replica_for(second, opening(0)) == second.process.pid


def test_a_second_server_joins_the_cluster(served):
    joining = settings_to_join(served)
    with as_command(*ON_RAY, 1, "--engine", "wordy", "--replica-cpus", 0.25, **joining) as second:
        replica = psutil.Process(replica_for(second, opening(0)))
        assert replica in processes_of(served)
    eventually(lambda: not runs(replica))
    with pytest.raises(AssertionError, match=r"error: the replicas did not start: there is no engine `wordi`[^\n]*\n"):
        as_command(*ON_RAY, 1, "--engine", "wordi", "--replica-cpus", 0.25, **joining).__enter__()


def test_a_killed_replica_costs_no_verdict(served, tmp_path):
    markers = tmp_path / "yes", tmp_path / "no"
    for words, marker, calls in zip(("Refund it.", "Don't refund it."), markers, (1, 0), strict=True):
        with ThreadPoolExecutor() as pool:
            under_way = pool.submit(served.ask, True, history(f"{words} Stall once in <{marker}>"))
            os.kill(int(eventually(lambda marker=marker: marker.exists() and marker.read_text())), signal.SIGKILL)
        assert len(calls_of(under_way.result())) == calls
    assert served.metric("jevact_judge_errors_total") == 0
    eventually(lambda: len({replica_for(served, opening(number)) for number in range(30)}) == 2, 60)
    assert "Traceback" not in served.log
