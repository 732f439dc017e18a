"""The real `eventsourcing` library writes, `wb` migrates with the application's own code, and the library reads on."""

from urllib.parse import urlsplit

import pytest
from frameworks.helpers import dump_tables, installed, python, with_apps
from support import is_mysql, sql, sqlalchemy_url, states_in, wb, write

pytestmark = pytest.mark.slow

SPLIT = """
from workbench import split

@split("wallets:Wallet.PaidWithFee.v1", into=["wallets:Wallet.Paid.v2", "wallets:Wallet.Charged.v1"])
def fee_apart(data):
    charged = {"timestamp": data["timestamp"], "cents": data.pop("fee")}
    return [("wallets:Wallet.Paid.v2", data), ("wallets:Wallet.Charged.v1", charged)]
"""
KEY = "MDEyMzQ1Njc4OWFiY2RlZg=="
SEALED = {"CIPHER_KEY": KEY, "COMPRESSOR_TOPIC": "eventsourcing.compressor:ZlibCompressor"}


class Wallets:
    def __init__(self, folder, location, env=None):
        self.folder, self.location, url = folder, location, urlsplit(location)
        self.env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": location, **(env or {})}
        self.tables = ["stored_events", "stored_snapshots", "tracking"]
        if is_mysql(location):
            self.env |= {"PERSISTENCE_MODULE": "eventsourcing_sqlalchemy", "SQLALCHEMY_URL": sqlalchemy_url(location)}
            self.env |= {"PYTHONPATH": str(installed(".venv-eventsourcing-sqlalchemy"))}
            self.tables = ["wallets_events", "wallets_snapshots", "audit_tracking"]
        elif url.scheme:
            settings = {"DBNAME": url.path[1:], "HOST": url.hostname, "PORT": url.port, "USER": url.username}
            self.env |= {f"POSTGRES_{name}": str(value) for name, value in settings.items()}
            self.env |= {"PERSISTENCE_MODULE": "eventsourcing.postgres", "POSTGRES_PASSWORD": "unused"}
            self.tables = ["wallets_events", "wallets_snapshots", "audit_tracking"]
        with_apps(folder, "wallets.py")
        write(folder, {"workbench.toml": f'store = "{location}"\napp = "wallets:Wallets"\n'})

    def app(self, generation, action):
        return python(self.folder, "wallets.py", action, env={**self.env, "GENERATION": str(generation)})

    def wb(self, *arguments, generation=2, status=0):
        outcome = wb(self.folder, *arguments, env={**self.env, "WB_WORKERS": "1", "GENERATION": str(generation)})
        assert outcome.status == status, outcome
        assert KEY not in outcome.text
        return outcome


def paid_again(states, day):
    return {key: {**state, "cents": state["cents"] + 7, "last_day": day} for key, state in states.items()}


def test_encrypted_split_with_snapshots_and_a_follower(tmp_path, every_engine):
    database = every_engine
    wallets = Wallets(tmp_path, database, SEALED)
    write(tmp_path, {"upcasters/fees.py": SPLIT})
    wallets.app(1, "open")
    assert wallets.app(2, "follow") == 19
    states = wallets.app(2, "append")  # three events that the follower has yet to see
    events, snapshots, tracking = wallets.tables
    sql(database, f"INSERT INTO {tracking} VALUES ('Upstream', 12)")
    before = dump_tables(database, *wallets.tables)

    wallets.wb("migrate", "--yes", "--offline")
    assert sql(database, f"SELECT count(*) FROM {events}") == [(22 + 6,)]
    assert {*sql(database, f"SELECT * FROM {tracking}")} >= {("Upstream", 12), ("Wallets", 19 + 6)}
    assert sql(database, f"SELECT DISTINCT originator_version FROM {snapshots} ORDER BY 1") == [(4,), (8,)]
    assert wallets.app(3, "load") == states
    assert not any(b"cents" in bytes(state) for (state,) in sql(database, f"SELECT state FROM {events}"))

    wallets.wb("rollback", "--yes", "--offline")
    assert dump_tables(database, *wallets.tables) == before

    wallets.wb("migrate", "--yes", "--offline")
    states = paid_again(states, "2024-03-01")
    assert wallets.app(3, "append") == states
    assert wallets.app(3, "follow") == 6

    wallets.wb("rollback", "--yes", "--offline")
    assert wallets.app(2, "append") == paid_again(states, "2024-02-01")
    assert wallets.app(2, "follow") == 3


def test_one_to_one_with_nothing_but_the_application(tmp_path, database):
    wallets = Wallets(tmp_path, database)
    states = wallets.app(1, "open")
    assert wallets.wb("migrate", "--yes").report["counts"]["events_changed"] == 9
    assert wallets.app(2, "load") == states
    counts = wallets.wb("inspect").report["counts"]
    assert (counts["events_to_upcast"], counts["steps_unused"]) == (0, 1)

    wallets.wb("replay", "--states", "states.jsonl")
    replayed = {key.replace("-", ""): state for key, state in states_in(tmp_path / "states.jsonl").items()}
    assert [replayed.pop(key) for key in replayed.keys() - states.keys()] == [{"code": "welcome"}]
    assert replayed == states
    # The third generation has dropped a class that is still stored.
    assert wallets.wb("replay", generation=3, status=1).codes[-1] == "unknown-class"


def test_inferred_schemas_give_inputs_that_the_transcodings_decode(tmp_path):
    wallets = Wallets(tmp_path, str(tmp_path / "events.db"))
    wallets.app(1, "open")
    wallets.wb("init")
    assert (tmp_path / "schemas/wallets%3AWallet.Paid/v2.json").is_file()  # stored nowhere yet
    wallets.wb("check-upcasters")

    source = (tmp_path / "wallets.py").read_text()
    (tmp_path / "wallets.py").write_text(
        source.replace('int(state.pop("amount") * 100)', 'int(1 / state.pop("amount"))')
    )
    (finding,) = wallets.wb("check-upcasters", status=1).report["findings"]
    assert (finding["code"], finding["file"]) == ("step-crashed", "wallets.py")


def test_loading_the_application_opens_no_store(tmp_path):
    wallets = Wallets(tmp_path, str(tmp_path / "events.db"))
    assert "There is no store" in wallets.wb("replay", status=2).err
    assert not list(tmp_path.glob("events.db*"))


def test_tracking_rows_of_an_unknown_application_are_not_moved(tmp_path):
    wallets = Wallets(tmp_path, str(tmp_path / "events.db"))
    wallets.app(1, "open")
    wallets.app(1, "follow")
    drop = 'from workbench import drop\ngone = drop("wallets:Voucher.Created.v1", reason="")'
    files = {"schemas/wallets:Voucher.Created/v1.json": {}, "upcasters/drop.py": drop}
    write(tmp_path, {"workbench.toml": 'store = "events.db"', **files})
    assert "layout-not-rewritable" in wallets.wb("migrate", "--yes", "--offline", status=1).codes

    row = '{ table = "tracking", position = "notification_id", where = { application_name = "Wallets" } }'
    write(tmp_path, {"workbench.toml": f'store = "events.db"\n[layout]\ncheckpoints = [{row}]'})
    wallets.wb("migrate", "--yes", "--offline")


def test_topics_of_a_moved_class_are_followed(tmp_path):
    wallets = Wallets(tmp_path, str(tmp_path / "events.db"))
    states = wallets.app(1, "open")
    sql(
        wallets.location,
        "UPDATE stored_events SET topic = replace(topic, 'wallets:Wallet.', 'old:Wallet.')",
        "UPDATE stored_events SET state = CAST(replace(CAST(state AS TEXT), 'wallets:Wallet', 'old:Wallet') AS BLOB)",
    )
    with (tmp_path / "wallets.py").open("a") as file:
        file.write("from eventsourcing.utils import register_topic\nregister_topic('old:Wallet', Wallet)\n")
    wallets.wb("replay", "--states", "states.jsonl")
    assert states.items() <= states_in(tmp_path / "states.jsonl").items()
    wallets.wb("migrate", "--yes")
    with_apps(tmp_path, "wallets.py")  # without the alias
    assert wallets.app(2, "load") == states


WHOLE_EVENTS = """
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import get_topic, resolve_topic

class Whole(Mapper):
    def to_stored_event(self, it):
        state = self.transcoder.encode(vars(it))
        return StoredEvent(it.originator_id, it.originator_version, get_topic(type(it)), state)

    def to_domain_event(self, row):
        event = object.__new__(resolve_topic(row.topic))
        vars(event).update(self.transcoder.decode(row.state))
        return event
"""


def test_a_mapper_that_stores_the_whole_event_is_not_renumbered(tmp_path):
    wallets = Wallets(tmp_path, str(tmp_path / "events.db"), {"MAPPER_TOPIC": "whole:Whole"})
    write(tmp_path, {"whole.py": WHOLE_EVENTS})
    states = wallets.app(1, "open")
    wallets.wb("migrate", "--yes")
    assert wallets.app(2, "load") == states
    drop = 'from workbench import drop\ngone = drop("wallets:Wallet.PaidWithFee.v1", reason="")'
    files = {"upcasters/drop.py": drop, "schemas/wallets:Wallet.PaidWithFee/v1.json": {}}
    write(tmp_path, {"workbench.toml": 'store = "events.db"', **files})
    assert "data.originator_version" in wallets.wb("migrate", "--yes", "--offline", status=1).out


@pytest.mark.parametrize(
    ("app", "says"),
    [
        ("wallets", "Write a module and a name"),
        ("walets:Wallets", "no module 'walets'"),
        ("wallets:Walets", "Did you mean 'Wallets'"),
        ("wallets:Wallet", "neither an `eventsourcing` application"),
    ],
)
def test_a_wrong_app_is_explained(tmp_path, app, says):
    with_apps(tmp_path, "wallets.py")
    outcome = wb(tmp_path, "init", "--store", "events.db", "--app", app, env={"GENERATION": "1"})
    assert outcome.status == 2
    assert says in outcome.err


MOVES = """
from workbench import repair

TYPES = ["wallets:Wallet.Created", "wallets:Wallet.Paid", "wallets:Wallet.PaidWithFee"]

@repair("merge", types=TYPES)
def merge(event):
    if event.stream_id.replace("-", "") == "{second}":
        event.stream_id = "{first}"
        return [] if event.type.endswith("Created") else event

@repair("split", types=TYPES)
def split(event):
    from msgspec.structs import replace

    if event.stream_id.replace("-", "") == "{third}":
        there = replace(event, stream_id="{new}")
        return [event, there] if event.type.endswith("Created") else there if "Fee" in event.type else event

@repair("headless", types=TYPES[1:])
def headless(event):
    event.stream_id = "{new}"
"""


def test_repairs_merge_two_aggregates_and_split_one(tmp_path, database):
    wallets, new = Wallets(tmp_path, database), "f" * 32
    states = wallets.app(1, "open")
    first, second, third = states
    write(tmp_path, {"repairs/moves.py": MOVES.format(first=first, second=second, third=third, new=new)})
    wallets.app(2, "follow")
    before = dump_tables(database, *wallets.tables)
    assert "could not load a stream" in wallets.wb("repair", "headless", "--yes", "--offline", status=1).out

    wallets.wb("repair", "merge", "--yes", "--offline")
    wallets.wb("repair", "split", "--yes", "--offline")
    expected = {
        first: (states[first]["cents"] + states[second]["cents"], 8),
        third: (states[third]["cents"] - 200, 0),
        new: (200, 4),
    }
    assert {id: (it["cents"], it["fees"]) for id, it in wallets.app(2, "load").items()} == expected
    for _ in range(2):
        wallets.wb("rollback", "--yes", "--offline")
    assert dump_tables(database, *wallets.tables) == before

    wallets.wb("repair", "merge", "--yes", "--offline")
    wallets.wb("repair", "split", "--yes", "--offline")
    assert {id: (it["cents"] - 7, it["fees"]) for id, it in wallets.app(2, "append").items()} == expected
    assert wallets.app(2, "follow") == 3
