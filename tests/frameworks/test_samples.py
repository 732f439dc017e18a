"""Stores that the real libraries wrote, and public logs, with no configuration at first."""

import re
import shutil

import builder
import pytest
from frameworks.helpers import dump_tables, need_node, python, sample, with_apps, without_version
from support import REPO, shared, sql, states_in, wb, write

KEY = {"CIPHER_KEY": "dGhyb3ctYXdheS1maXh0dXJlLWtleS0zMi1ieXRlcyE="}
SEALED = {**KEY, "COMPRESSOR_TOPIC": "eventsourcing.compressor:ZlibCompressor"}
BANK = {"Opened": [50, 25, 15], "Deposited": [322, 283, 292], "Withdrawn": [376, 198]}
BANK |= {"InterestAccrued": [230], "Closed": [9]}
CARTS = {"ShoppingCartOpened": [30, 30], "ProductItemAdded": [117, 119, 129], "ProductItemRemoved": [36, 97]}
CARTS |= {"ShoppingCartConfirmed": [35], "ShoppingCartCancelled": [7]}
STOCK = {"ItemRegistered": [24], "ItemRegisteredV2": [16], "StockShipped": [62], "StockShippedV2": [150]}
STOCK |= {"StockReceived": [100], "StockReceivedV2": [98], "StockReceivedV3": [107], "StockCounted": [43]}


def passed(outcome):
    assert outcome.status == 0, outcome
    return outcome.report


def accounts(streams):
    return {key.replace("-", ""): state for key, state in without_version(streams).items()}


@pytest.mark.parametrize(
    ("name", "extent", "shapes"),
    [
        ("eventsourcing", (1800, 90, 145), BANK),
        ("eventsourcing-encrypted", (1800, 90, 145), BANK),
        ("emmett", (600, 60, 0), CARTS),
        ("event-sourcery", (600, 40, 84), STOCK),
    ],
)
def test_census(tmp_path, monkeypatch, name, extent, shapes):
    sample(name, tmp_path)
    monkeypatch.setenv("CIPHER_KEY", KEY["CIPHER_KEY"])
    report = builder.inspect(builder.load(tmp_path, tmp_path / "events.db"))
    assert report.ok
    assert tuple(report.counts[it] for it in ("events_read", "streams", "snapshots")) == extent
    found = {}
    for kind in report.details["kinds"]:
        found.setdefault(kind["type"].rpartition(".")[2], []).extend(shape["count"] for shape in kind["shapes"])
    assert found == shapes
    assert sum(month["count"] for month in report.details["timeline"]) == extent[0]
    assert [file.name for file in tmp_path.iterdir()] == ["events.db"]


@pytest.mark.slow
@pytest.mark.parametrize(("key", "says"), [("", "CIPHER_KEY is not set"), ("A" * 43 + "=", "does not open")])
def test_the_encrypted_store_says_what_it_needs(tmp_path, key, says):
    sample("eventsourcing-encrypted", tmp_path)
    outcome = wb(tmp_path, "inspect", "--store", "events.db", env={"CIPHER_KEY": key})
    assert (outcome.status, outcome.codes) == (1, ["encrypted-payload"])
    assert says in outcome.out
    assert (outcome.report["counts"]["events_read"], outcome.report["counts"]["streams"]) == (1800, 90)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("eventsourcing", ["Deposited.v1", "Deposited.v2", "Opened.v1", "Opened.v2", "Withdrawn.v1"]),
        ("emmett", ["ProductItemAdded.v1", "ProductItemAdded.v2", "ProductItemRemoved.v1", "ShoppingCartOpened.v1"]),
        ("event-sourcery", []),
    ],
)
def test_init_then_verify_names_the_missing_steps(tmp_path, name, missing):
    sample(name, tmp_path)
    passed(wb(tmp_path, "init", "--store", "events.db"))
    outcome = wb(tmp_path, "verify")
    assert (outcome.status, outcome.codes) == ((1, ["missing-step"]) if missing else (0, []))
    assert [re.search(r"(\w+\.v\d) to", it["message"])[1] for it in outcome.report["findings"]] == missing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "events", "types"),
    [("loans", 262_200, 24), pytest.param("road-fines", 561_470, 11, marks=pytest.mark.long)],
)
def test_init_then_verify_on_a_public_log(tmp_path, log, events, types):
    counts = passed(wb(tmp_path, "init", "--store", shared(f"data/logs/{log}/events.jsonl.gz")))["counts"]
    assert (counts["events_read"], counts["schemas_written"]) == (events, types)
    assert passed(wb(tmp_path, "verify"))["counts"]["events_read"] == events


@pytest.mark.slow
@pytest.mark.parametrize(("name", "env"), [("eventsourcing", {}), ("eventsourcing-encrypted", SEALED)])
def test_the_bank_replays_with_its_own_code(tmp_path, name, env):
    expected = sample(name, tmp_path)
    with_apps(tmp_path, "bank_app.py")
    config = 'store = "events.db"\napp = "bank_app:Bank"\n'
    write(tmp_path, {"workbench.toml": f"{config}[oracles.Account]\nsnapshots = true"})
    outcome = wb(tmp_path, "replay", "--states", "states.jsonl", env=env)
    assert states_in(tmp_path / "states.jsonl") == accounts(expected["streams_without_snapshots"])
    assert outcome.report["counts"]["snapshots_compared"] == 145
    assert_wrong_snapshots(tmp_path, outcome, expected, env)

    write(tmp_path, {"workbench.toml": config})
    passed(wb(tmp_path, "init", env=env))
    assert "example.com" not in "".join(file.read_text() for file in tmp_path.glob("schemas/*/*"))
    assert passed(wb(tmp_path, "verify", env=env))["counts"]["states_compared"] == 90


WITHOUT_UPCASTERS = """
import json, sys, uuid
from bank_app import Account, Bank

for cls in (Account, Account.Opened, Account.Deposited, Account.Withdrawn):
    for name in [name for name in vars(cls) if name.startswith("upcast_")]:
        delattr(cls, name)
bank, balances = Bank({"IS_SNAPSHOTTING_ENABLED": "y"}), {}
for id in sys.argv[1:]:
    account = bank.repository.get(uuid.UUID(id))
    account.trigger_event(Account.Deposited, transaction_id=uuid.uuid4(), amount_cents=1, channel="web")
    bank.save(account)
    balances[id] = bank.repository.get(account.id).balance_cents - 1
print(json.dumps(balances))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "env"), [("eventsourcing", {}), ("eventsourcing-encrypted", SEALED)])
def test_the_bank_needs_no_upcaster_after_a_migration(tmp_path, name, env):
    streams, store = sample(name, tmp_path)["streams"], str(tmp_path / "events.db")
    with_apps(tmp_path, "bank_app.py")
    write(tmp_path, {"workbench.toml": 'store = "events.db"\napp = "bank_app:Bank"'})
    before = dump_tables(store, "stored_events", "stored_snapshots")
    assert passed(wb(tmp_path, "migrate", "--yes", env=env))["counts"]["snapshots_upcast"] == 36 + 56
    shutil.copy(store, tmp_path / "migrated.db")
    own = {**env, "PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "migrated.db"}
    balances = python(tmp_path, "-c", WITHOUT_UPCASTERS, *streams, env=own)
    assert balances == {id: state["balance_cents"] for id, state in streams.items()}
    passed(wb(tmp_path, "rollback", "--yes", env=env))
    assert dump_tables(store, "stored_events", "stored_snapshots") == before


def assert_wrong_snapshots(folder, outcome, expected, env=None):
    """Ten streams differ, and they are the ten that are known to."""
    assert (outcome.codes, outcome.report["counts"]["states_different"]) == (["snapshot-mismatch"], 10)
    streams = [word for key in expected["wrong_snapshot_streams"] for word in ("--stream", key.replace("-", ""))]
    assert wb(folder, "replay", *streams, env=env).report["counts"]["states_different"] == 10


BY_HAND = """
from decimal import ROUND_HALF_UP, Decimal
from workbench import Projection, upcast

def cents(data, old):
    return data[f"{old}_cents"] if f"{old}_cents" in data else int(Decimal(data[old]["_data_"]) * 100)

balance = Projection("balance", initial=lambda: {"balance_cents": 0})
snapshots = [
    upcast(f"bank_app:Account.v{old}", to="bank_app:Account.v4")(lambda data: {"balance_cents": cents(data, "balance")})
    for old in (1, 2, 3)
]

@balance.on("bank_app:Account.Deposited", "bank_app:Account.Withdrawn")
def moved(state, event):
    state["balance_cents"] += cents(event.data, "amount") * (1 if event.type.endswith("Deposited") else -1)

@balance.on("bank_app:Account.InterestAccrued")
def accrued(state, event):
    interest = state["balance_cents"] * Decimal(event.data["rate"]["_data_"])
    state["balance_cents"] += int(interest.quantize(1, ROUND_HALF_UP))
"""


@pytest.mark.slow
def test_a_projection_written_by_hand_finds_the_same_snapshots(tmp_path):
    expected = sample("eventsourcing", tmp_path)
    config = 'store = "events.db"\nupcasters = "own.py"\nprojections = "own.py"\n[oracles.balance]\nsnapshots = true'
    schemas = {f"schemas/bank_app:Account/v{version}.json": {} for version in (1, 2, 3, 4)}
    write(
        tmp_path,
        {"workbench.toml": config, "own.py": BY_HAND, "schemas/bank_app:Account.Closed/v1.json": {}, **schemas},
    )
    assert_wrong_snapshots(tmp_path, wb(tmp_path, "replay"), expected)


@pytest.mark.slow
def test_the_carts_replay_through_javascript(tmp_path):
    need_node()
    shutil.copytree(REPO / "tests/frameworks/apps/mixed_carts", tmp_path, dirs_exist_ok=True)
    shutil.copy(REPO / "examples/node/wb.mjs", tmp_path)
    write(tmp_path, {"workbench.toml": 'upcasters = "carts.py"\nprojections = "carts.py"'})
    expected = sample("emmett", tmp_path)
    store = ("--store", "events.db")
    passed(wb(tmp_path, "init", *store))
    passed(wb(tmp_path, "replay", *store, "--states", "states.jsonl"))
    assert states_in(tmp_path / "states.jsonl") == without_version(expected["streams"])
    counts = passed(wb(tmp_path, "migrate", *store, "--yes"))["counts"]
    assert (counts["events_changed"], counts["states_compared"]) == (117 + 119 + 36 + 30, 48)
    assert sql(tmp_path / "events.db", "SELECT count(*) FROM emt_messages WHERE message_data LIKE '%cents%'") == [
        (365,)
    ]


STOCK_CODE = """
from decimal import Decimal
from workbench import Projection, upcast

def quantity(data):
    return {"quantity": data.pop("qty"), **data}

steps = [
    upcast("stock.ItemRegistered.v1", to="stock.ItemRegistered.v2")(lambda data: {**data, "unit": "piece"}),
    upcast("stock.ItemSnapshot.v1", to="stock.ItemSnapshot.v2")(lambda data: {**data, "unit": "piece"}),
    upcast("stock.StockShipped.v1", to="stock.StockShipped.v2")(quantity),
    upcast("stock.StockReceived.v1", to="stock.StockReceived.v2")(lambda data: {**quantity(data), "supplier": None}),
    upcast("stock.StockReceived.v2", to="stock.StockReceived.v3")(
        lambda data: {"unit_cost_cents": int(Decimal(data.pop("unit_cost")) * 100), **data}
    ),
]
item = Projection("item", initial=lambda: {"on_hand": 0, "spent_cents": 0})
item.on("stock.ItemRegistered")(lambda state, event: state | event.data)
item.on("stock.StockCounted")(lambda state, event: state | {"on_hand": event.data["counted"]})
item.on("stock.StockShipped")(lambda state, event: state | {"on_hand": state["on_hand"] - event.data["quantity"]})

@item.on("stock.StockReceived")
def received(state, event):
    state["on_hand"] += event.data["quantity"]
    state["spent_cents"] += event.data["quantity"] * event.data["unit_cost_cents"]
"""


def test_the_stock_replays_with_versions_in_its_names(tmp_path):
    expected = sample("event-sourcery", tmp_path)
    config = """
        store = "events.db"
        upcasters = "stock.py"
        projections = "stock.py"
        layout = { version = "{type}[V{version}]" }
        oracles.item.snapshots = true
    """
    snapshots = {f"schemas/stock.ItemSnapshot/v{version}.json": {} for version in (1, 2)}
    write(tmp_path, {"workbench.toml": config, "stock.py": STOCK_CODE, **snapshots})
    assert builder.init(tmp_path).ok
    report = builder.replay(tmp_path, states=tmp_path / "states.jsonl")
    assert (report.ok, report.counts["snapshots_compared"]) == (True, 84)
    assert states_in(tmp_path / "states.jsonl") == without_version(expected["streams"])
