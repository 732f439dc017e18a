import pytest

from workbench.config import Config
from workbench.guard.entry import kept_ready


@pytest.fixture(autouse=True)
def guard_kept_ready(tmp_path):
    """As in a worker. These tests replay thousands of tiny logs, and setting the guard up would be most of that."""
    with kept_ready(Config(tmp_path)):
        yield
