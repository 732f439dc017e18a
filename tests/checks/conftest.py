import shutil

import pytest
from support import REPO, write

from workbench.commands.check_upcasters import check_upcasters
from workbench.config import find_config
from workbench.project import load_guarded


class Folder:
    """A project on disk, loaded afresh for each use."""

    def __init__(self, root):
        self.root = root

    def write(self, files):
        write(self.root, files)
        return self

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def load(self, store=None):
        return load_guarded(find_config(self.root, store=store and str(store)))

    def check(self):
        return check_upcasters(self.load())

    def findings(self):
        return list(self.check().findings)

    def codes(self):
        return sorted({finding.code for finding in self.findings()})


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    return lambda files: Folder(tmp_path_factory.mktemp("project")).write({"workbench.toml": "", **files})


@pytest.fixture
def folder(new_folder):
    return new_folder({})


@pytest.fixture
def bank(folder):
    for name in ("schemas", "upcasters", "projections"):
        shutil.copytree(REPO / name, folder.root / name)
    shutil.copy(REPO / "workbench.lock", folder.root)
    return folder
