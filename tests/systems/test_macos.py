"""macOS, imitated on Linux. Each folder beside this file has a `sitecustomize.py` that changes one thing."""

import os
import subprocess
import sys
from pathlib import Path

import builder
import pytest
from frameworks.helpers import installed
from samples import MIXED_LOG, ONE_TO_ONE, RENUMBERING
from support import REPO, Outcome, closed, dump, event, outline, states_in, write

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the imitation is for Linux")]

HERE = Path(__file__).parent
WEAKER = "The guard is weaker on this system"


class Machine:
    """A Python with an environment, and a folder to work in."""

    def __init__(self, python, folder, imitation, **env):
        self.python = python
        self.folder = folder
        self.path = [HERE / imitation, REPO]
        self.env = env

    def run(self, *arguments):
        env = {**os.environ, **self.env, "PYTHONPATH": os.pathsep.join(map(str, self.path))}
        done = subprocess.run([self.python, *arguments], cwd=self.folder, env=env, capture_output=True, text=True)
        return Outcome(done)

    def wb(self, *arguments, status=0):
        outcome = self.run("-m", "workbench", *arguments, "--format", "json")
        assert outcome.status == status, outcome
        return outcome


@pytest.fixture
def mac(tmp_path):
    """Links lead to Python, to its environment, to the temporary folder and to the project."""
    (tmp_path / "private/var/project").mkdir(parents=True)
    (tmp_path / "private/var/temporary").mkdir()
    (tmp_path / "var").symlink_to("private/var")
    (tmp_path / "opt").symlink_to(sys.base_prefix)
    (tmp_path / "environment").symlink_to(sys.prefix)
    python = tmp_path / "environment" / Path(sys.executable).relative_to(sys.prefix)
    env = {"LINKED_PREFIX": str(tmp_path / "opt"), "TMPDIR": str(tmp_path / "var/temporary")}
    return Machine(python, tmp_path / "var/project", "macos", **env)


@pytest.fixture
def ignoring_case(tmp_path):
    machine = Machine(sys.executable, tmp_path, "ignoring_case", IGNORING_CASE=str(tmp_path))
    write(tmp_path, {"Probe": "found"})
    assert machine.run("-c", "print(open('PROBE').read())").out == "found\n"
    return machine


def with_handler(mac, imports, body):
    """Write a project whose one handler keeps what `body` returns for the last payment."""
    projection = f"""
        {imports}
        from workbench import Projection

        last = Projection("last", initial=dict)

        @last.on("Paid")
        def paid(state, event):
            cents = event.data["cents"]
            state["value"] = {body}
    """
    files = {**ONE_TO_ONE, "projections/total.py": projection}
    builder.make(mac.folder, files, [event("a", "Paid.v1", {"euros": 2})])


def test_the_imitation_has_links_and_no_proc(mac):
    links = "import os, sys; print(*map(os.path.islink, [sys.prefix, sys.base_prefix]), sys.platform)"
    assert mac.run("-c", links).out == "True True darwin\n"
    assert mac.run("-c", "try: open('/proc/self/statm')\nexcept FileNotFoundError: print('none')").out == "none\n"


def test_a_split_is_checked_migrated_and_rolled_back(mac):
    store = builder.make(mac.folder, RENUMBERING, MIXED_LOG)
    original = dump(store)
    mac.wb("check-upcasters")
    assert WEAKER in mac.wb("migrate", "--offline", "--yes").report["summary"]
    assert not [line for line in outline(store) if "Started" in line]
    mac.wb("rollback", "--offline", "--yes")
    assert dump(store) == original
    assert os.listdir(mac.env["TMPDIR"]) == []


@pytest.mark.parametrize(
    ("library", "imports", "body"),
    [
        (None, "import decimal, sqlite3, ssl, statistics", "statistics.mean([cents])"),
        (None, "import psycopg", "int(psycopg.sql.Literal(cents).as_string())"),
        (
            ".venv-django-9.4",
            "import django.conf, django.db.models; django.conf.settings.configure(); django.setup()",
            "django.db.models.IntegerField().to_python(str(cents))",
        ),
        (f".venv-pandas-{sys.implementation.cache_tag}", "import pandas", "int(pandas.Series([cents]).sum())"),
    ],
    ids=["the standard library", "psycopg", "Django", "pandas"],
)
def test_an_ordinary_application_replays_with_no_setting(mac, tmp_path, library, imports, body):
    if library:
        (tmp_path / "site-packages").symlink_to(installed(library))  # by that name, it is not the user's own code
        mac.path.append(tmp_path / "site-packages")
    with_handler(mac, imports, body)
    outcome = mac.wb("replay", "--states", "states.jsonl")
    assert WEAKER in outcome.report["summary"]
    assert states_in(mac.folder / "states.jsonl") == {"a": {"value": 200}}


def test_a_write_is_still_blocked_and_blamed_on_the_users_line(mac):
    with_handler(mac, "import pathlib", "pathlib.Path('receipt.txt').write_text('paid')")
    (finding,) = mac.wb("replay", status=1).report["findings"]
    assert (finding["code"], finding["file"], finding["line"]) == ("blocked-effect", "projections/total.py", 9)
    assert not (mac.folder / "receipt.txt").exists()


def test_a_handler_may_use_the_linked_temporary_folder(mac):
    with_handler(mac, "import tempfile", "tempfile.NamedTemporaryFile().write(b'x' * cents)")
    mac.wb("replay", "--states", "states.jsonl")
    assert states_in(mac.folder / "states.jsonl") == {"a": {"value": 200}}


def test_a_client_in_c_needs_the_setting(mac):
    with_handler(mac, "import zmq", "cents")
    assert mac.wb("replay", status=1).codes == ["unguarded-code"]
    builder.ProjectFolder(mac.folder).edit("workbench.toml", "store =", "native_code_is_safe = true\nstore =")
    assert WEAKER in mac.wb("replay").report["summary"]


def test_init_keeps_types_apart_that_differ_only_in_case(ignoring_case, tmp_path):
    types = ["Paid", "paid", "PAID"]
    builder.make(tmp_path, {}, [event("a", f"{type}.v1", {type: 1}) for type in types])
    ignoring_case.wb("init")
    catalog = builder.load(tmp_path).catalog
    assert {kind.type: list(catalog[kind].document["properties"]) for kind in catalog} == {
        type: [type] for type in types
    }
    assert "no schema" not in ignoring_case.wb("verify").report["summary"]


def test_new_overwrites_no_file_of_a_type_that_differs_only_in_case(ignoring_case, tmp_path):
    write(tmp_path, {"workbench.toml": "", "schemas/Paid/v1.json": closed(cents="integer")})
    ignoring_case.wb("new", "Paid")
    before = {file: file.read_bytes() for file in tmp_path.glob("*/**/*") if file.suffix in (".json", ".py")}
    ignoring_case.wb("new", "paid")
    ignoring_case.wb("new", "paid")
    assert {file: file.read_bytes() for file in before} == before
    assert sorted(map(str, builder.load(tmp_path).catalog)) == ["Paid.v1", "Paid.v2", "paid.v1", "paid.v2"]
    assert len(list(tmp_path.glob("upcasters/*.py"))) == 2


def test_no_output_overwrites_the_store_under_another_case(ignoring_case, tmp_path):
    store = builder.make(tmp_path)
    original = dump(store)
    assert "would overwrite" in ignoring_case.wb("replay", "--states", "EVENTS.DB", status=2).err
    assert dump(store) == original
