import pytest

from tests.logs.desk import write_policy


@pytest.fixture
def policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_policy(tmp_path)
