"""`wb` beside its baselines, as whole commands. Run: python benchmarks/run.py [SECTION...]"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support import FINES, SHARED, load_fines, make_store, sql, throwaway_mysql, throwaway_postgres  # noqa: E402

GENERATED, ORDERS, ROAD_FINES = HERE / "generated", HERE / "orders", HERE / "road_fines"
OPEN_STREAMS = 10_000


def generated(events, per_stream=10, old_share=0.6):
    """Small events, of which some need two upcasts. Streams take turns, 10,000 at a time."""
    chance, open_streams = random.Random(8), min(OPEN_STREAMS, events // per_stream)
    for number in range(events):
        stream = number // (open_streams * per_stream) * open_streams + number % open_streams
        amount, old = chance.randrange(1, 1000), chance.random() < old_share
        money = f'"euros": {amount}' if old else f'"cents": {amount}, "currency": "EUR"'
        yield {
            "stream_id": f"account-{stream:07}",
            "type": "Deposited",
            "version": 1 if old else 3,
            "data": f'{{{money}, "reference": "ref-{number}"}}',
            "metadata": None,
            "recorded_at": "2024-01-01T12:00:00+00:00",
        }


def orders(events, lines=None, old_share=0.6):
    """Nested events of about 500 bytes, with floats, formats and marks, in the streams and versions of `generated`."""
    chance = random.Random(9)
    for event in generated(events, old_share=old_share):
        own = random.Random(event["stream_id"])  # a stream is one customer, who lives in one place
        name = " ".join("".join(own.choices("abcdefghijklmnop", k=7)).title() for _ in range(2))
        where = {"latitude": round(own.uniform(-90, 90), 5), "longitude": round(own.uniform(-180, 180), 5)}
        address = {"street": f"{own.randrange(200)} Example Road", "city": "Example Town", "postcode": "10115"}
        items = [
            {"sku": f"SKU-{chance.randrange(10**6):06}", "quantity": count, "price": chance.randrange(100, 10**4) / 100}
            for count in range(1, lines or chance.randrange(3, 6))
        ]
        total = round(sum(line["quantity"] * line["price"] for line in items), 2)
        data = {
            "order_id": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
            "placed_at": (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**7))).isoformat(),
            "customer": {
                "name": name,
                "email": f"{name.lower().replace(' ', '.')}@example.com",
                "address": address | where,
            },
            "lines": items,
            **(
                {"total": total}
                if event["version"] == 1
                else {"total": {"amount": total, "currency": "EUR"}, "channel": "app"}
            ),
        }
        yield event | {"type": "OrderPlaced", "data": json.dumps(data)}


class Cost(NamedTuple):
    seconds: float
    cpu: float  # of the command and its workers, not of a database server
    megabytes: float  # of its largest process


def measure(*command, folder=HERE):
    started = time.perf_counter()
    # Started by a small process, since a child's peak memory begins at its parent's.
    arguments = [sys.executable, "-S", HERE / "launcher.py", sys.executable, *map(str, command)]
    cpu, peak = map(float, subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, check=True).stdout.split())
    return Cost(time.perf_counter() - started, cpu, peak / (1e6 if sys.platform == "darwin" else 1e3))


def show(name, events, run, repeat=1):
    cost = Cost(*map(statistics.median, zip(*(run() for _ in range(repeat)), strict=True)))
    each = f"{cost.seconds / events * 1e6:7.2f} us {cost.cpu / events * 1e6:7.2f} us CPU"
    print(f"  {name:<44}{cost.seconds:8.2f} s {each} {cost.megabytes:6.0f} MB", flush=True)
    return cost


def ratio(name, value, aim):
    print(f"  => {name}: {value:.2f} (aim: {aim})", flush=True)


def wb(*arguments, folder=GENERATED):
    return measure("-m", "workbench", *arguments, folder=folder)


def baseline(name, store):
    return measure("baselines.py", name, store)


class Stores:
    def __init__(self, stack):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.server = stack.enter_context(throwaway_postgres(settings=""))

    def new(self, engine, template=None):
        name = f"s{uuid.uuid4().hex}"
        if engine == "SQLite":
            return str(shutil.copy(template, self.folder / name) if template else self.folder / name)
        sql(self.server, f"CREATE DATABASE {name} TEMPLATE {template.rpartition('/')[2] if template else 'template1'}")
        return f"{self.server.rpartition('/')[0]}/{name}"

    def filled(self, engine, fill):
        store = fill(self.new(engine))
        if engine != "SQLite":
            sql(store, "VACUUM ANALYZE")
        return store

    def generated(self, engine, events, per_stream=10):
        print(f"\n{engine}, {events:,} generated events in {events // per_stream:,} streams")
        return self.filled(engine, lambda store: make_store(store, generated(events, per_stream)))


def replay(stores):
    for engine, events in (("SQLite", 1_000_000), ("PostgreSQL", 1_000_000)):
        store = stores.generated(engine, events)
        floor = show("floor: driver, msgspec, upcasters, fold", events, lambda: baseline("floor", store), 3)
        show("script with json", events, lambda: baseline("script", store))
        one = show("wb replay --workers 1", events, lambda: wb("replay", "--store", store, "--workers", 1), 3)
        two = show("wb replay --workers 2", events, lambda: wb("replay", "--store", store, "--workers", 2), 3)
        ratio("wb's CPU time over the floor's", one.cpu / floor.cpu, "2.5 or less")
        ratio("two workers' speed over one's", one.seconds / two.seconds, "1.5 or more")
        if engine == "SQLite":
            show("script validating with jsonschema", events, lambda: baseline("validating_script", store))
            baseline("prepare_library", store)
            library = show("the eventsourcing library", events, lambda: baseline("library", store))
            ratio("the library's CPU time over wb's", library.cpu / one.cpu, "2.5 or more")


def nested(stores):
    events = 300_000
    print(f"\nSQLite, {events:,} nested orders")
    store = stores.filled("SQLite", lambda location: make_store(location, orders(events)))
    floor = show("floor: driver, msgspec, upcasters, fold", events, lambda: baseline("orders_floor", store), 5)
    one = show(
        "wb replay --workers 1", events, lambda: wb("replay", "--store", store, "--workers", 1, folder=ORDERS), 5
    )
    upcast = show("the floor with project.upcast", events, lambda: baseline("orders_upcast", store), 5)
    lenient = show("the same without validation", events, lambda: baseline("orders_upcast_unvalidated", store), 5)
    ratio("its CPU time without validation over the floor's", lenient.cpu / floor.cpu, "1.5 or less")
    ratio("wb replay's CPU time over the floor's", one.cpu / floor.cpu, "3.5 or less")
    ratio("project.upcast's CPU time over the floor's", upcast.cpu / floor.cpu, "3.5 or less")


def commands(stores):
    events, folder = 200_000, stores.folder
    print(f"\nSQLite, {events:,} nested orders: each command with one worker")
    store = stores.filled("SQLite", lambda location: make_store(location, orders(events)))
    floor = show("floor: driver, msgspec, upcasters, fold", events, lambda: baseline("orders_floor", store), 5)
    encrypted, keys = stores.new("SQLite", store), folder / "keys.db"

    def timed(name, aim, *arguments, store=store, keys=None, pool=("--workers", 1)):
        os.environ.update({"WB_KEYS": str(keys)} if keys else {})
        cost = show(f"wb {name}", events, lambda: wb(*arguments, "--store", store, *pool, folder=ORDERS))
        os.environ.pop("WB_KEYS", None)
        ratio("its CPU time over the floor's", cost.cpu / floor.cpu, f"{aim} or less")

    timed("inspect", 5, "inspect")
    timed("copy to JSON Lines", 5, "copy", folder / "copy.jsonl")
    timed("check-upcasters --store", 12, "check-upcasters", pool=())
    timed("verify", 12, "verify")
    timed("check", 12, "check")
    timed("migrate", 16, "migrate", "--yes", store=stores.new("SQLite", store))
    timed("copy --anonymize", 25, "copy", "--anonymize", folder / "anonymous.db")
    timed("migrate --encrypt", 35, "migrate", "--encrypt", "--yes", store=encrypted, keys=keys)
    wb("prune", "--yes", "--store", encrypted, folder=ORDERS)
    timed("replay of an encrypted store", 10, "replay", store=encrypted, keys=keys)
    timed("forget", 8, "forget", "account-0000007", "--yes", store=encrypted, keys=keys)


def rewrites(stores):
    """The cost of a rewrite follows what it changes."""
    events = 600_000
    few = {"migrate": (2, "migrate", "--yes"), "repair of 50": (3, "repair", "fifty", "--yes")}
    many = {"verify": (10, "verify"), "migrate": (14, "migrate", "--yes")}
    for engine, (old_share, runs) in product(("SQLite", "PostgreSQL"), ((0.001, few), (0.45, many))):
        print(f"\n{engine}, {events:,} nested orders, of which {old_share:.1%} are old")
        store = stores.filled(engine, lambda location: make_store(location, orders(events, old_share=old_share)))
        floor = show("floor: driver, msgspec, upcasters, fold", events, lambda: baseline("orders_floor", store), 5)
        for name, (aim, *arguments) in runs.items():
            options = "--store", stores.new(engine, store), "--workers", 1
            cost = show(f"wb {name}", events, lambda: wb(*arguments, *options, folder=ORDERS))
            ratio("its CPU time over the floor's", cost.cpu / floor.cpu, f"{aim} or less")


def projector(stores):
    events = 30_000
    print(f"\nSQLite, {events:,} nested orders, projected into a table")
    store = stores.filled("SQLite", lambda location: make_store(location, orders(events)))
    plain = show("the projector in a plain loop", events, lambda: baseline("orders_projector", store))
    os.environ["WB_PROJECTIONS"] = "sql.py"
    ours = show("wb replay", events, lambda: wb("replay", "--store", store, folder=ORDERS))
    del os.environ["WB_PROJECTIONS"]
    ratio("wb replay's time over the loop's", ours.seconds / plain.seconds, "1.3 or less")


def rebuild(stores):
    """The table is empty, so every row is written. The loop's own table is not synced, and production's is."""
    events = 30_000
    os.environ["WB_PROJECTIONS"] = "sql.py"
    for engine in ("SQLite", "PostgreSQL"):
        print(f"\n{engine}, {events:,} nested orders, rebuilt into an empty table")
        store = stores.filled(engine, lambda location: make_store(location, orders(events)))
        sql(store, "CREATE TABLE spent (id text PRIMARY KEY, amount double precision NOT NULL)")
        plain = show("the projector in a plain loop", events, lambda: baseline("orders_projector", store), repeat=3)
        command = "rebuild", "spent", "--yes", "--store"
        ours = show("wb rebuild", events, lambda: wb(*command, stores.new(engine, store), folder=ORDERS), repeat=3)
        ratio("wb rebuild's time over the loop's", ours.seconds / plain.seconds, "1.5 or less")
    del os.environ["WB_PROJECTIONS"]


def many_rows(stores):
    """Each event makes a row, and the number of streams stays the same."""
    folder = shutil.copytree(GENERATED, stores.folder / "ledger")
    (folder / "workbench.toml").write_text("projections = 'ledger.py'\n[oracles.ledger]\ntables = true\n")
    for events in (150_000, 450_000):
        store = stores.generated("SQLite", events, per_stream=events // 1000)
        sql(store, "CREATE TABLE ledger (position integer PRIMARY KEY, account text, cents integer, reference text)")
        for command in (["rebuild", "ledger", "--yes"], ["replay"], ["rollback", "--yes"]):
            show(f"wb {command[0]}", events, lambda: wb(*command, "--store", store, folder=folder))


def migrate(stores):
    for engine, events in (("SQLite", 1_000_000), ("PostgreSQL", 300_000)):
        store = stores.generated(engine, events)
        by_row = show("rewrite, one UPDATE a row", events, lambda: baseline("rewrite", stores.new(engine, store)))
        show("rewrite, executemany", events, lambda: baseline("rewrite_many", stores.new(engine, store)))
        ours = show("wb migrate", events, lambda: wb("migrate", "--yes", "--store", stores.new(engine, store)))
        ratio("wb's speed over one UPDATE a row", by_row.seconds / ours.seconds, "1.5 or more")


def waits(stores):
    """A long migration, beside a writer."""
    for engine, journal, millions in (("SQLite", "DELETE", 2), ("PostgreSQL", None, 2), ("SQLite", "WAL", 10)):
        events = millions * 1_000_000
        store = stores.generated(engine, events)
        if journal:
            sql(store, f"PRAGMA journal_mode = {journal}")
        command = [sys.executable, HERE / "baselines.py", "append_until_told", store]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as appender:
            show("wb migrate", events, lambda: wb("migrate", "--yes", "--store", store))
            longest = float(appender.communicate()[0])
        ratio(f"a writer's longest wait in ms{f', journal {journal}' if journal else ''}", longest * 1000, "under 250")


def fines(stores):
    if not (SHARED / FINES).exists():
        print(f"\nRoad fines are skipped: ../shared/{FINES} is not there.")
        return
    for engine in ("JSON Lines", "SQLite", "PostgreSQL"):
        print(f"\n{engine}, road fines")
        store = SHARED / FINES if engine == "JSON Lines" else stores.filled(engine, load_fines)
        rewrites = [] if engine == "JSON Lines" else [[it, "--offline", "--yes"] for it in ("migrate", "rollback")]
        for command in (["replay"], ["verify"], *rewrites):
            show(f"wb {command[0]}", 561_470, lambda: wb(*command, "--store", store, folder=ROAD_FINES))


def scale(stores):
    store, runs = stores.generated("SQLite", events := 10_000_000), []
    for workers in (1, 2):
        (scratch := stores.folder / str(workers)).mkdir()
        command = HERE / "watched.py", scratch, "verify", "--store", store, "--workers", workers
        runs.append(show(f"wb verify --workers {workers}", events, lambda: measure(*command, folder=GENERATED)))
        serial, peak = json.loads((scratch / "watched.json").read_text())
        ratio("its scratch space, in MB", peak / 1e6, "under 1,000")
        if workers == 1:
            ratio(f"its serial share, {serial:.1f} s, in percent", 100 * serial / runs[0].seconds, "under 5")
    ratio("two workers' speed over one's", runs[0].seconds / runs[1].seconds, "1.7 or more")


def savings(stores):
    for folder, script, log in ((ORDERS, "orders_floor", orders(200_000)), (GENERATED, "floor", generated(500_000))):
        print(f"\nSQLite, the log of {folder.name}/: what a migration saves of a replay")
        store = make_store(stores.new("SQLite"), log)
        wb("verify", "--store", store, "--format", "json", "--output", stores.folder / "report.json", folder=folder)
        said = json.loads((stores.folder / "report.json").read_text())["details"]["speed"]
        wb("migrate", "--yes", "--store", migrated := stores.new("SQLite", store), folder=folder)
        wb("prune", "--yes", "--store", migrated, folder=folder)
        sql(migrated, "VACUUM")
        pairs = [(baseline(script, store).cpu, baseline(script, migrated).cpu) for _ in range(21)]
        low, saved, high = statistics.quantiles([before - after for before, after in pairs])
        print(f"  wb verify: {said['saved_seconds']:.3f} s, give or take {said['noise_seconds']:.3f}", end=", ")
        print(f"of {statistics.median(said['routes'][0]['seconds']):.2f} s; pays after {said['pays_off_after']}")
        print(
            f"  the floor: {saved:.3f} s, quartiles {low:.3f} and {high:.3f}, of {statistics.median(dict(pairs)):.2f} s"
        )
        ratio("wb's figure over the floor's", said["saved_seconds"] / saved, "0.5 to 2")


def sizes(stores):
    """Each command on each engine, with tiny, nested and large payloads."""
    logs = {
        "100 tiny events": (GENERATED, 100, generated),
        "50,000 tiny events": (GENERATED, 50_000, generated),
        "20,000 nested events": (ORDERS, 20_000, orders),
        "500 events of 100 KB": (ORDERS, 500, partial(orders, lines=1900)),
    }
    with throwaway_mysql() as mysql:
        for (name, (folder, events, log)), engine in product(logs.items(), ("SQLite", "PostgreSQL", "MariaDB")):
            print(f"\n{engine}, {name}")
            if engine == "MariaDB":
                sql(mysql, f"CREATE DATABASE s{events}")
                store = make_store(f"{mysql}s{events}", log(events))
            else:
                store = stores.filled(engine, lambda location: make_store(location, log(events)))
            copy = stores.folder / f"{engine}{events}.jsonl"
            for command in (
                ["inspect"],
                ["replay"],
                ["verify"],
                ["copy", copy],
                ["migrate", "--yes"],
                ["rollback", "--yes"],
            ):
                show(f"wb {command[0]}", events, lambda: wb(*command, "--store", store, folder=folder))


def start(stores):
    print("\nStarting, beyond a bare interpreter (medians of 21)")
    commands = {
        "bare": ["-c", ""],
        "import workbench": ["-c", "import workbench"],
        "wb --help": ["-m", "workbench", "--help"],
    }
    bare, *others = (statistics.median(measure(*it).seconds for _ in range(21)) for it in commands.values())
    for name, seconds, aim in zip(list(commands)[1:], others, (50, 150), strict=True):
        ratio(f"{name}, in ms", (seconds - bare) * 1000, f"{aim} or less")


_OF_EVENTS = (replay, nested, commands, rewrites, sizes, savings, migrate, waits, fines, scale, start)
_OF_READ_MODELS = (projector, rebuild, many_rows)
SECTIONS = {section.__name__: section for section in (*_OF_EVENTS, *_OF_READ_MODELS)}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        with ExitStack() as stack:
            SECTIONS[section](Stores(stack))
