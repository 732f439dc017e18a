"""`wb demo`: the example bank, and a seeded history for it."""

import json
import random
import shutil
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from workbench import system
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
    root, bank = folder.absolute(), find_config(folder)  # of that, nothing that `WB_*` may have set to a real store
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
    package = Path(__file__).parent.parent
    source = package / "bank" if (package / "bank").is_dir() else package.parent  # a wheel, or a checkout
    folder.mkdir(parents=True, exist_ok=True)
    for part in (source / name for name in _PARTS):
        if part.is_dir():
            shutil.copytree(part, folder / part.name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(part, folder / part.name)
    balances: Counter[str] = Counter()
    sequences: Counter[str] = Counter()
    rows = []
    for number, (stream_id, kind, data) in enumerate(_history(events, balances)):
        sequences[stream_id] += 1
        type, _, version = kind.partition(".v")
        time = datetime(2021, 1, 1, tzinfo=UTC) + timedelta(days=4 * 365) * (number / events)
        rows.append((stream_id, sequences[stream_id], type, version, json.dumps(data), time.isoformat("T", "seconds")))
    with private_database(str(folder / "events.db")) as db, db.transaction():
        create_events_table(db, "integer", {"data": "json", "metadata": "json", "recorded_at": "timestamptz"})
        db.create(
            "balances", column("account_id", "text", primary_key=True), column("cents", "integer", nullable=False)
        )
        db.load("events", [name for name in COLUMNS if name not in ("position", "metadata")], rows)
        db.load("balances", ["account_id", "cents"], balances.items())


def _history(events: int, balances: Counter[str]) -> Iterator[tuple[str, str, Any]]:
    """Four years, each written by a later release. `balances` is kept as production would."""
    generator, written = random.Random(2021), 0
    accounts: list[tuple[str, str]] = []
    while written < events:
        year, roll, cents = 4 * written // events, generator.random(), generator.randrange(100, 50_000)
        euros = f"{cents // 100}.{cents % 100:02}"
        account, currency = generator.choice(accounts) if accounts else ("", "")
        news: list[tuple[str, Any]]
        if roll < 0.04 or not accounts:
            account, currency = (
                f"account-{len(accounts) + 1:04}",
                generator.choice(["EUR", "CHF", "GBP"]) if year else "EUR",
            )
            accounts.append((account, currency))
            owner = {"name": f"Holder {len(accounts)}", "email": f"holder{len(accounts)}@example.com"}
            shapes = [
                {**owner, "opening_euros": euros},
                {**owner, "currency": currency},
                {"owner": owner, "currency": currency},
            ]
            news = [(f"AccountOpened.v{min(year, 2) + 1}", shapes[min(year, 2)])]
            balances[account] = 0 if year else cents
        elif roll < 0.07:
            account = f"loan-{written:05}"
            contact = {"phone": f"+1 202 555 01{cents % 100:02}"} | ({"fax": "+1 202 555 0100"} if year < 2 else {})
            loan = {"cents": cents * 150, "yearly_income_cents": generator.randrange(20, 120) * 100_000}
            news = [(f"LoanRequested.v{1 if year < 2 else 2}", {**loan, "contacts": [contact]})]
        elif roll < 0.09:
            street, city = {"street": f"{cents % 90 + 1} Example Road"}, {"city": f"Town {cents % 40 + 1}"}
            halves = [("StreetChanged.v1", street), ("CityChanged.v1", city)]
            news = [*halves] if year < 2 else [("AddressChanged.v1", street | city)]
        elif roll < 0.13 and year < 3:
            news = [("AccountPinged.v1", {"millis": cents % 200})]
        elif roll < 0.45 and balances[account] >= cents:
            news = [("CashTaken.v1" if year < 1 else "MoneyWithdrawn.v1", {"cents": cents})]
            balances[account] -= cents
        else:
            money = {"cents": cents, "currency": currency}
            channel = generator.choice(["branch", "transfer", "app"])
            news = [
                (
                    f"MoneyDeposited.v{year + 1}",
                    [{"euros": euros}, {"cents": cents}, money, {**money, "channel": channel}][year],
                )
            ]
            balances[account] += cents
        written += len(news)
        yield from ((account, kind, data) for kind, data in news)
