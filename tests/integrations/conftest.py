import pytest

from jevact_dsl import Gate
from tests.integrations.bank import bank_gate
from tests.integrations.provider import scripted_provider
from tests.integrations.shop import Run, write_policy


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture(scope="session")
def provider():
    with scripted_provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    return Gate(write_policy(tmp_path_factory.mktemp("shop")), engine="none")


@pytest.fixture
def run():
    return Run()


@pytest.fixture(scope="session")
def bank(tmp_path_factory):
    return bank_gate(tmp_path_factory.mktemp("bank"))


@pytest.fixture
def steps():
    return []
