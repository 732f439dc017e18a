"""What a user installs, in a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from manual import refreshed
from support import REPO

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_tutorial(tmp_path, source):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    if not os.environ.get("CI"):
        pytest.skip("downloads the dependencies: set CI=true to run it")
    run(*UV, "venv", "--python", sys.executable, "venv")
    requirement = f"git+{REPO.as_uri()}"
    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, REPO)
        (requirement,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"workbench"}
        assert "workbench/py.typed" in names
    run(*UV, "pip", "install", "--python", "venv", "--compile-bytecode", requirement)
    for page in (REPO / "README.md", REPO / "docs/tutorial.md"):
        folder = tmp_path / page.stem
        folder.mkdir()
        assert page.read_text(encoding="utf-8") == refreshed(page, folder, tmp_path / "venv/bin")
    shutil.rmtree(tmp_path / "venv")
