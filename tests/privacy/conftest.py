import pytest
from club import CLUB, Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path).write({"workbench.toml": ""})


@pytest.fixture
def club(folder):
    """With no store yet."""
    return folder.write(CLUB)
