import pytest

from tests.compiler.storage import Desk


@pytest.fixture
def desk(jevact, tmp_path):
    return Desk(jevact, tmp_path)
