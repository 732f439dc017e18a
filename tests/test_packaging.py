"""What a user installs, in a new environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from manual import run_examples
from support import REPO

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_tutorial(tmp_path, source):
    def run(*command, folder=tmp_path):
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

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
    verdict = run(tmp_path / "venv/bin/wb", "demo").splitlines()[0]
    assert re.match("PASSED: Both routes agree on 50,000 events", verdict)
    assert verdict in (REPO / "README.md").read_text()
    (tmp_path / "shop").mkdir()
    assert run_examples(REPO / "docs/tutorial.md", tmp_path / "shop", tmp_path / "venv/bin") > 10
    shutil.rmtree(tmp_path / "venv")
