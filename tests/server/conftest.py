from contextlib import ExitStack

import pytest

from jevact_dsl import Gate, load_policy
from jevact_dsl.server.settings import Settings
from jevact_dsl.testing import ScriptedJudge
from tests.server.apis import APIS
from tests.server.harness import DESK, NOW, in_thread, wait_for_stopping_servers
from tests.server.scripted_upstream import scripted_upstream


@pytest.fixture(autouse=True)
def alone_in_the_process(request):
    """An earlier test's server, while it stops, would run this test's patches and write to its log."""
    if {"monkeypatch", "caplog", "capsys", "capfd"}.intersection(request.fixturenames):
        wait_for_stopping_servers()


@pytest.fixture
def upstream():
    with scripted_upstream([]) as server:
        yield server


@pytest.fixture
def serve(upstream):
    """Starts a server in front of `upstream`. Keywords are its `Settings`."""

    def start(gate=None, reload=None, audit=None, **settings):
        gate = gate or Gate(load_policy(DESK), ScriptedJudge())
        return stack.enter_context(
            in_thread(gate, Settings(**{"upstream": upstream.url, "now": NOW} | settings), reload, audit)
        )

    with ExitStack() as stack:
        yield start


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=APIS, ids=repr)
def api(request):
    return request.param
