"""Whichever command writes values into a file, other users of the machine cannot read them there."""

import os
import shutil
import stat
import sys

import pytest
from support import wb

from workbench.commands.demo import create_bank

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")]


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_a_new_file_with_values_is_for_its_owner_only(tmp_path, usual_umask):
    bank = tmp_path / "bank"
    create_bank(bank, events=300)
    base = shutil.copytree(bank, tmp_path / "base")
    out = tmp_path / "out"
    out.mkdir()
    commands = [
        ["copy", out / "copy.db"],
        ["copy", out / "copy.jsonl.gz"],
        ["replay", "--states", out / "states.jsonl"],
        ["compare", "--base", base, "--changes", out / "changes.csv"],
        ["migrate", "--yes", "--offline"],
        ["history", "--export", out / "export.jsonl"],
    ]
    for command in commands:
        assert wb(bank, *command).status == 0, command
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in out.iterdir() if file.stat().st_size}
    assert modes == dict.fromkeys(["copy.db", "copy.jsonl.gz", "states.jsonl", "changes.csv", "export.jsonl"], 0o600)
