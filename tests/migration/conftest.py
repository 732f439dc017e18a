import pytest

from workbench.config import Config
from workbench.guard.entry import install_guard


@pytest.fixture(autouse=True)
def guard_installed(tmp_path):
    """As in a worker. These tests replay thousands of tiny logs, and setting the guard up would be most of that."""
    with install_guard(Config(tmp_path)):
        yield
