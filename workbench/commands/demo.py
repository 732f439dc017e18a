"""`wb demo`: the example bank, and a seeded history for it."""

import json
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from workbench import system
from workbench.commands.demo_history import BankHistory
from workbench.commands.verify import verification
from workbench.config import Config, find_config
from workbench.errors import WorkbenchError
from workbench.project import load_guarded
from workbench.results.report import Report, Section
from workbench.stores.destination import create_events_table
from workbench.stores.logs.lines import COLUMNS
from workbench.stores.source import EVERYTHING
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column
from workbench.workers.options import DEFAULT_POOL

EVENTS = 50_000
NEXT = """Try next:
  cd {folder}
  wb inspect                 what the store holds
  wb check                   test the steps, and verify the store
  wb review                  read a few examples of each step
  wb explain account-0001    follow one stream
  wb migrate --dry-run       see what rewriting the log would do"""
_PARTS = ("schemas", "upcasters", "projections", "workbench.toml", "workbench.lock")


def demo(folder: Path) -> Report:
    """Create the example bank in a new folder, and verify it."""
    create_bank(folder)
    root = folder.absolute()
    bank = find_config(folder)  # only its stubs and oracles are used, since `WB_*` may name a real store
    store = str(root / "events.db")
    project = load_guarded(Config(root, root / "workbench.toml", store=store, stubs=bank.stubs, oracles=bank.oracles))
    verified = verification(project, EVERYTHING, DEFAULT_POOL)
    return Report.of(
        "demo", verified.verdict, verified, Section(notes=[NEXT.format(folder=system.quoted(str(folder)))])
    )


def create_bank(folder: Path, events: int = EVENTS) -> None:
    """Write the bank's project, and a store with its history."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise WorkbenchError(f"{folder} is not empty, and the demo overwrites nothing. Name a new folder: wb demo DIR")
    _copy_project(folder)
    history = BankHistory()
    rows = _event_rows(history, events)
    with private_database(str(folder / "events.db")) as db, db.transaction():
        create_events_table(db, "integer", {"data": "json", "metadata": "json", "recorded_at": "timestamptz"})
        db.create(
            "balances", column("account_id", "text", primary_key=True), column("cents", "integer", nullable=False)
        )
        db.load("events", [name for name in COLUMNS if name not in ("position", "metadata")], rows)
        db.load("balances", ["account_id", "cents"], history.balances.items())


def _copy_project(folder: Path) -> None:
    package = Path(__file__).parent.parent
    source = package / "bank" if (package / "bank").is_dir() else package.parent  # a wheel, or a checkout
    folder.mkdir(parents=True, exist_ok=True)
    for name in _PARTS:
        if (source / name).is_dir():
            shutil.copytree(source / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(source / name, folder / name)


def _event_rows(history: BankHistory, events: int) -> list[tuple[Any, ...]]:
    """Number the events in their streams, and spread them evenly over four years."""
    sequences: Counter[str] = Counter()
    rows = []
    for number, (stream_id, kind, data) in enumerate(history.events(events)):
        sequences[stream_id] += 1
        type, _, version = kind.partition(".v")
        time = datetime(2021, 1, 1, tzinfo=UTC) + timedelta(days=4 * 365) * (number / events)
        rows.append((stream_id, sequences[stream_id], type, version, json.dumps(data), time.isoformat("T", "seconds")))
    return rows
