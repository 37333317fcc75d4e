import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from jevact_dsl.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Recorded runs and reference checkpoints that are kept outside the repository."""
    folder = Path(os.environ.get("JEVACT_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "corpus").is_dir():
        pytest.skip("needs the outside test data (JEVACT_TEST_DATA)")
    return folder


@pytest.fixture
def jevact(monkeypatch):
    """Runs the command in this process. A crash fails the test."""
    monkeypatch.delenv("JEVACT_ENGINE", raising=False)
    monkeypatch.setenv("JEVACT_TRACEBACK", "1")

    def run(*arguments, stdin=None):
        result = CliRunner().invoke(main, [str(a) for a in arguments], input=stdin, catch_exceptions=False)
        assert "jevact crashed" not in result.stderr, result.stderr
        return result

    return run
