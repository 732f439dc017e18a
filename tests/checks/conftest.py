import shutil

import pytest
from builder import ProjectFolder
from support import REPO


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    return lambda files: ProjectFolder(tmp_path_factory.mktemp("project")).write({"workbench.toml": "", **files})


@pytest.fixture
def bank(folder):
    for name in ("schemas", "upcasters", "projections"):
        shutil.copytree(REPO / name, folder.root / name)
    shutil.copy(REPO / "workbench.lock", folder.root)
    return folder
