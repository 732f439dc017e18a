"""An application that calls `workbench.load` at import, under `wb` and in production."""

import subprocess
import sys

import pytest
from support import closed, event, make_store, wb, write

pytestmark = pytest.mark.slow

STORE = """
    from pathlib import Path
    import workbench

    history = workbench.load(Path(__file__).parent)
"""
EVENTS = """
    from dataclasses import dataclass
    from shop.store import history

    @dataclass
    class Paid:
        cents: int
"""
STEP = """
    from workbench import upcast
    from shop.events import Paid
    from shop.store import history

    in_cents = upcast("Paid.v1", to="Paid.v2")(lambda data: Paid(data["euros"] * 100))
"""
NO_SCHEMAS = {
    "shop/__init__.py": "",
    "shop/workbench.toml": "store = 'events.db'\nmodels = 'shop.events'",
    "shop/store.py": STORE,
    "shop/events.py": EVENTS,
    "shop/projections.py": "import shop.store",
}
GAP = NO_SCHEMAS | {
    "shop/schemas/Paid/v1.json": closed(euros="integer"),
    "shop/schemas/Paid/v2.json": closed(cents="integer"),
}
READ = """
from shop.store import history
from workbench import Event
print(next(history.upcast([Event("a", "Paid", {"euros": 1}, 1)])).model)
"""


def python(folder, code):
    done = subprocess.run([sys.executable, "-Bc", code], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def command(folder, files, name, *arguments):
    write(folder, files)
    make_store(folder / "shop/events.db", [event("a", "Paid.v1", {"euros": 1})])
    return wb(folder / "shop", name, *arguments, env={"PYTHONPATH": str(folder)})


@pytest.mark.parametrize("name", ["init", "schemas"])
def test_the_first_schemas_can_be_written(tmp_path, name):
    assert command(tmp_path, NO_SCHEMAS, name).status == 0
    assert (tmp_path / "shop/schemas/Paid/v1.json").exists()


@pytest.mark.parametrize("name", ["replay", "check"])
def test_a_gap_is_reported_once_and_can_be_closed(tmp_path, name):
    report = command(tmp_path, GAP, name).report
    assert [finding["count"] for finding in report["findings"] if "No step leads" in finding["message"]] == [1]
    assert wb(tmp_path / "shop", "new", "Paid", env={"PYTHONPATH": str(tmp_path)}).status == 0


def test_production_raises_at_once(tmp_path):
    assert "There are no schemas" in python(write(tmp_path, NO_SCHEMAS), "import shop.store")
    assert "[missing-step]" in python(write(tmp_path, GAP), "import shop.events")


@pytest.mark.parametrize("first", ["shop.store", "shop.events", "shop.upcasters"])
def test_steps_and_models_may_import_the_module_that_loads(tmp_path, first):
    write(tmp_path, GAP | {"shop/upcasters.py": STEP})
    assert python(tmp_path, f"import {first}\n{READ}") == "Paid(cents=100)\n"


def test_in_a_cycle_a_gap_raises_at_the_first_use(tmp_path):
    write(tmp_path, GAP | {"shop/upcasters.py": "from shop.store import history"})
    assert "[missing-step]" in python(tmp_path, READ)


def test_a_project_inside_a_package_needs_no_install(tmp_path):
    files = {
        "app/__init__.py": "from app import store\nCENTS = 100",
        "app/store.py": "import workbench\nhistory = workbench.load('app.history')",
        "app/history/__init__.py": "",
        "app/history/workbench.toml": "",
        "app/history/schemas/Paid/v1.json": closed(euros="integer"),
        "app/history/schemas/Paid/v2.json": closed(cents="integer"),
        "app/history/upcasters/units.py": "from ... import CENTS",
    }
    assert wb(write(tmp_path / "src", files) / "app/history", "new", "Paid").status == 0
