"""What a user installs, in a new environment outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from manual import BLOCK, refreshed
from support import REPO, closed, write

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
    run(*UV, "pip", "install", "--python", "venv", "--compile-bytecode", requirement, "pydantic")  # for the tutorial
    for page in (REPO / "README.md", REPO / "docs/tutorial.md"):
        folder = tmp_path / page.stem
        folder.mkdir()
        assert page.read_text(encoding="utf-8") == refreshed(page, folder, tmp_path / "venv/bin")
    shutil.rmtree(tmp_path / "venv")


SHIPPING = (REPO / "docs/shipping.md").read_text(encoding="utf-8")
APP = {
    "src/app/__init__.py": "",
    "src/app/events.py": """
        import msgspec
        import app.store

        class Paid(msgspec.Struct):
            cents: int
    """,
    "src/app/history/__init__.py": "",
    "src/app/history/workbench.toml": "models = 'app.events'\nwrites = ['Paid.v1']\nkeys = '~/keys.db'",
    "src/app/history/schemas/common.json": {"$defs": {"amount": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}},
    "src/app/history/schemas/Paid/v1.json": closed(euros={"$ref": "../common.json#/$defs/amount"}),
    "src/app/history/schemas/Paid/v2.json": closed(cents={"type": "integer", "x-personal": True}),
    "src/app/history/upcasters/paid.py": """
        from workbench import upcast

        @upcast("Paid.v1", to="Paid.v2", down=lambda data: {"euros": data["cents"] // 100})
        def in_cents(data):
            return {"cents": data["euros"] * 100}
    """,
}
UP_AND_DOWN = """
from workbench import FORGOTTEN, Event, Fault, Forgotten, Program, Projection, record, repair
from app.store import history

(read,) = history.upcast([Event("a", "Paid", {"euros": 2}, 1)])
assert read.model.cents == 200
(written,) = history.downcast([Event("a", "Paid", {"cents": 300})])
assert (written.version, written.data) == (1, {"euros": 3})
try:
    list(history.upcast([Event("a", "Paid", {"euros": "two"}, 1)]))
except Fault as fault:
    print(fault.code.name)
"""
ENCRYPT = """
from workbench import Event
from workbench.privacy.vault import Vault
from app.store import history

vault = Vault(history, create=True)
stored = vault.encrypt(Event("a", "Paid", {"cents": 1}, 2))
print(next(history.upcast(vault.decrypt([stored]))).model)
"""


class Production:
    """An environment that has nothing but what is installed into it."""

    def __init__(self, folder):
        self.folder = folder
        self.uv("venv", "--python", sys.executable, "venv")

    def uv(self, *arguments):
        subprocess.run([*UV, *arguments], cwd=self.folder, check=True)

    def pip(self, line):
        """Run a `pip install` line with uv, which takes the same arguments and is much quicker."""
        self.uv(*shlex.split(line), "--python", "venv")

    def run(self, *arguments):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env |= {"HOME": str(self.folder), "PYTHONDONTWRITEBYTECODE": "1"}
        python = shutil.which("python", path=os.pathsep.join(map(str, (self.folder / "venv").iterdir())))
        done = subprocess.run([python, *arguments], cwd=self.folder, env=env, capture_output=True, text=True)
        return done.stdout + done.stderr

    def after_advice(self, code):
        """Run code that lacks a library, install what its error says, and run it again."""
        error = self.run("-c", code).splitlines()[-1]
        self.pip(re.search(r"Run `(pip install .*)`", error)[1])
        return self.run("-c", code)

    def megabytes(self):
        files = [file for file in (self.folder / "venv").rglob("*") if "site-packages" in file.parts]
        return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


@pytest.fixture
def production(tmp_path):
    """Follows the manual: the small install, and an application whose wheel holds its project."""
    production = Production(tmp_path)
    shown = {title: text for _, title, text in BLOCK.findall(SHIPPING) if title}
    for source in (REPO, write(tmp_path / "source", APP | shown)):
        production.uv("build", "--wheel", "--out-dir", "dist", source)
    shutil.rmtree(tmp_path / "source")
    (ours,) = tmp_path.glob("dist/upcast_workbench*.whl")
    for line in re.findall(r"^pip install .*", SHIPPING, re.MULTILINE):
        production.pip(line.replace("PATH_TO_THIS_CLONE", f"dist/{ours.name}"))
    (theirs,) = tmp_path.glob("dist/app*.whl")
    production.pip(f"pip install dist/{theirs.name}")
    return production


@pytest.mark.slow
def test_the_small_install_upcasts_and_downcasts_and_names_what_it_lacks(production):
    assert production.run("-c", UP_AND_DOWN) == "invalid-event\n"
    assert production.megabytes() < 1.5 * int(re.search(r"That is (\d+) MB", SHIPPING)[1])
    assert production.run("-m", "workbench", "--help").startswith("Error: The command `wb` needs the full install")
    assert "without `--no-deps`" in production.run("-c", "import workbench.testing")
    assert "Run `pip install sqlalchemy`" in production.run("-c", "from workbench import SqlProjection")

    write(production.folder / "yaml_project", {"schemas/Paid/v1.yaml": "type: object"})
    assert production.after_advice("import workbench; workbench.load('yaml_project')") == ""
    assert production.after_advice(ENCRYPT) == "Paid(cents=1)\n"
    assert production.run("-c", "from workbench import SqlProjection") == ""


@pytest.mark.slow
def test_the_small_install_loads_pydantic_models(production):
    production.pip("pip install pydantic")
    (events,) = production.folder.glob("venv/**/site-packages/app/events.py")
    code = events.read_text().replace("msgspec.Struct", "pydantic.BaseModel").replace("msgspec", "pydantic")
    events.unlink()  # which may be a link into uv's cache
    events.write_text(code)
    assert production.run("-c", UP_AND_DOWN) == "invalid-event\n"


@pytest.mark.slow
def test_the_small_install_loads_a_frameworks_application_after_its_advice(production):
    production.pip("pip install eventsourcing")
    bank = """
        from eventsourcing.application import Application
        from eventsourcing.domain import Aggregate

        class Account(Aggregate): ...
        class Bank(Application): ...
    """
    write(production.folder / "framework", {"bank.py": bank, "workbench.toml": "app = 'bank:Bank'"})
    assert production.after_advice("import workbench; workbench.load('framework').upcast([])") == ""


def test_the_import_contract_and_the_recipe_cover_every_dependency():
    pyproject = tomllib.loads((REPO / "pyproject.toml").read_text(encoding="utf-8"))
    (contract,) = [each for each in pyproject["tool"]["importlinter"]["contracts"] if each["type"] == "forbidden"]
    for requirement in pyproject["project"]["dependencies"]:
        module = re.match(r"[\w-]+", requirement)[0].replace("-", "_").replace("pyyaml", "yaml")
        assert (module in contract["forbidden_modules"]) != (f'"{requirement}"' in SHIPPING), requirement
