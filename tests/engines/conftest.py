from contextlib import ExitStack

import pytest

from tests.engines.mock_server import mock_server
from tests.engines.providers import isolate


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, monkeypatch):
    """Starts a mock server for the length of the test, with none of the developer's own keys and settings."""
    isolate(monkeypatch)
    return lambda reply, **settings: stack.enter_context(mock_server(reply, **settings))
