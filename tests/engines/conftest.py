import os
from contextlib import ExitStack

import pytest

from tests.engines.mock_server import mock_server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, monkeypatch):
    """Starts a mock server for the length of the test, with none of the developer's own OpenAI settings."""
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    return lambda reply, **settings: stack.enter_context(mock_server(reply, **settings))
