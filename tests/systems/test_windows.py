"""Windows' own Python, under Wine. `make test-windows` runs these."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import manual
import pytest
from support import REPO, Outcome, dump, shared, sql

from workbench.commands.demo import create_bank

pytestmark = [pytest.mark.windows, pytest.mark.slow]

# Read before a fixture gives the tests an empty cache, in which Windows' Python would be installed again.
CACHE = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
WEAKER = "The guard is weaker on this system: it stops the side effects of Python code, and not those of C code."
STAY = """
import os, sys, time
print(sys.platform, flush=True)
while os.path.exists("in-use") and time.time() < os.path.getmtime("in-use") + 1800:  # even if pytest is killed
    time.sleep(1)
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A folder with a `python` and a `wb` that run on Windows."""
    folder = tmp_path_factory.mktemp("programs")
    # The launcher's installer looks for a `python`. If it found this one, they would start each other without end.
    path = f"PATH={os.environ['PATH']}"
    launcher = shlex.join(["env", path, f"CHECKOUT={REPO}", f"XDG_CACHE_HOME={CACHE}", str(shared("on-windows"))])
    for name, arguments in {"python": "", "wb": "-m workbench"}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {launcher} {arguments} "$@"\n')
        (folder / name).chmod(0o755)

    # Wine shuts down after its last program, and would take seconds to start again for each command.
    in_use = folder / "in-use"
    in_use.touch()
    with subprocess.Popen([folder / "python", "-c", STAY], cwd=folder, stdout=subprocess.PIPE, text=True) as keeper:
        try:
            assert "win32\n" in keeper.stdout  # whatever the installation prints comes first
            yield folder
        finally:
            in_use.unlink()


def on_drive_z(path):
    """Spell a path as Wine shows it to programs."""
    return "Z:" + str(path.resolve()).replace("/", "\\")


def run_wb(programs, folder, *arguments):
    command = [programs / "wb", *arguments, "--format", "json"]
    outcome = Outcome(subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8"))
    assert outcome.status == 0, outcome
    return outcome.report


def test_the_tutorial_runs_to_its_end(programs, tmp_path):
    page = REPO / "docs/tutorial.md"

    def as_on_linux(output):
        output = output.replace(on_drive_z(tmp_path) + "\\", "/home/alice/demo/")
        return re.sub(r"\s+" + r"\s+".join(WEAKER.split()), "", output)

    assert manual.refreshed(page, tmp_path, programs, as_on_linux) == page.read_text(encoding="utf-8")


def test_the_bank_goes_from_inspect_through_a_split_to_an_exact_rollback(programs, tmp_path):
    bank = tmp_path / "Zoë's bank"
    create_bank(bank, events=2000)
    for pattern in ("schemas/*/*", "upcasters/*.py", "projections/*.py", "workbench.*"):
        for file in bank.glob(pattern):  # as git checks them out on Windows
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    store = str(bank / "events.db")
    original = dump(store)
    to_split = "SELECT count(*) FROM events WHERE type = 'AccountOpened' AND version = 1"
    assert sql(store, to_split) != [(0,)]

    def wb(*arguments):
        return run_wb(programs, bank, *arguments)

    url = "sqlite:///" + on_drive_z(bank / "events.db").replace("\\", "/")
    assert wb("inspect", "--store", url)["summary"].startswith(f"{len(original):,} events in")
    assert wb("check-upcasters")["notes"] == []  # so the lock has everything, whatever the line ends
    assert WEAKER in wb("replay", "--states", "before.jsonl")["summary"]

    wb("migrate", "--offline", "--yes")
    assert sql(store, to_split) == [(0,)]
    wb("replay", "--states", "after.jsonl")
    assert (bank / "after.jsonl").read_bytes() == (bank / "before.jsonl").read_bytes()

    wb("rollback", "--offline", "--yes")
    assert dump(store) == original
    assert [file.name for file in bank.glob("events.db*")] == ["events.db"]
